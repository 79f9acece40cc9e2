//! A ring that is one slice.

use core::task::Poll;

use super::extent::Extent;
use super::{Ending, Stall, Trace, Wrap};

/// How many bytes one call checks for zeros.
const CHECK_STEP: u64 = 4096;

/// A ring buffer in one slice, such as a snapshot of perf's AUX area.
///
/// ```
/// use ptrail::buffer::{Ring, Trace, Wrap};
///
/// let mut ring = Ring::new(b"newold", 3, Wrap::Yes).unwrap();
/// assert_eq!((ring.seek(0), ring.segment()), (Ok(0), &b"old"[..]));
/// assert_eq!((ring.seek(4), ring.segment()), (Ok(3), &b"new"[..]));
/// ```
#[derive(Clone, Debug)]
pub struct Ring<'a> {
    bytes: &'a [u8],
    segment: &'a [u8],
    extent: Extent,
    ending: Ending,
}

impl<'a> Ring<'a> {
    /// The ring whose next byte would have gone to `bytes[write_position]`. The result is `None`
    /// if that position is greater than the length.
    pub const fn new(bytes: &'a [u8], write_position: usize, wrap: Wrap) -> Option<Self> {
        if write_position > bytes.len() {
            return None;
        }
        let (start, lap) = (write_position as u64, bytes.len() as u64);
        let extent = Extent::new(start, lap, lap + start, wrap);
        Some(Self { bytes, segment: &[], extent, ending: Ending::Complete })
    }

    /// The same ring, with another reason for its end than [`Ending::Complete`].
    #[must_use]
    pub const fn with_ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }
}

impl Trace for Ring<'_> {
    fn size(&mut self) -> Poll<u64> {
        let Some(unchecked) = self.extent.unchecked() else {
            return Poll::Ready(self.extent.size());
        };
        let end = unchecked.end.min(unchecked.start + CHECK_STEP);
        self.extent.check(self.bytes.get(unchecked.start as usize..end as usize));
        Poll::Pending
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        if self.size().is_pending() {
            return Err(Stall::Busy);
        }
        let position = self.extent.position(offset).ok_or(Stall::End(self.ending))?;
        let (start, lap) = (self.extent.start, self.bytes.len() as u64);
        let (first, segment) = if position < lap {
            (start, self.bytes.get(start as usize..))
        } else {
            (lap, self.bytes.get(..(self.extent.end - lap) as usize))
        };
        self.segment = segment.unwrap_or_default();
        Ok(first - start)
    }

    fn segment(&self) -> &[u8] {
        self.segment
    }

    fn wrapped(&self) -> bool {
        self.extent.wrapped()
    }
}
