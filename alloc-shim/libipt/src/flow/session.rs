//! The engine, run ahead of the caller in batches, and taken back when that turns out wrong.
//!
//! A batch begins at a checkpoint, and the cache has room for all of it. So it can be replayed up to
//! any of its entries from the cache alone, whatever has become of the code since.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ops::ControlFlow;
use core::ptr::NonNull;

use ptrail::Budget;
use ptrail::cpu::Mode;
use ptrail::event;
use ptrail::flow::{self, Checkpoint, Decoder, Detail, Gap, Item, Progress, Recovery, Sink};
use ptrail::packet::SyncTo;

use super::batch::{Batch, Content, ENTRIES, Entry, Failure};
use super::recall::Recall;
use crate::abi::{Asid, Config, END_OF_TRACE, Error, IP_SUPPRESSED, Options, Result};
use crate::boundary::list;
use crate::image::{Image, Pages, View};

/// The arena grows with the trace. Only the part in use is ever touched.
const ARENA_PER_TRACE_BYTE: usize = 32;
const SMALLEST_ARENA: usize = 32 << 10;
const LARGEST_ARENA: usize = if cfg!(target_os = "none") { 256 << 10 } else { 24 << 20 };
const ARENA_PER_RECALLED: usize = 256;

/// A batch has this many of the engine's items at first, and twice as many each time that none was taken back.
const FIRST_ITEMS: u8 = 8;
/// That leaves room for the end of the trace, and for the mark after the last entry.
const MOST_ITEMS: u8 = (ENTRIES - 2) as u8;
/// The room in the cache for the engine's own looks ahead.
const SPARE_BLOCKS: usize = 24;

/// A place in the trace.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub offset: u64,
    pub time: Option<u64>,
}

/// What a batch is decoded with.
#[derive(Clone, Copy)]
pub struct Sight {
    /// It is looked at only before the first callback, which may change it.
    pub image: NonNull<Image>,
    pub context: (Asid, Mode),
    /// Whether the caller asks for offsets or times, so that each entry needs its mark.
    pub watched: bool,
}

pub struct Session {
    pub batch: Batch,
    /// The caller's position among the batch's entries and events.
    pub entry: u8,
    pub event: usize,
    /// The code as of the batch. The engine has a view of its own.
    pub view: View,
    pub pages: Box<Pages>,
    pub recall: Recall,
    /// The address of the last instruction before the batch.
    last_ip: u64,
    /// The place before the first entry, and while the batch is watched before each of them.
    marks: Vec<Mark>,
    wanted: u8,
    /// The VMCS under which the cached code was read, if any depends on one.
    vmcs: Option<u64>,
    checkpoint: Checkpoint,
    decoder: Decoder<'static, &'static [u8], View>,
    /// The decoder's memory, which is dropped after it.
    _arena: Vec<MaybeUninit<u8>>,
}

/// As much of the arena that suits a trace as there is memory for.
fn arena(trace_size: usize) -> Result<Vec<MaybeUninit<u8>>> {
    let wanted = trace_size.saturating_mul(ARENA_PER_TRACE_BYTE);
    let wanted = wanted.clamp(2 * SMALLEST_ARENA, LARGEST_ARENA);
    let sizes = core::iter::successors(Some(wanted), |size| Some(size / 2));
    sizes.take_while(|size| *size >= SMALLEST_ARENA).flat_map(list).next().ok_or(Error::NO_MEMORY)
}

