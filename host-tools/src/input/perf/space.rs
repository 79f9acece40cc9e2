//! What was mapped where in one address space, and when.

use std::collections::BTreeMap;
use std::ops::Range;

/// A part of a `T` that was mapped during a span of time.
#[derive(Clone, Debug)]
pub struct Placement<T> {
    pub from: u64,
    pub until: Option<u64>,
    pub address: u64,
    pub size: u64,
    /// The place in the content of the first byte.
    pub offset: u64,
    pub content: T,
}

/// The newest mapping of some addresses, even if an `exec` has ended it.
#[derive(Clone, Debug)]
struct Latest<T> {
    from: u64,
    end: u64,
    offset: u64,
    content: Option<T>,
    /// How many times the space had been cleared.
    generation: usize,
}

/// An address space, to which changes are made in order of time.
///
/// The time of a trace lags behind, by a whole PSB period if it has no MTC packets, so code may
/// seem to run before it is mapped. A mapping therefore holds from when its addresses were last
/// given up. That also spares the decoder from dropping its cache at each new library.
#[derive(Debug)]
pub struct Space<T> {
    latest: BTreeMap<u64, Latest<T>>,
    past: Vec<Placement<T>>,
    cleared: Vec<u64>,
    /// Whether records were lost, so that addresses may have had code that none tells of.
    is_incomplete: bool,
}

impl<T: Clone> Space<T> {
    pub const fn new(is_incomplete: bool) -> Self {
        Self { latest: BTreeMap::new(), past: Vec::new(), cleared: Vec::new(), is_incomplete }
    }

    /// Puts `content`, from `offset` on, in place of what was there. `None` is unknown code.
    pub fn map(&mut self, time: u64, address: u64, size: u64, offset: u64, content: Option<T>) {
        let end = address.saturating_add(size);
        if address == end {
            return;
        }
        self.split(address);
        self.split(end);
        let mut from = if self.is_incomplete { time } else { 0 };
        for (start, old) in self.latest.extract_if(address..end, |_, _| true) {
            let until = self.cleared.get(old.generation).copied().unwrap_or(time);
            from = from.max(until);
            self.past.extend(old.placement(start, Some(until)));
        }
        let generation = self.cleared.len();
        self.latest.insert(address, Latest { from, end, offset, content, generation });
    }

    /// Ends every mapping.
    pub fn clear(&mut self, time: u64) {
        self.cleared.push(time);
    }

    /// How many mappings it keeps, and so what [`present`](Self::present) costs.
    pub fn size(&self) -> usize {
        self.latest.len()
    }

    /// What is mapped now.
    pub fn present(&self) -> impl Iterator<Item = Placement<T>> {
        self.newest().filter(|placement| placement.until.is_none())
    }

    /// The addresses whose content gave way to another mapping, and when.
    pub fn replaced(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        self.past.iter().filter_map(|old| Some((old.until?, old.address..old.address + old.size)))
    }

    /// All that was ever mapped. No two overlap in both addresses and time.
    pub fn history(&self) -> impl Iterator<Item = Placement<T>> {
        let all = self.past.iter().cloned().chain(self.newest());
        all.filter(|placement| placement.until != Some(placement.from))
    }

    fn newest(&self) -> impl Iterator<Item = Placement<T>> {
        self.latest.iter().filter_map(|(&address, latest)| {
            latest.placement(address, self.cleared.get(latest.generation).copied())
        })
    }

    /// Makes two of the mapping that has addresses on both sides of `at`.
    fn split(&mut self, at: u64) {
        let before = self.latest.range_mut(..at).next_back();
        if let Some((start, first)) = before.filter(|(_, latest)| latest.end > at) {
            let second = Latest { offset: first.offset.wrapping_add(at - start), ..first.clone() };
            first.end = at;
            self.latest.insert(at, second);
        }
    }
}

impl<T: Clone> Latest<T> {
    fn placement(&self, address: u64, until: Option<u64>) -> Option<Placement<T>> {
        let Self { from, end, offset, .. } = *self;
        let content = self.content.clone()?;
        Some(Placement { from, until, address, size: end - address, offset, content })
    }
}
