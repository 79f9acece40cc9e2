//! The files that an input says were mapped: their code, symbols and source lines, and which of
//! them are not at hand.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::elf::{self, Elf, ElfError};
use crate::output::printable;
use crate::recording::{Bytes, MappedFile, Module, Recording, Symbols};

/// An ELF file that is read once, however many processes map it.
#[derive(Debug)]
pub struct ModuleFile {
    path: PathBuf,
    bytes: Bytes,
    /// As it was linked, less its symbols.
    elf: Elf,
    symbols: Arc<Symbols>,
}

impl ModuleFile {
    /// Reads the `bytes` of the file at `path`.
    pub fn new(path: &Path, bytes: Bytes) -> Result<Self, ElfError> {
        let (mut elf, mut symbols) = (elf::read(&bytes, None)?, Symbols::default());
        symbols.extend(std::mem::take(&mut elf.symbols));
        Ok(Self { path: path.into(), bytes, elf, symbols: symbols.into() })
    }

    /// Its build id, or nothing.
    pub fn build_id(&self) -> &[u8] {
        elf::build_id(&self.bytes).unwrap_or_default()
    }

    /// Adds its code, symbols and source lines where and when `module` says, unless that is no
    /// mapping of its code. A module of size zero is the whole file, from its lowest address.
    pub fn map(&self, recording: &mut Recording, module: &Module) -> bool {
        let Some(shift) = elf::shift_of(&self.bytes, module) else { return false };
        let Module { scope, from, until, address, size, file_offset, .. } = *module;
        let is_part = size > 0 && file_offset.is_some();
        let within = if is_part { address..address.saturating_add(size) } else { 0..u64::MAX };
        let mut binary = self.elf.binary(&self.path);
        let clamp = |linked: u64| linked.wrapping_add(shift).clamp(within.start, within.end);
        for segment in &self.elf.mappings {
            let size = segment.bytes.len() as u64;
            let (address, end) =
                (clamp(segment.address), clamp(segment.address.wrapping_add(size)));
            let skipped = address.wrapping_sub(segment.address.wrapping_add(shift));
            if address < end && skipped < size {
                let bytes =
                    segment.bytes.slice(skipped as usize..(skipped + (end - address)) as usize);
                recording.image.mapped.map(MappedFile { scope, from, until, address, bytes });
            }
        }
        binary.code = clamp(binary.code.start)..clamp(binary.code.end);
        (binary.shift, binary.module) = (shift, Some(module.clone()));
        recording.symbols.place(self.symbols.clone(), &binary);
        recording.binaries.push(binary);
        true
    }

    /// Maps it for each missing module that it is, and says whether there was any.
    pub(super) fn supply(&self, recording: &mut Recording) -> bool {
        let mut missing = std::mem::take(&mut recording.missing);
        let before = missing.len();
        let is_it = |module: &Module| elf::is_file_of(module, self.build_id(), &self.path);
        missing.retain(|module| !(is_it(module) && self.map(recording, module)));
        recording.missing = missing;
        recording.missing.len() < before
    }
}

/// Notes each file that is still missing, once, with the flag that supplies it.
pub(super) fn note_missing(recording: &mut Recording) {
    let paths: BTreeSet<_> = recording.missing.iter().map(|module| &module.path).collect();
    recording.notes.extend(paths.into_iter().map(|path| {
        let remedy = recording.remedies.get(path).map_or("supply it with --elf FILE", |it| it);
        printable(&format!("no code for {path}; {remedy}"))
    }));
}
