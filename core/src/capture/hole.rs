//! The record of trace that the target could not read.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::buffer::{Fault, Flaw};

/// The cause of a hole that stands for an invalid debug store area.
const AREA: u8 = 8;

/// The cause of a hole with the first of [`FLAWS`]. The others follow.
const FIRST_FLAW: u8 = 16;

/// In place of the address of unreadable memory, this says that an earlier capture lacked the trace.
const NO_ADDRESS: u64 = u64::MAX;

static FLAWS: [Flaw; 11] = [
    Flaw::Unreadable,
    Flaw::Null,
    Flaw::ReservedBits,
    Flaw::Misaligned,
    Flaw::MisplacedEnd,
    Flaw::TooSmall,
    Flaw::Loop,
    Flaw::SkipsFirstTable,
    Flaw::NoFirstTable,
    Flaw::TooLong,
    Flaw::Changed,
];

/// A part of a stream's trace that the target could not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Hole {
    /// The stream.
    pub stream: u32,
    /// The offset of the first byte.
    pub start: u64,
    /// The offset just past the last.
    pub end: u64,
    cause: u8,
    address: u64,
    detail: u32,
}

impl Hole {
    /// The record of a fault. One that the format has no number for is written as unreadable memory.
    pub fn new(stream: u32, offsets: Range<u64>, fault: Fault) -> Self {
        #[allow(unreachable_patterns, reason = "the format is frozen, and `Fault` is not")]
        let (cause, address, detail) = match fault {
            Fault::Unreadable { address } => (0, address, 0),
            Fault::NotCaptured => (0, NO_ADDRESS, 0),
            Fault::Registers { base, mask } => (1, base, mask),
            Fault::Transport => (2, 0, 0),
            Fault::Area { base } => (AREA, base, 0),
            Fault::BufferFull => (3, NO_ADDRESS, 0),
            Fault::RecordsLost => (4, NO_ADDRESS, 0),
            Fault::BetweenSnapshots => (5, NO_ADDRESS, 0),
            Fault::Entry { table, index, flaw } => {
                let place = FLAWS.iter().position(|known| *known == flaw).unwrap_or(0);
                (FIRST_FLAW + place as u8, table, index)
            }
            _ => (0, 0, 0),
        };
        Self { stream, start: offsets.start, end: offsets.end, cause, address, detail }
    }

    /// What was wrong.
    pub fn fault(&self) -> Fault {
        let Self { address, detail, .. } = *self;
        match (self.cause, FLAWS.get(usize::from(self.cause.wrapping_sub(FIRST_FLAW)))) {
            (1, _) => Fault::Registers { base: address, mask: detail },
            (2, _) => Fault::Transport,
            (AREA, _) => Fault::Area { base: address },
            (3, _) => Fault::BufferFull,
            (4, _) => Fault::RecordsLost,
            (5, _) => Fault::BetweenSnapshots,
            (_, Some(&flaw)) => Fault::Entry { table: address, index: detail, flaw },
            _ if address == NO_ADDRESS => Fault::NotCaptured,
            _ => Fault::Unreadable { address },
        }
    }
}
