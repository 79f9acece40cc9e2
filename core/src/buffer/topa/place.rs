//! Places in a chain, and the few of them that are remembered.

/// A table entry, and how far along the chain it was met. It is packed because many are kept.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub struct Place {
    /// The table's page number in the upper 40 bits, and the index in the lower 24.
    entry: u64,
    /// How many pages of output come before the entry's region.
    pub page: u32,
}

impl Place {
    /// The page of a place that the walk has not come to. It is beyond every real page.
    pub const UNREACHED: u32 = u32::MAX;
    pub const NOWHERE: Self = Self::new(0, 0, Self::UNREACHED);

    const INDEX_MASK: u32 = (1 << 24) - 1;

    pub const fn new(table: u64, index: u32, page: u32) -> Self {
        Self { entry: table << 12 | (index & Self::INDEX_MASK) as u64, page }
    }

    pub fn table(self) -> u64 {
        self.entry >> 24 << 12
    }

    pub fn index(self) -> u32 {
        self.entry as u32 & Self::INDEX_MASK
    }

    pub fn is_reached(self) -> bool {
        self.page != Self::UNREACHED
    }

    /// The physical address of the entry.
    pub fn address(self) -> u64 {
        self.table() + 8 * u64::from(self.index())
    }

    pub fn same_entry(self, other: Self) -> bool {
        self.address() == other.address()
    }

    /// The same entry, met at `page`.
    pub fn at(self, page: u32) -> Self {
        Self { page, ..self }
    }

    /// The next entry of the table, met at `page`.
    pub fn next(self, page: u32) -> Self {
        Self { entry: self.entry.wrapping_add(1), page }
    }
}

const LEVELS: usize = 12;

/// Places from which to walk again, since tables link only forwards.
///
/// Mark `n` is the latest step that crossed an odd multiple of `2^n` pages, like the ticks of a
/// ruler. So the marks thin out with their distance behind the walk. Going back `d` pages takes
/// about `d` steps however long the chain is, and those steps lay fresh marks.
#[derive(Clone, Debug)]
pub struct Marks(pub [Place; LEVELS]);

impl Marks {
    pub const NONE: Self = Self([Place::NOWHERE; LEVELS]);

    /// Notes a step from page `from` to `place`.
    pub fn note(&mut self, from: u32, place: Place) {
        let level = (from ^ place.page).checked_ilog2().unwrap_or(0) as usize;
        if let Some(mark) = self.0.get_mut(level.min(LEVELS - 1)) {
            *mark = place;
        }
    }

    #[inline(never)]
    pub fn forget_from(&mut self, page: u32) {
        for mark in self.0.iter_mut().filter(|mark| mark.page >= page) {
            mark.page = Place::UNREACHED;
        }
    }
}
