//! Physical memory in a file.

use object::elf::{ET_CORE, FileHeader32, FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind};
use ptrail::buffer::{LendMemory, ReadMemory};

use crate::input::elf::ElfError;
use crate::recording::Bytes;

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

    /// The memory in `bytes`, if they are an ELF core file.
    pub fn of_core(bytes: &Bytes) -> Result<Option<Self>, ElfError> {
        match FileKind::parse(&bytes[..]) {
            Ok(FileKind::Elf32) => Self::of_elf::<FileHeader32<Endianness>>(bytes),
            Ok(FileKind::Elf64) => Self::of_elf::<FileHeader64<Endianness>>(bytes),
            _ => Ok(None),
        }
    }

    fn of_elf<H: FileHeader>(bytes: &Bytes) -> Result<Option<Self>, ElfError> {
        let header = H::parse(&bytes[..])?;
        let endian = header.endian()?;
        if header.e_type(endian) != ET_CORE {
            return Ok(None);
        }
        let segments = header.program_headers(endian, &bytes[..])?.iter();
        let mut segments: Vec<_> = segments.filter(|s| s.p_type(endian) == PT_LOAD).collect();
        segments.sort_by_key(|segment| segment.p_paddr(endian).into());

        let (mut memory, mut covered) = (Self::default(), 0);
        for segment in segments {
            let address: u64 = segment.p_paddr(endian).into();
            let (offset, size) = segment.file_range(endian);
            let present = size.min((bytes.len() as u64).saturating_sub(offset));
            memory.missing = memory.missing.saturating_add(size - present);
            // A vmcore has the kernel's text twice, and a segment with no address has all ones.
            let start = address.max(covered);
            if let Some(end) = address.checked_add(present).filter(|&end| end > start) {
                let place = |at: u64| (offset + (at - address)) as usize;
                memory.runs.push((start, bytes.slice(place(start)..place(end))));
                covered = end;
            }
        }
        Ok(Some(memory))
    }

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
