//! The inner loop: cached nodes and the frequent packets, and nothing else.
//!
//! It gives exactly what steps would give. Whatever it cannot do it leaves untouched for them.

use core::ops::ControlFlow;

use super::cache::{Cache, NodeId, Nodes};
use super::engine::{Delivered, Engine, State, Walk};
use super::returns::Returns;
use super::{Detail, Sink};
use crate::Budget;
use crate::event::Machine;
use crate::image::Code;
use crate::packet::{Frequent, Tnt, Window, leading_pads};
use crate::x86::Class;

/// Why a sprint ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// A step has to take over.
    Stuck,

    /// The sink broke at a block, which is [`Runner::paused`].
    Paused,
    /// The same, and the block has left the traced code. Its event is due.
    PausedLeaving,
    /// The sink broke at an event.
    PausedAtEvent,
}

/// The parts of the engine that a sprint works on, with the hottest copied to be kept in registers.
pub(super) struct Runner<'a> {
    pub id: NodeId,
    pub outcomes: Tnt,
    pub nodes: Nodes<'a>,
    pub cache: &'a Cache,
    pub walk: &'a mut Walk,
    pub returns: &'a mut Returns,
    pub machine: &'a mut Machine,
    /// A node, and whether its last instruction was taken. As part of a [`Stop`] it would be worked out
    /// for every block.
    pub paused: (NodeId, bool),
    return_compression: bool,
}

macro_rules! runner {
    ($engine:ident) => {
        Runner {
            id: $engine.walk.node,
            outcomes: $engine.walk.outcomes,
            nodes: $engine.cache.nodes(),
            cache: &$engine.cache,
            walk: &mut $engine.walk,
            returns: &mut $engine.returns,
            machine: &mut $engine.stream.machine,
            paused: (NodeId::NONE, false),
            return_compression: $engine.config.return_compression,
        }
    };
}

#[inline(always)]
fn linked(id: NodeId) -> ControlFlow<Stop, NodeId> {
    if id == NodeId::NONE { ControlFlow::Break(Stop::Stuck) } else { ControlFlow::Continue(id) }
}

