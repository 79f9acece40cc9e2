//! Walking the code to the place of the next event.

use super::cache::{Node, NodeId};
use super::engine::{Engine, State};
use super::step::Step;
use super::{Instruction, Reason};
use crate::cpu::Errata;
use crate::event::{Event, Kind, Place, Transaction};
use crate::image::Code;
use crate::x86::Class;

/// How many nodes a look ahead through silent code covers.
const LOOKAHEAD_NODES: usize = 16;

impl Engine {
    fn has(&self, erratum: Errata) -> bool {
        self.stream.machine.has(erratum)
    }

    fn event(&self) -> &Event {
        self.stream.machine.queue.at(0)
    }

    /// One step while the flow is being followed. There are outcomes, or else an event is ready.
    #[inline(always)]
    pub(super) fn advance(&mut self, ended: bool, code: &mut dyn Code) -> Step {
        if self.walk.outcomes.is_empty() {
            if let Event { kind: Kind::Tnt(outcomes), offset, .. } = *self.event() {
                (self.walk.outcomes, self.walk.outcomes_offset) = (outcomes, offset);
                self.stream.machine.queue.pop();
                return Step::Nothing;
            }
            let event = self.event();
            let by_branch = matches!(event.kind, Kind::Tip | Kind::Disabled);
            if event.place == Place::Here || !by_branch && self.is_due(code) {
                return self.deliver();
            }
        }
        self.run_node(ended, code)
    }

    /// Runs the node at the position, or as much of it as comes before the first event.
    #[inline(never)]
    fn run_node(&mut self, ended: bool, code: &mut dyn Code) -> Step {
        let by_event = self.walk.outcomes.is_empty();
        if !self.catch_up(code) {
            return Step::Nothing;
        }
        let node = match self.fetch(code) {
            Ok(node) => node,
            Err(no_code) => return self.lose(no_code.into()),
        };
        if by_event
            && !matches!(self.event().kind, Kind::Tip)
            && let Some(step) = self.run_to_event(&node)
        {
            return step;
        }
        if node.class.needs_trace() {
            return self.branch(&node, ended, code);
        }
        self.run_silently(&node);
        let counting =
            by_event && matches!(self.event().kind, Kind::Trigger(_) if self.event().ip.is_none());
        if self.is_looping() && !counting {
            self.lose(Reason::EndlessLoop);
        }
        Step::Block
    }

    /// Whether the first event, which has a place, belongs before the next instruction. The code there is read only if
    /// that is in question: after a wild jump there is none, and the fault must still be shown.
    #[inline(never)]
    fn is_due(&mut self, code: &mut dyn Code) -> bool {
        let event = self.event();
        let arrived = event.ip == Some(self.walk.ip);
        match event.kind {
            Kind::AsyncDisabled { to } if arrived && self.has(Errata::SKD022) => {
                !self.is_vm_entry(to, code)
            }
            Kind::Transaction(Transaction::Aborted) if !arrived && self.has(Errata::BDM64) => {
                self.skip_to_abort(code)
            }
            _ if event.place == Place::Before => arrived,
            // With no PTWRITE ahead, it is a note that a tool has put into the trace.
            Kind::Ptwrite { .. } if event.ip.is_none() => self.lies_ahead(code, None) != Some(true),
            Kind::Trigger(_) => self.count_off_trigger(),
            _ => false,
        }
    }

    /// SKD022: if the FUP names a VM entry, that did run, and switched tracing off itself.
    #[cold]
    fn is_vm_entry(&mut self, to: Option<u64>, code: &mut dyn Code) -> bool {
        let enters =
            self.fetch(code).is_ok_and(|node| node.count == 1 && node.class == Class::VmEntry);
        if enters {
            let event = self.stream.machine.queue.at_mut(0);
            (event.kind, event.ip, event.place) = (Kind::Disabled, to, Place::After);
        }
        enters
    }

    /// BDM64: the branch just before an abort may have gone elsewhere than the trace says.
    #[cold]
    fn skip_to_abort(&mut self, code: &mut dyn Code) -> bool {
        let Some(ip) = self.event().ip else { return false };
        let astray = self.walk.since_anchor == 0 && self.lies_ahead(code, Some(ip)) == Some(false);
        if astray {
            self.walk.jump(ip);
        }
        astray
    }

    /// Gives the trigger its place, once its instructions have run.
    #[cold]
    fn count_off_trigger(&mut self) -> bool {
        let event = self.stream.machine.queue.at_mut(0);
        let Kind::Trigger(trigger) = &mut event.kind else { return false };
        let counted = self.walk.since_anchor >= trigger.instructions.unwrap_or(0).into();
        if counted {
            (trigger.instructions, event.ip, event.place) =
                (Some(0), Some(self.walk.ip), Place::Before);
        }
        counted
    }

