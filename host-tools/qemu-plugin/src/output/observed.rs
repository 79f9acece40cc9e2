//! The addresses of the instructions that a trace should decode to.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

const BUFFER_SIZE: usize = 1 << 20;

/// A file with each address as its distance from the one before, in signed LEB128.
///
/// The file is open only for a moment at a time: a user program shares QEMU's file descriptors,
/// and may close any of them.
pub struct Observed {
    path: PathBuf,
    buffer: Vec<u8>,
    last: u64,
    failure: Option<io::Error>,
}

impl Observed {
    pub fn create(path: PathBuf) -> Self {
        let failure = File::create(&path).err();
        Self { path, buffer: Vec::new(), last: 0, failure }
    }

    #[inline]
    pub fn push(&mut self, address: u64) {
        let distance = address.wrapping_sub(std::mem::replace(&mut self.last, address));
        leb128::write::signed(&mut self.buffer, distance as i64).expect("a vector takes any bytes");
        if self.buffer.len() >= BUFFER_SIZE {
            self.write();
        }
    }

    /// Writes out what is held, and says whether the file is whole.
    pub fn flush(&mut self) -> Result<(), String> {
        self.write();
        let Some(error) = &self.failure else { return Ok(()) };
        Err(format!("cannot write {}: {error}", self.path.display()))
    }

    fn write(&mut self) {
        if self.failure.is_none() {
            let file = File::options().append(true).open(&self.path);
            self.failure = file.and_then(|mut file| file.write_all(&self.buffer)).err();
        }
        self.buffer.clear();
    }
}