impl Session {
    pub fn new(config: &Config, options: &Options, for_blocks: bool) -> Result<Self> {
        let (batch, pages, marks) = (Batch::new(for_blocks)?, Pages::new()?, list(ENTRIES)?);
        let mut arena = arena(config.trace_size())?;
        // SAFETY: the memory never moves, nothing else touches it, and it outlives the decoder.
        let memory =
            unsafe { core::slice::from_raw_parts_mut(arena.as_mut_ptr(), arena.capacity()) };
        // The instruction decoder's stage needs runs that are straight.
        let ends = |option| !for_blocks || config.has(option);
        let (end_on_call, end_on_jump) = (ends(options.end_on_call), ends(options.end_on_jump));
        let recovery = Recovery::NextIp;
        let flow = flow::Config { recovery, end_on_call, end_on_jump, ..config.flow(options) };
        let decoder = Decoder::init(memory, &flow, config.trace(), View::empty());
        let decoder = decoder.map_err(|_| Error::NO_MEMORY)?;
        Ok(Self {
            batch,
            entry: 0,
            event: 0,
            view: View::empty(),
            pages,
            recall: Recall::new(arena.capacity() / ARENA_PER_RECALLED),
            last_ip: 0,
            marks,
            wanted: FIRST_ITEMS,
            vmcs: None,
            checkpoint: decoder.checkpoint(),
            decoder,
            _arena: arena,
        })
    }

    #[inline(always)]
    pub fn next(&self) -> &Entry {
        self.batch.at(self.entry)
    }

    #[inline(always)]
    pub fn is_synchronised(&self) -> bool {
        self.next().content != Content::Nothing
    }

    #[inline(always)]
    pub fn status(&self) -> c_int {
        self.next().status.into()
    }

    /// The failure, if that is next.
    pub fn failure(&self) -> Option<Failure> {
        (self.next().content == Content::Failure).then_some(self.batch.failure)
    }

    /// The place before the next entry, if it is known.
    #[inline(always)]
    pub fn mark(&self) -> Option<Mark> {
        self.marks.get(usize::from(self.entry)).copied()
    }

    /// The address of the last instruction in the entries that the caller has had.
    pub fn last_ip(&self) -> u64 {
        let mut past = self.batch.before(self.entry);
        past.rfind(|entry| entry.has_code()).map_or(self.last_ip, |entry| entry.last_ip)
    }

    /// Moves past the next entry.
    #[inline(always)]
    pub fn advance(&mut self, sight: impl FnOnce() -> Sight) {
        self.entry += 1;
        if self.entry == self.batch.len() {
            self.fill(&sight());
        }
    }

    /// Moves on within the batch, to where that entry has `left` instructions to go, or for zero all.
    #[inline(always)]
    pub fn go_to(&mut self, entry: u8, left: u8) {
        self.entry = entry;
        let run = self.batch.at_mut(entry);
        while left > 0 && run.instructions().size_hint().0 > left.into() {
            run.take_instruction();
        }
    }

    /// Leaves the flow, and gives the offset that the caller had reached in it.
    pub fn stop(&mut self) -> Option<u64> {
        let offset = self.is_synchronised().then(|| match self.failure() {
            Some(failure) => failure.offset,
            None => self.rewind(),
        });
        self.batch.clear();
        self.batch.seal();
        self.entry = 0;
        offset
    }

    /// Starts afresh at a PSB.
    pub fn start(&mut self, psb: u64, sight: &Sight) {
        Budget::finish(|budget| self.decoder.sync(SyncTo::Offset(psb), budget));
        let batch = &mut self.batch;
        (batch.enabled, batch.dangling, batch.time, batch.skipping) = (false, false, None, None);
        self.wanted = FIRST_ITEMS;
        self.fill(sight);
    }

    /// Goes on at the next address in the trace.
    pub fn skip(&mut self, sight: &Sight) {
        self.batch.skipping = self.failure().map_or_else(|| self.abandon(), |failure| failure.gap);
        self.batch.enabled = self.decoder.is_following();
        self.fill(sight);
    }

    fn abandon(&mut self) -> Option<super::batch::GapName> {
        self.rewind();
        self.decoder.abandon_flow();
        self.decoder.find_map(|item| match item {
            Item::Gap(gap) => Some((gap.reason, gap.ip)),
            _ => None,
        })
    }

    /// Decodes again all that the caller has not had. With `stale`, all code is read again too.
    #[cold]
    pub fn redo(&mut self, sight: &Sight, stale: bool) {
        self.rewind();
        if stale {
            self.decoder.flush();
        }
        self.fill(sight);
    }

