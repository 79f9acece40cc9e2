//! The cache of the bytes behind a callback, and the check that cached flow still fits them.

use alloc::vec::Vec;

use ptrail::cpu::Mode;
use ptrail::flow::Instruction;

use crate::boundary::list;
use crate::image::{Fetched, View, words};

/// An instruction, and bytes that were found to be it.
#[derive(Clone, Copy, Default)]
struct Entry {
    key: Key,
    bytes: [u64; 2],
}

/// The address, and the rest of the instruction with the era.
type Key = (u64, u64);

/// How many eras a key tells apart.
const ERAS: u64 = 1 << 24;

pub struct Recall {
    /// By a hash of the address. It is allocated on first use, and is empty if that fails.
    entries: Vec<Entry>,
    wanted: usize,
    era: u64,
}

impl Recall {
    pub fn new(entries: usize) -> Self {
        Self { entries: Vec::new(), wanted: entries.next_power_of_two(), era: 0 }
    }

    /// Forgets all, because addresses have come to mean other code.
    pub fn forget(&mut self) {
        self.era = (self.era + 1) % ERAS;
        if self.era == 0 {
            self.entries.fill(Entry::default());
        }
    }

    #[inline(always)]
    fn place(&self, it: &Instruction) -> (usize, Key) {
        let shape = u64::from((it.class as u8) << 4 | it.length);
        let index = (it.ip ^ it.ip >> 15) as usize & self.entries.len().wrapping_sub(1);
        (index, (it.ip, it.target.unwrap_or(0) << 32 | self.era << 8 | shape))
    }

    /// The bytes that the callback last gave for an instruction.
    #[inline(always)]
    pub fn bytes(&self, it: &Instruction) -> Option<[u64; 2]> {
        let (index, key) = self.place(it);
        self.entries.get(index).filter(|entry| entry.key == key).map(|entry| entry.bytes)
    }

    /// The bytes of an instruction and whether it is truncated, if they still are that instruction.
    /// Only code that the caller has promised to keep is not read again.
    #[inline(always)]
    pub fn confirm(
        &mut self,
        view: &View,
        it: &Instruction,
        mode: Mode,
    ) -> Option<([u64; 2], bool)> {
        let known = self.bytes(it);
        if let Some(bytes) = known.filter(|_| view.keeps_code()) {
            return Some((bytes, false));
        }
        let mut code = Fetched::default();
        let count = view.read_once(it.ip, &mut code.bytes).ok()?;
        if count < it.length.into() || known != Some(words(&code.bytes)) {
            fits(view, *it, mode, &mut code, count).then_some(())?;
            if !code.truncated && view.section(it.ip).is_none() {
                let (index, key) = self.place(it);
                self.note(index, Entry { key, bytes: words(&code.bytes) });
            }
        }
        Some((words(&code.bytes), code.truncated))
    }

    #[inline(never)]
    fn note(&mut self, index: usize, entry: Entry) {
        if let Some(place) = self.entries.get_mut(index) {
            *place = entry;
        } else if let Ok(entries) = list(self.wanted) {
            self.entries = entries;
            self.entries.resize(self.wanted, Entry::default());
        }
    }
}

#[inline(never)]
fn fits(view: &View, it: Instruction, mode: Mode, code: &mut Fetched, count: usize) -> bool {
    // How a 16-bit target wraps depends on the segment.
    let known = |target: u64| target << (64 - mode.bits());
    view.complete((it.ip, mode), code, count).is_ok_and(|found| {
        (found.length, found.class, found.target(it.ip).map(known))
            == (it.length, it.class, it.target.map(known))
    })
}
