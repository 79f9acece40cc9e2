//! A limit on the work that one call may do.

use core::task::Poll;

/// How much work a call may do before it returns and lets the caller decide.
///
/// A unit is about the work of one byte of trace. A call that finds any budget left makes
/// progress, and the result never depends on how the budget was sliced. Growing the cache, or
/// following a patch of the code, is one step that takes time in proportion to the arena in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Budget(pub u64);

impl Budget {
    /// The price of one bounded step: an event, a stretch of a search, a few table entries.
    pub(crate) const STEP: u64 = 16;

    /// More than any trace needs.
    pub const fn unlimited() -> Self {
        Self(u64::MAX)
    }

    /// Whether nothing is left.
    #[inline]
    pub const fn is_spent(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub(crate) const fn charge(&mut self, units: u64) {
        self.0 = self.0.saturating_sub(units);
    }

    /// As many of `bytes` as hold each `window` that begins within the budget.
    #[inline(always)]
    pub(crate) fn share_of(self, bytes: &[u8], window: usize) -> &[u8] {
        let allowed = self.0.saturating_add(window as u64 - 1);
        bytes.get(..allowed.try_into().unwrap_or(usize::MAX)).unwrap_or(bytes)
    }

    /// Runs a budgeted call to its answer, however long that takes.
    #[inline]
    pub fn finish<T>(mut call: impl FnMut(&mut Self) -> Poll<T>) -> T {
        loop {
            if let Poll::Ready(answer) = call(&mut Self::unlimited()) {
                return answer;
            }
        }
    }

    /// Repeats a bounded step until it has an answer or the budget is spent.
    #[inline]
    pub(crate) fn drive<T>(&mut self, mut step: impl FnMut() -> Poll<T>) -> Poll<T> {
        while !self.is_spent() {
            self.charge(Self::STEP);
            if let Poll::Ready(answer) = step() {
                return Poll::Ready(answer);
            }
        }
        Poll::Pending
    }
}
