//! Gaps, and the way back to the flow.

use super::cache::Node;
use super::engine::{Engine, State};
use super::step::Step;
use super::{Found, Gap, Reason, Recovery};
use crate::event::{Error, Kind, Place, Transaction};
use crate::image::Code;
use crate::packet::{self, Tnt};
use crate::x86::MAX_LENGTH;

const fn is_hole(reason: Reason) -> bool {
    matches!(reason, Reason::Trace(Error::Packet(packet::Error::Buffer(_))))
}

impl Engine {
    /// Opens a gap at the next thing in the trace.
    #[cold]
    #[inline(never)]
    pub(super) fn lose(&mut self, reason: Reason) -> Step {
        let ip = (self.walk.state == State::On).then_some(self.walk.ip);
        self.gap = Gap { reason, offset: self.offset(), ip, skipped: 0, time: self.time() };
        let walk = &mut self.walk;
        (walk.state, walk.outcomes, walk.gap_is_news) = (State::Lost, Tnt::EMPTY, true);
        (walk.due, walk.resume_ip, walk.in_sprint) = (0, None, false);
        self.returns.clear();
        Step::Nothing
    }

    /// Delivers the node as inferred, and opens a gap at its last instruction.
    #[cold]
    #[inline(never)]
    pub(super) fn lose_at_branch(&mut self, node: &Node, reason: Reason) -> Step {
        self.run(node, None, false);
        self.delivered.block.inferred = true;
        self.walk.jump(node.last_ip());
        self.lose(reason);
        Step::Block
    }

    /// The last instruction of `node` does not fit the event at `index` in the queue.
    #[cold]
    pub(super) fn mismatch(&mut self, node: &Node, index: usize, code: &mut dyn Code) -> Step {
        let event = self.stream.machine.queue.at(index);
        let (offset, ip) = (event.offset, event.ip);
        let found = match (event.kind, ip) {
            (Kind::Tnt(_), _) => Found::Outcome,
            (Kind::Tip, Some(ip)) => Found::Target(ip),
            (_, Some(ip)) if event.place == Place::Before => Found::Place(ip),
            _ => Found::Other,
        };
        let length = self.cache.last_of(node).length;
        let address = node.last_ip().wrapping_add(self.config.segment.hidden_base(self.walk.mode));
        self.window.clear();
        while self.window.from(address).len() < length.into()
            && self.window.extend(code, &self.walk.space, address).is_ok()
        {}
        let mut bytes = [0; MAX_LENGTH];
        let branch = bytes.get_mut(..length.into()).unwrap_or_default();
        let length = crate::copy_prefix(branch, self.window.from(address)) as u8;
        let step = self.lose_at_branch(node, Reason::Mismatch { code: bytes, length, found });
        self.gap.offset = offset;
        step
    }

    /// Reports the open gap as far as `offset`, unless nothing was lost since it was last reported.
    #[inline(never)]
    pub(super) fn close_gap(&mut self, offset: u64) -> Step {
        self.gap.skipped = offset.saturating_sub(self.gap.offset);
        if core::mem::take(&mut self.walk.gap_is_news) { Step::Gap } else { Step::Nothing }
    }

    /// The first event is an overflow.
    #[cold]
    pub(super) fn overflow(&mut self) -> Step {
        let resume = self.stream.machine.queue.at(0).ip;
        self.lose(Reason::Overflow { resume });
        self.pick_up(resume);
        self.take_event();
        self.close_gap(self.gap.offset)
    }

    /// Looks at the first event while the flow is lost.
    #[cold]
    pub(super) fn recover(&mut self) -> Step {
        let event = self.stream.machine.queue.at(0);
        let (offset, ip, recovery) = (event.offset, event.ip, self.config.recovery);
        let untried = self.walk.guessed_at != Some(offset);
        let state = match event.kind {
            Kind::Sync { .. } => Some(State::Unknown),
            // A hole in the buffer is another loss, with its own cause.
            Kind::Error(error) if is_hole(Reason::Trace(error)) && !is_hole(self.gap.reason) => {
                Some(State::Unknown)
            }
            _ if recovery == Recovery::NextPsb => None,
            Kind::Overflow | Kind::Enabled { .. } => Some(State::Unknown),
            Kind::Disabled => Some(State::Off),
            Kind::AsyncBranch { .. }
            | Kind::AsyncDisabled { .. }
            | Kind::Transaction(Transaction::Aborted) => ip.map(|_| State::On),
            _ => ip
                .filter(|_| {
                    recovery == Recovery::NextIp && (untried || event.place == Place::Before)
                })
                .map(|_| State::On),
        };
        let is_flow = matches!(event.kind, Kind::Tnt(_) | Kind::Tip | Kind::Disabled);
        let is_lost = is_flow || matches!(event.kind, Kind::Error(_));
        if let Some(state) = state {
            if let (State::On, Some(ip)) = (state, ip) {
                self.walk.start(ip);
                (self.walk.guessing, self.walk.guessed_at) =
                    (recovery == Recovery::NextIp, Some(offset));
            }
            self.walk.state = state;
            if is_flow {
                self.stream.machine.queue.pop();
            }
            return self.close_gap(offset);
        }
        let is_step = matches!(event.kind, Kind::ClockStep { .. });
        if is_lost || recovery == Recovery::NextPsb && !is_step {
            if !self.walk.gap_is_news {
                (self.gap.offset, self.gap.time, self.walk.gap_is_news) =
                    (offset, self.time(), true);
            }
            self.note_situation();
            self.stream.machine.queue.pop();
            return Step::Nothing;
        }
        // An event that needs no flow is still worth having. The gap so far comes before it.
        if self.walk.gap_is_news { self.close_gap(offset) } else { self.deliver() }
    }
}
