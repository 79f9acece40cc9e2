//! What is missing from a history, and why.

use core::fmt;

use crate::event;
use crate::x86::MAX_LENGTH;

/// A part of the history that is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Gap {
    /// Why.
    pub reason: Reason,
    /// The offset in the trace at which it begins.
    pub offset: u64,
    /// The last address that the flow is known to have reached, if tracing was on.
    pub ip: Option<u64>,
    /// How many bytes of trace went unused.
    pub skipped: u64,
    /// The TSC at its beginning.
    pub time: Option<u64>,
}

/// Why a part of the history is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Reason {
    /// The processor dropped packets. Tracing went on at `resume`, or was off.
    Overflow { resume: Option<u64> },
    /// The trace itself is overwritten, unreadable or damaged.
    Trace(event::Error),
    /// The hardware stopped writing, at a ToPA STOP entry or in a stop range, and execution went on.
    OutputStopped,
    /// The hardware stopped writing because of an error in its set-up, and execution went on.
    OutputFailed,
    /// The code at `address` was not supplied.
    MissingCode { address: u64 },
    /// The code is no instruction.
    InvalidInstruction,
    /// A branch, the first `length` bytes of `code`, does not fit the packet that was `found`.
    /// The code is probably not what ran.
    Mismatch { code: [u8; MAX_LENGTH], length: u8, found: Found },
    /// A return met a branch outcome of "not taken".
    ReturnNotTaken,
    /// A compressed return has no call to go back to.
    ReturnWithoutCall,
    /// The code loops for ever without needing the trace, although there is more of it.
    EndlessLoop,
    /// The code does not lead to the source of the next BTS record without a taken branch. Records
    /// are lost or damaged, or the code is not what ran.
    Unreached { from: u64 },
}

/// What the trace had in place of what a branch needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Found {
    /// A TNT.
    Outcome,
    /// A TIP to this address.
    Target(u64),
    /// A FUP at this address, which the flow did not reach.
    Place(u64),
    /// A packet that only some other instruction causes.
    Other,
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outcome => f.write_str("a TNT"),
            Self::Target(ip) => write!(f, "a TIP to {ip:#x}"),
            Self::Place(ip) => write!(f, "a FUP at {ip:#x}"),
            Self::Other => f.write_str("a packet of another instruction"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overflow { .. } => "the processor's packet buffer overflowed",
            Self::Trace(error) => return error.fmt(f),
            Self::OutputStopped => "the hardware stopped tracing before execution ended",
            Self::OutputFailed => "the hardware stopped tracing with an error",
            Self::MissingCode { address } => return write!(f, "no code at {address:#x}"),
            Self::InvalidInstruction => "invalid instruction",
            Self::Mismatch { code, length, found } => {
                f.write_str("the branch")?;
                code.iter().take((*length).into()).try_for_each(|byte| write!(f, " {byte:02x}"))?;
                f.write_str(" does not fit ")?;
                return found.fmt(f);
            }
            Self::ReturnNotTaken => "a return is marked as not taken",
            Self::ReturnWithoutCall => "a compressed return has no known call",
            Self::EndlessLoop => "the code loops without end although the trace goes on",
            Self::Unreached { from } => {
                return write!(f, "the code does not lead to the next record, at {from:#x}");
            }
        })
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (offset {:#x}", self.reason, self.offset)?;
        if let Some(ip) = self.ip {
            write!(f, ", last address {ip:#x}")?;
        }
        write!(f, ", {} bytes skipped)", self.skipped)
    }
}
