//! Why a part of a trace cannot be read.

use core::fmt;

/// Why a part of a trace cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Fault {
    /// The memory that holds the trace bytes cannot be read.
    Unreadable {
        /// The address that was asked for.
        address: u64,
    },
    /// A ToPA entry cannot be used.
    Entry {
        /// The address of its table.
        table: u64,
        /// Its index in that table.
        index: u32,
        /// What is wrong with it.
        flaw: Flaw,
    },
    /// The output registers name no range or table that could have been written.
    Registers {
        /// `RTIT_OUTPUT_BASE`.
        base: u64,
        /// The low half of `RTIT_OUTPUT_MASK_PTRS`.
        mask: u32,
    },
    /// A debug store area names no BTS buffer that could have been written.
    Area {
        /// Its buffer base.
        base: u64,
    },
    /// The output went to the trace transport and not to memory.
    Transport,
    /// A capture lacks these bytes: a limit left them out, or their records were lost.
    NotCaptured,
    /// The buffer was full, and the driver stopped tracing until there was room: perf's truncated
    /// AUX data. How much is missing is unknown.
    BufferFull,
    /// No trace is missing, but records of the mappings and the running thread are, from here on.
    RecordsLost,
    /// A snapshot of a ring does not reach back to the one before it.
    BetweenSnapshots,
}

/// What is wrong with a ToPA entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Flaw {
    /// Its memory cannot be read.
    Unreadable,
    /// Its address is zero, as in a table that was wiped.
    Null,
    /// A reserved bit is set, or END together with STOP or INT.
    ReservedBits,
    /// Its region is not aligned to its size.
    Misaligned,
    /// It is an END at index 0, or before the write position in the current table.
    MisplacedEnd,
    /// Its region is smaller than the write offset.
    TooSmall,
    /// It leads back to an earlier entry without passing the write position.
    Loop,
    /// It closes a ring that the first table is no part of.
    SkipsFirstTable,
    /// The tables before it cannot be found, because the first table is unknown.
    NoFirstTable,
    /// The chain has passed 16 GiB without reaching the write position.
    TooLong,
    /// It no longer fits the chain as that was when the trace was opened.
    Changed,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable { address } => write!(f, "cannot read trace memory at {address:#x}"),
            Self::Entry { table, index, flaw } => {
                write!(f, "entry {index} of the ToPA table at {table:#x} {flaw}")
            }
            Self::Registers { base, mask } => {
                write!(f, "output base {base:#x} and mask {mask:#x} name no valid buffer")
            }
            Self::Area { base } => write!(f, "the DS area names no valid buffer at {base:#x}"),
            Self::Transport => f.write_str("the trace went to the trace transport, not to memory"),
            Self::NotCaptured => f.write_str("the capture lacks this part of the trace"),
            Self::BufferFull => f.write_str("trace was lost while its buffer was full"),
            Self::RecordsLost => f.write_str("records of mappings and threads were lost"),
            Self::BetweenSnapshots => f.write_str("no snapshot holds this part of the trace"),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => "cannot be read",
            Self::Null => "has no address",
            Self::ReservedBits => "has reserved bits set",
            Self::Misaligned => "has a region that is not aligned to its size",
            Self::MisplacedEnd => "is an END where a region must be",
            Self::TooSmall => "has a region smaller than the write offset",
            Self::Loop => "closes a loop that misses the write position",
            Self::SkipsFirstTable => "closes a ring that misses the first table",
            Self::NoFirstTable => "is the oldest known, because the first table was not saved",
            Self::TooLong => "lies past the limit of 16 GiB",
            Self::Changed => "has changed since the trace was opened",
        })
    }
}

impl core::error::Error for Fault {}
