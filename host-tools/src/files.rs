//! The bytes of files, pipes and standard input.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memmap2::Mmap;

use crate::{Error, Result};

/// What cannot be mapped is held in memory up to this size, and beyond it in a temporary file.
const HELD: u64 = 16 << 20;

/// The most that is read from a pipe, and from a device, which may well be endless.
const PIPE_GIB: u64 = 64;
const DEVICE_GIB: u64 = 1;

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
    let file = if path == "-" { as_file(&io::stdin()) } else { Some(File::open(path)?) };
    let Some(mut file) = file else { return drain(io::stdin().lock(), PIPE_GIB) };
    // Pipes have no position, and they, devices and the files of /proc have no size to map.
    let position = file.stream_position().ok();
    let mapped = map(&file).zip(position.and_then(|position| usize::try_from(position).ok()));
    match mapped {
        Some((bytes, position)) => Ok(bytes.slice(position.min(bytes.len())..)),
        None => drain(file, if position.is_some() { DEVICE_GIB } else { PIPE_GIB }),
    }
}

/// What a standard stream is connected to.
#[cfg(unix)]
pub(crate) fn as_file(stream: &impl std::os::fd::AsFd) -> Option<File> {
    stream.as_fd().try_clone_to_owned().ok().map(File::from)
}

#[cfg(not(unix))]
pub(crate) fn as_file<T>(_: &T) -> Option<File> {
    None
}

/// Whether `path` can be opened with no effect and no wait, as a device, a pipe or a file of
/// `/proc` cannot.
pub fn is_plain(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| is_plain_kind(&about))
}

fn is_plain_kind(about: &Metadata) -> bool {
    about.is_file() && about.len() > 0
}

/// The content of a file that an input names, and not the user, unless reading it could wait or
/// have an effect.
pub(crate) fn map_plain(path: &Path) -> Option<Bytes> {
    map_identified(path).map(|(bytes, _)| bytes)
}

/// The same, and which file that is.
pub(crate) fn map_identified(path: &Path) -> Option<(Bytes, Identity)> {
    let about = path.metadata().ok().filter(is_plain_kind)?;
    Some((map(&File::open(path).ok()?)?, identify(path, &about)))
}

/// What is the same for all the paths to a file.
#[cfg(unix)]
pub(crate) type Identity = (u64, u64);
#[cfg(not(unix))]
pub(crate) type Identity = PathBuf;

pub(crate) fn identity(path: &Path) -> Option<Identity> {
    Some(identify(path, &path.metadata().ok()?))
}

#[cfg(unix)]
fn identify(_: &Path, about: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    (about.dev(), about.ino())
}

#[cfg(not(unix))]
fn identify(path: &Path, _: &Metadata) -> Identity {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn map(file: &File) -> Option<Bytes> {
    // SAFETY: the map is only read. Like every tool that maps its input, this one relies on the
    // file not being rewritten while it runs.
    unsafe { Mmap::map(file) }.ok().filter(|map| !map.is_empty()).map(Bytes::from_owner)
}

fn drain(mut reader: impl Read, most_gib: u64) -> io::Result<Bytes> {
    let mut start = Vec::new();
    if (reader.by_ref().take(HELD).read_to_end(&mut start)? as u64) < HELD {
        return Ok(start.into());
    }
    let no_spool = |error| {
        let folder = std::env::temp_dir();
        io::Error::other(format!(
            "cannot copy it to a temporary file in {}: {error}",
            folder.display()
        ))
    };
    let (mut spool, limit) = (tempfile::tempfile().map_err(no_spool)?, most_gib << 30);
    if io::copy(&mut start.chain(reader).take(limit + 1), &mut spool).map_err(no_spool)? > limit {
        let cause = format!("more than {most_gib} GiB from a pipe or device; save it as a file");
        return Err(io::Error::other(cause));
    }
    map(&spool).ok_or_else(|| io::Error::other("its temporary copy cannot be mapped"))
}
