//! What lay at an address, as one process saw it at one time.

use std::ops::Range;
use std::path::Path;

use object::{Object, ObjectSegment};
use ptrail::cpu::AddressSpace;
use ptrail::image::{Code as _, Section, Travel};
use ptrail_capture::Index;
use rustc_hash::FxHashMap;

use super::{Binary, Code, Module, Names, Recording, instruction_bytes};
use crate::files::{self, Files};

const PAGE: u64 = 4096;

/// A part of a file in memory, with a size and a place in that file.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    /// Where and when. It has a file offset, unless it is the kernel's.
    pub module: Module,
    /// The file on this machine, if it is at hand.
    pub original: Option<&'a Path>,
}

impl Placement<'_> {
    /// The place in the file of `address`.
    pub fn offset_of(&self, address: u64) -> u64 {
        let Module { address: start, file_offset, .. } = self.module;
        address.wrapping_sub(start).wrapping_add(file_offset.unwrap_or(0))
    }
}

/// The code, names and files of a recording, for one process at one time.
#[derive(Debug)]
pub struct Viewpoint<'a> {
    /// Every placement of the recording.
    pub placements: Vec<Placement<'a>>,
    index: Index,
    /// The times at which files or names change, in order.
    changes: Vec<u64>,
    recording: &'a Recording,
    sections: &'a [Section<'a>],
    code: Code<'a>,
    pid: Option<u32>,
    space: AddressSpace,
    /// The times for which all stays as it is.
    times: Range<u64>,
    numbers: FxHashMap<(Option<u32>, AddressSpace, u64), u32>,
    number: u32,
}

impl<'a> Viewpoint<'a> {
    /// A viewpoint that is yet to be turned to something, given the image's sections.
    pub fn new(recording: &'a Recording, sections: &'a [Section<'a>]) -> Self {
        let placements = placements(recording);
        let modules = || placements.iter().map(|placement| &placement.module);
        let index = Index::new(modules().map(|it| (it.scope.pid, it.address, it.size)));
        let mut changes: Vec<_> = recording.symbols.as_slice().iter().map(|s| s.from).collect();
        changes.extend(modules().flat_map(|it| it.until.into_iter().chain([it.from])));
        changes.sort_unstable();
        changes.dedup();
        Self {
            placements,
            index,
            changes,
            recording,
            sections,
            code: recording.image.code(sections, None),
            pid: None,
            space: AddressSpace::default(),
            times: 0..0,
            numbers: FxHashMap::default(),
            number: 0,
        }
    }

    /// Turns to `space` in the process `pid` at the TSC `time`, or else at the end. The result is a
    /// number for all that is seen from there.
    #[inline]
    pub fn turn_to(&mut self, pid: Option<u32>, space: &AddressSpace, time: Option<u64>) -> u32 {
        let time = time.unwrap_or(u64::MAX).min(u64::MAX - 1);
        if !(self.times.contains(&time) && self.pid == pid && self.space == *space) {
            self.travel(pid, space, time);
        }
        self.number
    }

    fn travel(&mut self, pid: Option<u32>, space: &AddressSpace, time: u64) {
        if std::mem::replace(&mut self.pid, pid) != pid {
            self.code = self.recording.image.code(self.sections, pid);
        }
        let code = loop {
            if let Travel::Arrived(times) = self.code.travel(time) {
                break times;
            }
        };
        let (past, future) = self.changes.split_at(self.changes.partition_point(|at| *at <= time));
        self.times = code.start.max(past.last().copied().unwrap_or(0))
            ..code.end.min(future.first().copied().unwrap_or(u64::MAX));
        self.space = *space;
        let (key, next) = ((pid, self.code.canonical(space), self.times.start), self.numbers.len());
        self.number = *self.numbers.entry(key).or_insert(next as u32);
    }

    /// The times for which all that is seen from here stays as it is.
    pub fn times(&self) -> Range<u64> {
        self.times.clone()
    }

    /// The symbols.
    pub fn names(&self) -> Names<'a> {
        self.recording.symbols.anywhere().at(self.pid, &self.space, self.times.start)
    }

    /// As many bytes from `ip` on as an instruction can have, or as there are.
    pub fn instruction_bytes(&mut self, ip: u64) -> Vec<u8> {
        instruction_bytes(&mut self.code, &self.space, ip)
    }

    /// Which of the [`placements`](Self::placements) has `address`.
    pub fn placement(&self, address: u64) -> Option<usize> {
        let now = self.times.start;
        let holds = |index: &usize| {
            let module = &self.placements[*index].module;
            address.wrapping_sub(module.address) < module.size
                && (module.from <= now && module.until.is_none_or(|until| now < until))
                && module.scope.contains(self.pid, &self.space)
        };
        self.index
            .near(self.pid, address)
            .into_iter()
            .filter(holds)
            .max_by_key(|at| (self.placements[*at].module.from, *at))
    }
}

fn placements(recording: &Recording) -> Vec<Placement<'_>> {
    let is_placed = |module: &Module| {
        module.size > 0 && (module.file_offset.is_some() || super::is_kernel(module.address))
    };
    let (named, loose): (Vec<_>, Vec<_>) =
        recording.binaries.iter().partition(|binary| binary.module.as_ref().is_some_and(is_placed));
    let originals: FxHashMap<_, _> = (named.iter())
        .filter_map(|binary| Some((binary.module.as_ref()?, binary.path.as_path())))
        .map(|(module, path)| ((&module.path, &module.build_id), path))
        .collect();
    let stated = recording.image.modules.iter().filter(|module| is_placed(module)).map(|module| {
        let original = originals.get(&(&module.path, &module.build_id)).copied();
        Placement { module: module.clone(), original }
    });
    stated.chain(loose.into_iter().filter_map(segments).flatten()).collect()
}

/// The executable segments of a file that was loaded as a whole.
fn segments(binary: &Binary) -> Option<Vec<Placement<'_>>> {
    let path = Some(binary.path.as_path()).filter(|path| files::is_plain(path))?;
    let bytes = Files::default().read(path).ok()?;
    let file = object::File::parse(&bytes[..]).ok()?;
    let whole = binary.module.clone().unwrap_or_else(|| Module {
        path: path.canonicalize().unwrap_or_else(|_| path.into()).to_string_lossy().into_owned(),
        build_id: file.build_id().ok().flatten().unwrap_or_default().into(),
        ..Module::default()
    });
    let code = file.segments().filter(|segment| segment.permissions().executable());
    let placed = code.map(|segment| {
        let (offset, size) = segment.file_range();
        let module = Module {
            address: segment.address().wrapping_add(binary.shift).wrapping_sub(offset % PAGE),
            size: size.saturating_add(offset % PAGE),
            file_offset: Some(offset - offset % PAGE),
            ..whole.clone()
        };
        Placement { module, original: Some(path) }
    });
    Some(placed.collect())
}
