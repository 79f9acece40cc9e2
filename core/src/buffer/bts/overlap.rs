//! What two snapshots of one ring have in common.
//!
//! This is string matching in constant space, after Crochemore. In place of a table of borders it
//! keeps the greatest suffix of what has matched, which gives the period of a match that repeats.

use core::cmp::Ordering;

use super::{Layout, Record};

/// How many bytes at the start of `newer` repeat the end of `older`: the most whole records that do.
/// It takes linear time and no memory.
///
/// A tight loop writes the same records again and again, so rounds that only look alike count too.
///
/// ```
/// use ptrail::buffer::bts::{Layout, overlap};
///
/// let [a, b, c] = [[1; 12], [2; 12], [3; 12]];
/// assert_eq!(overlap(&[a, b, a, b].concat(), &[b, a, b, c].concat(), Layout::Bits32), 36);
/// ```
pub fn overlap(older: &[u8], newer: &[u8], layout: Layout) -> usize {
    let size = layout.record_size();
    let record = |bytes: &[u8], index: usize| layout.parse(bytes.get(index * size..)?);
    let (old, new) = (|index| record(older, index), |index| record(newer, index));
    let count = |bytes: &[u8]| bytes.len().checked_div(size).unwrap_or(0);

    // `matched` records of `newer` equal those of `older` from `start` on.
    let (mut start, mut matched) = (count(older).saturating_sub(count(newer)), 0);
    let mut suffix = GreatestSuffix::NEW;
    while start + matched < count(older) {
        if old(start + matched) == new(matched) {
            matched += 1;
            continue;
        }
        suffix.extend(matched, new);
        let GreatestSuffix { start: head, period, .. } = suffix;
        let repeats = head <= period
            && head + period <= matched
            && (0..head).all(|index| new(index) == new(index + period));
        if repeats {
            (start, matched) = (start + period, matched - period);
        } else {
            // A period of a third of the match or less would have been found.
            (start, matched) = (start + matched / 3 + 1, 0);
        }
        let still_holds = head + period <= matched;
        suffix = if still_holds {
            GreatestSuffix { end: matched, ..suffix }
        } else {
            GreatestSuffix::NEW
        };
    }
    matched * size
}

/// The suffix of the first `end` records that sorts last, and its shortest period.
#[derive(Clone, Copy)]
struct GreatestSuffix {
    start: usize,
    period: usize,
    end: usize,
}

impl GreatestSuffix {
    const NEW: Self = Self { start: 0, period: 1, end: 1 };

    fn extend(&mut self, end: usize, record: impl Fn(usize) -> Option<Record>) {
        while self.end < end {
            match record(self.end).cmp(&record(self.end - self.period)) {
                Ordering::Equal => {}
                Ordering::Less => self.period = self.end + 1 - self.start,
                Ordering::Greater => {
                    self.end -= (self.end - self.start).checked_rem(self.period).unwrap_or(0);
                    (self.start, self.period) = (self.end, 1);
                }
            }
            self.end += 1;
        }
    }
}
