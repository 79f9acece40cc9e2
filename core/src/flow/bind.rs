//! Walking the code to the place of the next event.

use super::cache::{Node, NodeId};
use super::engine::{Engine, State};
use super::step::Step;
use super::{Block, Instruction, Reason};
use crate::buffer::Trace;
use crate::cpu::Errata;
use crate::event::{Event, Kind, Place, Transaction};
use crate::image::Code;
use crate::x86::Class;

/// How many nodes a look ahead through silent code covers.
const LOOKAHEAD_NODES: usize = 16;

impl Engine {
    fn has(&self, erratum: Errata) -> bool {
        self.config.events.errata.contains(erratum)
    }

    fn event(&self) -> &Event {
        self.stream.machine.queue.at(0)
    }

    /// One step while the flow is being followed. There are outcomes, or else an event is ready.
    #[inline]
    pub(super) fn advance(&mut self, trace: &mut dyn Trace, code: &mut dyn Code) -> Step {
        let by_event = self.walk.outcomes.is_empty();
        if by_event {
            if let Kind::Tnt(outcomes) = self.event().kind {
                (self.walk.outcomes, self.walk.outcomes_offset) = (outcomes, self.event().offset);
                self.stream.machine.queue.pop();
                return Step::Nothing;
            }
            if !matches!(self.event().kind, Kind::Tip | Kind::Disabled) && self.is_due(code) {
                return self.deliver();
            }
        }
        if !self.catch_up(code) {
            return Step::Nothing;
        }
        let node = match self.fetch(code) {
            Ok(node) => node,
            Err(reason) => return self.lose(reason),
        };
        if by_event
            && self.event().kind != Kind::Tip
            && let Some(step) = self.run_to_event(&node)
        {
            return step;
        }
        if node.class.needs_trace() {
            return self.branch(&node, trace, code);
        }
        self.run_silently(&node);
        let counting =
            by_event && matches!(self.event().kind, Kind::Trigger(_) if self.event().ip.is_none());
        if self.is_looping() && !counting {
            self.lose(Reason::EndlessLoop);
        }
        Step::Block
    }

    /// Whether the first event belongs before the next instruction. The code there is read only if
    /// that is in question: after a wild jump there is none, and the fault must still be shown.
    fn is_due(&mut self, code: &mut dyn Code) -> bool {
        let Event { kind, ip, place, .. } = *self.event();
        let arrived = ip == Some(self.walk.ip);
        match (kind, place) {
            (_, Place::Here) => true,
            // SKD022: the VM entry did run, and switched tracing off itself.
            (Kind::AsyncDisabled { to }, _) if arrived && self.has(Errata::SKD022) => {
                let enters =
                    self.fetch(code).is_ok_and(|n| n.count == 1 && n.class == Class::VmEntry);
                if enters {
                    let event = self.stream.machine.queue.at_mut(0);
                    (event.kind, event.ip, event.place) = (Kind::Disabled, to, Place::After);
                }
                !enters
            }
            // BDM64: the branch just before an abort may have gone elsewhere than the trace says.
            (Kind::Transaction(Transaction::Aborted), _) if !arrived && self.has(Errata::BDM64) => {
                let astray = self.walk.since_anchor == 0
                    && !self.lies_ahead(code, &|next| {
                        ip == Some(next.ip) || ip == Some(next.end()) && !next.class.is_branch()
                    });
                if let Some(ip) = ip.filter(|_| astray) {
                    self.walk.jump(ip);
                }
                astray
            }
            (_, Place::Before) => arrived,
            // With no PTWRITE ahead, it is a note that a tool has put into the trace.
            (Kind::Ptwrite { .. }, _) if ip.is_none() => {
                !self.lies_ahead(code, &|next| next.class == Class::Ptwrite)
            }
            (Kind::Trigger(mut trigger), _) => {
                let counted = self.walk.since_anchor >= trigger.instructions.unwrap_or(0).into();
                if counted {
                    trigger.instructions = Some(0);
                    let event = self.stream.machine.queue.at_mut(0);
                    (event.kind, event.ip) = (Kind::Trigger(trigger), Some(self.walk.ip));
                    event.place = Place::Before;
                }
                counted
            }
            _ => false,
        }
    }

    /// Whether an instruction that `wanted` picks comes before the trace is needed again.
    #[inline(never)]
    fn lies_ahead(&mut self, code: &mut dyn Code, wanted: &dyn Fn(&Instruction) -> bool) -> bool {
        let start = self.walk.ip;
        let mut found = false;
        for _ in 0..LOOKAHEAD_NODES {
            let Ok(node) = self.fetch(code) else { break };
            for instruction in self.cache.instructions_of(&node) {
                found |= wanted(&instruction);
                self.walk.jump(instruction.successor());
            }
            if found || node.class.needs_trace() {
                break;
            }
        }
        self.walk.jump(start);
        found
    }

