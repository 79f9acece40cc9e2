//! Records from a trace, in bounded steps.

use core::task::Poll;

use super::{Layout, Record};
use crate::Budget;
use crate::buffer::{Fault, Format, Stall, Trace};

/// How many records of padding one step passes over.
const PADDING_PER_STEP: usize = 16;

/// A position among records. All zeros is the start of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reader {
    /// The offset of the next record.
    offset: u64,
    /// The offset at which the present piece begins.
    base: u64,
    /// The offset of the trace's current segment, if `in_segment`.
    segment: u64,
    in_segment: bool,
    /// The first `held` bytes of the next record, which may straddle segments.
    bytes: [u8; 24],
    held: u8,
}

impl Reader {
    pub const START: Self =
        Self { offset: 0, base: 0, segment: 0, in_segment: false, bytes: [0; _], held: 0 };

    /// The offset of the next record.
    #[inline]
    pub const fn offset(&self) -> u64 {
        self.offset
    }

    /// The offset at which the present piece begins.
    pub const fn base(&self) -> u64 {
        self.base
    }

    /// The part of the current segment from the next record on.
    #[inline(always)]
    pub fn at_hand<'a>(&self, segment: &'a [u8]) -> &'a [u8] {
        self.rest(segment, self.offset)
    }

    #[inline(always)]
    fn rest<'a>(&self, segment: &'a [u8], offset: u64) -> &'a [u8] {
        let skip = usize::try_from(offset.wrapping_sub(self.segment)).ok();
        skip.filter(|_| self.in_segment).and_then(|skip| segment.get(skip..)).unwrap_or_default()
    }

    /// Moves past whole records.
    #[inline(always)]
    pub const fn consume(&mut self, bytes: usize) {
        (self.offset, self.held) = (self.offset.saturating_add(bytes as u64), 0);
    }

    /// Moves to the first record that begins at `offset` or later.
    pub const fn jump(&mut self, offset: u64, layout: Layout) {
        self.offset = layout.whole(offset.saturating_add(layout.record_size() as u64 - 1));
        (self.held, self.in_segment) = (0, false);
    }

    /// Lets go of the bytes at hand, which are then fetched again.
    pub const fn normalize(&mut self) {
        *self = Self { offset: self.offset, base: self.base, ..Self::START };
    }

    /// Goes on into a piece that follows one of `size` bytes: in mid-record if it `joins` on.
    pub const fn next_piece(&mut self, size: u64, joins: bool, layout: Layout) {
        (self.base, self.in_segment) = (self.base.saturating_add(size), false);
        if !joins {
            self.jump(self.base, layout);
            self.base = self.offset;
        }
    }

    /// One step towards the next record that is no padding. It stays the next until it is consumed,
    /// and so does a stretch that is lost until it is jumped over.
    #[inline(never)]
    pub fn peek(&mut self, trace: &mut dyn Trace, layout: Layout) -> Result<Record, Stall> {
        let size = layout.record_size();
        for _ in 0..PADDING_PER_STEP {
            let held = usize::from(self.held);
            let next = self.offset.saturating_add(held as u64);
            let rest = self.rest(trace.segment(), next);
            if held < size && rest.is_empty() {
                return Err(self.load(trace, next));
            }
            let room = self.bytes.get_mut(held..size).unwrap_or_default();
            self.held += crate::copy_prefix(room, rest) as u8;
            match layout.parse(self.bytes.get(..self.held.into()).unwrap_or_default()) {
                Some(record) if record.is_padding() => self.consume(size),
                Some(record) => return Ok(record),
                None => {}
            }
        }
        Err(Stall::Busy)
    }

    fn load(&mut self, trace: &mut dyn Trace, offset: u64) -> Stall {
        let found = trace.seek(offset.saturating_sub(self.base));
        self.in_segment = found.is_ok();
        match found {
            Ok(start) => {
                self.segment = self.base.saturating_add(start);
                Stall::Busy
            }
            Err(Stall::Lost { fault, resume }) => {
                let resume = self.base.saturating_add(resume).max(offset.saturating_add(1));
                Stall::Lost { fault, resume }
            }
            Err(stall) => stall,
        }
    }
}

/// A record in its place, or a stretch that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Located {
    /// The offset of the first byte.
    pub offset: u64,
    /// How many bytes it takes.
    pub size: u64,
    /// The record, or what is wrong.
    pub record: Result<Record, Fault>,
}

/// Iterates over the records of a trace, without the padding. A PT trace has none.
#[derive(Debug)]
pub struct Records<T> {
    trace: T,
    reader: Reader,
}

impl<T: Trace> Records<T> {
    /// The records of `trace`, oldest first.
    pub const fn new(trace: T) -> Self {
        Self { trace, reader: Reader::START }
    }

    /// Those that begin at `offset` or later.
    pub fn starting_at(trace: T, offset: u64) -> Self {
        let mut records = Self::new(trace);
        if let Format::Bts(layout) = records.trace.format() {
            records.reader.jump(offset, layout);
        }
        records
    }

    /// The next record, or `None` at the end.
    pub fn poll_next(&mut self, budget: &mut Budget) -> Poll<Option<Located>> {
        let Format::Bts(layout) = self.trace.format() else { return Poll::Ready(None) };
        budget.drive(|| {
            let found = self.reader.peek(&mut self.trace, layout);
            let offset = self.reader.offset();
            let record = match found {
                Ok(record) => {
                    self.reader.consume(layout.record_size());
                    Ok(record)
                }
                Err(Stall::Lost { fault, resume }) => {
                    self.reader.jump(resume, layout);
                    Err(fault)
                }
                Err(Stall::Busy) => return Poll::Pending,
                Err(Stall::End(_)) => return Poll::Ready(None),
            };
            let size = self.reader.offset().saturating_sub(offset);
            Poll::Ready(Some(Located { offset, size, record }))
        })
    }
}

impl<T: Trace> Iterator for Records<T> {
    type Item = Located;

    fn next(&mut self) -> Option<Located> {
        Budget::finish(|budget| self.poll_next(budget))
    }
}
