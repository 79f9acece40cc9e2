//! What a record stands for: a branch, an interrupt, or the start or the end of tracing.
//!
//! A record names no privilege level. The address filters, if there are any, say which addresses
//! were traced. Without them, a kernel that is left by the very next record was not.

use super::step::Source;
use super::{Stage, Trust};
use crate::buffer::bts::{Layout, Record};
use crate::buffer::{Stall, Trace};
use crate::cpu::RangeUse;
use crate::event::{Kind, Place};
use crate::flow::build::NoCode;
use crate::flow::cache::Node;
use crate::flow::engine::{Engine, State};
use crate::flow::step::Step;
use crate::flow::{Instruction, Reason};
use crate::image::Code;
use crate::x86::Class;

/// No system has code below this address.
const NULL_PAGE: u64 = 4096;

/// Whether an address is in the upper half, where 64-bit kernels live.
const fn is_high(address: u64) -> bool {
    address >> 63 != 0
}

/// Whether `branch` can go to `to`. As in PT, a software interrupt counts as an interrupt at its
/// own address.
pub(super) fn can_reach(branch: &Instruction, to: u64) -> bool {
    match branch.class {
        Class::Interrupt | Class::Undefined => false,
        class => class.is_branch() && branch.target.is_none_or(|target| target == to),
    }
}

/// What the record after one that enters the kernel shows. All is false for any other record.
#[derive(Clone, Copy, Default)]
struct Sequel {
    /// The kernel left no record of its own.
    is_silent: bool,
    /// The target faulted at once, so it is a wild address and no handler.
    faults: bool,
    /// The kernel went back to the source.
    retries: bool,
}

impl Engine {
    /// Whether a transfer goes from a program up into its kernel, which no near branch can.
    #[inline]
    pub(super) fn enters_kernel(&self, from: u64, to: u64) -> bool {
        from < to && (is_high(from) != is_high(to) || self.traces(from) != self.traces(to))
    }

    #[inline(never)]
    fn traces(&self, address: u64) -> bool {
        self.config.filters.traces(address)
    }

    fn has_filter(&self) -> bool {
        self.config.filters.0.iter().any(|range| range.purpose == RangeUse::Filter)
    }

    /// Delivers one node on the way to the source, or the transfer. The result is `None` if that
    /// needs the next piece.
    #[inline(always)]
    pub(super) fn run_to_source(
        &mut self,
        trace: &mut dyn Trace,
        layout: Layout,
        code: &mut dyn Code,
    ) -> Option<Step> {
        let Record { from, to, .. } = self.bts.record;
        let mut sequel = Sequel::default();
        if self.enters_kernel(from, to) {
            match self.bts.reader.peek(trace, layout) {
                Err(Stall::Busy) => return Some(Step::Nothing),
                Err(Stall::End(ending)) => {
                    sequel.is_silent = self.wait_for_piece(ending).map(|()| true)?
                }
                Err(Stall::Lost { .. }) => sequel.is_silent = true,
                Ok(next) => {
                    sequel.is_silent = is_high(next.from) && !is_high(next.to);
                    sequel.faults = next.from == to && is_high(next.to);
                    sequel.retries = next.to == from;
                }
            }
        }
        // Each is a call of its own, so that their frames do not lie under the reading of code.
        self.take_up(layout).or_else(|| {
            Some(match self.fetch_straight(code) {
                Ok(()) => self.approach(sequel, layout),
                Err(no_code) => self.without_code(no_code, sequel, layout),
            })
        })
    }

    /// Moves to the source if the flow is not being followed. Where there is no code to look at, it
    /// takes the whole step.
    #[inline(never)]
    fn take_up(&mut self, layout: Layout) -> Option<Step> {
        let from = self.bts.record.from;
        match self.walk.state {
            State::On => {}
            _ if from == 0 || !self.traces(from) => return Some(self.enter(layout)),
            State::Off if is_high(from) && !self.has_filter() => return Some(self.enter(layout)),
            State::Off => return Some(self.miss_source(Reason::Unreached { from })),
            _ => self.move_to(from, layout),
        }
        None
    }

    #[inline(never)]
    fn approach(&mut self, sequel: Sequel, layout: Layout) -> Step {
        let (node, from) = (self.node_here(), self.bts.record.from);
        match self.find_source(&node) {
            Source::Within(instruction, _) if self.completes(&instruction, sequel) => {
                self.take_branch(&node, &instruction, sequel, layout)
            }
            Source::Within(_, 0) => self.interrupt(sequel, layout),
            Source::Within(_, count) => self.run_before(&node, count, from),
            Source::Beyond(end) => self.run_before(&node, node.count.into(), end),
            // The code has changed since it was scouted.
            Source::Unreached => self.miss_source(Reason::Unreached { from }),
        }
    }

    /// Whether the instruction at the source made the record itself.
    fn completes(&self, instruction: &Instruction, sequel: Sequel) -> bool {
        let (class, Record { from, to, .. }) = (instruction.class, self.bts.record);
        let keeps_level = !class.is_far() && !class.has_target();
        can_reach(instruction, to)
            && !(keeps_level && self.enters_kernel(from, to) && !sequel.faults)
    }

