//! Linear addresses to physical ones, for code that is read from a dump or from a guest.

use crate::buffer::ReadMemory;

const PRESENT: u64 = 1 << 0;
const LARGE: u64 = 1 << 7;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

/// The page tables of 64-bit mode. Nested tables have the same form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PageTables {
    root: u64,
    five_levels: bool,
}

impl PageTables {
    /// The tables that these control registers select. The PCID and the flags in `cr3` are ignored.
    pub const fn new(cr3: u64, cr4: u64) -> Self {
        Self { root: cr3 & ADDRESS, five_levels: cr4 & 1 << 12 != 0 }
    }

    /// The physical address of `address`, if that is mapped. It reads five entries at most.
    pub fn translate(&self, memory: &mut impl ReadMemory, address: u64) -> Option<u64> {
        let mut shift = if self.five_levels { 48 } else { 39 };
        if !matches!(address as i64 >> (shift + 8), 0 | -1) {
            return None;
        }
        let mut table = self.root;
        loop {
            let entry = memory.read_u64(table + (address >> shift & 0x1ff) * 8)?;
            // The largest page has 1 GiB.
            if entry & PRESENT == 0 || (entry & LARGE != 0 && shift > 30) {
                return None;
            }
            if shift == 12 || entry & LARGE != 0 {
                let within = (1 << shift) - 1;
                return Some(entry & ADDRESS & !within | address & within);
            }
            (table, shift) = (entry & ADDRESS, shift - 9);
        }
    }
}
