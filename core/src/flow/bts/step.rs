//! One bounded step through the records: reading one, the way to its source, and gaps.

use core::mem::{discriminant, replace};

use super::{SYNC_PERIOD, Stage, Trust};
use crate::buffer::bts::Layout;
use crate::buffer::{Ending, Stall, Trace};
use crate::event::{Error, Kind, Place};
use crate::flow::build::NoCode;
use crate::flow::cache::Node;
use crate::flow::engine::{Engine, State};
use crate::flow::step::Step;
use crate::flow::{Gap, Instruction, Reason, Recovery};
use crate::image::Code;
use crate::packet;
use crate::x86::Class;

/// Where a record's source lies, seen from a node.
pub(super) enum Source {
    /// It is this instruction, and so many come before it.
    Within(Instruction, u32),
    /// It may follow the node, which ends at this address.
    Beyond(u64),
    /// The code does not lead there without a taken branch.
    Unreached,
}

/// Whether an instruction can be passed without a record.
#[inline(always)]
pub(super) const fn falls_through(class: Class) -> bool {
    !class.is_branch() || matches!(class, Class::Conditional)
}

impl Engine {
    /// The result is `None` if the step needs the next piece.
    #[inline(never)]
    pub(super) fn step_bts(
        &mut self,
        trace: &mut dyn Trace,
        layout: Layout,
        code: &mut dyn Code,
    ) -> Option<Step> {
        if self.bts.waiting != Step::Nothing {
            return Some(replace(&mut self.bts.waiting, Step::Nothing));
        }
        let offset = self.bts.offset();
        let step = match self.bts.stage {
            Stage::Open => self.open(trace),
            Stage::Read => self.read_record(trace, layout)?,
            Stage::Scout => self.scout(code),
            Stage::Run => self.run_to_source(trace, layout, code)?,
            Stage::Leave => self.tell_leaving(),
            Stage::Mode | Stage::Status => self.tell_mode(),
            Stage::Sync => self.tell_sync(),
            Stage::Infer => {
                self.bts.stage = Stage::End;
                self.fetch_straight(code).map_or(Step::Nothing, |()| self.infer_straight())
            }
            Stage::End => self.end_records(trace, layout),
        };
        // A gap stays open until there is something else to deliver.
        if self.walk.gap_is_news && !matches!(step, Step::Nothing | Step::Gap) {
            self.bts.waiting = step;
            return Some(self.close_gap(offset));
        }
        Some(step)
    }

    #[inline(never)]
    fn open(&mut self, trace: &mut dyn Trace) -> Step {
        if trace.size().is_pending() {
            return Step::Nothing;
        }
        if trace.wrapped() {
            let reason = Reason::Trace(Error::Packet(packet::Error::Overwritten));
            if let Some(earlier) = self.close_other_gap(reason) {
                return earlier;
            }
            self.lose_records(reason);
        }
        self.bts.stage = Stage::Read;
        Step::Nothing
    }

    #[inline(never)]
    fn read_record(&mut self, trace: &mut dyn Trace, layout: Layout) -> Option<Step> {
        match self.bts.reader.peek(trace, layout) {
            Ok(record) => {
                let place = &mut self.bts;
                (place.record, place.offset) = (record, place.reader.offset());
                place.reader.consume(layout.record_size());
                place.scouted = self.walk.ip;
                place.stage = if self.walk.state == State::On { Stage::Scout } else { Stage::Run };
            }
            Err(Stall::Busy) => {}
            Err(Stall::Lost { fault, resume }) => {
                let reason = Reason::Trace(Error::Packet(packet::Error::Buffer(fault)));
                if let Some(earlier) = self.close_other_gap(reason) {
                    return Some(earlier);
                }
                self.lose_records(reason);
                self.bts.trust = Trust::Full;
                self.bts.reader.jump(resume, layout);
            }
            Err(Stall::End(ending)) => {
                self.wait_for_piece(ending)?;
                self.bts.stage =
                    if self.walk.state == State::On { Stage::Infer } else { Stage::End };
            }
        }
        Some(Step::Nothing)
    }

    /// Notes that the piece is used up. The result is `None` if another is to follow.
    pub(super) fn wait_for_piece(&mut self, ending: Ending) -> Option<()> {
        self.bts.used_up = true;
        (!self.stream.reader.open_ended || ending != Ending::Complete).then_some(())
    }

    /// The code after the last record, up to a branch that cannot have been taken.
    #[inline(never)]
    fn infer_straight(&mut self) -> Step {
        self.run(&self.node_here(), None, false);
        self.delivered.block.inferred = true;
        Step::Block
    }

    #[cold]
    #[inline(never)]
    fn end_records(&mut self, trace: &mut dyn Trace, layout: Layout) -> Step {
        if self.walk.gap_is_news {
            return self.close_gap(self.bts.offset());
        }
        let finished = replace(&mut self.walk.state, State::Finished) == State::Finished;
        let reason = match self.bts.reader.peek(trace, layout) {
            Err(Stall::End(Ending::Stopped)) if !finished => Reason::OutputStopped,
            Err(Stall::End(Ending::Failed)) if !finished => Reason::OutputFailed,
            _ => return Step::End,
        };
        self.lose_records(reason);
        self.walk.state = State::Finished;
        Step::Nothing
    }

