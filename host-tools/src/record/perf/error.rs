//! Why the hardware cannot be used, and what to change.

use std::io;
use std::path::PathBuf;

use nix::libc;
use ptrail::collect::Target;

/// Why the hardware cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum PerfError {
    /// The kernel offers no such PMU.
    #[error("there is no {pmu} here: {why}")]
    Absent { pmu: &'static str, why: &'static str },
    /// A file that describes it cannot be read or understood.
    #[error("{}: {cause}", path.display())]
    Sysfs { path: PathBuf, cause: String },
    /// It cannot trace as asked.
    #[error("{0}")]
    Unsupported(String),
    /// `perf_event_open` was refused.
    #[error(
        "no permission to trace {target}: set kernel.perf_event_paranoid to {paranoid} or less, or \
         run with CAP_PERFMON; a container must also allow perf_event_open"
    )]
    Permission { target: Target, paranoid: i8 },
    /// The buffer is more than this user may lock in memory.
    #[error(
        "no permission to lock a buffer of {0} KiB: raise kernel.perf_event_mlock_kb or `ulimit \
         -l`, or ask for smaller buffers"
    )]
    Locked(usize),
    /// Another user of the hardware excludes this one.
    #[error("the hardware is in use: PT, BTS and last branch records exclude each other")]
    Busy,
    /// Anything else.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

impl PerfError {
    /// What a failure of `perf_event_open` means, if it takes a paranoia of `paranoid` at most.
    pub fn of_opening(error: io::Error, target: Target, paranoid: i8) -> Self {
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => Self::Permission { target, paranoid },
            Some(libc::EBUSY) => Self::Busy,
            _ => Self::System("open the perf event", error),
        }
    }

    /// What a failure to map `size` bytes of an event means.
    pub fn of_mapping(error: io::Error, size: usize) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM) => Self::Locked(size / 1024),
            _ => Self::System("map the perf event's buffer", error),
        }
    }
}
