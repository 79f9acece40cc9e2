//! The inner loop: cached nodes and the frequent packets, and nothing else.
//!
//! It gives exactly what steps would give. Whatever it cannot do it leaves untouched for them.

use core::ops::ControlFlow;

use super::cache::NodeId;
use super::engine::{Engine, State};
use super::{Detail, Sink};
use crate::Budget;
use crate::image::Code;
use crate::packet::{Frequent, Window, leading_pads};
use crate::x86::Class;

impl Engine {
    /// The time at which a step has to take over, for a tick or a change of code.
    #[inline(always)]
    fn deadline(&self) -> u64 {
        if self.stream.machine.clock.time().is_none() {
            return u64::MAX;
        }
        let tick = if self.config.ticks { self.walk.next_tick } else { u64::MAX };
        tick.min(self.walk.code_valid.end)
    }

    /// Whether the flow is at a cached node with nothing pending but outcomes.
    #[inline(always)]
    pub(super) fn can_sprint(&mut self, code: &dyn Code) -> bool {
        let machine = &self.stream.machine;
        if self.walk.state != State::On
            || !machine.is_idle()
            || self.walk.guessing
            || machine.clock.ticks() >= self.deadline()
        {
            return false;
        }
        if self.walk.node == NodeId::NONE {
            self.look_up(code);
        }
        self.walk.node != NodeId::NONE
    }

    #[inline(always)]
    pub(super) fn sprint(
        &mut self,
        segment: &[u8],
        sink: &mut impl Sink,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        let deadline = self.deadline();
        let (cache, walk, returns) = (&self.cache, &mut self.walk, &mut self.returns);
        let (reader, machine) = (&self.stream.reader, &mut self.stream.machine);
        let bytes = reader.packets_at_hand(segment);
        let allowed = budget.0.saturating_add(size_of::<Window>() as u64);
        let bytes = bytes.get(..allowed.try_into().unwrap_or(usize::MAX)).unwrap_or(bytes);

        let (nodes, mut id, mut outcomes) = (cache.nodes(), walk.node, walk.outcomes);
        let (mut rest, mut rest_at_outcomes) = (bytes, 0);
        let mut flow = ControlFlow::Continue(());

        // Delivers `$node` and moves to `$next`.
        macro_rules! run {
            ($node:ident, $next:ident, $taken:expr, $sprint:lifetime) => {
                let next = Some(nodes.get($next).ip);
                let block = $node.block(next, $taken, walk.mode, walk.speculative);
                let (instructions, time) = (cache.instructions_of($node), machine.clock.time());
                id = $next;
                if sink.block(&block, Detail { instructions, time, space: &walk.space }).is_break()
                {
                    (self.block, self.block_steps, self.block_time) = (block, $node.steps, time);
                    flow = ControlFlow::Break(());
                    break $sprint;
                }
            };
        }
        // The last of `rest`, after `$size` bytes that are known to be there.
        macro_rules! consume {
            ($size:expr) => {
                rest = rest.get($size..).unwrap_or_default()
            };
        }

        'sprint: loop {
            while !outcomes.is_empty() {
                let node = nodes.get(id);
                let (taken, later) = outcomes.split();
                if node.class == Class::Conditional {
                    let next = node.after(taken);
                    if next == NodeId::NONE {
                        break 'sprint;
                    }
                    returns.push(node.return_to);
                    outcomes = later;
                    run!(node, next, taken, 'sprint);
                } else if node.class == Class::Return && self.config.return_compression {
                    let next =
                        if node.return_to == NodeId::NONE { returns.top() } else { node.return_to };
                    if !taken || !next.is_node() {
                        break 'sprint;
                    }
                    returns.push(node.return_to);
                    returns.pop();
                    outcomes = later;
                    run!(node, next, true, 'sprint);
                } else if node.class.needs_trace() {
                    // Its TIP was deferred, and is still to come.
                    break;
                } else {
                    let next = node.after(false);
                    if next == NodeId::NONE {
                        break 'sprint;
                    }
                    returns.push(node.return_to);
                    run!(node, next, node.class.is_branch(), 'sprint);
                }
            }

            let Some(window) = rest.first_chunk() else { break };
            let Some((packet, size)) = reader.parser.frequent(window) else { break };
            match packet {
                Frequent::Tnt(_) if !outcomes.is_empty() => break,
                Frequent::Tnt(tnt) => {
                    (outcomes, rest_at_outcomes) = (tnt, rest.len());
                    consume!(size);
                }
                Frequent::Tip(ip) => {
                    let node = nodes.get(id);
                    let Some(to) = ip.expand(machine.last_ip) else { break };
                    let is_branch = node.class as u8 > Class::Conditional as u8;
                    let next = match is_branch {
                        true => cache.find(to, walk.context),
                        false if node.class == Class::Conditional => NodeId::NONE,
                        false => node.after(false),
                    };
                    if next == NodeId::NONE {
                        break;
                    }
                    returns.push(node.return_to);
                    if node.class == Class::Return {
                        returns.pop();
                    }
                    if is_branch {
                        machine.last_ip = to;
                        walk.anchor();
                        consume!(size);
                    }
                    run!(node, next, node.class.is_branch(), 'sprint);
                }
                Frequent::Pad => consume!(leading_pads(window)),
                Frequent::Mtc(_) if machine.clock.is_surprised_by_mtc() => break,
                Frequent::Mtc(_) | Frequent::Cyc(_) => {
                    match packet {
                        Frequent::Mtc(mtc) => machine.clock.mtc(mtc),
                        Frequent::Cyc(cycles) => machine.clock.cycles(cycles),
                        _ => {}
                    }
                    consume!(size);
                    if machine.clock.ticks() >= deadline {
                        break;
                    }
                }
            }
        }

        if rest_at_outcomes != 0 {
            walk.outcomes_offset = reader.offset() + (bytes.len() - rest_at_outcomes) as u64;
        }
        if rest_at_outcomes != 0 || outcomes != walk.outcomes {
            walk.anchor();
        }
        (walk.node, walk.ip, walk.outcomes) = (id, nodes.get(id).ip, outcomes);
        let used = bytes.len() - rest.len();
        self.stream.reader.consume(used);
        budget.charge(used as u64);
        flow
    }
}
