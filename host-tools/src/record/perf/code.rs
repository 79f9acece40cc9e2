//! The code that processes mapped. Hardware does not say what ran, so all of it is kept until the
//! capture is written.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs_core::process::{MMPermissions, MMapPath};
use ptrail::capture;
use ptrail::view::Thread;

use crate::input::elf;
use crate::record::modules::Module;
use crate::record::process;
use crate::record::recorded::{Process, Run};
use crate::recording::Bytes;

const VDSO: &[u8] = b"[vdso]";
/// The largest mapping of generated code that is read. A runtime may reserve far more than it uses.
const MOST_GENERATED: u64 = 256 << 20;

struct Mapping {
    time: u64,
    addresses: Range<u64>,
    file_offset: u64,
    path: Vec<u8>,
    /// All of its file.
    content: Option<Bytes>,
}

#[derive(Default)]
pub(super) struct CodeMaps {
    /// For each live process, what it mapped and when it called exec, in no order.
    live: BTreeMap<u32, (Vec<Mapping>, Vec<u64>)>,
    /// By device, inode and time of change. They are copies, since a build may rewrite what it ran.
    files: HashMap<(u64, u64, i64, i64), Bytes>,
    pub ended: Vec<Process>,
    pub has_generated: bool,
    pub has_changed: bool,
}

impl CodeMaps {
    /// Takes what a thread's process has mapped already, unless that is known.
    pub fn begin(&mut self, thread: Thread) {
        if self.live.contains_key(&thread.pid) {
            return;
        }
        self.live.insert(thread.pid, Default::default());
        for map in process::maps(&process::folder(thread)).unwrap_or_default() {
            let path = match &map.pathname {
                _ if !map.perms.contains(MMPermissions::EXECUTE) => continue,
                MMapPath::Vsyscall => continue,
                MMapPath::Path(path) => path.as_os_str().as_bytes(),
                MMapPath::Vdso => VDSO,
                _ => b"",
            };
            self.map(thread, 0, map.address.0..map.address.1, map.offset, (path.into(), map.inode));
        }
    }

    pub fn map(
        &mut self,
        by: Thread,
        time: u64,
        addresses: Range<u64>,
        file_offset: u64,
        (path, inode): (Vec<u8>, u64),
    ) {
        if !self.live.contains_key(&by.pid) {
            return;
        }
        let folder = process::folder(by);
        let content = match &path[..] {
            VDSO => process::read_memory(&folder, addresses.clone()),
            path => {
                let file = process::mapped_file(&folder, OsStr::from_bytes(path).as_ref(), inode);
                file.and_then(|file| self.read(&file))
            }
        };
        let file_offset = if content.is_some() && path != VDSO { file_offset } else { 0 };
        let mapping = Mapping { time, addresses, file_offset, path, content };
        self.live.entry(by.pid).or_default().0.push(mapping);
    }

