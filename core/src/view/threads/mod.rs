//! Which thread ran: a processor's flow, split by the operating system's record of its switches.

mod anticipate;
mod executions;

pub use anticipate::anticipate;
pub use executions::{Execution, Executions, Passage};

use crate::event::{Event, Kind};
use crate::flow::{Block, Gap};

/// How far to look for the switch that shows one to be overdue. A thread that has a CPU to itself may
/// come and go without end.
const SWITCHES_AHEAD: usize = 64;

/// A thread, as the operating system numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "capture", derive(serde::Serialize, serde::Deserialize))]
pub struct Thread {
    /// Its process.
    pub pid: u32,
    /// Its own number.
    pub tid: u32,
}

/// A change of the thread that a processor runs. Lists of them are in order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Switch {
    /// The TSC from which it holds.
    pub time: u64,
    /// The thread, or `None` if it is not known.
    pub thread: Option<Thread>,
}

impl Switch {
    /// The thread that runs at `time` by `switches` alone, and the first and last times at which
    /// the same switch holds.
    pub fn at(switches: &[Self], time: u64) -> (Option<Thread>, u64, u64) {
        let made = switches.partition_point(|switch| switch.time <= time);
        let last = switches.get(made.wrapping_sub(1));
        let until = switches.get(made).map_or(u64::MAX, |next| next.time.wrapping_sub(1));
        (last.and_then(|last| last.thread), last.map_or(0, |last| last.time), until)
    }
}

/// How far the flow can be relied on to show the branch that switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Watch {
    /// Nothing is being followed, so a switch takes effect at its time.
    Off,
    /// The flow has been followed, but not yet through such a branch.
    Unsure,
    /// Branches and switches are in step.
    InStep,
}

/// Says whose each item of one processor's flow is. Give it all of them, in order.
///
/// An item belongs to the thread that ran at its time, so a stretch between two PSBs can hold any
/// number of threads. A switch is recorded some way before or after it is made. Given the address
/// of the function that makes it, the thread changes exactly there; direct jumps and calls must
/// then [end their blocks](crate::flow::Config::end_on_jump). A thread that a PSB+ has found in its
/// own code stays until it enters the kernel, or until the next PSB+.
#[derive(Clone, Debug)]
pub struct Threads<'a> {
    switches: &'a [Switch],
    /// How many have taken effect.
    made: usize,
    thread: Option<Thread>,
    /// The time of the next, if there is one.
    due: u64,
    switch_address: Option<u64>,
    watch: Watch,
    /// Whether a PSB+ has found the thread in its own code, which it has not left since.
    in_program: bool,
}

/// Equal splitters have the very same list of switches, and give the same answers from here on.
impl PartialEq for Threads<'_> {
    fn eq(&self, other: &Self) -> bool {
        let state = |it: &Self| {
            let Self { switches, made, thread, due, switch_address, watch, in_program } = *it;
            (switches.as_ptr_range(), made, thread, due, switch_address, watch, in_program)
        };
        state(self) == state(other)
    }
}

impl<'a> Threads<'a> {
    /// Splits by `switches`, and at `switch_address` (that of Linux's `__switch_to`) if it is known.
    pub fn new(switches: &'a [Switch], switch_address: Option<u64>) -> Self {
        let (watch, in_program) = (Watch::Off, false);
        let mut threads =
            Self { switches, made: 0, thread: None, due: 0, switch_address, watch, in_program };
        // What has no time is nobody's, unless there is only one thread that it can be.
        threads.make(usize::from(matches!(switches, [Switch { time: 0, .. }])));
        threads
    }

    /// Whose `block` is, which ran at `time`.
    #[inline]
    pub fn block(&mut self, block: &Block, time: Option<u64>) -> Option<Thread> {
        let Some(time) = time else { return self.thread };
        if self.in_program {
            self.in_program = !block.class.is_far();
        } else if time >= self.due {
            self.reach(time);
        }
        if let Some(address) = self.switch_address {
            if block.ip == address {
                self.branch(time);
            } else if self.watch == Watch::Off {
                self.watch = Watch::Unsure;
            }
        }
        self.thread
    }

