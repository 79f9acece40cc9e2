//! Finding the items that lie near an address.

use std::collections::HashMap;

const PAGE: u64 = 4096;

/// The last of `size` addresses from `first` on, or `first` if there are none.
pub(crate) fn last_of(first: u64, size: u64) -> u64 {
    first.saturating_add(size.saturating_sub(1))
}

/// The numbers of the items on each page, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index(HashMap<u64, Vec<usize>>);

impl Index {
    /// Indexes items by their address and size.
    pub fn new(items: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut pages: HashMap<u64, Vec<usize>> = HashMap::new();
        for (number, (address, size)) in items.enumerate() {
            for page in address / PAGE..=last_of(address, size) / PAGE {
                pages.entry(page).or_default().push(number);
            }
        }
        Self(pages)
    }

    /// The items that share a page with `address`.
    pub fn near(&self, address: u64) -> &[usize] {
        self.0.get(&(address / PAGE)).map_or(&[], Vec::as_slice)
    }
}
