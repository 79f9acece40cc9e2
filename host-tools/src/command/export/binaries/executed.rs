//! Every byte of code that the flow runs through, by the file that it belongs to.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use ptrail::capture::Symbol;
use ptrail::cpu::Mode;
use ptrail::flow::{Block, Detail, Gap, Instruction, Sink};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code_files::stand_in::{self, Form};
use crate::decode::Follower;
use crate::files::Files;
use crate::recording::{Bytes, Origin, Viewpoint, is_kernel};

pub const PAGE: u64 = 4096;

/// The process of code whose process is not known: Linux's idle task, which has none of its own.
pub const NO_PROCESS: u32 = 0;

/// What stands for code that never ran: `int3`, which no trace runs through unnoticed.
const FILLER: u8 = 0xcc;

/// How far into a file code may lie, since all before it has to be written too.
const LARGEST_OFFSET: u64 = 1 << 31;

/// How far before the code that ran a function may begin, and still be named.
const LONGEST_FUNCTION: u64 = 1 << 20;

/// Whose code it is. A file's is kept by its offsets, and the others by their addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Kernel,
    File { path: String, build_id: Vec<u8> },
    Process(u32),
}

/// A function, at a position in its [`Area`].
#[derive(Clone, Debug)]
pub struct Function {
    pub start: u64,
    /// Zero for a label.
    pub size: u64,
    /// How far into it code ran.
    reach: u64,
    pub name: String,
}

/// An owner's code, as it was first seen.
#[derive(Debug, Default)]
pub struct Area {
    /// The file, if it is at hand.
    pub original: Option<Bytes>,
    /// The lowest offset at which a mapping of the file that ran begins.
    pub mapped_from: Option<u64>,
    pub pages: BTreeMap<u64, Page>,
    pub functions: BTreeMap<u64, Function>,
    pub is_32_bit: bool,
}

#[derive(Debug)]
pub struct Page {
    bytes: Box<[Option<u8>]>,
    /// The TSC from which it is needed.
    pub since: u64,
}

impl Area {
    fn page(&mut self, position: u64, since: u64) -> &mut Page {
        let blank = || Page { bytes: vec![None; PAGE as usize].into(), since };
        self.pages.entry(position - position % PAGE).or_insert_with(blank)
    }

    fn known(&self, position: u64) -> Option<u8> {
        let original =
            self.original.as_ref().and_then(|file| file.get(usize::try_from(position).ok()?));
        original.copied().or_else(|| {
            self.pages.get(&(position - position % PAGE))?.bytes[(position % PAGE) as usize]
        })
    }

    /// Whether any code lies before `position`.
    pub fn has_code_before(&self, position: u64) -> bool {
        (0..position).any(|position| self.known(position).is_some())
    }

    /// `size` bytes from `start` on.
    pub fn bytes(&self, start: u64, size: u64) -> Vec<u8> {
        (0..size).map(|index| self.known(start.wrapping_add(index)).unwrap_or(FILLER)).collect()
    }

    /// An ELF file with `code` at `offset`, which was at `position`, and its functions.
    pub fn stand_in(
        &self,
        position: u64,
        (offset, code): (u64, Vec<u8>),
        build_id: &[u8],
    ) -> Bytes {
        let within = self.functions.range(position..position.saturating_add(code.len() as u64));
        let symbols = within.map(|(&start, Function { size, reach, name, .. })| {
            // Of two functions that overlap, perf finds either.
            let next = self.functions.range(start..).nth(1).map_or(u64::MAX, |(next, _)| *next);
            let (address, size) =
                (start - position + offset, *size.min(reach.max(&(next - start))));
            Symbol { address, size, name, ..Symbol::default() }
        });
        let form = Form { is_32_bit: self.is_32_bit, in_place: true, build_id, is_library: false };
        stand_in::elf(&[(offset, code)], &symbols.collect::<Vec<_>>(), &form).into()
    }

    /// The start and the size of each run of pages.
    pub fn runs(&self) -> Vec<(u64, u64)> {
        let pages: Vec<_> = self.pages.keys().copied().collect();
        let runs = pages.chunk_by(|page, next| next - page == PAGE);
        runs.map(|run| (run[0], run.len() as u64 * PAGE)).collect()
    }
}

/// One mapping of an area in one process, or the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct View {
    pub pid: Option<u32>,
    /// Which of the viewpoint's placements it is, if it is of a file.
    pub placement: Option<usize>,
}

