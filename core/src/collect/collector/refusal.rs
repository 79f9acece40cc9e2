//! Why a collector does not do as asked.

use core::fmt;

use super::Target;

/// Why a [`Collector`](super::Collector) does not do as asked. `E` is its back end's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Refusal<E> {
    /// There is no process.
    NoProcess,
    /// This size is not a power of two from 4 KiB.
    Size(u64),
    /// The processor does not take this PSB period.
    PsbPeriod(u8),
    /// The process is traced already.
    ProcessTraced,
    /// This target is traced already.
    Traced(Target),
    /// Tracing per CPU cannot begin while threads are traced.
    ThreadsTraced,
    /// One thread cannot be started or stopped while tracing is per CPU.
    PerCpu,
    /// The thread with this id is not the process's.
    NoSuchThread(u32),
    /// This target is not traced.
    NotTraced(Target),
    /// The process's buffers would take more than this limit.
    Limit(u64),
    /// The collector has no room for another buffer.
    Full,
    /// Tracing per CPU lacks the conversion between the TSC and the time of context switches.
    NoWallClock,
    /// The back end cannot trace, lacks permission or failed.
    Backend(E),
}

impl<E: fmt::Display> fmt::Display for Refusal<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoProcess => f.write_str("there is no running process"),
            Self::Size(size) => {
                write!(f, "a buffer's size must be a power of two from 4096, and {size} is not")
            }
            Self::PsbPeriod(period) => write!(f, "the processor has no PSB period {period}"),
            Self::ProcessTraced => f.write_str("the process is traced already; stop that first"),
            Self::Traced(target) => write!(f, "{target} is traced already"),
            Self::ThreadsTraced => f.write_str("stop the threads' traces before tracing per CPU"),
            Self::PerCpu => f.write_str("tracing is per CPU, and cannot be changed for one thread"),
            Self::NoSuchThread(id) => write!(f, "the process has no thread {id}"),
            Self::NotTraced(target) => write!(f, "{target} is not traced"),
            Self::Limit(limit) => {
                write!(f, "the process's buffers would take more than its limit of {limit} bytes")
            }
            Self::Full => f.write_str("the collector has no room for another buffer"),
            Self::NoWallClock => {
                f.write_str("tracing per CPU needs a conversion of the TSC to time; there is none")
            }
            Self::Backend(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> core::error::Error for Refusal<E> {}
