//! A program that lists its own steps.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use crate::history::History;

pub struct Known {
    text: Range<u64>,
    completed: Vec<u64>,
    cut_off: Vec<u64>,
}

impl Known {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| path.display().to_string())?;
        let file = object::File::parse(&bytes[..])?;
        let section = |name| file.section_by_name(name).context(name);
        let list = |name| -> Result<Vec<u64>> {
            let words = section(name)?.data()?.as_chunks().0;
            Ok(words.iter().map(|word| u32::from_le_bytes(*word).into()).collect())
        };
        let text = section(".text")?;
        let text = text.address()..text.address() + text.size();
        Ok(Self { text, completed: list("completed")?, cut_off: list("cut_off")? })
    }

    pub fn has(&self, address: u64) -> bool {
        self.text.contains(&address)
    }

    /// Fails unless one stream has exactly the listed instructions, and the listed transfers in
    /// order. A kernel adds others, for its timer and for paging.
    pub fn compare(&self, histories: &[History]) -> Result<()> {
        let own = |history: &History| -> Vec<u64> {
            history.known.iter().copied().filter(|address| self.has(*address)).collect()
        };
        let history = histories.iter().find(|history| !own(history).is_empty());
        let history = history.context("it did not run")?;
        let ran = own(history);
        ensure!(ran == self.completed, "it ran {ran:x?}, and not {:x?}", self.completed);
        let mut transfers = history.transfers.iter();
        let missing = self.cut_off.iter().find(|listed| !transfers.any(|source| source == *listed));
        ensure!(missing.is_none(), "there is no transfer from {missing:x?}");
        Ok(())
    }
}
