//! The part of a trace that the decode of one stretch may see.

use core::fmt;
use core::task::Poll;

use crate::buffer::{Ending, Format, Stall, Trace};

/// How far past its end a stretch is read, for the PSB+ that closes it. Without a bound, a trace in
/// which every PSB+ is damaged would be read to its end once for each.
const OVERHANG: u64 = 1024;

/// A trace that ends a little after a stretch does.
#[derive(Default)]
pub struct Clipped<'a> {
    pub(super) trace: Option<&'a mut dyn Trace>,
    end: u64,
    /// How much of the current segment comes before `end`.
    visible: usize,
    format: Format,
}

impl<'a> Clipped<'a> {
    /// `trace`, for the stretch that ends at the offset `end`.
    pub fn new(trace: &'a mut dyn Trace, end: u64) -> Self {
        Self { format: trace.format(), trace: Some(trace), ..Self::default() }.for_stretch_to(end)
    }

    /// The same bytes, taken to be of `format`.
    #[must_use]
    pub const fn in_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Takes the trace, and leaves an empty one of the same format.
    pub(super) const fn take(&mut self) -> Self {
        Self { trace: self.trace.take(), ..*self }
    }

    pub(super) fn for_stretch_to(self, end: u64) -> Self {
        Self { end: end.saturating_add(OVERHANG), visible: 0, ..self }
    }
}

impl Trace for Clipped<'_> {
    fn size(&mut self) -> Poll<u64> {
        let size = self.trace.as_mut().map_or(Poll::Ready(0), |trace| trace.size());
        size.map(|size| size.min(self.end))
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        let trace = self.trace.as_mut().filter(|_| offset < self.end);
        let start = trace.ok_or(Stall::End(Ending::Complete))?.seek(offset)?;
        self.visible = usize::try_from(self.end.saturating_sub(start)).unwrap_or(usize::MAX);
        Ok(start)
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        let segment = self.trace.as_ref().map_or(&[][..], |trace| trace.segment());
        segment.get(..self.visible).unwrap_or(segment)
    }

    fn wrapped(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.wrapped())
    }

    fn format(&self) -> Format {
        self.format
    }
}

impl fmt::Debug for Clipped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clipped").field("end", &self.end).finish_non_exhaustive()
    }
}
