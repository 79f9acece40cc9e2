//! The code that a process ran, whatever the time at which it did.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ptrail::flow::{Block, Detail, Instructions};
use rustc_hash::FxHashSet;

use crate::output::Listing;

const CELL: u64 = 64;

/// Bytes, with a bit for each that is known and for each that ran.
struct Cell {
    bytes: [u8; CELL as usize],
    known: u64,
    ran: u64,
}

/// The code that one process ran, as it last did, and what lies close around it.
#[derive(Default)]
pub struct Executed {
    cells: BTreeMap<u64, Cell>,
    /// The setting, the address and the count of each block that has been added.
    seen: FxHashSet<(u32, u64, u32)>,
    /// The first address at which it ran two different bytes.
    pub conflict: Option<u64>,
}

impl Executed {
    /// Adds a block, to which `listing` has been turned.
    pub fn add(&mut self, listing: &mut Listing<'_>, block: &Block, detail: Detail<'_>) {
        if !self.seen.insert((listing.setting, block.ip, block.count)) {
            return;
        }
        let mut read = |address| listing.byte(detail.space, address);
        let mut has_changed = false;
        for address in addresses(detail.instructions) {
            let (first, at) = (address - address % CELL, (address % CELL) as usize);
            let cell = self.cells.entry(first).or_insert_with(|| {
                let bytes: [_; CELL as usize] = std::array::from_fn(|at| read(first + at as u64));
                let known =
                    bytes.iter().rev().fold(0, |bits, it| bits << 1 | u64::from(it.is_some()));
                Cell { bytes: bytes.map(Option::unwrap_or_default), known, ran: 0 }
            });
            let Some(byte) = read(address) else { continue };
            if cell.ran >> at & 1 == 1 && cell.bytes[at] != byte {
                self.conflict.get_or_insert(address);
                has_changed = true;
            }
            (cell.bytes[at], cell.known, cell.ran) =
                (byte, cell.known | 1 << at, cell.ran | 1 << at);
        }
        // The older version may come back.
        if has_changed {
            self.seen = FxHashSet::default();
        }
    }

    /// Whether it holds the version of a block that ran, to which `listing` has been turned.
    pub fn has(&self, listing: &mut Listing<'_>, detail: Detail<'_>) -> bool {
        addresses(detail.instructions).all(|address| {
            let cell = self.cells.get(&(address - address % CELL));
            cell.map(|cell| cell.bytes[(address % CELL) as usize])
                == listing.byte(detail.space, address)
        })
    }

    fn bytes(
        &self,
        within: RangeInclusive<u64>,
        bits: fn(&Cell) -> u64,
    ) -> impl Iterator<Item = (u64, u8)> {
        let cells = self.cells.range(within.start() - within.start() % CELL..=*within.end());
        let bytes = cells.flat_map(move |(first, cell)| {
            let places = (0..CELL).filter(move |at| bits(cell) >> at & 1 == 1);
            places.map(move |at| (first + at, cell.bytes[at as usize]))
        });
        bytes.filter(move |(address, _)| within.contains(address))
    }

    /// The bytes that ran at these addresses.
    pub fn ran(&self, within: RangeInclusive<u64>) -> impl Iterator<Item = (u64, u8)> {
        self.bytes(within, |cell| cell.ran)
    }

    /// The bytes that are known at these addresses.
    pub fn known(&self, within: RangeInclusive<u64>) -> impl Iterator<Item = (u64, u8)> {
        self.bytes(within, |cell| cell.known)
    }

    /// All that is known at the addresses that are `wanted`, as runs of bytes in order of address.
    pub fn runs(&self, wanted: impl Fn(u64) -> bool) -> Vec<(u64, Vec<u8>)> {
        let mut runs: Vec<(u64, Vec<u8>)> = Vec::new();
        for (address, byte) in self.known(0..=u64::MAX).filter(|it| wanted(it.0)) {
            match runs.last_mut() {
                Some((first, bytes)) if address - *first == bytes.len() as u64 => bytes.push(byte),
                _ => runs.push((address, vec![byte])),
            }
        }
        runs
    }
}

fn addresses(instructions: Instructions<'_>) -> impl Iterator<Item = u64> {
    instructions.flat_map(|it| (0..it.length.into()).map(move |at| it.ip.wrapping_add(at)))
}
