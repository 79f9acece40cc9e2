//! Packets on their way to memory.

use ptrail::buffer::ReadMemory;

use super::{Cpu, ERROR, STOPPED, TOPA};

const END: u64 = 1;
const INT: u64 = 1 << 2;
const STOP: u64 = 1 << 4;
const PAGE: u64 = 4096;

/// The memory that output addresses refer to.
pub trait Memory: ReadMemory {
    /// Writes `bytes`, which lie within one page, and says whether there is memory there.
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool;
}

/// The region that is being written.
struct Region {
    address: u64,
    size: u64,
    stops: bool,
}

impl Cpu {
    /// Writes packets where the registers say, and moves the write position. What follows a STOP
    /// or an output error is dropped. INT entries raise nothing.
    pub fn emit(&mut self, mut bytes: &[u8], memory: &mut impl Memory) {
        while self.is_tracing() && !bytes.is_empty() {
            match self.emit_some(bytes, memory) {
                Some(count) => bytes = &bytes[count..],
                None => self.status |= ERROR,
            }
        }
    }

    fn emit_some(&mut self, bytes: &[u8], memory: &mut impl Memory) -> Option<usize> {
        let chained = self.control & TOPA != 0;
        let region = if chained { self.entry(memory) } else { self.range() }?;
        let offset = self.mask_ptrs >> 32;
        let room = region.size.checked_sub(offset).filter(|&room| room > 0)?;
        let address = region.address + offset;
        let count = room.min(PAGE - address % PAGE).min(bytes.len() as u64);
        memory.write(address, &bytes[..count as usize]).then_some(())?;

        let low = self.mask_ptrs & 0xffff_ffff;
        if count < room || region.stops {
            self.mask_ptrs = (offset + count) << 32 | low;
            self.status |= if count == room { STOPPED } else { 0 };
        } else if chained {
            self.mask_ptrs = low + 0x80;
            self.entry(memory)?;
        } else {
            self.mask_ptrs = low;
        }
        Some(count as usize)
    }

    fn range(&self) -> Option<Region> {
        let size = (self.mask_ptrs & 0xffff_ffff) + 1;
        let sound = size.is_power_of_two() && self.base.is_multiple_of(size);
        sound.then_some(Region { address: self.base, size, stops: false })
    }

    /// The region of the current entry. If that is a link, the registers move on.
    fn entry(&mut self, memory: &mut impl Memory) -> Option<Region> {
        let addresses = (1 << self.spec.physical_bits) - PAGE;
        let single = self.spec.outputs & 2 == 0;
        let index = (self.mask_ptrs & 0xffff_ffff) >> 7;
        let entry = memory.read_u64(self.base + 8 * index)?;
        let (address, size) = (entry & addresses, PAGE << (entry >> 6 & 0xf));
        if !self.base.is_multiple_of(PAGE) || entry & !(addresses | 0x3c0 | STOP | INT | END) != 0 {
            return None;
        }
        if entry & END == 0 {
            let sound = address.is_multiple_of(size) && (index == 0 || !single);
            return sound.then_some(Region { address, size, stops: entry & STOP != 0 });
        }
        if index == 0 || entry & (STOP | INT) != 0 || (single && address != self.base) {
            return None;
        }
        (self.base, self.mask_ptrs) = (address, self.mask_ptrs & !0xffff_ff80);
        self.entry(memory)
    }
}
