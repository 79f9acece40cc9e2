//! The trace as an ordered run of segments, read where the hardware wrote it.
//!
//! Everything above this layer reads through [`Trace`]. A byte slice is the simplest one, a
//! [`Ring`] is a slice that has wrapped, and an [`OutputTrace`] is whatever a processor's saved
//! registers point to in physical memory. All of them hold PT packets, and those of [`bts`] hold BTS
//! records.

pub mod bts;
mod extent;
mod fault;
mod memory;
mod output;
mod overlap;
mod ring;
mod source;
mod topa;

use core::task::Poll;

pub use extent::Wrap;
pub use fault::{Fault, Flaw};
pub use memory::{GuestMemory, LendMemory, ReadMemory};
pub use output::OutputTrace;
pub use overlap::{Seam, first_psb, seam};
pub use ring::Ring;
pub use source::{InPlace, Source, Windowed};
pub(crate) use topa::{PAGE_LIMIT, validate};

use crate::cpu::Status;

/// A stream of trace bytes, oldest first, that lends one contiguous segment at a time.
///
/// Each call does a bounded amount of work. A trace that needs more, say to walk its tables,
/// answers "busy" and goes on from there when it is asked again.
pub trait Trace {
    /// The offset just past the newest byte.
    fn size(&mut self) -> Poll<u64>;

    /// Makes the segment that holds `offset` the current one, and returns the offset of that
    /// segment's first byte. Stepping to a neighbouring segment is cheap in both directions.
    fn seek(&mut self, offset: u64) -> Result<u64, Stall>;

    /// The segment that the last [`seek`](Self::seek) found, if that seek succeeded.
    fn segment(&self) -> &[u8];

    /// Whether older trace was overwritten, so that this one starts at an arbitrary byte.
    /// It is known once a seek has given any answer but [`Stall::Busy`].
    fn wrapped(&self) -> bool {
        false
    }

    /// What the bytes are. A program whose traces all keep this answer links no BTS decoder.
    #[inline(always)]
    fn format(&self) -> Format {
        Format::Pt
    }
}

/// What the bytes of a trace are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Format {
    /// Intel PT packets.
    #[default]
    Pt,
    /// BTS records.
    Bts(bts::Layout),
}

/// Why [`Trace::seek`] has no segment to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Stall {
    /// The search is under way. Ask again.
    Busy,
    /// The offset is past the newest byte.
    End(Ending),
    /// The offset lies in a stretch that cannot be read.
    Lost {
        /// What is wrong.
        fault: Fault,
        /// The offset just past the stretch.
        resume: u64,
    },
}

/// Why a trace ends where it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Ending {
    /// Software stopped the tracing, or took the bytes written so far.
    #[default]
    Complete,
    /// The hardware stopped at a ToPA STOP entry or a TraceStop range. Execution went on.
    Stopped,
    /// The hardware halted with `STATUS.Error`. Execution went on.
    Failed,
}

impl From<Status> for Ending {
    fn from(status: Status) -> Self {
        if status.contains(Status::ERROR) {
            Self::Failed
        } else if status.contains(Status::STOPPED) {
            Self::Stopped
        } else {
            Self::Complete
        }
    }
}

/// A run of positions that is contiguous in physical memory, or lost.
struct Span {
    start: u64,
    end: u64,
    address: Result<u64, Fault>,
}

impl Trace for &[u8] {
    fn size(&mut self) -> Poll<u64> {
        Poll::Ready(self.len() as u64)
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        if offset < self.len() as u64 { Ok(0) } else { Err(Stall::End(Ending::Complete)) }
    }

    fn segment(&self) -> &[u8] {
        self
    }
}

impl<T: Trace + ?Sized> Trace for &mut T {
    fn size(&mut self) -> Poll<u64> {
        (**self).size()
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        (**self).seek(offset)
    }

    fn segment(&self) -> &[u8] {
        (**self).segment()
    }

    fn wrapped(&self) -> bool {
        (**self).wrapped()
    }

    #[inline(always)]
    fn format(&self) -> Format {
        (**self).format()
    }
}
