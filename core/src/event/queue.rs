//! Events on their way out of the state machine.

use super::{Event, Kind, Place};

const CAPACITY: usize = 16;

/// One packet adds at most this many events: the OVF that ends a full PSB+ does.
const MOST_PER_PACKET: usize = 9;
const MOST_OUTSIDE_PSB: usize = 5;

/// A ring of events: first those that are ready, then those held back for a later packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Queue {
    slots: [Event; CAPACITY],
    head: usize,
    ready: usize,
    len: usize,
}

#[allow(clippy::indexing_slicing, reason = "each index is reduced by the capacity")]
impl Queue {
    pub const EMPTY: Self = {
        let (kind, place) = (Kind::Tip, Place::Here);
        let blank = Event { kind, ip: None, place, status: false, offset: 0, time: None };
        Self { slots: [blank; CAPACITY], head: 0, ready: 0, len: 0 }
    };

    /// The event at `index` from the front.
    #[inline]
    pub const fn at(&self, index: usize) -> &Event {
        &self.slots[self.head.wrapping_add(index) % CAPACITY]
    }

    #[inline]
    pub const fn at_mut(&mut self, index: usize) -> &mut Event {
        &mut self.slots[self.head.wrapping_add(index) % CAPACITY]
    }

    /// The event that [`pop`](Self::pop) took last, until the next is added.
    #[inline]
    pub const fn popped(&self) -> &Event {
        self.at(CAPACITY - 1)
    }

    /// The place of that event, to pass another through an empty queue at no cost.
    #[inline]
    pub(super) const fn popped_mut(&mut self) -> &mut Event {
        self.at_mut(CAPACITY - 1)
    }

    #[inline]
    pub const fn ready(&self) -> usize {
        self.ready
    }

    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the events of one more packet might not fit.
    #[inline]
    pub const fn is_crowded(&self) -> bool {
        self.len + MOST_PER_PACKET > CAPACITY
    }

    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// The same for a packet outside a PSB+.
    #[inline]
    pub(super) const fn is_full(&self) -> bool {
        self.len + MOST_OUTSIDE_PSB > CAPACITY
    }

    /// Adds an event, to be filled in, and holds it back.
    #[inline]
    pub(super) const fn hold(&mut self) -> &mut Event {
        debug_assert!(self.len < CAPACITY);
        self.len += 1;
        self.at_mut(self.len - 1)
    }

    /// Makes the events ready that come before the first one that `waits`.
    pub(super) fn release_until(&mut self, waits: fn(&Event) -> bool) {
        while self.ready < self.len && !waits(self.at(self.ready)) {
            self.ready += 1;
        }
    }

    /// Makes all events ready.
    #[inline]
    pub(super) const fn release(&mut self) {
        self.ready = self.len;
    }

    /// Changes each event that is held back.
    pub(super) fn amend(&mut self, mut change: impl FnMut(&mut Event)) {
        (self.ready..self.len).for_each(|index| change(self.at_mut(index)));
    }

    /// Moves the held events that `chosen` picks behind the other held ones.
    #[inline(never)]
    pub(super) fn postpone(&mut self, chosen: fn(&Kind) -> bool) {
        for start in (self.ready..self.len).rev() {
            for index in start..self.len - 1 {
                if chosen(&self.at(index).kind) && !chosen(&self.at(index + 1).kind) {
                    // The times stay where they are, so that they never step back.
                    self.swap(index);
                    let (later, earlier) = (self.at(index).time, self.at(index + 1).time);
                    if earlier.is_some() {
                        (self.at_mut(index).time, self.at_mut(index + 1).time) = (earlier, later);
                    }
                }
            }
        }
    }

    /// Swaps the event at `index` with the next.
    #[inline(never)]
    fn swap(&mut self, index: usize) {
        let first = self.head.wrapping_add(index);
        if let Ok([first, second]) =
            self.slots.get_disjoint_mut([first % CAPACITY, first.wrapping_add(1) % CAPACITY])
        {
            core::mem::swap(first, second);
        }
    }

    /// Takes the first ready event.
    #[inline]
    pub const fn pop(&mut self) {
        debug_assert!(self.ready > 0);
        self.head = self.head.wrapping_add(1);
        self.ready -= 1;
        self.len -= 1;
    }

    /// Takes the ready event at `index`.
    #[inline]
    pub fn remove(&mut self, mut index: usize) {
        while index > 0 {
            index -= 1;
            self.swap(index);
        }
        self.pop();
    }

    /// Puts a ready event, to be filled in, before all others. There is room after any
    /// [`pop`](Self::pop).
    pub const fn push_front(&mut self) -> &mut Event {
        debug_assert!(self.len < CAPACITY);
        self.head = self.head.wrapping_sub(1);
        self.ready += 1;
        self.len += 1;
        self.at_mut(0)
    }

    /// Moves the events to the front, and blanks the other slots.
    pub(super) fn normalize(&mut self) {
        let mut queue = Self { ready: self.ready, len: self.len, ..Self::EMPTY };
        (0..self.len).for_each(|index| *queue.at_mut(index) = *self.at(index));
        *self = queue;
    }

    pub(super) const fn clear(&mut self) {
        (self.ready, self.len) = (0, 0);
    }
}
