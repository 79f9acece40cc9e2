//! The files that an input says were mapped: their code, symbols and source lines, and which of
//! them are not at hand.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::Object;

use super::elf::{self, Elf, ElfError, Layout};
use crate::message::printable;
use crate::recording::{Binary, Bytes, MappedFile, Module, Recording, Symbols};

/// No linker makes more executable segments than the first of these. Those that a file has beyond
/// them may come to the second, over all its mappings.
const SEGMENTS: (usize, usize) = (8, 1 << 20);

/// An ELF file that is read once, however many processes map it.
#[derive(Debug)]
pub struct ModuleFile {
    path: PathBuf,
    build_id: Vec<u8>,
    layout: Layout,
    /// As it was linked, less its symbols.
    elf: Elf,
    symbols: Arc<Symbols>,
    /// How many more mappings it may have, or `None` once one has been refused.
    room: Cell<Option<usize>>,
}

impl ModuleFile {
    /// Reads the `bytes` of the file at `path`.
    pub fn new(path: &Path, bytes: Bytes) -> Result<Self, ElfError> {
        let file = elf::parse(&bytes)?;
        let (mut elf, mut symbols) = (elf::read_parsed(&bytes, &file)?, Symbols::default());
        symbols.extend(std::mem::take(&mut elf.symbols));
        let room = SEGMENTS.1.checked_div(elf.mappings.len().saturating_sub(SEGMENTS.0));
        Ok(Self {
            path: path.into(),
            build_id: file.build_id().ok().flatten().unwrap_or_default().into(),
            layout: Layout::of(&file)?,
            elf,
            symbols: symbols.into(),
            room: Some(room.unwrap_or(usize::MAX)).into(),
        })
    }

    /// Its build id, or nothing.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    /// Adds its code, symbols and source lines where and when `module` says, unless that is no
    /// mapping of its code. A module of size zero is the whole file, from its lowest address.
    pub fn map(&self, recording: &mut Recording, module: &Module) -> bool {
        let Some(shift) = self.shift(recording, module) else { return false };
        let Module { scope, from, until, address, size, file_offset, .. } = *module;
        let is_part = size > 0 && file_offset.is_some();
        let within = if is_part { address..address.saturating_add(size) } else { 0..u64::MAX };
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
        let code = self.elf.binary(&self.path).code;
        self.name(recording, module, clamp(code.start)..clamp(code.end), shift);
        true
    }

    /// Adds only its symbols and source lines, and all of them, where and when `module` says.
    pub(super) fn lend_names(&self, recording: &mut Recording, module: &Module) {
        if let Some(shift) = self.shift(recording, module) {
            let Range { start, end } = self.elf.binary(&self.path).code;
            self.name(recording, module, start.wrapping_add(shift)..end.wrapping_add(shift), shift);
        }
    }

    fn name(&self, recording: &mut Recording, module: &Module, code: Range<u64>, shift: u64) {
        let binary = Binary { path: self.path.clone(), code, shift, module: Some(module.clone()) };
        recording.symbols.place(self.symbols.clone(), &binary);
        recording.binaries.push(binary);
    }

    /// How far up `module` has it, unless that is no mapping of its code, or is one too many.
    fn shift(&self, recording: &mut Recording, module: &Module) -> Option<u64> {
        self.room.set(self.room.get()?.checked_sub(1));
        if self.room.get().is_none() {
            recording.notes.push(printable(&format!(
                "the mappings of {} pass the limit of {} segments, so the rest are left out",
                self.path.display(),
                SEGMENTS.1
            )));
            return None;
        }
        self.layout.shift(module)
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
