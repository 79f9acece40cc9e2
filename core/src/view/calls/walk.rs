//! What each instruction and event does to the stack.

use super::shapes::{Purpose, is_hop};
use super::{Calls, Change, Entrance, Frame, Held, KNOWN_FUNCTIONS, Step, Transit};
use crate::buffer::Trace;
use crate::event::{Event, Kind};
use crate::flow::{Block, Decoder, Gap, Instruction};
use crate::image::Code;
use crate::view::probe::Probe;
use crate::x86::{Class, MAX_LENGTH};

/// A jump further than this is taken to leave its function.
const LONGEST_FUNCTION: u64 = 16 << 10;

pub(super) struct Walk<'w, 'c, 'd, T, C> {
    pub calls: &'w mut Calls<'c>,
    pub decoder: &'w mut Decoder<'d, T, C>,
    pub observe: &'w mut dyn FnMut(&Step<'_>),
}

/// Whether a far return to `to` goes back to where `frame` came from. That is past the instruction
/// if it was an `INT`, or was emulated.
fn resumes(frame: &Frame, to: u64) -> bool {
    frame.return_to.is_some_and(|at| to.wrapping_sub(at) <= MAX_LENGTH as u64)
}

const fn slot(function: u64) -> usize {
    (crate::scatter(function) >> 32) as usize % KNOWN_FUNCTIONS
}

