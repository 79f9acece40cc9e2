//! The physical memory in an ELF core file.

use object::elf::{ET_CORE, FileHeader32, FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind};

use crate::input::elf::ElfError;
use crate::recording::{Bytes, Memory};

/// The memory in `bytes`, if they are an ELF core file.
pub fn memory(bytes: &Bytes) -> Result<Option<Memory>, ElfError> {
    match FileKind::parse(&bytes[..]) {
        Ok(FileKind::Elf32) => of_elf::<FileHeader32<Endianness>>(bytes),
        Ok(FileKind::Elf64) => of_elf::<FileHeader64<Endianness>>(bytes),
        _ => Ok(None),
    }
}

fn of_elf<H: FileHeader>(bytes: &Bytes) -> Result<Option<Memory>, ElfError> {
    let header = H::parse(&bytes[..])?;
    let endian = header.endian()?;
    if header.e_type(endian) != ET_CORE {
        return Ok(None);
    }
    let segments = header.program_headers(endian, &bytes[..])?.iter();
    let mut segments: Vec<_> = segments.filter(|s| s.p_type(endian) == PT_LOAD).collect();
    segments.sort_by_key(|segment| segment.p_paddr(endian).into());

    let (mut memory, mut covered) = (Memory::default(), 0);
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