    /// Reads the node at the position, which ends at its first branch.
    #[inline(never)]
    pub(super) fn fetch_straight(&mut self, code: &mut dyn Code) -> Result<(), NoCode> {
        let config = &mut self.config;
        let wanted =
            (replace(&mut config.end_on_call, true), replace(&mut config.end_on_jump, true));
        let node = self.fetch(code).map(drop);
        (self.config.end_on_call, self.config.end_on_jump) = wanted;
        node
    }

    /// The node that has just been fetched.
    pub(super) fn node_here(&self) -> Node {
        *self.cache.node(self.walk.node)
    }

    #[inline(never)]
    pub(super) fn find_source(&self, node: &Node) -> Source {
        let mut end = node.ip;
        for (instruction, index) in self.cache.instructions_of(node).zip(0..) {
            if instruction.ip == self.bts.record.from {
                return Source::Within(instruction, index);
            }
            end = instruction.end();
        }
        let leads_on = falls_through(node.class) && node.ip < end && end <= self.bts.record.from;
        if leads_on { Source::Beyond(end) } else { Source::Unreached }
    }

    #[inline(always)]
    fn scout(&mut self, code: &mut dyn Code) -> Step {
        // What lies at the source itself is a question for the transfer.
        if self.bts.scouted == self.bts.record.from {
            self.bts.stage = Stage::Run;
            return Step::Nothing;
        }
        let here = self.walk.ip;
        self.walk.jump(self.bts.scouted);
        let fetched = self.fetch_straight(code);
        self.come_back(here, fetched)
    }

    /// Notes what the scouted node shows, and goes back to `here`.
    #[inline(never)]
    fn come_back(&mut self, here: u64, fetched: Result<(), NoCode>) -> Step {
        let from = self.bts.record.from;
        let source = fetched.map(|()| self.find_source(&self.node_here()));
        self.walk.jump(here);
        match source {
            Ok(Source::Within(..)) => self.bts.stage = Stage::Run,
            Ok(Source::Beyond(end)) => self.bts.scouted = end,
            Ok(Source::Unreached) => return self.miss_source(Reason::Unreached { from }),
            Err(no_code) => return self.miss_source(no_code.into()),
        }
        Step::Nothing
    }

    /// Gives up on the way to the source, and goes on with the transfer alone.
    #[cold]
    pub(super) fn miss_source(&mut self, reason: Reason) -> Step {
        if let Some(earlier) = self.close_other_gap(reason) {
            return earlier;
        }
        self.lose_records(reason);
        self.bts.stage = Stage::Run;
        if !matches!(reason, Reason::MissingCode { .. }) {
            self.bts.trust = Trust::Doubted;
        }
        Step::Nothing
    }

    /// Delivers the open gap, unless a loss for `reason` is more of the same.
    pub(super) fn close_other_gap(&mut self, reason: Reason) -> Option<Step> {
        let same = match (reason, self.gap.reason) {
            (Reason::Trace(new), Reason::Trace(old)) => new == old,
            (new, old) => discriminant(&new) == discriminant(&old),
        };
        let goes_on = same && self.config.recovery != Recovery::NextIp;
        (self.walk.gap_is_news && !goes_on).then(|| self.close_gap(self.bts.offset()))
    }

    /// Opens a gap at the record in hand or else at the next, unless one is open.
    #[cold]
    pub(super) fn lose_records(&mut self, reason: Reason) {
        let was_on = replace(&mut self.walk.state, State::Unknown) == State::On;
        self.walk.resume_ip = None;
        if !replace(&mut self.walk.gap_is_news, true) {
            let (offset, ip) = (self.bts.offset(), was_on.then_some(self.walk.ip));
            self.gap = Gap { reason, offset, ip, skipped: 0, time: None };
        }
    }

    /// Makes an event of the record in hand the one to deliver.
    #[inline(never)]
    pub(super) fn tell(&mut self, kind: Kind, ip: Option<u64>, place: Place, status: bool) -> Step {
        let queue = &mut self.stream.machine.queue;
        let event = queue.push_front();
        (event.kind, event.ip, event.place) = (kind, ip, place);
        (event.status, event.offset, event.time) = (status, self.bts.offset, None);
        queue.pop();
        Step::Event
    }

    fn tell_sync(&mut self) -> Step {
        let place = &mut self.bts;
        (place.stage, place.trust) = (Stage::Mode, Trust::Full);
        if place.offset < place.next_sync {
            return Step::Nothing;
        }
        place.next_sync = (place.offset - place.offset % SYNC_PERIOD).saturating_add(SYNC_PERIOD);
        (place.stage, place.mode_told) = (Stage::Status, false);
        let ip = (self.walk.state == State::On).then_some(self.walk.ip);
        let place = if ip.is_some() { Place::Before } else { Place::Here };
        self.tell(Kind::Sync { cut_short: false }, ip, place, true)
    }

    fn tell_mode(&mut self) -> Step {
        let status = replace(&mut self.bts.stage, Stage::Read) == Stage::Status;
        if self.walk.state != State::On || replace(&mut self.bts.mode_told, true) {
            return Step::Nothing;
        }
        self.tell(Kind::Mode(self.walk.mode), Some(self.walk.ip), Place::Before, status)
    }
}