impl<T: Trace, C: Code> Walk<'_, '_, '_, T, C> {
    pub fn block(&mut self, block: &Block) {
        let detail = self.decoder.detail();
        (self.calls.time, self.calls.stack.space, self.calls.mode) =
            (detail.time, *detail.space, block.mode);
        // SAFETY: the decoder is only asked for code until the block has been followed.
        let mut rest = unsafe { detail.instructions.detach() };
        while let Some(instruction) = rest.next() {
            match rest.is_empty() {
                true if block.taken => self.branch(&instruction, block.next),
                false if instruction.class.is_branch() => {
                    self.branch(&instruction, instruction.target);
                }
                _ if self.calls.transit.in_retpoline => {}
                _ => self.settle(),
            }
            self.calls.instructions = self.calls.instructions.wrapping_add(1);
        }
    }

    pub fn event(&mut self, event: &Event) {
        self.calls.time = event.time;
        match (event.kind, event.ip) {
            (Kind::AsyncBranch { to } | Kind::AsyncDisabled { to }, Some(at)) => {
                let transit = self.calls.transit;
                if transit != Transit::NONE && !transit.in_retpoline && !self.probe().is_passage(at)
                {
                    self.settle();
                }
                let mut frame = Frame::new(Entrance::Interrupt, Some(at), Some(at), to);
                frame.transit = core::mem::replace(&mut self.calls.transit, Transit::NONE);
                self.enter(&frame);
            }
            (Kind::Disabled, _) => self.settle(),
            (Kind::Enabled { .. }, Some(ip)) => {
                let held = self.calls.stack.held();
                match held.iter().rposition(|frame| frame.return_to == Some(ip)) {
                    Some(depth) => self.leave(depth, None, Some(ip)),
                    None => self.enter(&Frame::new(Entrance::Untraced, None, None, Some(ip))),
                }
            }
            _ => {}
        }
    }

    pub fn gap(&mut self, gap: &Gap) {
        self.settle();
        self.calls.time = gap.time;
        self.calls.stack.doubt();
        self.tell(Change::Gap(gap));
    }

    /// Ends the transit: the flow has arrived.
    #[inline]
    pub fn settle(&mut self) {
        if self.calls.transit.jumped || self.calls.transit.held != Held::Nothing {
            self.follow_jump();
            self.release();
        }
        self.calls.transit.in_retpoline = false;
    }

    fn branch(&mut self, branch: &Instruction, to: Option<u64>) {
        let ip = branch.ip;
        match (branch.class, to) {
            (Class::Call, _) if is_hop(branch) => match self.probe().purpose(branch) {
                Purpose::Call => self.call(branch, to),
                Purpose::Nothing => self.settle(),
                Purpose::Retpoline => self.calls.transit.in_retpoline = true,
            },
            (Class::Call | Class::IndirectCall, _) => self.call(branch, to),
            (Class::Jump, _) if self.calls.transit.in_retpoline => {}
            (Class::Return, Some(to)) if self.calls.transit.in_retpoline => {
                // The jump to the thunk and the thunk's own are one.
                let from = self.take_jump().unwrap_or(ip);
                self.calls.transit.in_retpoline = false;
                self.indirect_jump(from, to);
            }
            (Class::Return, _) => {
                let from = self.take_jump().unwrap_or(ip);
                self.settle();
                self.near_return(from, to);
            }
            (Class::Jump, Some(to)) => self.jump(ip, to),
            (Class::IndirectJump, Some(to)) => self.indirect_jump(ip, to),
            (class, _) => {
                self.settle();
                match (class, to) {
                    (Class::Conditional, Some(to)) => self.jump(ip, to),
                    (Class::FarCall | Class::Interrupt, _) => {
                        self.enter(&Frame::new(
                            Entrance::FarCall,
                            Some(ip),
                            Some(branch.end()),
                            to,
                        ));
                    }
                    // A far return to the next instruction only serialises.
                    (Class::FarReturn, _) if to != Some(branch.end()) => self.far_return(ip, to),
                    (Class::VmEntry, _) if to != Some(branch.end()) => self.switch_far(ip, to),
                    _ => {}
                }
            }
        }
    }

    fn call(&mut self, call: &Instruction, to: Option<u64>) {
        self.settle();
        match to {
            Some(to) => {
                let held = Held::Call { length: call.length };
                self.calls.transit = Transit { held, from: call.ip, to, ..Transit::NONE };
            }
            None => self.enter(&Frame::new(Entrance::Call, Some(call.ip), Some(call.end()), None)),
        }
    }

    fn jump(&mut self, from: u64, to: u64) {
        self.follow_jump();
        (self.calls.transit.jumped, self.calls.transit.jump) = (true, (from, to));
    }

    /// Drops the jump that has just been made, and gives its source.
    fn take_jump(&mut self) -> Option<u64> {
        core::mem::take(&mut self.calls.transit.jumped).then_some(self.calls.transit.jump.0)
    }

    /// Takes what is held along the last jump, or holds that as a tail call.
    fn follow_jump(&mut self) {
        let Some(from) = self.take_jump() else { return };
        let Calls { transit, stack, functions, .. } = &mut *self.calls;
        let (to, function) = (transit.jump.1, stack.top().and_then(|top| top.function));
        let leaves = functions.get(slot(to)) == Some(&to)
            || from.abs_diff(to) > LONGEST_FUNCTION
            || function.is_some_and(|function| (to..=from).contains(&function));
        if transit.held == Held::Nothing && leaves && function != Some(to) {
            (transit.held, transit.from) = (Held::TailCall, from);
        }
        transit.to = to;
    }

    /// Puts what is held on the stack.
    fn release(&mut self) {
        let Transit { held, from, to, .. } = self.calls.transit;
        self.calls.transit = Transit::NONE;
        let now = self.calls.time;
        self.calls.time = self.calls.earlier.or(now);
        match held {
            Held::Nothing => {}
            Held::Call { length } => {
                self.calls.functions.get_mut(slot(to)).into_iter().for_each(|known| *known = to);
                let end = from.wrapping_add(length.into());
                self.enter(&Frame::new(Entrance::Call, Some(from), Some(end), Some(to)));
            }
            Held::TailCall => {
                self.calls.stack.top().into_iter().for_each(|top| top.function = Some(to));
                self.tell(Change::TailCall { from, to });
            }
        }
        self.calls.time = now;
    }

    /// An indirect jump is also how a trampoline returns, and how `longjmp` does.
    fn indirect_jump(&mut self, from: u64, to: u64) {
        let depth =
            if self.calls.transit.held == Held::Nothing { self.unwinds(from, to) } else { None };
        match depth {
            Some(depth) => self.leave(depth, Some(from), Some(to)),
            None => self.jump(from, to),
        }
    }

    /// The depth that a jump goes back to, if it lands after a call, nearer to the call site of some
    /// frame than to itself.
    fn unwinds(&mut self, from: u64, to: u64) -> Option<usize> {
        let held = self.calls.stack.held();
        let (top, _) = held.split_last()?;
        if top.diverted && top.return_to == Some(to) {
            return Some(held.len() - 1);
        }
        let sites = held.iter().enumerate().rev();
        let sites = sites.filter_map(|(depth, frame)| Some((frame.from?.abs_diff(to), depth)));
        let (distance, depth) = sites.min_by_key(|(distance, _)| *distance)?;
        let recursive = held.get(depth.wrapping_sub(1)).is_some_and(|f| f.function == top.function);
        let near = distance < from.abs_diff(to).min(LONGEST_FUNCTION);
        (near && !recursive && self.probe().follows_call(to)).then_some(depth)
    }

    fn near_return(&mut self, from: u64, to: Option<u64>) {
        let stack = &mut self.calls.stack;
        let calls = stack.held().iter().enumerate().rev();
        let mut calls = calls.take_while(|(_, frame)| frame.entrance == Entrance::Call);
        let matched = calls.find(|(_, frame)| to.is_none() || frame.return_to == to);
        let matched = matched.map(|(depth, _)| depth);
        let depth = stack.depth();
        let untraced = stack.top().is_some_and(|top| top.entrance == Entrance::Untraced);
        let fits = |frame: &Frame| frame.entrance == Entrance::Call && frame.return_to == to;
        match (matched, to) {
            (Some(depth), _) => self.leave(depth, Some(from), to),
            (None, None) => self.leave(depth - usize::from(untraced), Some(from), to),
            (None, Some(to)) if !self.probe().may_follow_call(to) => {
                self.calls.stack.top().into_iter().for_each(|top| top.diverted = true);
                self.tell(Change::Diverted { from, to });
            }
            _ if untraced => self.leave(depth - 1, Some(from), to),
            _ => self.switch(from, to, fits),
        }
    }

    fn far_return(&mut self, from: u64, to: Option<u64>) {
        let held = self.calls.stack.held();
        let Some((depth, frame)) =
            held.iter().enumerate().rfind(|(_, frame)| frame.entrance != Entrance::Call)
        else {
            return self.switch_far(from, to);
        };
        if to.is_some_and(|to| !resumes(frame, to)) {
            self.calls.stack.doubt();
        }
        self.leave(depth, Some(from), to);
    }

    fn switch_far(&mut self, from: u64, to: Option<u64>) {
        self.switch(from, to, |frame| {
            frame.entrance != Entrance::Call && to.is_some_and(|to| resumes(frame, to))
        });
    }

    /// Returns into frames that are not the running task's: a task's that `fits`, or unknown ones.
    fn switch(&mut self, from: u64, to: Option<u64>, fits: impl Fn(&Frame) -> bool) {
        let had_frames = self.calls.stack.depth() > 0;
        let resumed = self.calls.stack.resume(fits);
        if !resumed {
            self.calls.stack.park();
        }
        if resumed || had_frames {
            self.tell(Change::Switch);
        }
        self.leave(self.calls.stack.depth().saturating_sub(1), Some(from), to);
    }

    fn enter(&mut self, frame: &Frame) {
        self.calls.stack.push(frame);
        self.tell(Change::Enter);
    }

    /// Ends all frames but the outermost `depth`.
    fn leave(&mut self, depth: usize, from: Option<u64>, to: Option<u64>) {
        let Calls { stack, transit, .. } = &mut *self.calls;
        let resumed = stack.held().get(depth).filter(|frame| frame.return_to == to);
        *transit = resumed.map_or(Transit::NONE, |frame| frame.transit);
        let frames = stack.depth().saturating_sub(depth);
        stack.truncate(depth);
        self.tell(Change::Return { from, to, frames });
    }

    fn tell(&mut self, change: Change<'_>) {
        let Calls { ref stack, time, instructions, .. } = *self.calls;
        // The instruction that returns belongs to the function that it ends.
        let returns = matches!(change, Change::Return { from: Some(_), .. });
        let instructions = instructions.wrapping_add(returns.into());
        (self.observe)(&Step { change, stack, time, instructions, space: &stack.space });
    }

    fn probe(&mut self) -> Probe<'_, C> {
        Probe::new(self.decoder, &self.calls.stack.space, self.calls.mode)
    }
}
