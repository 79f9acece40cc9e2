//! An image as a decoder sees it: at one time, and from one address space.

use core::cell::Cell;
use core::ops::RangeInclusive;

use ptrail::cpu::{AddressSpace, Mode};
use ptrail::image::Code;
use ptrail::x86::{self, MAX_LENGTH};

use super::pages::Stretch;
use super::{Contents, Image, Section};
use crate::abi::{Asid, Error, Result};

const HINTS: usize = 256;

/// The bytes at an instruction.
#[derive(Clone, Copy, Default)]
pub struct Fetched {
    pub bytes: [u8; MAX_LENGTH],
    /// Whether the instruction took more than one read.
    pub truncated: bool,
}

/// An instruction's bytes as two words, the last byte of which is zero. So they stay in registers.
#[inline(always)]
pub fn words(bytes: &[u8; MAX_LENGTH]) -> [u64; 2] {
    let word = |bytes: Option<&[u8; 8]>| bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes));
    [word(bytes.first_chunk()), word(bytes.last_chunk()) >> 8]
}

pub struct View {
    contents: Contents,
    asid: Asid,
    /// Whether any section is for some address spaces only.
    scoped: bool,
    /// By page, the index of the section that was last found there.
    hints: [Cell<u16>; HINTS],
    /// Whether every read fails, so that the decoder has only what it has cached.
    pub blind: Cell<bool>,
}

impl View {
    pub fn empty() -> Self {
        let (contents, hints) = (Contents::default(), [const { Cell::new(0) }; HINTS]);
        Self { contents, asid: Asid::ANY, scoped: false, hints, blind: Cell::new(false) }
    }

    /// Says whether it may see other sections now.
    pub fn turn_to(&mut self, image: &Image, asid: &Asid) -> bool {
        let changed = self.stamp() != image.stamp();
        if changed {
            self.contents = image.contents.clone();
            self.scoped = self.contents.sections().iter().any(|it| it.asid != Asid::ANY);
        }
        core::mem::replace(&mut self.asid, *asid) != *asid && self.scoped || changed
    }

    #[inline(always)]
    pub const fn stamp(&self) -> usize {
        self.contents.stamp
    }

    pub fn has_sections(&self) -> bool {
        !self.contents.sections().is_empty()
    }

    pub const fn keeps_code(&self) -> bool {
        self.contents.keep
    }

    /// Whether the code depends on the address space.
    pub const fn needs_asid(&self) -> bool {
        self.scoped || self.contents.callback.is_some()
    }

    #[inline(always)]
    fn holds(&self, section: &Section, address: u64) -> bool {
        !section.from(address).is_empty() && (!self.scoped || section.asid.matches(&self.asid))
    }

    #[inline(always)]
    pub fn section(&self, address: u64) -> Option<&Section> {
        let hint = &self.hints[(address >> 12) as usize % HINTS];
        let section = self.contents.sections.as_ref()?.get(usize::from(hint.get()));
        section.filter(|it| self.holds(it, address)).or_else(|| self.search(address, hint))
    }

    #[cold]
    fn search(&self, address: u64, hint: &Cell<u16>) -> Option<&Section> {
        let mut sections = self.contents.sections().iter().enumerate();
        let (index, section) = sections.find(|(_, it)| self.holds(it, address))?;
        hint.set(index as u16);
        Some(section)
    }

    /// One read, which gives at least one byte.
    #[inline(always)]
    pub fn read_once(&self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        if let Some(section) = self.section(address) {
            let bytes = section.from(address);
            let count = bytes.len().min(buffer.len());
            buffer[..count].copy_from_slice(&bytes[..count]);
            return Ok(count);
        }
        self.call_back(address, buffer)
    }

    /// The same, where there is no section.
    #[inline(always)]
    pub fn call_back(&self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        let (read, context) = self.contents.callback.ok_or(Error::NO_CODE)?;
        // Callbacks are used to being asked for one instruction.
        let size = buffer.len().min(MAX_LENGTH);
        match unsafe { read(buffer.as_mut_ptr(), size, &self.asid, address, context) } {
            0 => Err(Error::BAD_INSTRUCTION),
            error @ ..0 => Err(Error(error)),
            count => Ok(size.min(count as usize)),
        }
    }

    /// The instruction at `ip`, of which `code` has `count` bytes already.
    pub fn complete(
        &self,
        (ip, mode): (u64, Mode),
        code: &mut Fetched,
        mut count: usize,
    ) -> Result<x86::Instruction> {
        loop {
            match x86::decode(&code.bytes[..count], mode) {
                Ok(instruction) => return Ok(instruction),
                Err(x86::Error::Invalid) => return Err(Error::BAD_INSTRUCTION),
                Err(x86::Error::Truncated) => code.truncated = count > 0,
            }
            count += match self.read_once(ip.wrapping_add(count as u64), &mut code.bytes[count..]) {
                Err(Error::NO_CODE) if count > 0 => Err(Error::BAD_INSTRUCTION),
                other => other,
            }?;
        }
    }

    /// Why there is no instruction at `ip`, if there is none.
    pub fn fault(&self, ip: u64, mode: Mode) -> Option<Error> {
        self.complete((ip, mode), &mut Fetched::default(), 0).err()
    }
}

/// The address space is the view's own: libipt's holds a VMCS outside a guest too.
impl Code for View {
    fn read(&mut self, _: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        if self.blind.get() { 0 } else { self.read_once(address, buffer).unwrap_or(0) }
    }

    /// So a run that begins in a stretch lies whole in its section, with no truncated instruction.
    fn span(&self, address: u64) -> RangeInclusive<u64> {
        self.section(address).map_or(0..=u64::MAX, |section| Stretch::new(section).addresses())
    }

    /// With the stamp in the key, a change of the image needs no flush, and the cache is still warm
    /// when an image comes back. The VMCS is left out: the owner flushes when that changes.
    fn canonical(&self, _: &AddressSpace) -> AddressSpace {
        let cr3 = Some(self.asid.cr3).filter(|cr3| self.needs_asid() && *cr3 != Asid::ANY.cr3);
        AddressSpace { cr3, non_root: false, vmcs: Some(self.stamp() as u64) }
    }
}
