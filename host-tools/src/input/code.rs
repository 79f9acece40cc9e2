//! The flags that supply code.
//!
//! A path may itself hold `:` and `@`. So the numbers are taken off from the right, and text that
//! names an existing file is not taken apart any further.

use std::ffi::{OsStr, OsString};
use std::mem;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};

use super::elf;
use super::modules::ModuleFile;
use super::symbol_map::SymbolMap;
use super::values::number;
use crate::Error;
use crate::files::Files;
use crate::recording::{Mapping, Module, Recording};

/// The flags that supply code.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Code")]
pub struct CodeFlags {
    /// Code and symbols from an ELF file, whose first segment was mapped at BASE
    #[arg(long, value_name = "FILE[@BASE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(ElfFile::parse))]
    pub elf: Vec<ElfFile>,
    /// Raw code, or SIZE bytes of it at OFFSET, that was mapped at ADDRESS
    #[arg(long, value_name = "FILE[:OFFSET:SIZE]@ADDRESS")]
    #[arg(value_parser = OsStringValueParser::new().try_map(CodeFile::parse))]
    pub code: Vec<CodeFile>,
    /// Names from System.map or kallsyms, for a kernel that KASLR moved up by SHIFT
    #[arg(long, value_name = "FILE[+SHIFT]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(SymbolMap::parse))]
    pub symbols: Vec<SymbolMap>,
}

impl CodeFlags {
    /// Adds the ELF files, and the raw code over them. Neither hides the code that a capture holds.
    pub fn apply(&self, recording: &mut Recording, files: &mut Files) -> crate::Result {
        for file in &self.elf {
            if file.base.is_none() && !recording.missing.is_empty() {
                let module = ModuleFile::new(&file.path, files.read(&file.path)?);
                if module.map_err(|cause| Error::file(&file.path, cause))?.supply(recording) {
                    continue;
                }
            }
            let mut loaded = file.load(&recording.image.modules, files)?;
            // All at once, since each addition sorts them.
            recording.symbols.extend(loaded.iter_mut().flat_map(|it| mem::take(&mut it.symbols)));
            for elf in loaded {
                recording.binaries.push(elf.binary(&file.path));
                recording.image.mappings.extend(elf.mappings);
            }
        }
        for file in &self.code {
            recording.image.mappings.push(file.load(files)?);
        }
        self.symbols.iter().try_for_each(|map| map.apply(recording, files))
    }
}

/// The value of `--elf`.
#[derive(Clone, Debug)]
pub struct ElfFile {
    /// The file.
    pub path: PathBuf,
    /// Where its first segment was mapped, if not where it was linked.
    pub base: Option<u64>,
}

impl ElfFile {
    /// Reads it for its base, or else for each place at which `modules` have it.
    pub fn load(&self, modules: &[Module], files: &mut Files) -> crate::Result<Vec<elf::Elf>> {
        let bytes = files.read(&self.path)?;
        let loaded = match self.base {
            None => elf::read_as_loaded(&bytes, &self.path, modules),
            base => elf::read(&bytes, base).map(|elf| vec![elf]),
        };
        loaded.map_err(|cause| Error::file(&self.path, cause))
    }

    /// Reads `FILE[@BASE]`.
    pub fn parse(text: OsString) -> Result<Self, String> {
        Ok(match split_number(&text, b'@').filter(|_| !Path::new(&text).exists()) {
            Some((path, base)) => Self { path: path.into(), base: Some(number(base)?) },
            None => Self { path: text.into(), base: None },
        })
    }
}

/// The value of `--code`.
#[derive(Clone, Debug)]
pub struct CodeFile {
    path: PathBuf,
    offset_and_size: Option<(usize, usize)>,
    address: u64,
}

impl CodeFile {
    fn parse(text: OsString) -> Result<Self, String> {
        let (file, address) = split_number(&text, b'@')
            .ok_or("expected @ADDRESS, in decimal or 0x hex, at the end")?;
        let address = number(address)?;
        let Some((rest, size)) = split_number(file, b':').filter(|_| !Path::new(file).exists())
        else {
            return Ok(Self { path: file.into(), offset_and_size: None, address });
        };
        let (path, offset) = split_number(rest, b':').ok_or("expected both :OFFSET and :SIZE")?;
        let offset_and_size = Some((number(offset)?, number(size)?));
        Ok(Self { path: path.into(), offset_and_size, address })
    }

    fn load(&self, files: &mut Files) -> crate::Result<Mapping> {
        let bytes = files.read(&self.path)?;
        let length = bytes.len();
        let (offset, size) = self.offset_and_size.unwrap_or((0, length));
        let end = offset.checked_add(size).filter(|&end| end <= length).ok_or_else(|| {
            let cause = format!("{size:#x} bytes at {offset:#x} pass the file's end, {length:#x}");
            Error::file(&self.path, cause)
        })?;
        Ok(Mapping::new(self.address, bytes.slice(offset..end)))
    }
}

/// Splits at the last `separator`, an ASCII character, if a digit follows it.
pub(super) fn split_number(text: &OsStr, separator: u8) -> Option<(&OsStr, &str)> {
    let bytes = text.as_encoded_bytes();
    let (head, tail) = bytes.split_at(bytes.iter().rposition(|&byte| byte == separator)?);
    let tail = str::from_utf8(tail).ok()?.get(1..)?;
    // SAFETY: an `OsStr` may be cut just before valid, non-empty UTF-8, which the tail is.
    let head = unsafe { OsStr::from_encoded_bytes_unchecked(head) };
    tail.starts_with(|first: char| first.is_ascii_digit()).then_some((head, tail))
}
