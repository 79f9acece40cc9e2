//! What windows of flow packets have led to before.
//!
//! ```text
//! | buckets | entry, its slots | entry, its slots | ...
//! ```
//!
//! An entry is found by the rest that its window began at and the window's bytes. Meeting it again
//! only counts a hit, which is paid out to its slots in the end.

use super::Counters;
use crate::flow::Rest;

/// How many bytes of trace make a key. The whole packets among them are leapt over.
pub(super) const WINDOW: usize = 16;

/// One for each outcome of a long TNT. There are no more for its size in any other packet.
const MOST_SLOTS: usize = WINDOW * 6;

/// The words of an entry. A link is the index of another entry's first word, or zero.
mod word {
    pub const KEY: usize = 0;
    pub const FROM: usize = KEY + super::WINDOW / 4;
    pub const TO: usize = FROM + 2;
    /// How many bytes are leapt over.
    pub const SIZE: usize = TO + 2;
    pub const HITS: usize = SIZE + 1;
    /// The entry that followed this one last.
    pub const FOLLOWER: usize = HITS + 1;
    pub const NEXT_IN_BUCKET: usize = FOLLOWER + 1;
    pub const NEXT_UNPAID: usize = NEXT_IN_BUCKET + 1;
    pub const SLOTS: usize = NEXT_UNPAID + 1;
    pub const END: usize = SLOTS + 1;
}

type Entry = [u32; word::END];
type Key = [u64; WINDOW / 8];

/// A bucket is not searched further than this, whatever the trace.
const LONGEST_SEARCH: usize = 8;

#[derive(Debug)]
pub(super) struct Memo<'a> {
    words: &'a mut [u32],
    /// A power of two.
    buckets: usize,
    /// Where the next entry goes, and its next slot. That is `usize::MAX` unless one is recorded.
    free: usize,
    next_slot: usize,
    /// The first of the entries that have hits.
    unpaid: u32,
    /// How many bytes those stand for, which is more than any has hits.
    unpaid_bytes: usize,
}

#[inline(always)]
fn key(window: &[u8; WINDOW]) -> Key {
    let (words, _) = window.as_chunks();
    core::array::from_fn(|index| words.get(index).copied().map_or(0, u64::from_le_bytes))
}

#[inline(always)]
fn pair(entry: &Entry, at: usize) -> u64 {
    let halves = entry.get(at..).and_then(<[u32]>::first_chunk);
    halves.map_or(0, |[low, high]| u64::from(*high) << 32 | u64::from(*low))
}

#[inline(always)]
fn has_key(entry: &Entry, key: &Key) -> bool {
    let differences = key.iter().enumerate().map(|(index, word)| pair(entry, 2 * index) ^ word);
    differences.fold(0, |all, one| all | one) == 0
}

#[allow(clippy::indexing_slicing, reason = "the indexes are constants within an entry")]
impl<'a> Memo<'a> {
    pub fn new(words: &'a mut [u32]) -> Self {
        let most = words.len().min(u32::MAX as usize);
        let words = words.get_mut(..most).unwrap_or_default();
        let buckets = 1 << (words.len() / 32).max(1).ilog2();
        let mut memo = Self { words, buckets, free: 0, next_slot: 0, unpaid: 0, unpaid_bytes: 0 };
        memo.clear();
        memo
    }

    /// Forgets all entries, and any hits that are not paid out.
    pub fn clear(&mut self) {
        if self.free != self.buckets {
            self.words.get_mut(..self.buckets).unwrap_or_default().fill(0);
        }
        (self.free, self.next_slot, self.unpaid) = (self.buckets, usize::MAX, 0);
    }

    /// Whether not even one entry fits.
    pub const fn is_useless(&self) -> bool {
        self.buckets + word::END + MOST_SLOTS > self.words.len()
    }

    /// Whether another entry might not fit, or a count might overflow.
    pub const fn is_full(&self) -> bool {
        self.free + word::END + MOST_SLOTS > self.words.len() || self.unpaid_bytes > 1 << 30
    }

    #[inline(always)]
    fn entry(&self, at: u32) -> Option<&Entry> {
        self.words.get(at as usize..)?.first_chunk()
    }

    #[inline(always)]
    fn entry_mut(&mut self, at: u32) -> Option<&mut Entry> {
        self.words.get_mut(at as usize..)?.first_chunk_mut()
    }