    /// Whose `event` is.
    pub fn event(&mut self, event: &Event) -> Option<Thread> {
        if matches!(event.kind, Kind::ClockStep { .. }) {
            self.watch = Watch::Off;
        }
        let is_sync = matches!(event.kind, Kind::Sync { .. });
        if let Some(time) = event.time.filter(|_| is_sync || !self.in_program) {
            self.reach(time);
        }
        match event.kind {
            // Only here is the time exact. Elsewhere it may lag behind a switch that has been made.
            Kind::Sync { .. } => {
                self.in_program = self.thread.is_some() && event.ip.is_some_and(|ip| ip >> 63 == 0);
            }
            Kind::Disabled | Kind::AsyncDisabled { .. } | Kind::AsyncBranch { .. } => {
                self.in_program = false;
            }
            _ => {}
        }
        if matches!(event.kind, Kind::Disabled | Kind::AsyncDisabled { .. }) {
            self.watch = Watch::Off;
        }
        self.thread
    }

    /// Whose flow `gap` breaks off.
    pub fn gap(&mut self, gap: &Gap) -> Option<Thread> {
        gap.time.into_iter().for_each(|time| self.reach(time));
        (self.watch, self.in_program) = (Watch::Off, false);
        self.thread
    }

    /// The thread, if it stays whatever the switches say. Then so must its code.
    #[inline]
    pub fn staying(&self) -> Option<Thread> {
        self.thread.filter(|_| self.in_program)
    }

    /// Passes over the flow up to `time`, and guesses that each switch in it was made on time.
    pub fn skip_to(&mut self, time: u64) {
        if time >= self.due {
            self.seek(time);
        }
    }

    fn seek(&mut self, time: u64) {
        self.make(self.switches.partition_point(|switch| switch.time <= time));
    }

    /// Has the first `count` switches take effect.
    fn make(&mut self, count: usize) {
        self.thread = self.switches.get(count.wrapping_sub(1)).and_then(|last| last.thread);
        self.made = count;
        self.due = self.switches.get(count).map_or(u64::MAX, |next| next.time);
    }

    /// The first switch from the `start`th on to another thread than `thread`.
    fn change(&self, start: usize, thread: Option<Thread>) -> Option<(usize, &'a Switch)> {
        self.switches.iter().enumerate().skip(start).find(|(_, next)| next.thread != thread)
    }

    #[inline(never)]
    fn reach(&mut self, time: u64) {
        // A thread that is not known has no branch to wait for.
        if self.watch == Watch::Off || self.thread.is_none() && time >= self.due {
            self.watch = if self.watch == Watch::Off { Watch::Off } else { Watch::Unsure };
            return self.seek(time);
        }
        if time < self.due {
            return;
        }
        let Some((index, next)) = self.change(self.made, self.thread) else {
            return self.make(self.switches.len());
        };
        self.make(index);
        // A switch waits for its branch, unless the next to a known thread shows that it was missed.
        let later = self.switches.iter().skip(index).take(SWITCHES_AHEAD);
        let mut later = later.filter_map(|s| Some((s.time, s.thread?)));
        let first = next.thread.or_else(|| Some(later.next()?.1));
        let overdue = later.find(|(_, thread)| Some(*thread) != first);
        self.due = overdue.map_or(u64::MAX, |(time, _)| time);
        if time >= self.due {
            self.watch = Watch::Unsure;
            self.seek(time);
        }
    }

    #[cold]
    fn branch(&mut self, time: u64) {
        let watch = core::mem::replace(&mut self.watch, Watch::InStep);
        let Some((index, next)) = self.change(self.made, self.thread) else { return };
        // Out of step, this branch may be that of the switch last made. The nearer one has it.
        let last = self.switches.get(self.made.wrapping_sub(1));
        let is_nearer =
            last.is_none_or(|last| next.time.abs_diff(time) <= last.time.abs_diff(time));
        if self.thread.is_some() && (watch == Watch::InStep || next.time <= time || is_nearer) {
            self.make(index.saturating_add(1));
        }
    }
}