    /// Whether the address `wanted`, or without one a PTWRITE, comes before the trace is needed.
    /// `None` if code is missing on the way.
    #[cold]
    fn lies_ahead(&mut self, code: &mut dyn Code, wanted: Option<u64>) -> Option<bool> {
        let start = self.walk.ip;
        let mut nodes = 0..LOOKAHEAD_NODES;
        let answer = loop {
            let Ok(node) = self.fetch(code) else { break None };
            let mut found = wanted.is_none() && node.class == Class::Ptwrite;
            for instruction in self.cache.instructions_of(&node) {
                found |=
                    !instruction.class.needs_trace() && wanted == Some(instruction.successor());
                self.walk.jump(instruction.successor());
            }
            if found || node.class.needs_trace() || nodes.next().is_none() {
                break Some(found);
            }
        };
        self.walk.jump(start);
        answer
    }

    /// Runs the part of `node` that comes before the first event, if the event's place is in it and
    /// is not a branch that needs the trace.
    #[inline(always)]
    fn run_to_event(&mut self, node: &Node) -> Option<Step> {
        let event = self.event();
        // The event comes after an instruction that leads to an address, or after a count of them.
        let (mut address, mut limit) =
            (event.ip.filter(|_| event.place == Place::Before), u32::MAX);
        if let (Kind::Trigger(trigger), Place::After) = (&event.kind, event.place) {
            let instructions = u32::from(trigger.instructions.unwrap_or(0));
            (address, limit) = (None, instructions.saturating_sub(self.walk.since_anchor));
        }
        let mut instructions = self.cache.instructions_of(node);
        let (mut count, mut pushes) = (0, false);
        let (last, caused) = loop {
            let instruction = instructions.next()?;
            count += 1;
            if instruction.class != Class::Other {
                if instruction.class.needs_trace() {
                    return None;
                }
                pushes |= instruction.pushes();
                if self.causes(&instruction) {
                    break (instruction, true);
                }
            }
            if address == Some(instruction.successor()) || count >= limit {
                break (instruction, false);
            }
        };
        if matches!(event.kind, Kind::Disabled) {
            self.walk.switch_off(last.class, last.end());
        }
        self.run_part(node, count, &last);
        self.returns.push(if pushes { node.return_to } else { NodeId::NONE });
        self.walk.due = caused.into();
        Some(Step::Block)
    }

    /// Whether `instruction`, which needs no trace, is the one that caused the first event.
    #[inline(never)]
    fn causes(&self, instruction: &Instruction) -> bool {
        let event = self.event();
        match (&event.kind, instruction.class) {
            _ if event.place != Place::After => false,
            (Kind::Disabled, Class::Jump | Class::Call) => match event.ip {
                Some(_) => event.ip == instruction.target,
                None => self.has(Errata::SKL014) && self.leaves_filter(instruction.successor()),
            },
            (Kind::Disabled, Class::MovCr3) => event.ip.is_none_or(|ip| ip == instruction.end()),
            (Kind::Paging { .. }, Class::MovCr3) | (Kind::Vmcs(_), Class::Vmptrld) => true,
            (Kind::Ptwrite { .. }, Class::Ptwrite) => {
                event.ip.is_none_or(|ip| ip == instruction.ip)
            }
            _ => false,
        }
    }

    /// SKL014 leaves out the target of a direct branch out of the filter.
    #[inline]
    fn leaves_filter(&self, target: u64) -> bool {
        !self.config.filters.traces(target)
    }

    /// Makes all of `node` the block to deliver.
    #[inline(never)]
    pub(super) fn run(&mut self, node: &Node, next: Option<u64>, taken: bool) {
        self.delivered.block = node.block(next, taken, &self.walk);
        self.delivered.block.inferred = self.walk.guessing;
        (self.delivered.steps, self.delivered.time) = (node.steps, self.time());
    }

    /// Makes the first `count` instructions of `node` the block to deliver, and moves past them.
    #[inline(never)]
    fn run_part(&mut self, node: &Node, count: u32, last: &Instruction) {
        self.run(node, Some(last.successor()), last.class.is_branch());
        (self.delivered.block.count, self.delivered.block.last_ip, self.delivered.block.class) =
            (count, last.ip, last.class);
        self.walk.jump(last.successor());
        self.walk.since_anchor = self.walk.since_anchor.saturating_add(count);
    }

    /// Runs a node that needs no trace.
    #[inline(never)]
    fn run_silently(&mut self, node: &Node) {
        let id = self.walk.node;
        self.run_part(node, node.count.into(), &self.cache.last_of(node));
        self.returns.push(node.return_to);
        self.walk.came_from.0 = id;
    }

    /// Whether the silent code since the last packet has come round to a place it has been: Brent's
    /// method.
    #[inline(never)]
    fn is_looping(&mut self) -> bool {
        let walk = &mut self.walk;
        let looping = walk.silent_blocks > 0 && walk.loop_mark == walk.ip;
        walk.silent_blocks = walk.silent_blocks.wrapping_add(1);
        if walk.silent_blocks.is_power_of_two() {
            walk.loop_mark = walk.ip;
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
        self.delivered.block.inferred = true;
        Step::Block
    }
}
