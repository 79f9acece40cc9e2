//! Which part of a ring holds trace.

use core::ops::Range;

/// Whether a ring has been written all the way round. No register says so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Wrap {
    /// It has: the oldest byte is the one at the write position.
    Yes,
    /// It has not: what follows the write position is no trace.
    No,
    /// The ring was zeroed before tracing began, so it has wrapped if anything but zeros follows
    /// the write position. In doubt it is read as wrapped, which loses nothing: zeros are padding.
    #[default]
    Unknown,
}

/// Fewer zeros than this prove nothing. They may be a packet's payload and the padding after it.
const CONVINCING_ZEROS: u64 = 32;

/// The trace's place on a ring that is unrolled into a line. Points on that line are *positions*.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    /// The position of the oldest byte.
    pub start: u64,
    /// The position just past the newest byte.
    pub end: u64,
    /// Where the newest lap began.
    lap: u64,
    /// How far the bytes from `start` on are known to be zero.
    checked: u64,
    wrap: Wrap,
}

impl Extent {
    /// `start..lap` is what is left of the lap before, if there was one, and `lap..end` the newest.
    #[inline(never)]
    pub const fn new(start: u64, lap: u64, end: u64, wrap: Wrap) -> Self {
        let (start, wrap) = match wrap {
            Wrap::No => (lap, wrap),
            Wrap::Unknown if lap.saturating_sub(start) < CONVINCING_ZEROS => (start, Wrap::Yes),
            _ => (start, wrap),
        };
        Self { start, end, lap, checked: start, wrap }
    }

    /// The positions that must still be [checked](Self::check) to learn whether the ring wrapped.
    pub fn unchecked(&self) -> Option<Range<u64>> {
        (self.wrap == Wrap::Unknown).then_some(self.checked..self.lap)
    }

    /// Takes the first of the unchecked bytes, or `None` if they cannot be read.
    pub fn check(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) if bytes.iter().fold(0, |any, byte| any | byte) == 0 => {
                self.checked += bytes.len() as u64;
                if self.checked >= self.lap {
                    (self.start, self.wrap) = (self.lap, Wrap::No);
                }
            }
            _ => self.wrap = Wrap::Yes,
        }
    }

    pub fn size(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The position of a trace offset, unless that is past the end.
    pub fn position(&self, offset: u64) -> Option<u64> {
        (offset < self.size()).then(|| self.start + offset)
    }

    pub fn wrapped(&self) -> bool {
        self.wrap == Wrap::Yes
    }
}
