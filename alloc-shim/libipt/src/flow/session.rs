//! The engine, run ahead of the caller in batches, and taken back when that turns out wrong.
//!
//! A batch begins at a checkpoint, and the cache has room for all of it. So it can be replayed up to
//! any of its slots from the cache alone, whatever has become of the code since.

use alloc::vec::Vec;
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ops::ControlFlow;
use core::ptr::NonNull;

use ptrail::Budget;
use ptrail::cpu::Mode;
use ptrail::event;
use ptrail::flow::{self, Checkpoint, Decoder, Detail, Gap, Progress, Recovery, Sink};
use ptrail::packet::SyncTo;

use super::batch::{Batch, Content, Failure, OVERRUN, SLOTS, Slot};
use super::recall::Recall;
use super::unit::Unit;
use crate::abi::{Asid, Config, END_OF_TRACE, Error, IP_SUPPRESSED, Result};
use crate::boundary::list;
use crate::image::{Image, View};

/// The arena grows with the trace. Only the part in use is ever touched.
const ARENA_PER_TRACE_BYTE: usize = 32;
const SMALLEST_ARENA: usize = 32 << 10;
const LARGEST_ARENA: usize = if cfg!(target_os = "none") { 256 << 10 } else { 24 << 20 };
const ARENA_PER_RECALLED: usize = 256;

/// A batch has this many items at first, and twice as many each time that none was taken back.
const FIRST_ITEMS: u16 = 8;
const MOST_ITEMS: u16 = 384;
/// A batch takes up to this many more, to finish its last block.
const EXTRA_ITEMS: u16 = 16;
/// The room in the cache for those, and for the engine's own looks ahead.
const SPARE_BLOCKS: usize = EXTRA_ITEMS as usize + 24;

/// A place in the trace.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub offset: u64,
    pub time: Option<u64>,
}

/// What the code is read from.
#[derive(Clone, Copy)]
pub struct Sight {
    /// It is looked at only before the first callback, which may change it.
    pub image: NonNull<Image>,
    pub asid: Asid,
    pub mode: Mode,
    /// Whether the caller asks for offsets or times, so that each slot needs its mark.
    pub watched: bool,
}

pub struct Session<U> {
    pub batch: Batch<U>,
    /// The caller's position among the batch's slots, checks and events.
    pub slot: usize,
    pub check: usize,
    pub event: usize,
    pub recall: Recall,
    /// The address of the last instruction before the batch.
    last_ip: u64,
    /// The place before the first slot, and while the batch is watched before each of them.
    marks: Vec<Mark>,
    items: u16,
    /// The VMCS under which the cached code was read, if any depends on one.
    vmcs: Option<u64>,
    checkpoint: Checkpoint,
    decoder: Decoder<'static, &'static [u8], View>,
    /// The decoder's memory, which is dropped after it.
    _arena: Vec<MaybeUninit<u8>>,
}

impl<U: Unit> Session<U> {
    pub fn new(config: &Config) -> Result<Self> {
        let (batch, marks) = (Batch::new(config)?, list(SLOTS + OVERRUN)?);
        let wanted = config.trace_size().saturating_mul(ARENA_PER_TRACE_BYTE);
        let wanted = wanted.clamp(2 * SMALLEST_ARENA, LARGEST_ARENA);
        let sizes = core::iter::successors(Some(wanted), |size| Some(size / 2));
        let mut arenas = sizes.take_while(|size| *size >= SMALLEST_ARENA).flat_map(list);
        let mut arena: Vec<MaybeUninit<u8>> = arenas.next().ok_or(Error::NO_MEMORY)?;
        // SAFETY: the memory never moves, nothing else touches it, and it outlives the decoder.
        let memory =
            unsafe { core::slice::from_raw_parts_mut(arena.as_mut_ptr(), arena.capacity()) };
        let (recovery, end_on_call, end_on_jump) = (Recovery::NextIp, true, true);
        let flow = flow::Config { recovery, end_on_call, end_on_jump, ..config.flow(&U::OPTIONS) };
        let recall = Recall::new(memory.len() / ARENA_PER_RECALLED);
        let decoder = Decoder::init(memory, &flow, config.trace(), View::empty());
        let decoder = decoder.map_err(|_| Error::NO_MEMORY)?;
        Ok(Self {
            batch,
            slot: 0,
            check: 0,
            event: 0,
            recall,
            last_ip: 0,
            marks,
            items: FIRST_ITEMS,
            vmcs: None,
            checkpoint: decoder.checkpoint(),
            decoder,
            _arena: arena,
        })
    }

    /// Starts afresh at a PSB. It needs a [`fill`](Self::fill) next.
    pub fn start(&mut self, psb: u64) {
        Budget::finish(|budget| self.decoder.sync(SyncTo::Offset(psb), budget));
        (self.batch.enabled, self.batch.time, self.batch.skipping) = (false, None, None);
        self.items = FIRST_ITEMS;
    }

    /// The slot that is next, if the decoder is synchronised.
    #[inline(always)]
    pub fn next(&self) -> Option<&Slot<U>> {
        self.batch.slots.get(self.slot)
    }

    /// Moves past the next slot, and gives the status that announces the one after it.
    #[inline(always)]
    pub fn advance(&mut self, sight: impl FnOnce() -> Sight) -> c_int {
        self.slot += 1;
        if self.slot == self.batch.slots.len() {
            self.fill(&sight());
        }
        self.status()
    }