    /// Runs the part of `node` that comes before the first event, if the event's place is in it and
    /// is not a branch that needs the trace.
    #[inline]
    fn run_to_event(&mut self, node: &Node) -> Option<Step> {
        let event = self.event();
        let (mut count, mut pushes) = (0, false);
        let (last, caused) = self.cache.instructions_of(node).find_map(|instruction| {
            if instruction.class.needs_trace() {
                return None;
            }
            count += 1;
            pushes |= instruction.pushes();
            self.ends_at(event, &instruction, count).map(|caused| (instruction, caused))
        })?;
        let disables = event.kind == Kind::Disabled;
        self.run_part(node, count, &last);
        self.returns.push(if pushes { node.return_to } else { NodeId::NONE });
        if disables {
            self.switch_off(last.class, last.end());
        }
        self.walk.due = caused.into();
        Some(Step::Block)
    }

    /// Whether `event` comes right after `instruction`, the `count`th of its node, and if so whether
    /// that instruction caused it.
    #[inline]
    fn ends_at(&self, event: &Event, instruction: &Instruction, count: u32) -> Option<bool> {
        if event.place == Place::Before {
            return (event.ip == Some(instruction.successor())).then_some(false);
        }
        let caused = match (event.kind, instruction.class) {
            (Kind::Disabled, Class::Jump | Class::Call) => match event.ip {
                Some(_) => event.ip == instruction.target,
                // SKL014 leaves out the target of a direct branch out of the filter.
                None => {
                    self.has(Errata::SKL014) && !self.config.filters.traces(instruction.successor())
                }
            },
            (Kind::Disabled, Class::MovCr3) => event.ip.is_none_or(|ip| ip == instruction.end()),
            (Kind::Paging { .. }, Class::MovCr3) | (Kind::Vmcs(_), Class::Vmptrld) => true,
            (Kind::Ptwrite { .. }, Class::Ptwrite) => {
                event.ip.is_none_or(|ip| ip == instruction.ip)
            }
            (Kind::Trigger(trigger), _) => {
                let ran = self.walk.since_anchor.saturating_add(count);
                return (ran >= trigger.instructions.unwrap_or(0).into()).then_some(false);
            }
            _ => false,
        };
        caused.then_some(true)
    }

    /// Notes how tracing went off, to know it when it comes back.
    #[inline]
    pub(super) fn switch_off(&mut self, class: Class, end: u64) {
        use Class::{Call, FarCall, IndirectCall, Interrupt, MovCr3};
        let comes_back = matches!(class, Call | IndirectCall | FarCall | Interrupt | MovCr3);
        self.walk.resume_ip = comes_back.then_some(end);
        self.walk.left_by_near_branch = class.is_branch() && !class.is_far();
    }

    /// Makes all of `node` the block to deliver.
    #[inline]
    pub(super) fn run(&mut self, node: &Node, next: Option<u64>, taken: bool) {
        self.block = node.block(next, taken, &self.walk);
        (self.block_steps, self.block_time) = (node.steps, self.time());
    }

    /// Makes the first `count` instructions of `node` the block to deliver, and moves past them.
    fn run_part(&mut self, node: &Node, count: u32, last: &Instruction) {
        self.run(node, Some(last.successor()), last.class.is_branch());
        self.block = Block { count, last_ip: last.ip, class: last.class, ..self.block };
        self.walk.jump(last.successor());
        self.walk.since_anchor = self.walk.since_anchor.saturating_add(count);
    }

    /// Runs a node that needs no trace.
    fn run_silently(&mut self, node: &Node) {
        let id = self.walk.node;
        if let Some(last) = self.cache.instructions_of(node).last() {
            self.run_part(node, node.count.into(), &last);
        }
        self.returns.push(node.return_to);
        self.walk.came_from.0 = id;
    }

    /// Whether the silent code since the last packet has come round to a place it has been: Brent's
    /// method.
    fn is_looping(&mut self) -> bool {
        let walk = &mut self.walk;
        let looping = walk.loop_mark == Some(walk.ip);
        walk.silent_blocks = walk.silent_blocks.wrapping_add(1);
        if walk.silent_blocks.is_power_of_two() {
            walk.loop_mark = Some(walk.ip);
        }
        looping
    }

    /// Walks on past the last packet, for as long as the code alone says where to.
    pub(super) fn infer(&mut self, code: &mut dyn Code) -> Step {
        if !self.catch_up(code) {
            return Step::Nothing;
        }
        let Ok(node) = self.fetch(code) else {
            self.walk.state = State::Unknown;
            return Step::Nothing;
        };
        if node.class.needs_trace() {
            self.run(&node, None, false);
        } else {
            self.run_silently(&node);
        }
        if node.class.needs_trace() || self.is_looping() {
            self.walk.state = State::Unknown;
        }
        self.block.inferred = true;
        Step::Block
    }
}