    fn read(&mut self, path: &Path) -> Option<Bytes> {
        let file = path.metadata().ok()?;
        let key = (file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
        let content =
            self.files.get(&key).cloned().or_else(|| Some(fs::read(path).ok()?.into()))?;
        Some(self.files.entry(key).or_insert(content).clone())
    }

    pub fn exec(&mut self, pid: u32, time: u64) {
        self.live.entry(pid).and_modify(|(_, execs)| execs.push(time));
    }

    /// The last thread of a process is ending. Code that is in no file is read now.
    pub fn end(&mut self, last: Thread) {
        let Some((mut mappings, execs)) = self.live.remove(&last.pid) else { return };
        mappings.sort_by_key(|mapping| mapping.time);
        let mappings = without_repeats(mappings, &execs);
        let mut process = Process { pid: last.pid, code: Vec::new(), modules: Vec::new() };
        for (number, mapping) in mappings.iter().enumerate() {
            let (earlier, later) = (&mappings[..number], &mappings[number + 1..]);
            let exec_before = execs.iter().copied().filter(|&time| time <= mapping.time).max();
            let exec_after = execs.iter().copied().filter(|&time| time > mapping.time).min();
            // A decoder's time lags, so a mapping is dated as early as what it replaces allows.
            let replaced = earlier.iter().rfind(|other| other.conflicts_with(mapping));
            let is_renewed = |old: &Mapping| exec_before.filter(|&exec| old.time < exec);
            let from = replaced.map_or(0, |old| is_renewed(old).unwrap_or(mapping.time));
            self.has_changed |= replaced.is_some();
            self.has_generated |= mapping.content.is_none();

            let parts = mapping.parts(later, exec_after);
            if let Some(content) = &mapping.content {
                let until = parts.last().and_then(|(_, until)| *until);
                process.modules.push(mapping.module(content, from, until));
            }
            for (Range { start: address, end }, until) in parts {
                let bytes = match &mapping.content {
                    Some(content) => Some(mapping.slice(content, address..end)),
                    None if until.or(exec_after).is_none() && end - address <= MOST_GENERATED => {
                        process::read_memory(&process::folder(last), address..end)
                    }
                    None => None,
                };
                process.code.extend(bytes.map(|bytes| Run { from, until, address, bytes }));
            }
        }
        self.ended.push(process);
    }
}

/// The `mappings`, which are in order of time, less those that only tell of the same code again. A
/// runtime that generates code changes its protection all the time.
fn without_repeats(mappings: Vec<Mapping>, execs: &[u64]) -> Vec<Mapping> {
    let mut kept = Vec::<Mapping>::new();
    for new in mappings {
        let since = execs.iter().copied().filter(|&time| time <= new.time).max().unwrap_or(0);
        let mut standing =
            kept.iter().rev().take_while(|old| old.time >= since && !old.conflicts_with(&new));
        let Range { start, end } = new.addresses;
        if !standing.any(|old| old.addresses.start <= start && end <= old.addresses.end) {
            kept.push(new);
        }
    }
    kept
}

impl Mapping {
    /// Its addresses in parts, each with the time at which one of the `later` mappings or else the next
    /// `exec` ends it, in that order. What nothing replaces stays even after an exec, since a trace
    /// with no time is decoded with the last code.
    fn parts(&self, later: &[Self], exec: Option<u64>) -> Vec<(Range<u64>, Option<u64>)> {
        let (mut left, mut parts) = (vec![self.addresses.clone()], Vec::new());
        for new in later.iter().filter(|new| new.conflicts_with(self)) {
            let exec = exec.filter(|exec| *exec <= new.time);
            let Range { start, end } = exec.map_or(new.addresses.clone(), |_| 0..u64::MAX);
            let covered = left.iter().map(|part| part.start.max(start)..part.end.min(end));
            parts.extend(covered.map(|part| (part, exec.or(Some(new.time)))));
            let around = |it: &Range<u64>| [it.start..it.end.min(start), it.start.max(end)..it.end];
            left = left.iter().flat_map(around).filter(|part| !part.is_empty()).collect();
        }
        parts.extend(left.into_iter().map(|part| (part, None)));
        parts.retain(|(part, _)| !part.is_empty());
        parts
    }

    /// What its file has for some of its `addresses`.
    fn slice(&self, content: &Bytes, addresses: Range<u64>) -> Bytes {
        let place = |address: u64| {
            content
                .len()
                .min(self.file_offset.saturating_add(address - self.addresses.start) as usize)
        };
        content.slice(place(addresses.start)..place(addresses.end))
    }

    /// Whether they put other code at one address. A change of protection reports the same again.
    fn conflicts_with(&self, other: &Self) -> bool {
        let origin = |mapping: &Self| {
            let start = mapping.addresses.start.wrapping_sub(mapping.file_offset);
            mapping.content.as_ref().map(|content| (content.as_ptr(), start))
        };
        let (own, others) = (&self.addresses, &other.addresses);
        own.start < others.end && others.start < own.end && origin(self) != origin(other)
    }

    fn module(&self, content: &Bytes, from: u64, until: Option<u64>) -> Module {
        let path = String::from_utf8_lossy(&self.path);
        let record = capture::Module {
            address: self.addresses.start,
            file_offset: Some(self.file_offset),
            path: &path,
            ..Default::default()
        };
        let loaded = elf::read_as_loaded(content, Path::new(&*path), &[(&record).into()]);
        let elf = loaded.ok().and_then(|mut all| all.pop()).filter(|elf| elf.module.is_some());
        let (addresses, file_offset) = (self.addresses.clone(), self.file_offset);
        let mut module = Module::new(addresses, file_offset, path.into(), content, elf);
        (module.from, module.until) = (from, until);
        module
    }
}
