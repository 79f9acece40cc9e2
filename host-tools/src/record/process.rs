//! What `/proc` says of a process.

use std::fs;
use std::path::PathBuf;

use ptrail::view::Thread;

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
