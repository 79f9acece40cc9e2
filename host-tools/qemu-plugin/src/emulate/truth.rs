//! The addresses of the newest instructions that were traced, as lines of hex.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use super::fail;

/// A whole kernel runs hundreds of millions in a short test, far more than any ring holds.
const KEPT: usize = 1 << 23;

pub struct Truth {
    path: PathBuf,
    /// Those that are not in the file yet.
    held: VecDeque<u64>,
    /// Whether they go on from the end of the file.
    continues: bool,
}

impl Truth {
    pub fn create(path: PathBuf) -> Self {
        let mut truth = Self { path, held: VecDeque::new(), continues: false };
        truth.flush();
        truth
    }

    #[inline]
    pub fn push(&mut self, address: u64) {
        if self.held.len() == KEPT {
            self.held.pop_front();
            self.continues = false;
        }
        self.held.push_back(address);
    }

    pub fn flush(&mut self) {
        if let Err(error) = self.write() {
            fail(&format!("cannot write {}: {error}", self.path.display()));
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let mut file = BufWriter::new(match std::mem::replace(&mut self.continues, true) {
            true => File::options().append(true).open(&self.path)?,
            false => File::create(&self.path)?,
        });
        self.held.drain(..).try_for_each(|address| writeln!(file, "{address:x}"))?;
        file.flush()
    }
}