    /// Delivers the first `count` instructions of `node`, which lead straight to `next`.
    #[inline(never)]
    fn run_before(&mut self, node: &Node, count: u32, next: u64) -> Step {
        self.run(node, Some(next), false);
        if let Some(last) = self.cache.instructions_of(node).take(count as usize).last() {
            let block = &mut self.delivered.block;
            (block.count, block.last_ip, block.class) = (count, last.ip, last.class);
        }
        self.walk.jump(next);
        Step::Block
    }

    #[inline(never)]
    fn take_branch(
        &mut self,
        node: &Node,
        branch: &Instruction,
        sequel: Sequel,
        layout: Layout,
    ) -> Step {
        let (to, trust) = (self.bts.record.to, self.bts.trust);
        let leaves = branch.class.is_far() && self.is_untraced(sequel);
        self.run(node, Some(to).filter(|to| *to != 0 || !leaves), true);
        // A system call that is gone back to was either restarted or not yet made.
        self.delivered.block.inferred =
            branch.target.is_none() && (trust == Trust::Doubted || sequel.retries);
        self.arrive_at_target(layout);
        if leaves {
            self.walk.switch_off(branch.class, branch.end());
            (self.walk.state, self.bts.stage) = (State::Off, Stage::Leave);
        }
        if trust == Trust::Silent { Step::Nothing } else { Step::Block }
    }

    pub(super) fn tell_leaving(&mut self) -> Step {
        self.bts.stage = Stage::Sync;
        let to = Some(self.bts.record.to).filter(|to| *to != 0);
        self.tell_unless(Trust::Silent, Kind::Disabled, to, Place::After)
    }

    #[inline(never)]
    fn interrupt(&mut self, sequel: Sequel, layout: Layout) -> Step {
        let Record { from, to, .. } = self.bts.record;
        self.arrive_at_target(layout);
        let (to, mut kind) = (Some(to).filter(|to| *to != 0), Kind::AsyncBranch { to: Some(to) });
        if self.is_untraced(sequel) {
            (self.walk.state, self.walk.resume_ip) = (State::Off, Some(from));
            kind = Kind::AsyncDisabled { to };
        }
        self.tell_unless(Trust::Doubted, kind, Some(from), Place::Before)
    }

    /// The record comes from code that was not traced.
    #[inline(never)]
    fn enter(&mut self, layout: Layout) -> Step {
        let Record { from, to, .. } = self.bts.record;
        let resumed = self.walk.resume_ip == Some(to);
        self.arrive_at_target(layout);
        if !self.traces(to) || is_high(from) && is_high(to) && !self.has_filter() {
            self.walk.state = State::Off;
            return Step::Nothing;
        }
        self.walk.resume_ip = None;
        self.tell_unless(Trust::Silent, Kind::Enabled { resumed }, Some(to), Place::Here)
    }

    /// The code at the position cannot be had.
    #[cold]
    #[inline(never)]
    fn without_code(&mut self, no_code: NoCode, sequel: Sequel, layout: Layout) -> Step {
        let reason = Reason::from(no_code);
        let (Record { from, to, .. }, arrived) = (self.bts.record, self.walk.state == State::On);
        if self.walk.ip != from {
            return self.miss_source(reason);
        }
        if is_high(from) && !is_high(to) && !arrived && !self.has_filter() {
            return self.enter(layout);
        }
        // The fault after a wild jump must be shown, although it has no code.
        let must_fault = from < NULL_PAGE || reason == Reason::InvalidInstruction;
        if arrived && (must_fault || self.enters_kernel(from, to)) {
            return self.interrupt(sequel, layout);
        }
        if self.bts.trust != Trust::Silent {
            if let Some(earlier) = self.close_other_gap(reason) {
                return earlier;
            }
            self.walk.state = State::On;
            self.lose_records(reason);
        }
        self.arrive_at_target(layout);
        if to != 0 && self.is_untraced(sequel) {
            self.walk.state = State::Off;
        }
        Step::Nothing
    }

    /// Whether the code at the target of a far transfer left no records.
    fn is_untraced(&self, sequel: Sequel) -> bool {
        let to = self.bts.record.to;
        to == 0 || if self.has_filter() { !self.traces(to) } else { sequel.is_silent }
    }

    /// Tells an event, unless the record is trusted as little as `doubt`, or less.
    fn tell_unless(&mut self, doubt: Trust, kind: Kind, ip: Option<u64>, place: Place) -> Step {
        let hidden = self.bts.trust == doubt || self.bts.trust == Trust::Silent;
        if hidden { Step::Nothing } else { self.tell(kind, ip, place, false) }
    }

    fn arrive_at_target(&mut self, layout: Layout) {
        (self.walk.state, self.bts.stage) = (State::On, Stage::Sync);
        self.move_to(self.bts.record.to, layout);
    }

    #[inline(never)]
    fn move_to(&mut self, ip: u64, layout: Layout) {
        self.walk.jump(ip);
        let mode = layout.mode_at(ip);
        if core::mem::replace(&mut self.walk.mode, mode) != mode {
            self.bts.mode_told = false;
            self.leave_context();
        }
    }
}
