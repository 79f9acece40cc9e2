//! A ring of the newest records, in which repeats fold.

use crate::view::rotate::rotate;
use crate::view::{Record, What};

/// The most records in a loop that folds. An inner loop counts as its body and one more.
const LONGEST_LOOP: usize = 32;

#[derive(Debug)]
pub(super) struct History<'a> {
    slots: &'a mut [Record],
    /// The slot for the next record.
    next: usize,
    len: usize,
    folds: bool,
    /// How many records have dropped out.
    pub dropped: u64,
}

impl<'a> History<'a> {
    pub const fn new(slots: &'a mut [Record], folds: bool) -> Self {
        Self { slots, next: 0, len: 0, folds, dropped: 0 }
    }

    pub const fn clear(&mut self) {
        (self.next, self.len, self.dropped) = (0, 0, 0);
    }

    /// How many records are held or have dropped out.
    pub const fn total(&self) -> u64 {
        self.dropped + self.len as u64
    }

    #[inline(never)]
    pub fn push(&mut self, record: &Record) {
        let capacity = self.slots.len();
        self.dropped += u64::from(self.len == capacity);
        let Some(slot) = self.slots.get_mut(self.next) else { return };
        *slot = *record;
        self.next = if self.next + 1 == capacity { 0 } else { self.next + 1 };
        self.len = capacity.min(self.len + 1);
        while self.folds && self.fold() {}
    }

    /// The slot of the record that has `age` newer ones.
    fn slot(&self, age: usize) -> Option<usize> {
        let lap = if age < self.next { 0 } else { self.slots.len() };
        (age < self.len).then(|| self.next + lap - 1 - age)
    }

    /// The record that has `age` newer ones.
    pub fn get(&self, age: usize) -> Option<&Record> {
        self.slots.get(self.slot(age)?)
    }

    pub fn get_mut(&mut self, age: usize) -> Option<&mut Record> {
        self.slots.get_mut(self.slot(age)?)
    }

    /// Forgets the newest `count` records, if there are so many.
    pub fn pop(&mut self, count: usize) {
        if let Some(slot) = count.checked_sub(1).and_then(|age| self.slot(age)) {
            (self.next, self.len) = (slot, self.len - count);
        }
    }

    /// Folds the newest records if they are another round of those before them.
    fn fold(&mut self) -> bool {
        // Counting a round takes room for two, and for the count.
        let longest = LONGEST_LOOP.min(self.slots.len().saturating_sub(1) / 2);
        let Some(newest) = self.get(0) else { return false };
        let time = newest.time;
        let found = (1..longest + 1).find_map(|period| match self.get(period)?.what {
            What::Repeat { records, times }
                if records == period && self.repeats(period, period + 1) =>
            {
                Some((period, period, times.saturating_add(1)))
            }
            _ => self.repeats(period, period).then_some((period, period - 1, 2)),
        });
        let Some((records, surplus, times)) = found else { return false };
        self.pop(surplus);
        if let Some(count) = self.get_mut(0) {
            (count.what, count.time) = (What::Repeat { records, times }, time);
        }
        true
    }

    /// Whether the newest `period` records cut no fold, and equal those `distance` before them.
    #[inline]
    fn repeats(&self, period: usize, distance: usize) -> bool {
        (0..period).all(|age| {
            self.get(age).zip(self.get(age + distance)).is_some_and(|(new, old)| {
                let cut =
                    matches!(new.what, What::Repeat { records, .. } if age + records >= period);
                new.what == old.what && new.space == old.space && new.mode == old.mode && !cut
            })
        })
    }

    /// Lines the records up for [`records`](Self::records), without any loop whose beginning has
    /// dropped out.
    pub fn straighten(&mut self) {
        rotate(self.slots, self.next);
        self.next = 0;
        for age in (0..self.len).rev() {
            if let Some(Record { what: What::Repeat { records, .. }, .. }) = self.get(age)
                && age + records >= self.len
            {
                self.len = age;
            }
        }
    }

    /// The records, oldest first, once they are lined up.
    pub fn records(&self) -> &[Record] {
        self.slots.get(self.slots.len().wrapping_sub(self.len)..).unwrap_or_default()
    }
}
