//! Branches that need the trace: which packet is theirs, and where they lead.

use core::ops::ControlFlow;

use super::Reason;
use super::cache::Node;
use super::engine::{Engine, State};
use super::step::Step;
use crate::cpu::Errata;
use crate::event::{Event, Kind, Place};
use crate::image::Code;
use crate::packet::Tnt;
use crate::x86::Class;

impl Engine {
    /// Runs `node` through the branch that ends it.
    #[inline]
    pub(super) fn branch(&mut self, node: &Node, ended: bool, code: &mut dyn Code) -> Step {
        if !self.walk.outcomes.is_empty() {
            if node.class == Class::Conditional {
                return self.conditional(node);
            }
            if node.class == Class::Return && self.config.return_compression {
                return self.compressed_return(node);
            }
        }
        let event = self.stream.machine.queue.at(0);
        let at_hand = self.stream.machine.queue.ready() > 0;
        let index = match event.kind {
            Kind::Tip | Kind::Disabled if at_hand => 0,
            _ => match self.look_for_target(node, ended) {
                ControlFlow::Continue(index) => index,
                ControlFlow::Break(step) => return step,
            },
        };
        match self.stream.machine.queue.at(index).kind {
            Kind::Tip if node.class != Class::Conditional => self.indirect(node, index),
            Kind::Disabled if self.walk.outcomes.is_empty() => {
                let to = self.stream.machine.queue.at(index).ip;
                let taken = self.walk.leave(node, to, &self.cache, &mut self.returns);
                self.run(node, to, taken);
                self.walk.due = index + 1;
                Step::Block
            }
            _ if index == 0 && self.fup_names_next_instruction(node) => {
                self.stream.machine.queue.at_mut(0).ip = Some(node.last_ip());
                Step::Nothing
            }
            _ => self.mismatch(node, index, code),
        }
    }

    /// Finds the first event that cannot come between a branch and its TIP, as many can if that was
    /// deferred. If the queue does not tell yet, the step ends here.
    #[cold]
    fn look_for_target(&mut self, node: &Node, ended: bool) -> ControlFlow<Step, usize> {
        let queue = &self.stream.machine.queue;
        let comes_between = |event: &Event| match event.kind {
            Kind::Overflow | Kind::Error(_) | Kind::Sync { .. } | Kind::Enabled { .. } => false,
            Kind::Paging { .. } | Kind::Vmcs(_) | Kind::Control(_)
                if event.place == Place::After =>
            {
                node.class.is_far()
            }
            _ => event.place == Place::Here,
        };
        let index = (0..queue.ready()).take_while(|index| comes_between(queue.at(*index))).count();
        let waiting = index == queue.ready();
        let breaks_off = matches!(
            queue.at(index).kind,
            Kind::Overflow | Kind::Error(_) | Kind::Sync { cut_short: true }
        );
        // The block will have the time after a step of the clock, so the step must come first.
        let is_urgent = matches!(queue.at(0).kind, Kind::ClockStep { .. });
        ControlFlow::Break(if index > 0 && (is_urgent || waiting && !ended && queue.is_crowded()) {
            self.deliver()
        } else if waiting && !ended {
            self.walk.wants_event = true;
            Step::Nothing
        } else if waiting || breaks_off && (index > 0 || !self.walk.outcomes.is_empty()) {
            self.target_lost(node, index)
        } else {
            return ControlFlow::Continue(index);
        })
    }

    /// The erratum `FUP_WITH_NEXT_IP`.
    #[cold]
    fn fup_names_next_instruction(&self, node: &Node) -> bool {
        let event = self.stream.machine.queue.at(0);
        self.config.events.errata.contains(Errata::FUP_WITH_NEXT_IP)
            && self.walk.outcomes.is_empty()
            && node.class != Class::Conditional
            && event.place == Place::Before
            && event.ip == Some(self.cache.last_of(node).end())
    }

    fn conditional(&mut self, node: &Node) -> Step {
        let (id, (taken, rest)) = (self.walk.node, self.walk.outcomes.split());
        let branch = self.cache.last_of(node);
        let to = if taken { branch.successor() } else { branch.end() };
        self.walk.outcomes = rest;
        self.returns.push(node.return_to);
        self.run(node, Some(to), taken);
        self.arrive(to, self.walk.outcomes_offset, self.delivered.time);
        self.walk.came_from = (id, taken);
        Step::Block
    }

    fn compressed_return(&mut self, node: &Node) -> Step {
        let (taken, rest) = self.walk.outcomes.split();
        if !taken {
            return self.lose_at_branch(node, Reason::ReturnNotTaken);
        }
        self.returns.push(node.return_to);
        let Some(mut to) = self.returns.peek(self.cache.nodes()) else {
            return self.lose_at_branch(node, Reason::ReturnWithoutCall);
        };
        if self.returns.is_too_wide() {
            let origin = self.config.segment.origin(self.walk.mode, node.last_ip());
            let offset = to.wrapping_sub(origin) & u64::MAX >> (64 - self.walk.mode.bits());
            to = origin.wrapping_add(offset);
        }
        self.returns.pop();
        self.walk.outcomes = rest;
        self.run(node, Some(to), true);
        self.arrive(to, self.walk.outcomes_offset, self.delivered.time);
        Step::Block
    }

    /// The event at `index` is the branch's TIP.
    fn indirect(&mut self, node: &Node, index: usize) -> Step {
        let Event { ip, offset, time, .. } = *self.stream.machine.queue.at(index);
        self.returns.push(node.return_to);
        if node.class == Class::Return {
            self.returns.pop();
        }
        self.run(node, ip, true);
        self.stream.machine.queue.remove(index);
        self.walk.due = index;
        // The events that are due have times of their own.
        self.arrive(ip.unwrap_or(0), offset, time.filter(|_| index == 0));
        Step::Block
    }

    /// The branch ran, but the trace breaks off before its TIP, after `index` other events.
    #[cold]
    fn target_lost(&mut self, node: &Node, index: usize) -> Step {
        self.run(node, None, true);
        self.walk.jump(node.last_ip());
        (self.walk.state, self.walk.outcomes, self.walk.due) = (State::Unknown, Tnt::EMPTY, index);
        Step::Block
    }

    /// Moves to the target of a branch, and adds a tick if one is wanted and `time` is news.
    #[inline(never)]
    fn arrive(&mut self, to: u64, offset: u64, time: Option<u64>) {
        self.walk.jump(to);
        self.walk.anchor();
        let Some(now) = time.filter(|time| *time >= self.walk.next_tick) else { return };
        if self.config.ticks {
            let tick = self.stream.machine.queue.push_front();
            (tick.kind, tick.ip, tick.place) = (Kind::Tick, Some(to), Place::Before);
            (tick.status, tick.offset, tick.time) = (false, offset, time);
            self.walk.due += 1;
        } else {
            self.walk.next_tick = now.wrapping_add(1);
        }
    }
}
