//! The search for a PSB.

use core::task::Poll;

use super::cursor::{Cursor, LOOKAHEAD};
use super::parse::PSB_WORD;
use crate::buffer::{Stall, Trace};

/// How many bytes one step of a search looks at.
const STRIDE: u64 = 512;

/// The PSB at which to start decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        && bytes.get(16..LOOKAHEAD) != Some(&[0x02, 0x82])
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

/// One step towards the first PSB that begins before `limit`. It leaves the cursor at the PSB, or
/// past what it has ruled out.
pub(super) fn forward(
    cursor: &mut Cursor,
    trace: &mut (impl Trace + ?Sized),
    limit: u64,
    open_ended: bool,
) -> Result<bool, Stall> {
    let stall = cursor.fill(trace).err();
    let bytes = cursor.bytes(trace);
    let decidable = match stall {
        None => bytes.len().saturating_sub(LOOKAHEAD - 1),
        Some(Stall::Busy) => 0,
        Some(Stall::End(_)) if open_ended => 0,
        Some(_) => bytes.len(),
    };
    let starts = limit.saturating_sub(cursor.offset).min(STRIDE).min(decidable as u64);
    let found = find(bytes, starts as usize);
    cursor.offset += found.map_or(starts, |at| at as u64);
    stall.filter(|_| found.is_none()).map_or(Ok(found.is_some()), Err)
}

/// A search for the last PSB before an offset. It goes back a stride at a time and searches each
/// stride forwards.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backward {
    start: u64,
    end: u64,
    found: Option<u64>,
}

impl Backward {
    pub fn before(offset: u64, cursor: &mut Cursor) -> Self {
        cursor.jump(offset.saturating_sub(STRIDE));
        Self { start: cursor.offset, end: offset, found: None }
    }

    pub fn step(
        &mut self,
        cursor: &mut Cursor,
        trace: &mut (impl Trace + ?Sized),
    ) -> Poll<Option<u64>> {
        if cursor.offset >= self.end {
            if self.found.is_some() || self.start <= cursor.oldest() {
                return Poll::Ready(self.found);
            }
            *self = Self::before(self.start, cursor);
        }
        match forward(cursor, trace, self.end, false) {
            Ok(true) => {
                self.found = Some(cursor.offset);
                cursor.offset += 1;
            }
            Ok(false) | Err(Stall::Busy) => {}
            Err(Stall::Lost { resume, .. }) => cursor.offset = resume,
            Err(Stall::End(_)) => cursor.offset = self.end,
        }
        Poll::Pending
    }
}
