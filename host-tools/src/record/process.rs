//! What `/proc` says of a process.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use procfs_core::FromRead;
use procfs_core::process::{MemoryMap, MemoryMaps};
use ptrail::view::Thread;

use crate::files;
use crate::recording::Bytes;

/// The ids of its threads, or none if it has ended.
pub(super) fn threads(process: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A thread that calls exec loses its id, and takes that of the process.
pub(super) fn folder(Thread { pid, tid }: Thread) -> PathBuf {
    let own = PathBuf::from(format!("/proc/{pid}/task/{tid}"));
    if own.exists() { own } else { format!("/proc/{pid}").into() }
}

pub(super) fn name(thread: Thread) -> Option<String> {
    let name = fs::read(folder(thread).join("comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

pub(super) fn maps(folder: &Path) -> Option<Vec<MemoryMap>> {
    let text = fs::read(folder.join("maps")).ok()?;
    Some(MemoryMaps::from_read(String::from_utf8_lossy(&text).as_bytes()).ok()?.0)
}

/// Where the file is that a process has mapped from `path`, unless another has taken its place.
pub(super) fn mapped_file(folder: &Path, path: &Path, inode: u64) -> Option<PathBuf> {
    // In a container the path is the process's own, and under chroot it is this one's.
    let own = folder.join("root").join(path.strip_prefix("/").ok()?);
    // An overlay puts its layer into the upper bits of the number.
    let is_it =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.ino() as u32 == inode as u32);
    [own, path.into()].into_iter().find(|path| is_it(path) && files::is_plain(path))
}

pub(super) fn read_memory(folder: &Path, addresses: Range<u64>) -> Option<Bytes> {
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    File::open(folder.join("mem")).ok()?.read_exact_at(&mut bytes, addresses.start).ok()?;
    Some(bytes.into())
}