impl Runner<'_> {
    /// Delivers the present node and moves to `next`.
    #[inline(always)]
    fn run(&mut self, next: NodeId, taken: bool, sink: &mut impl Sink) -> ControlFlow<Stop> {
        let id = core::mem::replace(&mut self.id, next);
        let node = self.nodes.get(id);
        let block = node.block(Some(self.nodes.get(next).ip), taken, self.walk);
        let (instructions, time) = (self.cache.instructions_of(node), self.machine.clock.time());
        let flow = sink.block(&block, Detail { instructions, time, space: &self.walk.space });
        flow.map_break(|()| {
            self.paused = (id, taken);
            Stop::Paused
        })
    }

    /// Runs nodes until the outcomes are used up, or a branch needs its deferred TIP.
    #[inline(always)]
    fn follow_outcomes(&mut self, sink: &mut impl Sink) -> ControlFlow<Stop> {
        while !self.outcomes.is_empty() {
            let node = self.nodes.get(self.id);
            let (taken, later) = self.outcomes.split();
            if node.class == Class::Conditional {
                let next = linked(self.nodes.after(self.id, taken))?;
                self.returns.push(node.return_to);
                self.outcomes = later;
                self.run(next, taken, sink)?;
                continue;
            }
            let next = if node.class == Class::Return && self.return_compression {
                let has_call = node.return_to != NodeId::NONE;
                let next = if has_call { node.return_to } else { self.returns.top() };
                if !taken || !next.is_node() {
                    return ControlFlow::Break(Stop::Stuck);
                }
                self.returns.push(node.return_to);
                self.returns.pop();
                self.outcomes = later;
                next
            } else if node.class.needs_trace() {
                break;
            } else {
                let next = linked(node.after(false))?;
                self.returns.push(node.return_to);
                next
            };
            self.run(next, node.class.is_branch(), sink)?;
        }
        ControlFlow::Continue(())
    }

    /// Finds where the present node leads, given that the next packet is a TIP `to` an address, and
    /// says whether that uses the TIP up.
    #[inline(always)]
    fn follow_tip(&mut self, to: u64) -> ControlFlow<Stop, (NodeId, bool)> {
        let node = self.nodes.get(self.id);
        let used = node.class.needs_trace();
        let next = linked(match node.class {
            Class::Conditional => NodeId::NONE,
            _ if used => self.cache.find(to, self.walk.context),
            _ => node.after(false),
        })?;
        self.returns.push(node.return_to);
        if node.class == Class::Return {
            self.returns.pop();
        }
        ControlFlow::Continue((next, used))
    }

    /// Stores what was kept in registers.
    #[inline(always)]
    fn finish(self, stop: Stop, delivered: &mut Delivered) -> ControlFlow<()> {
        if self.outcomes != self.walk.outcomes {
            self.walk.anchor();
        }
        let ip = self.nodes.get(self.id).ip;
        (self.walk.node, self.walk.ip, self.walk.outcomes) = (self.id, ip, self.outcomes);
        self.walk.in_sprint = stop == Stop::Paused;
        let next = match stop {
            Stop::Stuck => return ControlFlow::Continue(()),
            Stop::PausedAtEvent => return ControlFlow::Break(()),
            Stop::Paused => Some(ip),
            Stop::PausedLeaving => self.machine.queue.at(0).ip,
        };
        let (node, taken) = (self.nodes.get(self.paused.0), self.paused.1);
        let (block, time) = (node.block(next, taken, self.walk), self.machine.clock.time());
        *delivered = Delivered { block, steps: node.steps, time };
        ControlFlow::Break(())
    }
}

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

    /// Whether nothing is pending but outcomes, and the flow is no guess.
    #[inline(always)]
    pub(super) fn is_settled(&self) -> bool {
        let (walk, machine) = (&self.walk, &self.stream.machine);
        machine.is_idle()
            && !walk.guessing
            && !walk.wants_event
            && machine.clock.ticks() < self.deadline()
    }

    /// Whether the flow is settled at a cached node.
    #[inline(always)]
    pub(super) fn can_sprint(&mut self, code: &dyn Code) -> bool {
        self.walk.in_sprint = false;
        if self.walk.state != State::On || !self.is_settled() {
            return false;
        }
        if self.walk.node == NodeId::NONE {
            self.look_up(code);
        }
        self.walk.node != NodeId::NONE
    }

    /// Goes on with a sprint that the sink has paused, as far as that needs no packet but a TNT. It is
    /// all that most calls of an iterator have to do.
    #[inline(always)]
    pub(super) fn resume_sprint(
        &mut self,
        segment: &[u8],
        sink: &mut impl Sink,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        if !self.walk.in_sprint || self.walk.node == NodeId::NONE {
            return ControlFlow::Continue(());
        }
        if self.walk.outcomes.is_empty() {
            let reader = &mut self.stream.reader;
            let window = reader.packets_at_hand(segment).first_chunk();
            let Some((Frequent::Tnt(tnt), size)) = window.and_then(|it| reader.parser.frequent(it))
            else {
                return ControlFlow::Continue(());
            };
            (self.walk.outcomes, self.walk.outcomes_offset) = (tnt, reader.offset());
            reader.consume(size);
            budget.charge(size as u64);
            self.walk.anchor();
        }
        let mut runner = runner!(self);
        let stop = runner.follow_outcomes(sink).break_value().unwrap_or(Stop::Stuck);
        runner.finish(stop, &mut self.delivered)
    }

    #[inline(never)]
    pub(super) fn sprint(
        &mut self,
        segment: &[u8],
        sink: &mut impl Sink,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        let deadline = self.deadline();
        let reader = &self.stream.reader;
        let bytes = budget.share_of(reader.packets_at_hand(segment), size_of::<Window>());
        let (mut runner, end) = (runner!(self), reader.offset() + bytes.len() as u64);
        let (mut rest, mut rest_at_outcomes) = (bytes, 0);

        let stop = loop {
            if let ControlFlow::Break(stop) = runner.follow_outcomes(sink) {
                break stop;
            }
            let Some(window) = rest.first_chunk() else { break Stop::Stuck };
            let Some((packet, size)) = reader.parser.frequent(window) else {
                match runner.detour(&mut rest, end, sink) {
                    ControlFlow::Continue(()) => continue,
                    ControlFlow::Break(stop) => break stop,
                }
            };
            let after = |size: usize| rest.get(size..).unwrap_or_default();
            match packet {
                Frequent::Tnt(_) if !runner.outcomes.is_empty() => break Stop::Stuck,
                Frequent::Tnt(tnt) => {
                    (runner.outcomes, rest_at_outcomes, rest) = (tnt, rest.len(), after(size));
                }
                Frequent::Tip(ip) => {
                    let Some(to) = ip.expand(runner.machine.last_ip) else { break Stop::Stuck };
                    let taken = runner.nodes.get(runner.id).class.is_branch();
                    let ControlFlow::Continue((next, used)) = runner.follow_tip(to) else {
                        break Stop::Stuck;
                    };
                    if used {
                        (runner.machine.last_ip, rest) = (to, after(size));
                        runner.walk.anchor();
                    }
                    if let ControlFlow::Break(stop) = runner.run(next, taken, sink) {
                        break stop;
                    }
                }
                Frequent::Pad => rest = after(leading_pads(window)),
                Frequent::Mtc(_) if runner.machine.clock.is_surprised_by_mtc() => {
                    break Stop::Stuck;
                }
                Frequent::Mtc(mtc) => {
                    runner.machine.clock.mtc(mtc);
                    rest = after(size);
                }
                Frequent::Cyc(cycles) => {
                    runner.machine.clock.cycles(cycles);
                    rest = after(size);
                }
            }
            let timed = matches!(packet, Frequent::Mtc(_) | Frequent::Cyc(_));
            if timed && runner.machine.clock.ticks() >= deadline {
                break Stop::Stuck;
            }
        };

        if rest_at_outcomes != 0 {
            runner.walk.outcomes_offset = end - rest_at_outcomes as u64;
            runner.walk.anchor();
        }
        let (flow, used) = (runner.finish(stop, &mut self.delivered), bytes.len() - rest.len());
        self.stream.reader.consume(used);
        budget.charge(used as u64);
        flow
    }
}
