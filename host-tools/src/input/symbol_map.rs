//! Names from `System.map`, `/proc/kallsyms` and the output of `nm`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ptrail_capture::text;

use super::code::split_number;
use super::values::number;
use crate::files::Files;
use crate::message::printable;
use crate::recording::{Recording, Symbol};
use crate::{Error, Result};

/// How far a symbol reaches at most. The last one of a module has no other to end it.
const LONGEST_FUNCTION: u64 = 128 << 10;

/// The value of `--symbols`.
#[derive(Clone, Debug)]
pub struct SymbolMap {
    path: PathBuf,
    shift: u64,
}

/// The symbols in the text of a map.
pub(super) struct Entries {
    all: Vec<Entry>,
    /// The number of the first line that should be a symbol and is none, and how many such there are.
    strays: Option<(usize, usize)>,
}

/// A line of a map.
struct Entry {
    address: u64,
    is_code: bool,
    in_module: bool,
    name: String,
}

impl SymbolMap {
    /// Reads `FILE[+SHIFT]`.
    pub(super) fn parse(text: OsString) -> Result<Self, String> {
        // A kernel's release, and so the name of its map, often has a plus sign.
        Ok(match split_number(&text, b'+').filter(|_| !Path::new(&text).exists()) {
            Some((path, shift)) => Self { path: path.into(), shift: number(shift)? },
            None => Self { path: text.into(), shift: 0 },
        })
    }

    /// Adds its names of code to `recording`.
    pub(super) fn apply(&self, recording: &mut Recording, files: &mut Files) -> Result {
        Entries::parse(&files.read(&self.path)?).add(&self.path, self.shift, recording)
    }
}

impl Entries {
    pub fn parse(bytes: &[u8]) -> Self {
        let (mut all, mut strays, mut number) = (Vec::new(), None, 0);
        for line in text::lines(bytes) {
            for line in line.split('\r') {
                number += 1;
                match Entry::parse(line) {
                    Some(entry) => all.push(entry),
                    // Whatever comes before the first symbol is a title.
                    None if all.is_empty() || is_void(line) => {}
                    None => strays.get_or_insert((number, 0)).1 += 1,
                }
            }
        }
        Self { all, strays }
    }

    /// The address of the first symbol with this `name`.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.all.iter().find(|entry| entry.name == name)?.address)
    }

    /// Keeps only the symbols of the kernel itself.
    pub fn drop_modules(&mut self) {
        self.all.retain(|entry| !entry.in_module);
    }

    /// Adds the names of code, moved up by `shift`. The map was at `path`.
    pub fn add(self, path: &Path, shift: u64, recording: &mut Recording) -> Result {
        let Self { all: mut entries, strays } = self;
        let code = || entries.iter().filter(|entry| entry.is_code);
        if code().next().is_none() {
            let cause = "no symbols of code; expected lines such as 'ffffffff81000000 T _text'";
            return Err(Error::file(path, cause));
        }
        if code().all(|entry| entry.address == 0) {
            let cause = "every address is zero, as /proc/kallsyms gives them to other users; \
                         save it as root, with kernel.kptr_restrict below 2";
            return Err(Error::file(path, cause));
        }
        recording.notes.extend(strays.map(|(first, count)| {
            let path = printable(&path.display().to_string());
            format!("{path}: left out lines that are no symbols: {count}, from line {first} on")
        }));

        entries.sort_by_key(|entry| entry.address);
        let mut end = u64::MAX;
        // Of several names for an address the first counts, as in the kernel.
        let aliases = entries.chunk_by_mut(|a, b| a.address == b.address).rev();
        recording.symbols.extend(aliases.filter_map(|aliases| {
            let address = aliases[0].address;
            let reach = (std::mem::replace(&mut end, address) - address).min(LONGEST_FUNCTION);
            let name = &mut aliases.iter_mut().find(|entry| entry.is_code)?.name;
            Some(Symbol::label(address.wrapping_add(shift), reach, std::mem::take(name)))
        }));
        Ok(())
    }
}

impl Entry {
    /// Reads `ADDRESS TYPE NAME`, which kallsyms may follow with `[MODULE]`.
    fn parse(line: &str) -> Option<Self> {
        let (address, rest) = line.trim().split_once(char::is_whitespace)?;
        let (kind, name) = rest.trim_start().split_once(char::is_whitespace)?;
        let address = u64::from_str_radix(address, 16).or_else(|_| number(address)).ok()?;
        let module = name.rsplit_once(char::is_whitespace).filter(|(_, it)| it.starts_with('['));
        let name = module.map_or(name, |(name, _)| name).trim().into();
        let is_code = matches!(kind, "t" | "T" | "w" | "W" | "i");
        (kind.len() == 1).then_some(Self { address, is_code, in_module: module.is_some(), name })
    }
}

/// The addresses in the text of `/proc/modules`.
pub(super) fn module_addresses(bytes: &[u8]) -> HashSet<u64> {
    let mut addresses = HashSet::new();
    for line in text::lines(bytes) {
        addresses.extend(line.split_whitespace().filter_map(|word| number::<u64>(word).ok()));
    }
    addresses
}

/// Whether a line is blank, or is `nm`'s for an undefined symbol.
fn is_void(line: &str) -> bool {
    matches!(line.split_whitespace().next(), None | Some("U" | "w" | "v"))
}
