//! BTS records and code to blocks and gaps.
//!
//! From one record's target to the next record's source the code ran straight. So a node ends at
//! its first branch here, and each record is taken through the [`Stage`]s: the way to its source is
//! scouted before any of it is delivered. The `sprint` does the same for cached near branches.
//!
//! Decoding can begin at any record. For the views that work in stretches, the first record after
//! each [`SYNC_PERIOD`] bytes is followed by the events of a PSB+.

mod sprint;
mod step;
mod transfer;

use core::task::{Poll, ready};

use super::engine::{Engine, State};
use super::step::Step;
use super::{Decoder, Progress, Reason, Sink};
use crate::Budget;
use crate::buffer::bts::{Layout, Reader, Record};
use crate::buffer::{Fault, Format, Trace};
use crate::image::Code;
use crate::packet::{self, SyncTo};

/// A BTS trace has a stand-in for a PSB at each multiple of this offset. It is whole records of
/// either size.
pub const SYNC_PERIOD: u64 = 24 * 170;

/// What the next step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Finds out whether the piece has wrapped.
    Open,
    /// Takes the next record.
    Read,
    /// Checks one more node of the way to its source.
    Scout,
    /// Delivers one more node of that way, or the transfer.
    Run,
    /// Tells that its branch switched tracing off.
    Leave,
    /// Tells a sync at its target, if one is due.
    Sync,
    /// Tells the mode there, if that is news.
    Mode,
    /// Tells the mode there, as a part of the sync.
    Status,
    /// Delivers the code after the last record.
    Infer,
    /// Tells why the trace ends.
    End,
}

/// How far a record's own transfer is to be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trust {
    Full,
    /// The flow did not lead to its source, so the record may be damaged.
    Doubted,
    /// It belongs to the stretch before the one that was synced to, and only gives the position.
    Silent,
}

/// The engine's place among the records. All zeros is the start of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    reader: Reader,
    stage: Stage,
    /// The record in hand, and its offset.
    record: Record,
    offset: u64,
    trust: Trust,
    /// How far the way to its source has been checked.
    scouted: u64,
    /// The offset from which on the next record is followed by a sync.
    next_sync: u64,
    /// The sync point that was chosen last, plus one.
    chosen: u64,
    /// Whether the mode has been told since it last changed.
    mode_told: bool,
    /// Whether the present piece has been read to its end.
    used_up: bool,
    /// The item that waits for the gap before it to be delivered.
    waiting: Step,
}

impl Place {
    const START: Self = Self {
        reader: Reader::START,
        stage: Stage::Open,
        record: Record { from: 0, to: 0, flags: 0 },
        offset: 0,
        trust: Trust::Full,
        scouted: 0,
        next_sync: 0,
        chosen: 0,
        mode_told: false,
        used_up: false,
        waiting: Step::Nothing,
    };

    /// The offset of the first record that is not yet wholly delivered.
    pub const fn offset(&self) -> u64 {
        match self.stage {
            Stage::Open | Stage::Read | Stage::Infer | Stage::End => self.reader.offset(),
            _ => self.offset,
        }
    }

    /// Forgets what has no bearing on the items to come.
    pub fn normalize(&mut self) {
        self.reader.normalize();
        self.chosen = 0;
        if self.stage != Stage::Scout {
            self.scouted = 0;
        }
    }

    /// Whether a block has been made and is yet to be delivered.
    pub const fn holds_a_block(&self) -> bool {
        matches!(self.waiting, Step::Block)
    }

    /// Drops the record in hand.
    const fn forget(&mut self, stage: Stage) {
        (self.stage, self.trust, self.waiting) = (stage, Trust::Full, Step::Nothing);
        self.mode_told = false;
    }
}

/// Completes the engine's restart, from a trace of the `old` format on one of the `new`.
#[inline(always)]
pub(super) fn restart(engine: &mut Engine, old: Format, new: Format) {
    // The two cut their nodes and use their links in different ways.
    if old != new {
        engine.flush();
    }
    if new != Format::Pt {
        engine.bts = Place::START;
    }
}

impl<T: Trace, C: Code> Decoder<'_, T, C> {
    /// [`run`](Self::run), for records.
    #[inline(never)]
    pub(super) fn run_bts(
        &mut self,
        layout: Layout,
        sink: &mut impl Sink,
        budget: &mut Budget,
    ) -> Progress {
        let engine = &mut *self.engine;
        while !budget.is_spent() {
            if engine.sprint_bts(self.trace.segment(), layout, sink, budget).is_break() {
                return Progress::Paused;
            }
            budget.charge(Budget::STEP);
            let flow = match engine.step_bts(&mut self.trace, layout, &mut self.code) {
                None => return Progress::NeedsInput,
                Some(Step::Nothing) => continue,
                Some(Step::Block) => sink.block(&engine.delivered.block, engine.detail()),
                Some(Step::Event) => sink.event(engine.stream.machine.queue.popped()),
                Some(Step::Gap) => sink.gap(&engine.gap),
                Some(Step::End) => return Progress::End,
            };
            if flow.is_break() {
                return Progress::Paused;
            }
        }
        Progress::OutOfBudget
    }
}

impl Engine {
    /// One step towards a sync point. Without one, decoding goes on at the next record.
    #[inline(never)]
    pub(super) fn sync_bts(
        &mut self,
        trace: &mut dyn Trace,
        layout: Layout,
        to: SyncTo,
    ) -> Poll<Option<u64>> {
        let place = &mut self.bts;
        place.forget(Stage::Read);
        let base = place.reader.base();
        let end = base.saturating_add(ready!(trace.size()));
        let point = match to {
            SyncTo::Offset(offset) => Some(offset).filter(|offset| offset % SYNC_PERIOD == 0),
            SyncTo::Next => {
                place.reader.offset().max(place.chosen).checked_next_multiple_of(SYNC_PERIOD)
            }
            SyncTo::Previous => {
                let last = place.chosen.checked_sub(1).unwrap_or(end).checked_sub(1);
                last.map(|last| last - last % SYNC_PERIOD)
            }
        };
        let point = point.filter(|point| (base..end).contains(point));
        if let Some(offset) = point {
            place.reader.jump(offset, layout);
            (place.chosen, place.next_sync, place.used_up) = (offset + 1, offset, false);
            // No stretch comes before the first, which therefore keeps its first transfer.
            place.trust = if offset == 0 { Trust::Full } else { Trust::Silent };
        }
        Poll::Ready(point)
    }

    /// Goes on from the `present` piece into one that may have `wrapped`.
    pub(super) fn append_bts(&mut self, present: &mut dyn Trace, wrapped: bool, layout: Layout) {
        let size = Budget::finish(|_| present.size());
        let used_up = core::mem::take(&mut self.bts.used_up);
        let finished = self.walk.state == State::Finished;
        if !used_up {
            let error = crate::event::Error::Packet(packet::Error::Buffer(Fault::NotCaptured));
            self.lose_records(Reason::Trace(error));
        }
        let joins = used_up && !finished && !wrapped;
        if !joins {
            self.bts.forget(Stage::Open);
            self.walk.state = if finished || !used_up { State::Unknown } else { self.walk.state };
        }
        self.bts.reader.next_piece(size, joins, layout);
    }
}
