//! The capture that a recording came from.

use ptrail_capture::{Loaded, Loss};

use super::Bytes;
use crate::message::some_of;

/// A capture that was found in the input.
#[derive(Clone, Debug)]
pub struct Found {
    /// The capture as a file, even if it came from a log.
    pub file: Bytes,
    /// The line at which each of the log's captures begins, oldest first. A file has none.
    pub dumps: Vec<usize>,
    /// Which of those it is, from one.
    pub chosen: usize,
    pub(crate) damaged_lines: Vec<usize>,
}

impl Found {
    /// Reads its records.
    pub fn load(&self) -> Loaded<'_> {
        Loaded::read(&self.file).expect("the start of the file was checked when it was found")
    }

    /// What is lost, and the lines of the log that are to blame, or `None` if it is whole.
    pub fn damage(&self, losses: &[Loss]) -> Option<String> {
        let lines = some_of(self.damaged_lines.iter());
        let blame = match self.damaged_lines.len() {
            0 => String::new(),
            1 => format!("line {lines} of the log is damaged; "),
            _ => format!("lines {lines} of the log are damaged; "),
        };
        (!losses.is_empty()).then(|| blame + &some_of(losses.iter()))
    }

    /// Which of several dumps this is.
    pub fn choice(&self) -> Option<String> {
        let (count, lines) = (self.dumps.len(), some_of(self.dumps.iter()));
        (count > 1).then(|| {
            format!(
                "the log has {count} dumps, at lines {lines}; this is dump {}, and --dump chooses",
                self.chosen
            )
        })
    }
}
