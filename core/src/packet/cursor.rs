//! A position in a trace that sees across the seams between segments.

use core::ops::Range;

use crate::buffer::{Ending, Stall, Trace};
use crate::copy_prefix;

/// How many bytes [`Cursor::fill`] lines up: a PSB, and the two that tell whether its run goes on.
pub(super) const LOOKAHEAD: usize = 18;

/// A position in a trace. It holds no reference, so each call is handed the trace.
///
/// Offsets run on from one piece of a trace to the next.
#[derive(Debug)]
pub(super) struct Cursor {
    pub offset: u64,
    /// The offset of the current piece's first byte.
    piece: u64,
    /// What the trace's current segment covers.
    segment: Range<u64>,
    /// What `bounce` covers: the last bytes before `segment` and the first ones in it.
    seam: Range<u64>,
    bounce: [u8; 2 * LOOKAHEAD + 4],
}

#[inline]
fn tail<'a>(bytes: &'a [u8], covered: &Range<u64>, offset: u64) -> &'a [u8] {
    let index = |at: u64| usize::try_from(at.wrapping_sub(covered.start)).unwrap_or(usize::MAX);
    bytes.get(index(offset)..index(covered.end)).unwrap_or_default()
}

impl Cursor {
    pub const START: Self =
        Self { offset: 0, piece: 0, segment: 0..0, seam: 0..0, bounce: [0; 2 * LOOKAHEAD + 4] };

    /// The contiguous bytes at hand from the position on. There may be none.
    #[inline]
    pub fn bytes<'a>(&'a self, trace: &'a (impl Trace + ?Sized)) -> &'a [u8] {
        if self.offset < self.segment.start {
            tail(&self.bounce, &self.seam, self.offset)
        } else {
            tail(trace.segment(), &self.segment, self.offset)
        }
    }

    /// Lines up [`LOOKAHEAD`] bytes, or as many as come before the stall.
    #[inline(never)]
    pub fn fill(&mut self, trace: &mut (impl Trace + ?Sized)) -> Result<(), Stall> {
        loop {
            let held = self.bytes(trace);
            if held.len() >= LOOKAHEAD {
                return Ok(());
            }
            let mut bounce = [0; 2 * LOOKAHEAD + 4];
            let kept = copy_prefix(&mut bounce, held);
            let next = self.offset.saturating_add(kept as u64);
            (self.bounce, self.seam, self.segment) = (bounce, self.offset..next, next..next);

            let start = trace.seek(next.saturating_sub(self.piece)).map_err(|s| self.shift(s))?;
            let start = start.saturating_add(self.piece);
            self.segment = start..start.saturating_add(trace.segment().len() as u64);
            let room = self.bounce.get_mut(kept..).unwrap_or_default();
            match copy_prefix(room, tail(trace.segment(), &self.segment, next)) {
                // The trace broke its contract. Asking again would never end.
                0 => return Err(Stall::End(Ending::Failed)),
                added => self.seam.end += added as u64,
            }
        }
    }

    fn shift(&self, stall: Stall) -> Stall {
        match stall {
            Stall::Lost { fault, resume } => {
                let resume = resume.saturating_add(self.piece).max(self.seam.end.saturating_add(1));
                Stall::Lost { fault, resume }
            }
            other => other,
        }
    }

    /// Moves to `offset`, or to the oldest byte still within reach.
    pub fn jump(&mut self, offset: u64) {
        self.offset = offset.max(self.oldest());
    }

    /// The oldest offset within reach.
    pub fn oldest(&self) -> u64 {
        self.piece.min(self.seam.start)
    }

    /// The offset that a position in the current piece has in the whole trace.
    pub const fn absolute(&self, in_piece: u64) -> u64 {
        self.piece.saturating_add(in_piece)
    }

    /// The offset just past the bytes that a stalled [`fill`](Self::fill) found.
    pub const fn stalled_at(&self) -> u64 {
        self.seam.end
    }

    /// Takes the next trace for the piece that follows the one that has just ended.
    pub const fn next_piece(&mut self) {
        self.piece = self.seam.end;
    }
}
