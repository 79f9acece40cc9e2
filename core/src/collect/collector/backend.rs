//! What a collector needs of whatever makes the trace.

use core::fmt;

use crate::buffer::Trace;
use crate::cpu::{Model, WallClock};
use crate::view::Switch;

/// What one buffer follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Target {
    /// The thread with this id, wherever it runs.
    Thread(u32),
    /// The CPU with this number, whatever runs on it.
    Cpu(u32),
}

/// How each buffer is written. What is left open is as the back end was set up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Settings {
    /// The size of the ring, which is a power of two from 4 KiB. If it is left open, the buffer
    /// counts toward no limit.
    pub size: Option<u64>,
    /// Whether there are TSC packets. A CPU's buffer always has them.
    pub tsc: bool,
    /// `PSBFreq`: a PSB comes about every `2^(11 + n)` bytes.
    pub psb_period: Option<u8>,
    /// Whether a CPU's buffer leaves out what runs outside the process's control group, where the
    /// back end can do that.
    pub cgroup: bool,
}

/// The source of one process's traces: hardware, an emulation of it, or a finished recording.
///
/// The collector opens a target only if it is closed and one of [`threads`](Self::threads) or
/// [`cpus`](Self::cpus), or a thread just reported as new. It names only open targets in the other
/// calls. A finished recording can leave `pause`, `resume` and `close` as they are.
pub trait Backend {
    /// Why it cannot do as asked.
    type Error: fmt::Display;

    /// Whether it can trace at all.
    fn support(&mut self) -> Result<(), Self::Error>;

    /// The ids of the process's threads. With none, there is no process.
    fn threads(&self) -> impl Iterator<Item = u32>;

    /// The numbers of the CPUs.
    fn cpus(&self) -> impl Iterator<Item = u32>;

    /// The processor's model, from which a decoder learns its errata.
    fn model(&self) -> Model;

    /// A bit for each [`Settings::psb_period`] that it takes.
    fn psb_periods(&self) -> u16;

    /// How the TSC relates to the time of context switches. Tracing per CPU needs it.
    fn wall_clock(&self) -> Option<WallClock>;

    /// Whether the CPUs' buffers do leave out other control groups.
    fn filters_by_cgroup(&self) -> bool {
        false
    }

    /// Makes a buffer for `target`, paused. After an error nothing is left of it.
    fn open(&mut self, target: Target, settings: &Settings) -> Result<(), Self::Error>;

    /// Switches tracing on, unless it is on.
    fn resume(&mut self, _target: Target) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Switches tracing off, unless it is off, so that all of the trace is in the buffer.
    fn pause(&mut self, _target: Target) {}

    /// Ends tracing for good. The collector asks for the buffer no more.
    fn close(&mut self, _target: Target) {}

    /// The trace of a paused target.
    fn trace(&mut self, target: Target) -> Result<impl Trace, Self::Error>;

    /// The context switches of a paused CPU, oldest first.
    fn switches(&mut self, cpu: u32) -> impl Iterator<Item = Switch>;
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread(id) => write!(f, "thread {id}"),
            Self::Cpu(number) => write!(f, "CPU {number}"),
        }
    }
}