    #[inline(always)]
    pub fn status(&self) -> c_int {
        self.next().map_or(Error::NO_SYNC.0, |slot| slot.status.into())
    }

    /// The address of the last instruction that the caller has had.
    pub fn last_ip(&self) -> u64 {
        let mut past = self.batch.slots.iter().take(self.slot);
        past.rfind(|slot| slot.content != Content::Event)
            .map_or(self.last_ip, |it| it.unit.ends().1)
    }

    /// The place before the next slot, if it is known.
    pub fn mark(&self) -> Option<Mark> {
        self.marks.get(self.slot).copied()
    }

    /// The failure, if that is next.
    pub fn failure(&self) -> Option<Failure> {
        self.next().filter(|slot| slot.content == Content::Failure).map(|_| self.batch.failure)
    }

    /// Decodes the next batch, in place of the present one. It has at least one slot.
    #[inline(never)]
    pub fn fill(&mut self, sight: &Sight) {
        self.last_ip = self.last_ip();
        (self.slot, self.check, self.event) = (0, 0, 0);
        self.look(sight);
        loop {
            self.batch.clear();
            self.marks.clear();
            self.run(sight.watched);
            if !self.batch.slots.is_empty() {
                return self.items = MOST_ITEMS.min(2 * self.items);
            }
        }
    }

    /// Turns to the present image and address space.
    fn look(&mut self, sight: &Sight) {
        // SAFETY: the decoder is one of the image's users.
        let (image, asid, view) =
            (unsafe { sight.image.as_ref() }, &sight.asid, &mut self.batch.view);
        if (view.stamp(), view.asid(), self.batch.mode) == (image.stamp(), asid, sight.mode) {
            return;
        }
        view.turn_to(image, asid);
        self.decoder.code_mut().turn_to(image, asid);
        self.batch.mode = sight.mode;
        self.recall.forget();
        if view.needs_asid() && self.vmcs.replace(asid.vmcs).is_some_and(|old| old != asid.vmcs) {
            self.decoder.flush();
        }
    }

    fn run(&mut self, watched: bool) {
        let Self { batch, decoder, marks, .. } = self;
        if decoder.spare_blocks() < SPARE_BLOCKS + usize::from(FIRST_ITEMS) {
            decoder.flush();
        }
        let items = (decoder.spare_blocks() - SPARE_BLOCKS).min(self.items.into()) as u16;
        batch.pause_at = if watched { 0 } else { items };
        self.checkpoint = decoder.checkpoint();
        let mut mark = Mark { offset: decoder.offset(), time: batch.time };
        marks.push(mark);
        loop {
            let slots = batch.slots.len();
            if decoder.run(batch, &mut Budget::unlimited()) == Progress::End {
                batch.end(decoder.trace().len() as u64, decoder.ip());
            } else if decoder.is_past_end() {
                let last = batch.slots[slots..].iter_mut().filter(|it| it.item + 1 == batch.items);
                let units = last.filter(|slot| slot.status == 0);
                units.for_each(|slot| slot.status = END_OF_TRACE as i16);
            }
            if batch.skipping.is_some() {
                batch.enabled = decoder.is_following();
            }
            if watched {
                marks.resize(batch.slots.len().max(1), mark);
                mark = Mark { offset: decoder.offset(), time: batch.time };
            }
            let enough = items + if batch.open { EXTRA_ITEMS } else { 0 };
            if batch.closed || !batch.dangling && (batch.items >= enough || batch.is_full()) {
                return;
            }
        }
    }

    /// Takes back all that the caller has not had, and gives the offset there. It needs a
    /// [`fill`](Self::fill) next.
    #[cold]
    pub fn rewind(&mut self) -> u64 {
        if let Some(&Slot { unit, item, status, inside, .. }) = self.next() {
            let mut replay = Replay { left: item, time: self.marks.first().and_then(|it| it.time) };
            self.decoder.restore(&self.checkpoint);
            self.decoder.code().blind.set(true);
            if item > 0 {
                self.decoder.run(&mut replay, &mut Budget::unlimited());
            }
            self.decoder.code().blind.set(false);
            if inside {
                self.decoder.skip_to(unit.ends().0);
            }
            self.batch.enabled = status < 0 || c_int::from(status) & IP_SUPPRESSED == 0;
            (self.batch.time, self.items) = (replay.time, FIRST_ITEMS);
        }
        self.decoder.offset()
    }

    /// Forgets the code that has been read.
    pub fn flush(&mut self) {
        self.decoder.flush();
    }

    /// Goes on at the next address in the trace. It needs a [`fill`](Self::fill) next.
    pub fn skip(&mut self) {
        if let Some(failure) = self.failure() {
            self.batch.skipping = failure.gap;
        } else {
            self.rewind();
            self.decoder.abandon_flow();
            let gap = self.decoder.find_map(|item| match item {
                flow::Item::Gap(gap) => Some((gap.reason, gap.ip)),
                _ => None,
            });
            self.batch.skipping = gap;
        }
        self.batch.enabled = self.decoder.is_following();
    }
}

/// Lets a number of items pass.
struct Replay {
    left: u16,
    time: Option<u64>,
}

impl Replay {
    fn pass(&mut self, time: Option<u64>) -> ControlFlow<()> {
        (self.left, self.time) = (self.left - 1, time);
        if self.left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Sink for Replay {
    fn block(&mut self, _: &flow::Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.pass(detail.time)
    }

    fn event(&mut self, event: &event::Event) -> ControlFlow<()> {
        self.pass(event.time)
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.pass(gap.time)
    }
}
