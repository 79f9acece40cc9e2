//! The bytes of files, pipes and standard input.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::recording::{Binary, Bytes};
use crate::{Error, Result};

/// The most that is read from what cannot be mapped, and so has to be held in memory.
const PIPE_LIMIT: u64 = 1 << 30;

/// Reads each file once, so that even a pipe can be named by several flags.
#[derive(Debug, Default)]
pub struct Files(HashMap<PathBuf, Bytes>);

impl Files {
    /// The content of `path`, which is standard input if it is `-`. An empty file is an error.
    pub fn read(&mut self, path: &Path) -> Result<Bytes> {
        if let Some(bytes) = self.0.get(path) {
            return Ok(bytes.clone());
        }
        let bytes = load(path).map_err(|error| Error::file(path, error))?;
        if bytes.is_empty() {
            return Err(Error::file(path, "the file is empty"));
        }
        self.0.insert(path.to_owned(), bytes.clone());
        Ok(bytes)
    }
}

fn load(path: &Path) -> io::Result<Bytes> {
    if path == "-" {
        return drain(io::stdin().lock());
    }
    let file = File::open(path)?;
    // Pipes, devices and the files of /proc have no size to map.
    map(&file).map_or_else(|| drain(file), Ok)
}

/// The content of a file that an input names, and not the user, unless reading it could wait or
/// have an effect.
pub(super) fn map_plain(path: &Path) -> Option<Bytes> {
    Binary::is_plain_file(path).then(|| map(&File::open(path).ok()?))?
}

fn map(file: &File) -> Option<Bytes> {
    // SAFETY: the map is only read. Like every tool that maps its input, this one relies on the
    // file not being rewritten while it runs.
    unsafe { Mmap::map(file) }.ok().filter(|map| !map.is_empty()).map(Bytes::from_owner)
}

fn drain(reader: impl Read) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    if reader.take(PIPE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > PIPE_LIMIT {
        return Err(io::Error::other("more than 1 GiB from a pipe or device; save it as a file"));
    }
    Ok(bytes.into())
}