    #[inline(always)]
    fn bucket(&self, from: Rest, key: &Key) -> usize {
        let mix = |hash: u64, word: &u64| crate::scatter(hash.rotate_left(26) ^ word);
        (key.iter().fold(from.0, mix) >> 37) as usize & (self.buckets - 1)
    }

    #[inline(always)]
    fn find(&self, from: Rest, key: &Key) -> Option<u32> {
        let mut at = *self.words.get(self.bucket(from, key))?;
        for _ in 0..LONGEST_SEARCH {
            let entry = self.entry(at).filter(|_| at != 0)?;
            if has_key(entry, key) && pair(entry, word::FROM) == from.0 {
                return Some(at);
            }
            at = entry[word::NEXT_IN_BUCKET];
        }
        None
    }

    /// Counts a hit for each known window in turn. Gives their size, and the rest that they lead to.
    #[inline(never)]
    pub fn follow(&mut self, mut rest: Rest, bytes: &[u8]) -> (usize, Rest) {
        let bytes = bytes.get(..1 << 30).unwrap_or(bytes);
        let (mut leapt, mut last, mut guess) = (0, 0, 0);
        while let Some(window) = bytes.get(leapt..).and_then(<[u8]>::first_chunk) {
            let key = key(window);
            if guess == 0 || !self.entry(guess).is_some_and(|entry| has_key(entry, &key)) {
                let Some(found) = self.find(rest, &key) else { break };
                guess = found;
                if let Some(entry) = self.entry_mut(last).filter(|_| last != 0) {
                    entry[word::FOLLOWER] = found;
                }
            }
            let unpaid = self.unpaid;
            let Some(entry) = self.entry_mut(guess) else { break };
            (last, guess, rest) = (guess, entry[word::FOLLOWER], Rest(pair(entry, word::TO)));
            leapt += entry[word::SIZE] as usize;
            entry[word::HITS] += 1;
            if entry[word::HITS] == 1 {
                entry[word::NEXT_UNPAID] = unpaid;
                self.unpaid = last;
            }
        }
        self.unpaid_bytes += leapt;
        (leapt, rest)
    }

    /// Adds the hits to the counters.
    #[inline(never)]
    pub fn pay_out(&mut self, counters: &mut impl Counters) {
        while let at @ 1.. = self.unpaid
            && let Some(entry) = self.entry_mut(at)
        {
            let (hits, slots) = (core::mem::take(&mut entry[word::HITS]), entry[word::SLOTS]);
            self.unpaid = entry[word::NEXT_UNPAID];
            let first = at as usize + word::END;
            for &slot in self.words.get(first..first + slots as usize).unwrap_or_default() {
                counters.add(slot, hits);
            }
        }
        self.unpaid_bytes = 0;
    }

    /// Begins to record an entry. There must be room.
    pub const fn begin(&mut self) {
        self.next_slot = self.free + word::END;
    }

    pub const fn is_recording(&self) -> bool {
        self.next_slot != usize::MAX
    }

    /// Adds a slot to the entry that is being recorded, if one is.
    #[inline(always)]
    pub fn note(&mut self, slot: u32) {
        if let Some(word) = self.words.get_mut(self.next_slot) {
            *word = slot;
            self.next_slot += 1;
        }
    }

    pub const fn abandon(&mut self) {
        self.next_slot = usize::MAX;
    }

    /// Keeps the recorded entry, unless it was abandoned: `size` bytes of `window` led `from` one
    /// rest `to` another.
    pub fn finish(&mut self, from: Rest, window: &[u8; WINDOW], size: usize, to: Rest) {
        let (at, end, key) = (self.free as u32, self.next_slot, key(window));
        self.abandon();
        let bucket = self.bucket(from, &key);
        let Some(first) = self.words.get_mut(bucket).filter(|_| end != usize::MAX) else { return };
        let next = core::mem::replace(first, at);
        let slots = end - self.free - word::END;
        self.free = end;
        let Some(entry) = self.entry_mut(at) else { return };
        *entry = [0; word::END];
        let (pairs, _) = entry.as_chunks_mut();
        for (halves, value) in pairs.iter_mut().zip(key.into_iter().chain([from.0, to.0])) {
            *halves = [value as u32, (value >> 32) as u32];
        }
        (entry[word::SIZE], entry[word::SLOTS]) = (size as u32, slots as u32);
        entry[word::NEXT_IN_BUCKET] = next;
    }
}
