//! A position in a trace that sees across the seams between segments.

use core::ops::Range;

use super::Window;
use crate::buffer::{Ending, Stall, Trace};
use crate::copy_prefix;

/// How many bytes [`Cursor::fill`] lines up: a PSB, and the two that tell whether its run goes on.
pub(super) const LOOKAHEAD: usize = 18;

/// A position in a trace. Offsets run on from one piece of a trace to the next.
///
/// Only [`fill`](Self::fill) calls the trace, and the decoders call that from their outermost
/// frame, so that a walk of tables never comes on top of their own use of the stack. All else is
/// handed the trace's current `segment`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    offset: u64,
    /// The offset of the current piece's first byte.
    piece: u64,
    /// What the trace's current segment covers.
    segment: Range<u64>,
    /// What `bounce` covers: the last bytes before `segment` and the first ones in it.
    seam: Range<u64>,
    /// Zero beyond `seam`.
    bounce: [u8; 2 * LOOKAHEAD + 4],
    /// Why there are no bytes beyond `seam`.
    pub stall: Option<Stall>,
    /// What the trace said when it was last asked.
    pub wrapped: bool,
}

#[inline(always)]
fn index(covered: &Range<u64>, offset: u64) -> usize {
    usize::try_from(offset.wrapping_sub(covered.start)).unwrap_or(usize::MAX)
}

#[inline(always)]
fn tail<'a>(bytes: &'a [u8], covered: &Range<u64>, offset: u64) -> &'a [u8] {
    bytes.get(index(covered, offset)..index(covered, covered.end)).unwrap_or_default()
}

impl Cursor {
    pub const START: Self = Self {
        offset: 0,
        piece: 0,
        segment: 0..0,
        seam: 0..0,
        bounce: [0; 2 * LOOKAHEAD + 4],
        stall: None,
        wrapped: false,
    };

    #[inline(always)]
    pub const fn offset(&self) -> u64 {
        self.offset
    }

    /// Moves past bytes that were at hand.
    #[inline(always)]
    pub const fn advance(&mut self, bytes: usize) {
        self.offset += bytes as u64;
    }

    /// Moves to `offset`, or to the oldest byte still within reach.
    #[inline(never)]
    pub fn jump(&mut self, offset: u64) {
        if offset != self.offset {
            (self.offset, self.stall) = (offset.max(self.oldest()), None);
        }
    }

    /// The contiguous bytes at hand from the position on. There may be none.
    #[inline(always)]
    pub fn bytes<'a>(&'a self, segment: &'a [u8]) -> &'a [u8] {
        if self.offset < self.segment.start {
            tail(&self.bounce, &self.seam, self.offset)
        } else {
            tail(segment, &self.segment, self.offset)
        }
    }

    /// The last bytes before a stall, followed by zeros.
    pub fn padded(&self) -> &Window {
        let bytes = self.bounce.get(index(&self.seam, self.offset)..);
        bytes.and_then(<[u8]>::first_chunk).unwrap_or(&[0; 16])
    }

    /// One step towards having [`LOOKAHEAD`] bytes at hand, or a stall.
    #[inline(never)]
    pub fn fill(&mut self, trace: &mut dyn Trace) {
        let held = self.bytes(trace.segment());
        if held.len() >= LOOKAHEAD || self.stall.is_some() {
            return;
        }
        let mut bounce = [0; 2 * LOOKAHEAD + 4];
        let kept = copy_prefix(&mut bounce, held);
        let next = self.offset.saturating_add(kept as u64);
        (self.bounce, self.seam, self.segment) = (bounce, self.offset..next, next..next);

        self.stall = match trace.seek(next.saturating_sub(self.piece)) {
            Ok(start) => {
                let (start, segment) = (self.absolute(start), trace.segment());
                self.segment = start..start.saturating_add(segment.len() as u64);
                let room = self.bounce.get_mut(kept..).unwrap_or_default();
                let added = copy_prefix(room, tail(segment, &self.segment, next));
                self.seam.end += added as u64;
                // With none, the trace has broken its contract, and asking again would never end.
                (added == 0).then_some(Stall::End(Ending::Failed))
            }
            Err(Stall::Busy) => return,
            Err(Stall::Lost { fault, resume }) => Some(Stall::Lost {
                fault,
                resume: self.absolute(resume).max(next.saturating_add(1)),
            }),
            Err(end) => Some(end),
        };
        self.wrapped = trace.wrapped();
    }

    /// The oldest offset within reach.
    pub fn oldest(&self) -> u64 {
        self.piece.min(self.seam.start)
    }

    /// The offset that a position in the current piece has in the whole trace.
    pub const fn absolute(&self, in_piece: u64) -> u64 {
        self.piece.saturating_add(in_piece)
    }

    /// The offset of the last stall.
    pub const fn stalled_at(&self) -> u64 {
        self.seam.end
    }

    /// Lets go of the bytes at hand, which are then fetched again.
    pub const fn normalize(&mut self) {
        let Self { offset: at, piece, wrapped, .. } = *self;
        *self = Self { offset: at, piece, segment: at..at, seam: at..at, wrapped, ..Self::START };
    }

    /// Takes the next trace for the piece that follows. If that `joins` on, the bytes at hand stay.
    pub fn next_piece(&mut self, joins: bool) {
        (self.piece, self.stall) = (self.seam.end.max(self.offset), None);
        if !joins {
            let at = self.piece;
            *self = Self { offset: at, piece: at, segment: at..at, seam: at..at, ..Self::START };
        }
    }
}
