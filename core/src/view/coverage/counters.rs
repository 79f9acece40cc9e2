//! Where hits are counted.

/// Counts the hits of edges, each in a *slot*.
pub trait Counters {
    /// The slot of the edge `from` a branch `to` its target. It must be the same every time, even
    /// after a [`reset`](Self::reset).
    fn slot(&mut self, from: u64, to: u64) -> u32;

    /// Counts more hits in a slot.
    fn add(&mut self, slot: u32, hits: u32);

    /// Sets all counts to zero.
    fn reset(&mut self);
}

/// One of `slots` for an edge. Scaling the hash takes the place of a division.
#[inline(always)]
const fn spread(from: u64, to: u64, slots: usize) -> usize {
    let hash = crate::scatter(from.rotate_left(29) ^ to) >> 32;
    ((hash * slots as u32 as u64) >> 32) as usize
}

/// No more than a slot's number can tell apart.
fn at_most_u32<T>(slots: &mut [T]) -> &mut [T] {
    let most = slots.len().min(u32::MAX as usize);
    slots.get_mut(..most).unwrap_or_default()
}

/// A fuzzer's map in the manner of AFL: a byte for each hash of an edge.
///
/// A count stops at 255, so an edge that was taken never reads as zero.
#[derive(Debug)]
pub struct Bitmap<'a>(&'a mut [u8]);

impl<'a> Bitmap<'a> {
    /// Adds to the counts in `bytes`, which may have any size.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self(at_most_u32(bytes))
    }

    /// Where an edge is counted.
    #[inline(always)]
    pub const fn index(&self, from: u64, to: u64) -> usize {
        spread(from, to, self.0.len())
    }

    /// The counts.
    pub const fn bytes(&self) -> &[u8] {
        self.0
    }
}

impl Counters for Bitmap<'_> {
    #[inline(always)]
    fn slot(&mut self, from: u64, to: u64) -> u32 {
        self.index(from, to) as u32
    }

    #[inline(always)]
    fn add(&mut self, slot: u32, hits: u32) {
        if let Some(count) = self.0.get_mut(slot as usize) {
            *count = count.saturating_add(hits.min(u8::MAX.into()) as u8);
        }
    }

    fn reset(&mut self) {
        self.0.fill(0);
    }
}

/// An edge and its count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Edge {
    /// The address of the branch.
    pub from: u64,
    /// Where it went.
    pub to: u64,
    /// How often.
    pub hits: u64,
}

impl Edge {
    /// A free place in a table. No instruction can begin at the last address and go on.
    const FREE: Self = Self { from: u64::MAX, to: u64::MAX, hits: 0 };
}

/// Exact edges, in a hash table of the caller's. It takes edges until it is seven eighths full.
#[derive(Debug)]
pub struct EdgeTable<'a> {
    places: &'a mut [Edge],
    room: usize,
    left_out: u64,
}

impl<'a> EdgeTable<'a> {
    /// An empty table.
    pub fn new(places: &'a mut [Edge]) -> Self {
        let places = at_most_u32(places);
        places.fill(Edge::FREE);
        Self { room: places.len() - places.len().div_ceil(8), places, left_out: 0 }
    }

    /// The edges that were taken, in no order.
    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.places.iter().filter(|edge| edge.hits > 0)
    }

    /// The hits of the edges for which there was no room.
    pub const fn left_out(&self) -> u64 {
        self.left_out
    }
}

impl Counters for EdgeTable<'_> {
    #[inline(always)]
    fn slot(&mut self, from: u64, to: u64) -> u32 {
        let (places, mut index) = (self.places.len(), spread(from, to, self.places.len()));
        // Some place is always free, so this ends.
        while let Some(edge) = self.places.get_mut(index) {
            if *edge == Edge::FREE {
                let Some(room) = self.room.checked_sub(1) else { break };
                (edge.from, edge.to, self.room) = (from, to, room);
            }
            if (edge.from, edge.to) == (from, to) {
                return index as u32;
            }
            index = if index + 1 == places { 0 } else { index + 1 };
        }
        u32::MAX
    }

    #[inline(always)]
    fn add(&mut self, slot: u32, hits: u32) {
        let edge = self.places.get_mut(slot as usize);
        let count = edge.map_or(&mut self.left_out, |edge| &mut edge.hits);
        *count = count.saturating_add(hits.into());
    }

    fn reset(&mut self) {
        self.places.iter_mut().for_each(|edge| edge.hits = 0);
        self.left_out = 0;
    }
}
