//! The two ways to hold a segment: borrowed, or copied into a window.

use super::{LendMemory, ReadMemory};
use crate::cpu::TopaEntry;

/// How an [`OutputTrace`](super::OutputTrace) gets at its bytes: [`InPlace`] or [`Windowed`].
pub trait Source {
    /// Reads a table entry, and leaves the segment alone.
    fn entry(&mut self, address: u64) -> Option<TopaEntry>;

    /// The size of the largest segment: a power of two, and at most a page.
    fn capacity(&self) -> u32;

    /// Makes the `size` bytes at `address` the segment.
    fn load(&mut self, address: u64, size: usize) -> Option<()>;

    /// The bytes of the last load, if that succeeded.
    fn segment(&self) -> &[u8];
}

/// Borrows a page at a time.
#[derive(Clone, Debug)]
pub struct InPlace<'m, M> {
    pub(super) memory: M,
    pub(super) segment: &'m [u8],
}

impl<'m, M: LendMemory<'m>> Source for InPlace<'m, M> {
    fn entry(&mut self, address: u64) -> Option<TopaEntry> {
        self.memory.lend(address, 8)?.first_chunk().copied().map(entry)
    }

    fn capacity(&self) -> u32 {
        TopaEntry::PAGE
    }

    fn load(&mut self, address: u64, size: usize) -> Option<()> {
        self.segment = self.memory.lend(address, size)?.get(..size)?;
        Some(())
    }

    fn segment(&self) -> &[u8] {
        self.segment
    }
}

/// Copies a window at a time.
#[derive(Clone, Debug)]
pub struct Windowed<M, W> {
    pub(super) memory: M,
    pub(super) window: W,
    pub(super) filled: usize,
}

impl<M: ReadMemory, W: AsRef<[u8]> + AsMut<[u8]>> Source for Windowed<M, W> {
    fn entry(&mut self, address: u64) -> Option<TopaEntry> {
        self.memory.read_u64(address).map(TopaEntry::from_bits_retain)
    }

    fn capacity(&self) -> u32 {
        1 << self.window.as_ref().len().min(TopaEntry::PAGE as usize).checked_ilog2().unwrap_or(0)
    }

    fn load(&mut self, address: u64, size: usize) -> Option<()> {
        let read = self.memory.read(address, self.window.as_mut().get_mut(..size)?);
        self.filled = if read { size } else { 0 };
        read.then_some(())
    }

    fn segment(&self) -> &[u8] {
        self.window.as_ref().get(..self.filled).unwrap_or_default()
    }
}

fn entry(bytes: [u8; 8]) -> TopaEntry {
    TopaEntry::from_bits_retain(u64::from_le_bytes(bytes))
}
