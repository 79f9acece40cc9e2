//! The header's memory, which an NMI or another processor may look at between any two stores.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use super::record::{self, Position, halves, join};
use super::{HeaderError, Label, Phase, Record};
use crate::cpu::SavedState;

/// One processor's recording, described in memory so that a dump or firmware can find it.
///
/// It is aligned to its size, and so lies in one page. All zeros is a new one, and any bytes at all
/// are safe to take for one. [`phase`](Self::phase) and [`read`](Self::read) work from any
/// processor. The other methods belong to the one that it records, and of those only
/// [`stop`](Self::stop) may interrupt another.
#[derive(Debug)]
#[repr(C, align(256))]
pub struct Header([[AtomicU32; 2]; 32]);

impl Header {
    /// The size, and the alignment.
    pub const SIZE: usize = 256;

    /// A header whose recording has not started.
    pub const fn new() -> Self {
        Self([const { [const { AtomicU32::new(0) }; 2] }; 32])
    }

    /// How far the recording has come. A crash handler polls this for the other processors.
    pub fn phase(&self) -> Phase {
        Phase::from_word(self.word(Record::PHASE) as u32).unwrap_or(Phase::Idle)
    }

    /// What the header says.
    pub fn read(&self) -> Result<Record, HeaderError> {
        Record::decode(|index| self.word(index))
    }

    /// `RTIT_CTL` as the recording has it.
    pub(super) fn control(&self) -> u64 {
        self.word(4)
    }

    pub(super) fn has_position(&self) -> bool {
        record::position(&|index| self.word(index)).is_some()
    }

    /// Moves on to the phase `to`, unless a stop has come in since it was `from`.
    pub(super) fn advance(&self, from: Phase, to: Phase) -> bool {
        let [phase, _] = &self.0[Record::PHASE];
        phase.compare_exchange((from as u32).to_le(), (to as u32).to_le(), SeqCst, SeqCst).is_ok()
    }

    /// Makes it a new one.
    pub(super) fn clear(&self) {
        // The phase goes first, so that nothing half-erased is ever taken for a header.
        self.0.iter().rev().flatten().for_each(|half| half.store(0, Release));
    }

    /// Kept apart, so that the words are off the stack again when tracing is switched on.
    #[inline(never)]
    pub(super) fn write_setup(&self, state: &SavedState, label: Label, cr4: u64) {
        self.clear();
        self.write(0, &Record::encode(state, label, cr4));
    }

    pub(super) fn write_position(&self, position: Position) {
        let position = record::seal(self.word(24), position);
        self.write(25, &position);
        // A stop that came in between has mixed its words with these. It does so only once.
        if !self.has_position() {
            self.write(25, &position);
        }
    }

    fn word(&self, index: usize) -> u64 {
        let load = |half: &AtomicU32| u32::from_le(half.load(Acquire));
        self.0.get(index).map_or(0, |[low, high]| join(load(low), load(high)))
    }

    fn write(&self, start: usize, words: &[u64]) {
        for (slots, &word) in self.0.iter().skip(start).zip(words) {
            for (slot, half) in slots.iter().zip(halves(word)) {
                slot.store(half.to_le(), Release);
            }
        }
    }
}

impl Default for Header {
    fn default() -> Self {
        Self::new()
    }
}
