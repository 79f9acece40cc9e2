//! The files whose code ran: where they were loaded, and their symbols.
//!
//! A trace decodes without any of this, so whatever cannot be read is left out.

use std::ops::Range;
use std::path::{Path, PathBuf};

use procfs_core::process::{MMapPath, MemoryMap};

use super::process;
use super::software::Times;
use crate::files::Files;
use crate::input::elf::{self, Elf};
use crate::recording::Symbol;

pub(super) struct Module {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub path: String,
    pub build_id: Vec<u8>,
    pub symbols: Vec<Symbol>,
    pub from: u64,
    /// When other code was first seen in its place.
    pub until: Option<u64>,
    last_use: u64,
    inode: u64,
}

#[derive(Default)]
pub(super) struct Modules {
    pub all: Vec<Module>,
    /// The mappings seen since the layout last may have changed, and the module of each.
    layout: Vec<(Range<u64>, Option<usize>)>,
}

impl Modules {
    /// A system call may have mapped or unmapped anything.
    pub fn forget_layout(&mut self) {
        self.layout.clear();
    }

    /// Notes that code ran at `address`, and gives the time from which its module holds. `proc`
    /// gives the thread's folder in `/proc`.
    pub fn note(&mut self, address: u64, times: Times, proc: impl FnOnce() -> PathBuf) -> u64 {
        let known = self.layout.iter().find(|(range, _)| range.contains(&address)).cloned();
        let (_, number) = known.unwrap_or_else(|| {
            let found = self.look_up(&proc(), address, times).unwrap_or((0..u64::MAX, None));
            self.layout.push(found.clone());
            found
        });
        let Some(module) = number.map(|number| &mut self.all[number]) else { return 0 };
        module.last_use = module.last_use.max(times.now).max(module.from);
        module.from
    }

    fn look_up(
        &mut self,
        proc: &Path,
        address: u64,
        times: Times,
    ) -> Option<(Range<u64>, Option<usize>)> {
        let maps = process::maps(proc)?;
        let map = maps.iter().find(|map| addresses(map).contains(&address))?;
        let range = addresses(map);
        let meets = |module: &Module| {
            module.addresses.start < range.end && range.start < module.addresses.end
        };
        // A part of a mapping becomes one of its own when its protection changes.
        let is_same = |module: &Module| {
            let origin = module.addresses.start.wrapping_sub(module.file_offset);
            let same = (module.inode, origin) == (map.inode, range.start.wrapping_sub(map.offset));
            same && module.until.is_none() && meets(module)
        };
        if let Some(number) = self.all.iter().position(is_same) {
            let module = &mut self.all[number];
            module.file_offset = module.file_offset.min(map.offset);
            let Range { start, end } = module.addresses;
            module.addresses = start.min(range.start)..end.max(range.end);
            return Some((range, Some(number)));
        }

        let replaced = self.all.iter().filter(|module| meets(module));
        let from = replaced.map(|module| times.after(module.last_use)).max().unwrap_or(0);
        for module in self.all.iter_mut().filter(|module| meets(module)) {
            module.until.get_or_insert(from);
        }
        let number = self.all.len();
        self.all.extend(Module::read(proc, &maps, map, from));
        Some((range, (number < self.all.len()).then_some(number)))
    }
}

impl Module {
    /// The module of a mapping, unless that is anonymous.
    fn read(proc: &Path, maps: &[MemoryMap], map: &MemoryMap, from: u64) -> Option<Self> {
        let (path, content) = match &map.pathname {
            MMapPath::Path(path) => {
                let file = process::mapped_file(proc, path, map.inode);
                (
                    path.to_string_lossy().into_owned(),
                    file.and_then(|it| Files::default().read(&it).ok()),
                )
            }
            MMapPath::Vdso => ("[vdso]".into(), process::read_memory(proc, addresses(map))),
            _ => return None,
        };
        let content = content.unwrap_or_default();
        let head = maps.iter().rfind(|head| {
            head.pathname == map.pathname && head.offset == 0 && head.address <= map.address
        });
        let elf = head.and_then(|head| elf::read(&content, Some(head.address.0)).ok());
        Some(Self {
            from,
            inode: map.inode,
            ..Self::new(addresses(map), map.offset, path, &content, elf)
        })
    }

    /// A mapping of `content` that holds for all time, with the symbols of `elf`.
    pub fn new(
        addresses: Range<u64>,
        file_offset: u64,
        path: String,
        content: &[u8],
        elf: Option<Elf>,
    ) -> Self {
        let build_id = elf::build_id(content).unwrap_or_default().to_vec();
        let symbols = elf.map(|elf| elf.symbols).unwrap_or_default();
        let (from, until, last_use, inode) = Default::default();
        Self { addresses, file_offset, path, build_id, symbols, from, until, last_use, inode }
    }
}

fn addresses(map: &MemoryMap) -> Range<u64> {
    map.address.0..map.address.1
}
