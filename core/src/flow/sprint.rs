//! The inner loop: cached nodes and the frequent packets, and nothing else.
//!
//! It gives exactly what steps would give. Whatever it cannot do it leaves untouched for them.

use core::ops::ControlFlow;

use super::cache::{Node, NodeId};
use super::engine::{Engine, State, Walk};
use super::{Block, Detail, Sink};
use crate::Budget;
use crate::buffer::Trace;
use crate::image::Code;
use crate::packet::{Frequent, Window, leading_pads};
use crate::x86::Class;

impl Node {
    #[inline(always)]
    pub(super) const fn block(&self, next: Option<u64>, taken: bool, walk: &Walk) -> Block {
        Block {
            ip: self.ip,
            last_ip: self.last_ip(),
            next,
            count: self.count as u32,
            class: self.class,
            taken,
            mode: walk.mode,
            speculative: walk.speculative,
            inferred: walk.guessing,
        }
    }
}

impl Engine {
    /// The time at which a step has to take over, for a tick or a change of code.
    #[inline]
    fn deadline(&self) -> u64 {
        let tick = if self.config.ticks { self.walk.next_tick } else { u64::MAX };
        tick.min(self.walk.code_valid.end)
    }

    /// Whether the flow is at a cached node with nothing pending but outcomes.
    #[inline]
    pub(super) fn can_sprint(&mut self, code: &dyn Code) -> bool {
        let machine = &self.stream.machine;
        if self.walk.state != State::On
            || !machine.is_idle()
            || machine.clock.time().is_some_and(|time| time >= self.deadline())
        {
            return false;
        }
        self.look_up(code);
        self.walk.node != NodeId::NONE
    }

    #[inline(always)]
    pub(super) fn sprint(
        &mut self,
        trace: &impl Trace,
        sink: &mut impl Sink,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        let deadline = self.stream.machine.clock.time().map_or(u64::MAX, |_| self.deadline());
        let compressed =
            if self.config.return_compression { Class::Return } else { Class::Conditional };
        let (cache, walk, ring) = (self.cache, &self.walk, &mut self.returns.nodes);
        let (reader, machine) = (&self.stream.reader, &mut self.stream.machine);
        let bytes = reader.packets_at_hand(trace);
        let allowed = budget.0.saturating_add(size_of::<Window>() as u64);
        let bytes = bytes.get(..allowed.try_into().unwrap_or(usize::MAX)).unwrap_or(bytes);

        let (mut id, mut outcomes, mut top) = (walk.node, walk.outcomes, self.returns.top);
        let (mut rest, mut rest_at_outcomes) = (bytes, 0);
        let mut flow = ControlFlow::Continue(());
        let mut moved = false;

        // Delivers `$node` and moves to `$next`.
        macro_rules! run {
            ($node:ident, $next:ident, $taken:expr, $stop:lifetime) => {
                let block = $node.block(Some(cache.node($next).ip), $taken, walk);
                let time = machine.clock.time();
                let detail =
                    Detail { instructions: cache.instructions_of($node), time, space: &walk.space };
                (id, moved) = ($next, true);
                if sink.block(&block, detail).is_break() {
                    (self.block, self.block_steps, self.block_time) = (block, $node.steps, time);
                    flow = ControlFlow::Break(());
                    break $stop;
                }
            };
        }

        'sprint: loop {
            while !outcomes.is_empty() {
                let node = cache.node(id);
                let (taken, later) = outcomes.split();
                if node.class == Class::Conditional {
                    let next = node.after(taken);
                    if next == NodeId::NONE {
                        break 'sprint;
                    }
                    (top, outcomes) = (ring.push(top, node.return_to), later);
                    run!(node, next, taken, 'sprint);
                } else if node.class == compressed {
                    if !taken {
                        break 'sprint;
                    }
                    let pushed = ring.push(top, node.return_to);
                    let next = ring.get(pushed);
                    if !next.is_node() {
                        break 'sprint;
                    }
                    (top, outcomes) = (ring.pop(pushed), later);
                    run!(node, next, true, 'sprint);
                } else if node.class.needs_trace() {
                    // Its TIP was deferred, and is still to come.
                    break;
                } else {
                    let next = node.next[0];
                    if next == NodeId::NONE {
                        break 'sprint;
                    }
                    top = ring.push(top, node.return_to);
                    run!(node, next, node.class.is_branch(), 'sprint);
                }
            }

            let Some(window) = rest.first_chunk() else { break };
            let Some((packet, mut size)) = reader.parser.frequent(window) else { break };
            match packet {
                Frequent::Tnt(_) if !outcomes.is_empty() => break,
                Frequent::Tnt(tnt) => (outcomes, rest_at_outcomes) = (tnt, rest.len()),
                Frequent::Tip(ip) => {
                    let node = cache.node(id);
                    if !node.class.needs_trace() {
                        let next = node.next[0];
                        if next == NodeId::NONE {
                            break;
                        }
                        top = ring.push(top, node.return_to);
                        run!(node, next, node.class.is_branch(), 'sprint);
                        continue;
                    }
                    let Some(to) = ip.expand(machine.last_ip) else { break };
                    let next = cache.find(to, walk.context);
                    if next == NodeId::NONE || node.class == Class::Conditional {
                        break;
                    }
                    top = ring.push(top, node.return_to);
                    if node.class == Class::Return {
                        top = ring.pop(top);
                    }
                    (machine.last_ip, rest) = (to, rest.get(size..).unwrap_or_default());
                    run!(node, next, true, 'sprint);
                    continue;
                }
                Frequent::Pad => size = leading_pads(window),
                Frequent::Mtc(_) if machine.clock.is_surprised_by_mtc() => break,
                Frequent::Mtc(mtc) => machine.clock.mtc(mtc),
                Frequent::Cyc(cycles) => machine.clock.cycles(cycles),
            }
            rest = rest.get(size..).unwrap_or_default();
            if matches!(packet, Frequent::Mtc(_) | Frequent::Cyc(_))
                && machine.clock.ticks() >= deadline
            {
                break;
            }
        }

        let used = bytes.len() - rest.len();
        if rest_at_outcomes != 0 {
            self.walk.outcomes_offset = reader.offset() + (bytes.len() - rest_at_outcomes) as u64;
        }
        if moved {
            self.walk.jump(cache.node(id).ip);
            self.walk.anchor();
        }
        (self.walk.node, self.walk.outcomes, self.returns.top) = (id, outcomes, top);
        self.stream.reader.consume(used);
        budget.charge(used as u64);
        flow
    }
}
