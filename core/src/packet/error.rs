//! Why bytes give no packets.

use core::fmt;

use crate::buffer::Fault;

/// Why a stretch of the trace gives no packets. It lasts until the next PSB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// The trace does not begin with a PSB, and nothing before one can be decoded.
    NoSync,
    /// The ring has wrapped, and its oldest bytes are overwritten.
    Overwritten,
    /// No packet begins with these bytes.
    UnknownOpcode,
    /// A packet holds a value that the hardware never writes.
    BadPayload,
    /// The bytes end within a packet. Only [`Parser`](super::Parser) gives this: the decoders take
    /// it for a normal end.
    Truncated,
    /// The buffer cannot be read.
    Buffer(Fault),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSync => "the trace does not begin with a PSB",
            Self::Overwritten => "older trace was overwritten in the ring",
            Self::UnknownOpcode => "unknown packet",
            Self::BadPayload => "packet with an impossible payload",
            Self::Truncated => "packet cut short",
            Self::Buffer(fault) => return fault.fmt(f),
        })
    }
}

impl core::error::Error for Error {}
