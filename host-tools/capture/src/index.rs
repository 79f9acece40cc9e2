//! Finding the items of a process that lie near an address.

use rustc_hash::FxHashMap;

/// The smallest granule is a page, and each level has granules 64 times as large as the last.
const fn granule(level: u32, address: u64) -> u64 {
    address >> (12 + 6 * level)
}
const TOP_LEVEL: u32 = 8;

/// The last of `size` addresses from `first` on, or `first` if there are none.
pub(crate) fn last_of(first: u64, size: u64) -> u64 {
    first.saturating_add(size.saturating_sub(1))
}

/// The numbers of items by process and granule. An item is on the lowest level at which it spans
/// only a few granules, so a large one costs no more than a small one.
#[derive(Clone, Debug, Default)]
pub struct Index {
    granules: FxHashMap<(Option<u32>, u32, u64), Vec<usize>>,
    /// A bit for each level in use.
    levels: u16,
}

impl Index {
    /// Indexes items by their process, if they have one, their address and their size.
    pub fn new(items: impl Iterator<Item = (Option<u32>, u64, u64)>) -> Self {
        let mut index = Self::default();
        items.enumerate().for_each(|(number, item)| index.add(number, item));
        index
    }

    /// Adds one such item.
    pub fn add(&mut self, number: usize, (pid, first, size): (Option<u32>, u64, u64)) {
        let span = |level| granule(level, first)..=granule(level, last_of(first, size));
        let is_short = |level: &u32| span(*level).end() - span(*level).start() < 4;
        let level = (0..TOP_LEVEL).find(is_short).unwrap_or(TOP_LEVEL);
        self.levels |= 1 << level;
        span(level).for_each(|at| self.granules.entry((pid, level, at)).or_default().push(number));
    }

    /// In no order, the items of `pid` or of no process that may share a page with `address`.
    #[inline]
    pub fn visit(&self, pid: Option<u32>, address: u64, mut each: impl FnMut(usize)) {
        let mut levels = self.levels;
        while levels != 0 {
            let level = levels.trailing_zeros();
            levels &= levels - 1;
            for owner in std::iter::once(None).chain(pid.map(Some)) {
                let found = self.granules.get(&(owner, level, granule(level, address)));
                found.into_iter().flatten().for_each(|number| each(*number));
            }
        }
    }

    /// The same in order.
    pub fn near(&self, pid: Option<u32>, address: u64) -> Vec<usize> {
        let mut numbers = Vec::new();
        self.visit(pid, address, |number| numbers.push(number));
        numbers.sort_unstable();
        numbers
    }
}
