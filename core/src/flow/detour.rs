//! A way out of the traced code and straight back: a TIP.PGD, padding and a TIP.PGE.
//!
//! Under an address filter there is one for each call of a library, and in a user-only trace for each
//! system call. Like the sprint, this gives exactly what steps would give.

use core::ops::ControlFlow;

use super::Sink;
use super::cache::{Node, NodeId};
use super::engine::{Engine, State};
use crate::Budget;
use crate::cpu::Errata;
use crate::event::Kind;
use crate::packet::{TIP_PGD, TIP_PGE};

impl Engine {
    /// Takes as much of a detour as there is where a sprint has met a rare packet, and says whether
    /// another sprint can follow.
    #[inline(never)]
    pub(super) fn detour(
        &mut self,
        segment: &[u8],
        sink: &mut impl Sink,
        budget: &mut Budget,
    ) -> ControlFlow<(), bool> {
        let node = *self.cache.node(self.walk.node);
        let Some((to, packet)) =
            self.stream.peek(TIP_PGD, segment).filter(|(to, _)| self.leaves_at_end(&node, *to))
        else {
            return ControlFlow::Continue(false);
        };
        budget.charge(packet.end as u64);
        let time = self.stream.switch(Kind::Disabled, to, packet).time;
        self.leave(&node, to);
        if sink.block(&self.delivered.block, self.detail()).is_break() {
            self.stream.machine.queue.push_front();
            self.walk.due = 1;
            return ControlFlow::Break(());
        }
        self.walk.state = State::Off;
        self.walk.report(time);
        sink.event(self.stream.machine.queue.popped())?;

        let Some((Some(ip), packet)) = self
            .stream
            .peek(TIP_PGE, segment)
            .filter(|(_, packet)| (packet.start as u64) < budget.0)
        else {
            return ControlFlow::Continue(false);
        };
        let kind = Kind::Enabled { resumed: self.walk.resume_ip == Some(ip) };
        budget.charge(packet.end as u64);
        self.stream.switch(kind, Some(ip), packet);
        self.switch_on(ip);
        sink.event(self.stream.machine.queue.popped())?;
        self.find();
        ControlFlow::Continue(self.walk.node != NodeId::NONE)
    }

    /// Whether a TIP.PGD `to` an address is in order, and can only come from the last instruction of
    /// `node`.
    #[inline(always)]
    fn leaves_at_end(&self, node: &Node, to: Option<u64>) -> bool {
        // A direct branch within the node leads to an instruction of the node.
        let is_far = |to: u64| i32::try_from(to.wrapping_sub(node.ip) as i64).is_err();
        let names_targets = !self.config.events.errata.contains(Errata::SKL014);
        self.walk.outcomes.is_empty()
            && self.stream.machine.is_on()
            && node.class.needs_trace()
            && to.map_or(names_targets, is_far)
    }
}
