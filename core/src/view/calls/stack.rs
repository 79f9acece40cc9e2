//! The frames, in the caller's storage.

use crate::cpu::AddressSpace;
use crate::flow::Config;
use crate::view::rotate::rotate;

/// How a frame was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Entrance {
    /// By a near call.
    Call,
    /// By a far call or a system call.
    FarCall,
    /// By an interrupt, a fault or a VM exit.
    Interrupt,
    /// From code that was not traced.
    Untraced,
}

/// A call that has not returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Frame {
    /// How it was entered.
    pub entrance: Entrance,
    /// The address of the call, or of the instruction that was interrupted.
    pub from: Option<u64>,
    /// Where it is to return to: the address that a backtrace shows.
    pub return_to: Option<u64>,
    /// Where its function begins, past any thunk and after any tail call.
    pub function: Option<u64>,
    /// Whether it may be gone or another task's, because of a gap or a change of stack.
    pub doubtful: bool,
    /// Whether it has returned to somewhere that no call came from.
    pub(super) diverted: bool,
    /// What an interrupt broke into.
    pub(super) transit: super::Transit,
    /// The task that it belongs to.
    task: u32,
}

impl Frame {
    /// A value to fill storage with.
    pub const BLANK: Self = Self::new(Entrance::Untraced, None, None, None);

    pub(super) const fn new(
        entrance: Entrance,
        from: Option<u64>,
        return_to: Option<u64>,
        function: Option<u64>,
    ) -> Self {
        let (doubtful, diverted, transit) = (false, false, super::Transit::NONE);
        Self { entrance, from, return_to, function, doubtful, diverted, transit, task: 0 }
    }
}

/// The running task's frames. Those of other tasks lie below them, and are the first to drop out
/// when the storage is full.
#[derive(Debug)]
pub struct Stack<'a> {
    slots: &'a mut [Frame],
    /// The running task's frames are `base..len`.
    base: usize,
    len: usize,
    task: u32,
    /// The address space of the last instruction.
    pub(in crate::view) space: AddressSpace,
}

impl<'a> Stack<'a> {
    pub(super) const fn new(slots: &'a mut [Frame]) -> Self {
        Self { slots, base: 0, len: 0, task: 0, space: Config::DEFAULT.space }
    }

    /// How many frames there are.
    pub const fn depth(&self) -> usize {
        self.len - self.base
    }

    /// The frames, innermost first.
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        // A return to nowhere may be a tracer's trampoline, or else the start of a new task.
        self.held().iter().rev().scan(false, |diverted, frame| {
            *diverted |= frame.diverted;
            Some(Frame { doubtful: frame.doubtful || *diverted, ..*frame })
        })
    }

    pub(in crate::view) fn innermost(&self) -> Option<&Frame> {
        self.held().last()
    }

    /// The frames, outermost first.
    pub(super) fn held(&self) -> &[Frame] {
        self.slots.get(self.base..self.len).unwrap_or_default()
    }

    fn held_mut(&mut self) -> &mut [Frame] {
        self.slots.get_mut(self.base..self.len).unwrap_or_default()
    }

    pub(super) fn top(&mut self) -> Option<&mut Frame> {
        self.held_mut().last_mut()
    }

    pub(super) fn push(&mut self, frame: &Frame) {
        if self.len == self.slots.len() {
            // A share at a time, so that endless recursion costs a constant for each call.
            let dropped = self.len.div_ceil(4);
            rotate(self.slots, dropped);
            (self.base, self.len) = (self.base.saturating_sub(dropped), self.len - dropped);
        }
        if let Some(slot) = self.slots.get_mut(self.len) {
            *slot = Frame { task: self.task, ..*frame };
            self.len += 1;
        }
    }

    /// Keeps the outermost `depth` frames.
    pub(super) fn truncate(&mut self, depth: usize) {
        self.len = self.base + depth.min(self.depth());
    }

    pub(super) fn doubt(&mut self) {
        self.held_mut().iter_mut().for_each(|frame| frame.doubtful = true);
    }

    /// Sets the frames aside, and starts with none.
    pub(super) const fn park(&mut self) {
        (self.base, self.task) = (self.len, self.task.wrapping_add(1));
    }

    /// Changes to the task most recently set aside whose innermost frame `fits`, if there is one.
    /// Another task may have been waiting at the same place, so its frames are doubtful.
    pub(super) fn resume(&mut self, fits: impl Fn(&Frame) -> bool) -> bool {
        let mut parked = self.slots.get(..self.base).unwrap_or_default();
        let (start, count) = loop {
            let Some(top) = parked.last() else { return false };
            let count = parked.iter().rev().take_while(|frame| frame.task == top.task).count();
            let start = parked.len() - count;
            if fits(top) {
                break (start, count);
            }
            parked = parked.get(..start).unwrap_or_default();
        };
        rotate(self.slots.get_mut(start..self.len).unwrap_or_default(), count);
        self.park();
        self.base = self.len - count;
        let task = self.task;
        self.held_mut().iter_mut().for_each(|frame| (frame.task, frame.doubtful) = (task, true));
        true
    }
}
