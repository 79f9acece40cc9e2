//! The Branch Trace Store: one record for each taken branch, interrupt and exception.
//!
//! [`Bts`] says of any trace that it holds such records, and an [`AreaTrace`] reads them where the
//! hardware wrote them. The flow decoder and every view take either in place of PT. [`Records`]
//! lists them without any code.

mod area;
mod overlap;
mod reader;

use core::task::Poll;

pub use area::{Area, AreaTrace};
pub use overlap::overlap;
pub(crate) use reader::Reader;
pub use reader::{Located, Records};

use super::{Format, Ring, Stall, Trace, Wrap};
use crate::cpu::Mode;

/// The size of the records, and the mode of the code, which no record gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Layout {
    /// Records of 12 bytes, and 32-bit code.
    Bits32,
    /// Records of 24 bytes, and 64-bit code.
    Bits64,
    /// Records of 24 bytes. The code below 4 GiB is 32-bit, and any other is 64-bit.
    Compat,
}

impl Layout {
    /// The size of a record in bytes.
    #[inline]
    pub const fn record_size(self) -> usize {
        if matches!(self, Self::Bits32) { 12 } else { 24 }
    }

    /// The size of the whole records among `size` bytes.
    #[inline]
    pub const fn whole(self, size: u64) -> u64 {
        size - if matches!(self, Self::Bits32) { size % 12 } else { size % 24 }
    }

    /// The mode of the code at `address`.
    #[inline]
    pub const fn mode_at(self, address: u64) -> Mode {
        match self {
            Self::Bits32 => Mode::Bits32,
            Self::Compat if address >> 32 == 0 => Mode::Bits32,
            _ => Mode::Bits64,
        }
    }

    /// The record that `bytes` begin with, if they hold all of it.
    #[inline(always)]
    pub fn parse(self, bytes: &[u8]) -> Option<Record> {
        let [from, to, flags] = if self == Self::Bits32 {
            bytes.as_chunks().0.first_chunk()?.map(|word| u32::from_le_bytes(word).into())
        } else {
            bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes)
        };
        Some(Record { from, to, flags })
    }
}

/// A transfer of control.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Record {
    /// The address of the branch, or of the instruction that was interrupted.
    pub from: u64,
    /// Where control went.
    pub to: u64,
    /// The third word.
    pub flags: u64,
}

impl Record {
    /// Whether the branch was predicted. Most processors never say so.
    pub const fn predicted(&self) -> bool {
        self.flags & 1 << 4 != 0
    }

    /// Whether it is no record: a slot that was never written, or that Linux has filled with zeros
    /// between two chunks of its buffer.
    #[inline]
    pub const fn is_padding(&self) -> bool {
        self.from | self.to == 0
    }
}

/// A trace whose bytes are BTS records, the first at offset 0.
///
/// ```
/// use ptrail::buffer::Wrap;
/// use ptrail::buffer::bts::{Bts, Layout, Records};
///
/// let ring = [3, 4, 0, 1, 2, 0].map(u32::to_le_bytes);
/// let trace = Bts::ring(ring.as_flattened(), 12, Wrap::Yes, Layout::Bits32).unwrap();
/// let sources: Vec<_> = Records::new(trace).map(|at| at.record.unwrap().from).collect();
/// assert_eq!(sources, [1, 3]);
/// ```
#[derive(Clone, Debug)]
pub struct Bts<T> {
    trace: T,
    layout: Layout,
}

impl<T: Trace> Bts<T> {
    /// Takes the bytes of `trace` for records.
    pub const fn new(trace: T, layout: Layout) -> Self {
        Self { trace, layout }
    }
}

impl<'a> Bts<Ring<'a>> {
    /// The ring whose next record would have gone to `bytes[write_position]`, without the bytes at
    /// its end that make no whole record. The result is `None` if no record can begin there.
    pub fn ring(
        bytes: &'a [u8],
        write_position: usize,
        wrap: Wrap,
        layout: Layout,
    ) -> Option<Self> {
        let whole = |size: usize| layout.whole(size as u64) as usize;
        let ring = Ring::new(bytes.get(..whole(bytes.len()))?, write_position, wrap);
        Some(Self::new(ring.filter(|_| whole(write_position) == write_position)?, layout))
    }
}

impl<T: Trace> Trace for Bts<T> {
    fn size(&mut self) -> Poll<u64> {
        self.trace.size()
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        self.trace.seek(offset)
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        self.trace.segment()
    }

    fn wrapped(&self) -> bool {
        self.trace.wrapped()
    }

    #[inline(always)]
    fn format(&self) -> Format {
        Format::Bts(self.layout)
    }
}