/// An instruction that differed from what its view had held.
#[derive(Clone, Debug)]
pub struct Change {
    pub view: View,
    pub time: u64,
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

pub struct Executed<'a> {
    pub viewpoint: Viewpoint<'a>,
    pub areas: BTreeMap<Owner, Area>,
    /// In order of time.
    pub changes: Vec<Change>,
    /// An address that had different code at one time in one process.
    pub ambiguous: Option<u64>,
    /// Whether a guest ran.
    pub has_guest: bool,
    pid: Option<u32>,
    blocks: FxHashSet<(u32, u64, u32)>,
    /// Since when each instruction that ran had been as it was when it last did.
    since: FxHashMap<(View, u64), u64>,
    changed: FxHashMap<(View, u64), u8>,
}

impl<'a> Executed<'a> {
    pub fn new(viewpoint: Viewpoint<'a>) -> Self {
        Self {
            viewpoint,
            areas: BTreeMap::new(),
            changes: Vec::new(),
            ambiguous: None,
            has_guest: false,
            pid: None,
            blocks: FxHashSet::default(),
            since: FxHashMap::default(),
            changed: FxHashMap::default(),
        }
    }

    /// The owner of a view, and the position there of `address`.
    pub fn locate(&self, view: View, address: u64) -> (Owner, u64) {
        match (view.placement.map(|index| &self.viewpoint.placements[index]), view.pid) {
            (Some(placement), _) => {
                let (path, build_id) = (&placement.module.path, &placement.module.build_id);
                let owner = Owner::File { path: path.clone(), build_id: build_id.clone() };
                (owner, placement.offset_of(address))
            }
            (None, Some(pid)) => (Owner::Process(pid), address),
            (None, None) => (Owner::Kernel, address),
        }
    }

    fn view(&self, ip: u64) -> View {
        if is_kernel(ip) {
            return View { pid: None, placement: None };
        }
        let fits = |index: &usize| {
            let placement = &self.viewpoint.placements[*index];
            placement.offset_of(ip).max(placement.offset_of(placement.module.address))
                < LARGEST_OFFSET
        };
        let placement = self.viewpoint.placement(ip).filter(fits);
        View { pid: Some(self.pid.unwrap_or(NO_PROCESS)), placement }
    }

    fn note(&mut self, instruction: &Instruction, mode: Mode) {
        let (ip, time) = (instruction.ip, self.viewpoint.times().start);
        let view = self.view(ip);
        let (owner, position) = self.locate(view, ip);
        let mut new = self.viewpoint.instruction_bytes(ip);
        new.truncate(instruction.length.into());

        let placement = view.placement.map(|index| &self.viewpoint.placements[index]);
        let area = self.areas.entry(owner).or_insert_with(|| {
            let path = placement.and_then(|placement| placement.original);
            let original = path.and_then(|path| Files::default().read(path).ok());
            Area { original, is_32_bit: mode != Mode::Bits64, ..Area::default() }
        });
        let start = placement.and_then(|placement| placement.module.file_offset);
        area.mapped_from = area.mapped_from.into_iter().chain(start).min();
        if let Some((symbol, offset)) = self.viewpoint.names().symbol(ip)
            && let Some(start) = position.checked_sub(offset).filter(|_| offset < LONGEST_FUNCTION)
        {
            let size = symbol.known_size().unwrap_or(0);
            let named = || Function { start, size, reach: 0, name: symbol.raw_name.clone() };
            let function = area.functions.entry(start).or_insert_with(named);
            function.reach = function.reach.max(offset + 1);
            (start..position).step_by(PAGE as usize).for_each(|at| _ = area.page(at, time));
        }
        let old_byte = |(index, &byte)| {
            let (address, position) = (ip.wrapping_add(index), position.wrapping_add(index));
            let first = area.known(position).unwrap_or(byte);
            area.page(position, time).bytes[(position % PAGE) as usize] = Some(first);
            self.changed.get(&(view, address)).copied().unwrap_or(first)
        };
        let old: Vec<_> = (0..).zip(&new).map(old_byte).collect();
        let before = self.since.insert((view, ip), time);
        if old != new {
            if before.is_some_and(|before| before >= time) {
                self.ambiguous = Some(ip);
            }
            self.changed
                .extend((0..).zip(&new).map(|(at, &byte)| ((view, ip.wrapping_add(at)), byte)));
            self.changes.push(Change { view, time, address: ip, old, new });
        }
    }
}

impl<'a> Follower<'a> for Executed<'a> {
    fn enter(&mut self, origin: Origin<'a>) {
        self.pid = origin.pid().or(origin.thread.map(|thread| thread.pid));
    }
}

impl Sink for Executed<'_> {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let number = self.viewpoint.turn_to(self.pid, detail.space, detail.time);
        if self.blocks.insert((number, block.ip, block.count)) {
            self.has_guest |= detail.space.non_root;
            detail.instructions.for_each(|instruction| self.note(&instruction, block.mode));
        }
        if self.ambiguous.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}
