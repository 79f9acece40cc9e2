//! Physical memory in a file.

use ptrail::buffer::{LendMemory, ReadMemory};

use super::Bytes;

/// The physical memory that a dump has. It borrows from the file's map.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// Addresses and their bytes, in order and without overlap.
    pub runs: Vec<(u64, Bytes)>,
    /// How many bytes lie past the end of the file.
    pub missing: u64,
}

impl Memory {
    /// An image in which an offset is an address.
    pub fn of_ram(bytes: &Bytes) -> Self {
        Self { runs: vec![(0, bytes.clone())], missing: 0 }
    }

    /// How many bytes it has.
    pub fn size(&self) -> u64 {
        self.runs.iter().map(|(_, bytes)| bytes.len() as u64).sum()
    }

    /// The `size` bytes at `address`.
    pub fn get(&self, address: u64, size: usize) -> Option<&[u8]> {
        let after = self.runs.partition_point(|(start, _)| *start <= address);
        let (start, bytes) = self.runs[..after].last()?;
        bytes.get(usize::try_from(address - start).ok()?..)?.get(..size)
    }
}

impl<'m> LendMemory<'m> for &'m Memory {
    fn lend(&mut self, address: u64, size: usize) -> Option<&'m [u8]> {
        self.get(address, size)
    }
}

impl ReadMemory for &Memory {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        self.get(address, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}