    /// Decodes the next batch, in place of the present one. It has at least one entry.
    #[inline(never)]
    fn fill(&mut self, sight: &Sight) {
        (self.last_ip, self.entry, self.event) = (self.last_ip(), 0, 0);
        self.look(sight);
        self.batch.clear();
        while self.batch.len() == 0 {
            self.batch.clear();
            self.marks.clear();
            self.run(sight.watched);
        }
        self.batch.seal();
        self.wanted = self.wanted.saturating_mul(2).min(MOST_ITEMS);
    }

    /// Turns to the present image and address space.
    fn look(&mut self, sight: &Sight) {
        // SAFETY: the decoder is one of the image's users.
        let (image, (asid, _)) = (unsafe { sight.image.as_ref() }, &sight.context);
        if self.view.stamp() == image.stamp() && self.batch.context == sight.context {
            return;
        }
        if self.view.turn_to(image, asid) {
            self.pages.forget();
        }
        self.decoder.code_mut().turn_to(image, asid);
        self.batch.context = sight.context;
        self.recall.forget();
        if self.view.needs_asid()
            && self.vmcs.replace(asid.vmcs).is_some_and(|old| old != asid.vmcs)
        {
            self.decoder.flush();
        }
    }

    fn run(&mut self, watched: bool) {
        let Self { batch, decoder, marks, .. } = self;
        if decoder.spare_blocks() < SPARE_BLOCKS + usize::from(FIRST_ITEMS) {
            decoder.flush();
        }
        let items = (decoder.spare_blocks() - SPARE_BLOCKS).min(self.wanted.into()) as u8;
        decoder.save(&mut self.checkpoint);
        while !batch.closed && batch.len() < items {
            if watched || marks.is_empty() {
                marks.truncate(batch.len().into());
                marks.push(Mark { offset: decoder.offset(), time: batch.time });
            }
            batch.pause_at(if watched { batch.len() + 1 } else { items });
            let progress = decoder.run(batch, &mut Budget::unlimited());
            if core::mem::take(&mut batch.at_run) {
                batch.time = decoder.detail().time;
                // The engine pauses at each inferred run.
                if decoder.is_past_end() {
                    batch.at_mut(batch.len() - 1).status = END_OF_TRACE as i8;
                }
            }
            if progress == Progress::End {
                batch.end(decoder.trace().len() as u64, decoder.ip());
            } else if batch.skipping.is_some() {
                batch.enabled = decoder.is_following();
            }
        }
    }

    /// Takes the engine back to the caller's position, and gives the offset there.
    #[cold]
    fn rewind(&mut self) -> u64 {
        let past = self.batch.before(self.entry);
        let items = |entry: &Entry| match entry.content {
            Content::Run => entry.left(),
            Content::Rest => entry.left() + u32::from(entry.had),
            _ => 1,
        };
        let left = past.map(items).sum();
        let mut replay = Replay { left, time: self.marks.first().and_then(|mark| mark.time) };
        let next = self.batch.at(self.entry);
        self.decoder.restore(&self.checkpoint);
        self.decoder.code().blind.set(true);
        if replay.left > 0 {
            self.decoder.run(&mut replay, &mut Budget::unlimited());
        }
        if next.content == Content::Rest {
            self.decoder.pass_over(next.had.into());
        }
        self.decoder.code().blind.set(false);
        self.batch.enabled = next.status < 0 || c_int::from(next.status) & IP_SUPPRESSED == 0;
        (self.batch.time, self.batch.dangling, self.wanted) = (replay.time, false, FIRST_ITEMS);
        self.decoder.offset()
    }
}

/// Lets a number of instructions, events and gaps pass.
struct Replay {
    left: u32,
    time: Option<u64>,
}

impl Replay {
    fn pass(&mut self, count: u32, time: Option<u64>) -> ControlFlow<()> {
        (self.left, self.time) = (self.left.saturating_sub(count), time);
        if self.left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Sink for Replay {
    fn block(&mut self, run: &flow::Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.pass(run.count, detail.time)
    }

    fn event(&mut self, event: &event::Event) -> ControlFlow<()> {
        self.pass(1, event.time)
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.pass(1, gap.time)
    }
}
