//! The code that an export decodes against, and how its records are made.

use super::{CELL, Cell, Code, Error, Patch, Records, Symbol};
use crate::cpu::AddressSpace;
use crate::image::{self, Travel};

/// Code that can describe itself in records. [`Live`] makes one of any [`image::Code`].
pub trait Subject: image::Code {
    /// Writes all that a host needs to know of `cell`, for any time.
    fn describe(&mut self, cell: &Cell<'_>, records: &mut Records<'_>) -> Result<(), Error>;

    /// Whether the code at `address` is the same in every process, as a kernel's is.
    fn is_shared(&self, address: u64) -> bool {
        let _ = address;
        false
    }

    /// Says whose stream is about to be decoded.
    fn enter_process(&mut self, pid: Option<u32>) {
        let _ = pid;
    }

    /// The process that is running, for code that follows a processor's switches as it travels.
    fn running(&self) -> Option<u32> {
        None
    }
}

/// Names for addresses. `()` has none, and a slice must be in order of address.
pub trait Symbols {
    /// The function that has `address`. Its `scope` is ignored.
    fn find(&mut self, space: &AddressSpace, address: u64) -> Option<Symbol<'_>>;
}

impl Symbols for () {
    fn find(&mut self, _: &AddressSpace, _: u64) -> Option<Symbol<'_>> {
        None
    }
}

impl Symbols for &[Symbol<'_>] {
    fn find(&mut self, _: &AddressSpace, address: u64) -> Option<Symbol<'_>> {
        let before = self.partition_point(|symbol| symbol.address <= address).checked_sub(1)?;
        let covers =
            |symbol: &Symbol<'_>| address.wrapping_sub(symbol.address) < symbol.size.max(1);
        self.get(before).copied().filter(covers)
    }
}

/// Code as it is in memory, with its symbols.
///
/// If it is under a [patch log](image::PatchLog::over), the patches to the code that ran are stored too.
#[derive(Clone, Copy, Debug)]
pub struct Live<C, S> {
    code: C,
    symbols: S,
    shared_from: Option<u64>,
}

impl<C: image::Code, S: Symbols> Live<C, S> {
    /// `code`, named by `symbols`.
    pub const fn new(code: C, symbols: S) -> Self {
        Self { code, symbols, shared_from: None }
    }

    /// Declares the code from `address` up the same under every CR3, so that it is written once.
    #[must_use]
    pub const fn shared_from(mut self, address: u64) -> Self {
        self.shared_from = Some(address);
        self
    }

    #[inline(never)]
    fn write_patches(&self, cell: &Cell<'_>, records: &mut Records<'_>) -> Result<(), Error> {
        let (space, first) = (cell.space(), cell.address());
        for patch in (0..usize::MAX).map_while(|index| self.code.patch(&space, index)) {
            let image::Patch { time, address, .. } = *patch;
            let (old, new) = (patch.before(), patch.after());
            // One that straddles two cells is written with each, which does no harm.
            if address.wrapping_sub(first) < CELL as u64
                || first.wrapping_sub(address) < new.len() as u64
            {
                records.write(&Patch { scope: cell.scope(), time, address, old, new })?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn write_code(&mut self, cell: &Cell<'_>, records: &mut Records<'_>) -> Result<(), Error> {
        let (space, mut buffer) = (cell.space(), [0; CELL]);
        let (mut start, mut end) = (0, 0);
        // A section may begin or end anywhere in the cell.
        while start < CELL {
            let room = buffer.get_mut(end..).unwrap_or_default();
            if !room.is_empty() {
                let count = self.code.read(&space, cell.address() + end as u64, room);
                end += count.min(room.len());
                if count > 0 {
                    continue;
                }
            }
            if let Some(bytes) = buffer.get(start..end).filter(|bytes| !bytes.is_empty()) {
                let address = cell.address() + start as u64;
                records.write(&Code { scope: cell.scope(), address, bytes, ..Code::default() })?;
            }
            (start, end) = (end + 1, end + 1);
        }
        Ok(())
    }

    #[inline(never)]
    fn write_symbols(&mut self, cell: &Cell<'_>, records: &mut Records<'_>) -> Result<(), Error> {
        let (space, mut offset) = (cell.space(), 0);
        while offset < CELL as u64 {
            let address = cell.address() + offset;
            let mut last = address;
            if let Some(mut symbol) = self.symbols.find(&space, address) {
                // One of unknown size is taken to last to the end of the cell.
                last = match symbol.size.checked_sub(1) {
                    Some(rest) => symbol.address.saturating_add(rest).max(address),
                    None => address | (CELL as u64 - 1),
                };
                symbol.scope = cell.scope();
                if cell.is_first_of(symbol.address..=last) {
                    // An absurd name is not worth the rest of the capture.
                    match records.write(&symbol) {
                        Ok(()) | Err(Error::TooLong) => {}
                        error => return error,
                    }
                }
            }
            offset = (last - cell.address()).saturating_add(1);
        }
        Ok(())
    }
}

impl<C: image::Code, S> image::Code for Live<C, S> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        self.code.read(space, address, buffer)
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        self.code.canonical(space)
    }

    fn travel(&mut self, time: u64) -> Travel {
        self.code.travel(time)
    }

    fn patch(&self, space: &AddressSpace, index: usize) -> Option<&image::Patch> {
        self.code.patch(space, index)
    }
}

impl<C: image::Code, S: Symbols> Subject for Live<C, S> {
    fn describe(&mut self, cell: &Cell<'_>, records: &mut Records<'_>) -> Result<(), Error> {
        // A limit must not leave code without its patches.
        self.write_patches(cell, records)?;
        self.write_code(cell, records)?;
        self.write_symbols(cell, records)
    }

    fn is_shared(&self, address: u64) -> bool {
        self.shared_from.is_some_and(|first| address >= first)
    }
}
