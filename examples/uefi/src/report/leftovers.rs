//! What is left in memory from before the reset.

use alloc::vec::Vec;
use core::ops::Range;
use core::ptr;

use ptrail::buffer::ReadMemory;
use ptrail::collect::{Header, HeaderError, Record};
use uefi::boot::{self, MemoryType, PAGE_SIZE};
use uefi::mem::memory_map::MemoryMap;

/// The RAM that is free in this boot. What the firmware has taken holds something new by now, and
/// is treated as unreadable: that gives a gap in the history, where reading it would give a wrong one.
pub struct Leftovers(Vec<Range<u64>>);

impl Leftovers {
    /// Asks the firmware for its memory map.
    pub fn new() -> uefi::Result<Self> {
        const PAGE: u64 = PAGE_SIZE as u64;
        let map = boot::memory_map(MemoryType::LOADER_DATA)?;
        let free = map.entries().filter(|entry| entry.ty == MemoryType::CONVENTIONAL);
        // Page 0 may be unmapped, to catch null pointers.
        let ranges = free
            .map(|entry| entry.phys_start.max(PAGE)..entry.phys_start + entry.page_count * PAGE);
        Ok(Self(ranges.collect()))
    }

    /// Each header, sound or damaged, with its address.
    pub fn headers(&self) -> impl Iterator<Item = (u64, Result<Record, HeaderError>)> {
        let addresses = self.0.iter().flat_map(|range| range.clone().step_by(Header::SIZE));
        // SAFETY: UEFI maps RAM one to one, and any bytes are a valid header.
        let read = |address| (address, unsafe { &*(address as *const Header) }.read());
        addresses.map(read).filter(|(_, record)| !matches!(record, Err(HeaderError::Absent)))
    }
}

impl ReadMemory for &Leftovers {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        let is_left = self.0.iter().any(|range| range.contains(&address));
        if is_left {
            // SAFETY: UEFI maps RAM one to one, and no request leaves its page.
            unsafe { ptr::copy(address as *const u8, into.as_mut_ptr(), into.len()) };
        }
        is_left
    }
}
