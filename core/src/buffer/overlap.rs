//! What two snapshots of one ring have in common.
//!
//! The search is string matching in constant space, after Crochemore. In place of a table of borders
//! it keeps the greatest suffix of what has matched, which gives the period of a match that repeats.

use core::cmp::Ordering;

const PSB: [u8; 16] = 0x8202_8202_8202_8202_8202_8202_8202_8202_u128.to_le_bytes();
const PSBEND: [u8; 2] = [0x02, 0x23];

/// The most zeros that perf puts after a snapshot.
const PADDING: usize = 7;

/// Where two snapshots join: the trace is `older[..seam.older]` and then `newer[seam.newer..]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Seam {
    /// How much of the older one to keep.
    pub older: usize,
    /// How much of the newer one to leave out.
    pub newer: usize,
}

/// Where the PT snapshot `newer` goes on from `older`, or `None` if they have no whole PSB+ in
/// common. Up to seven zeros may follow each. It takes linear time and no memory.
///
/// The bytes before the first PSB of `newer` do not count, since a ring's oldest may be half
/// overwritten. Without TSC packets, rounds of a loop that only look alike count as overlap too.
///
/// ```
/// use ptrail::buffer::{Seam, seam};
///
/// let psb_plus = [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23]].concat();
/// let older = [&[4, 6][..], &psb_plus, &[8, 0, 0, 0]].concat();
/// let newer = [&[6][..], &psb_plus, &[8, 10]].concat();
/// assert_eq!(seam(&older, &newer), Some(Seam { older: 21, newer: 20 }));
/// ```
pub fn seam(older: &[u8], newer: &[u8]) -> Option<Seam> {
    let zeros = older.iter().rev().take(PADDING).take_while(|&&byte| byte == 0).count();
    let (older, skipped) = (older.get(..older.len() - zeros)?, first_psb(newer)?);
    let newer = newer.get(skipped..)?;
    let shared = newer.get(..common(older, newer))?;
    // All traces have the same PSB. It is the TSC and the address after it that tell them apart.
    let is_proven = shared.windows(PSBEND.len()).any(|bytes| bytes == PSBEND);
    is_proven.then_some(Seam { older: older.len(), newer: skipped + shared.len() })
}

/// Where `bytes` first have the pattern of a PSB.
pub fn first_psb(bytes: &[u8]) -> Option<usize> {
    bytes.windows(PSB.len()).position(|bytes| bytes == PSB)
}

/// The most items at the start of `newer` that repeat the end of `older`.
pub(super) fn common<T: Ord>(older: &[T], newer: &[T]) -> usize {
    // `matched` items of `newer` equal those of `older` from `start` on.
    let (mut start, mut matched) = (older.len().saturating_sub(newer.len()), 0);
    let mut suffix = GreatestSuffix::NEW;
    while start + matched < older.len() {
        if older.get(start + matched) == newer.get(matched) {
            matched += 1;
            continue;
        }
        suffix.extend(matched, newer);
        let GreatestSuffix { start: head, period, .. } = suffix;
        let repeats = head <= period
            && head + period <= matched
            && (0..head).all(|index| newer.get(index) == newer.get(index + period));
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
    matched
}

/// The suffix of the first `end` items that sorts last, and its shortest period.
#[derive(Clone, Copy)]
struct GreatestSuffix {
    start: usize,
    period: usize,
    end: usize,
}

impl GreatestSuffix {
    const NEW: Self = Self { start: 0, period: 1, end: 1 };

    fn extend(&mut self, end: usize, items: &[impl Ord]) {
        while self.end < end {
            match items.get(self.end).cmp(&items.get(self.end - self.period)) {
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
