//! The search for a PSB.

use core::task::Poll;

use super::cursor::{Cursor, LOOKAHEAD};
use super::opcode::{EXTENDED, PSB, PSB_WORD};
use crate::buffer::{Stall, Trace};

/// How many bytes one step of a search looks at.
const STRIDE: u64 = 512;

/// The PSB at which to start decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum SyncTo {
    /// The first one not yet read, other than the one chosen last.
    Next,
    /// The last one before the one chosen last, or the newest of all if none was chosen.
    Previous,
    /// The one at exactly this offset.
    Offset(u64),
}

/// Whether `bytes` begin with a PSB. A payload that ends like a PSB makes the pattern longer, so
/// only the last 16 bytes of a run count.
pub(super) fn starts_with_psb(bytes: &[u8]) -> bool {
    let (words, _) = bytes.as_chunks();
    words.first_chunk() == Some(&[PSB_WORD.to_le_bytes(); 2])
        && bytes.get(16..LOOKAHEAD) != Some(&[EXTENDED, PSB])
}

/// The first PSB that begins in the first `starts` bytes.
fn find(bytes: &[u8], starts: usize) -> Option<usize> {
    let mut at = 0;
    while at < starts {
        let rest = bytes.get(at..)?;
        // A PSB that begins at any of the next nine bytes covers this word.
        let probe = u64::from_le_bytes(*rest.get(8..)?.first_chunk()?);
        if probe != PSB_WORD && probe != PSB_WORD.rotate_left(8) {
            at += 9;
        } else if starts_with_psb(rest) {
            return Some(at);
        } else {
            at += 1;
        }
    }
    None
}

/// Looks among the bytes at hand for the first PSB that begins before `limit`. It leaves the cursor
/// at the PSB, or past what it has ruled out.
pub(super) fn forward(cursor: &mut Cursor, segment: &[u8], limit: u64, open_ended: bool) -> bool {
    let bytes = cursor.bytes(segment);
    let decidable = match cursor.stall {
        None => bytes.len().saturating_sub(LOOKAHEAD - 1),
        Some(Stall::End(_)) if open_ended => 0,
        Some(_) => bytes.len(),
    };
    let starts = limit.saturating_sub(cursor.offset()).min(STRIDE).min(decidable as u64) as usize;
    let found = find(bytes, starts);
    cursor.advance(found.unwrap_or(starts));
    found.is_some()
}

/// One step towards the first PSB that begins before `limit`, passing over what cannot be read.
pub(super) fn step(
    cursor: &mut Cursor,
    trace: &mut dyn Trace,
    limit: u64,
    open_ended: bool,
) -> Poll<Option<u64>> {
    cursor.fill(trace);
    if forward(cursor, trace.segment(), limit, open_ended) {
        return Poll::Ready(Some(cursor.offset()));
    }
    match cursor.stall.take() {
        Some(Stall::End(_)) => return Poll::Ready(None),
        Some(Stall::Lost { resume, .. }) => cursor.jump(resume),
        _ => {}
    }
    if cursor.offset() < limit { Poll::Pending } else { Poll::Ready(None) }
}

/// A search for the last PSB before an offset. It goes back a stride at a time and searches each
/// stride forwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Backward {
    start: u64,
    end: u64,
    found: Option<u64>,
}

impl Backward {
    pub const NONE: Self = Self { start: 0, end: 0, found: None };

    pub fn before(offset: u64, cursor: &mut Cursor) -> Self {
        cursor.jump(offset.saturating_sub(STRIDE));
        Self { start: cursor.offset(), end: offset, found: None }
    }

    pub fn step(&mut self, cursor: &mut Cursor, trace: &mut dyn Trace) -> Poll<Option<u64>> {
        if let Some(offset) = core::task::ready!(step(cursor, trace, self.end, false)) {
            self.found = Some(offset);
            cursor.advance(1);
        } else if self.found.is_some() || self.start <= cursor.oldest() {
            return Poll::Ready(self.found);
        } else {
            *self = Self::before(self.start, cursor);
        }
        Poll::Pending
    }
}
