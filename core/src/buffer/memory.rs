//! Access to physical memory. No request crosses a 4 KiB boundary, and any may fail.

use crate::cpu::TopaEntry;

/// Physical memory that is copied out: it may still change, or only a fault-safe copy can reach it.
///
/// A closure with the signature of [`read`](Self::read) is one.
pub trait ReadMemory {
    /// Fills all of `into` from `address`, within one page, and says whether that worked.
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool;

    /// Reads a little-endian word, such as the entry of a table.
    #[inline]
    fn read_u64(&mut self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).then(|| u64::from_le_bytes(bytes))
    }
}

/// Physical memory that is mapped and holds still for `'m`.
///
/// A closure with the signature of [`lend`](Self::lend) is one.
pub trait LendMemory<'m> {
    /// The `size` bytes at `address`, within one page. More are ignored, and fewer are a failure.
    fn lend(&mut self, address: u64, size: usize) -> Option<&'m [u8]>;
}

impl<F: FnMut(u64, &mut [u8]) -> bool> ReadMemory for F {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        self(address, into)
    }
}

impl<'m, F: FnMut(u64, usize) -> Option<&'m [u8]>> LendMemory<'m> for F {
    fn lend(&mut self, address: u64, size: usize) -> Option<&'m [u8]> {
        self(address, size)
    }
}

/// A guest's physical memory, for output that used guest-physical addresses.
#[derive(Clone, Copy, Debug)]
pub struct GuestMemory<M, T> {
    host: M,
    translate: T,
}

impl<M, T: FnMut(u64) -> Option<u64>> GuestMemory<M, T> {
    /// `translate` turns the address of a guest's 4 KiB page into its address in `host`.
    pub const fn new(host: M, translate: T) -> Self {
        Self { host, translate }
    }

    fn host_address(&mut self, address: u64, size: usize) -> Option<u64> {
        let within = address % u64::from(TopaEntry::PAGE);
        if size as u64 > u64::from(TopaEntry::PAGE) - within {
            return None;
        }
        (self.translate)(address - within)?.checked_add(within)
    }
}

impl<M: ReadMemory, T: FnMut(u64) -> Option<u64>> ReadMemory for GuestMemory<M, T> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        self.host_address(address, into.len()).is_some_and(|address| self.host.read(address, into))
    }
}

impl<'m, M: LendMemory<'m>, T: FnMut(u64) -> Option<u64>> LendMemory<'m> for GuestMemory<M, T> {
    fn lend(&mut self, address: u64, size: usize) -> Option<&'m [u8]> {
        let address = self.host_address(address, size)?;
        self.host.lend(address, size)
    }
}
