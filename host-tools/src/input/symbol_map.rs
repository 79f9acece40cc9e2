//! Names from `System.map`, `/proc/kallsyms` and the output of `nm`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Files;
use super::code::split_number;
use super::values::number;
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

/// A line of a map.
struct Entry<'a> {
    address: u64,
    is_code: bool,
    name: &'a str,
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
        let bytes = files.read(&self.path)?;
        add(&self.path, &String::from_utf8_lossy(&bytes), self.shift, recording)
    }
}

/// The address of the first symbol with this `name` in the `text` of a map.
pub(super) fn address_of(text: &str, name: &str) -> Option<u64> {
    Some(text.lines().filter_map(Entry::parse).find(|entry| entry.name == name)?.address)
}

/// Adds the names of code in the `text` of the map at `path`, moved up by `shift`.
pub(super) fn add(path: &Path, text: &str, shift: u64, recording: &mut Recording) -> Result {
    let (mut entries, mut strays) = (Vec::new(), Vec::new());
    let lines = text.trim_start_matches('\u{feff}').lines();
    for (number, line) in (1..).zip(lines.flat_map(|line| line.trim_end().split('\r'))) {
        match Entry::parse(line) {
            Some(entry) => entries.push(entry),
            // Whatever comes before the first symbol is a title.
            None if entries.is_empty() || is_void(line) => {}
            None => strays.push(number),
        }
    }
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
    recording.notes.extend(strays.first().map(|first| {
        let (path, count) = (path.display().to_string(), strays.len());
        let path = crate::output::printable(&path);
        format!("{path}: left out lines that are no symbols: {count}, from line {first} on")
    }));

    entries.sort_by_key(|entry| entry.address);
    let mut end = u64::MAX;
    // Of several names for an address the first counts, as in the kernel.
    let aliases = entries.chunk_by(|a, b| a.address == b.address).rev();
    recording.symbols.extend(aliases.filter_map(|aliases| {
        let address = aliases[0].address;
        let reach = (std::mem::replace(&mut end, address) - address).min(LONGEST_FUNCTION);
        let name = aliases.iter().find(|entry| entry.is_code)?.name;
        Some(Symbol::label(address.wrapping_add(shift), reach, name.into()))
    }));
    Ok(())
}

impl<'a> Entry<'a> {
    /// Reads `ADDRESS TYPE NAME`, which kallsyms may follow with `[MODULE]`.
    fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.trim().split_once([' ', '\t'])?;
        let (kind, name) = rest.trim_start().split_once([' ', '\t'])?;
        let address = u64::from_str_radix(address.trim_start_matches("0x"), 16).ok()?;
        let in_module = name.rsplit_once([' ', '\t']).filter(|(_, last)| last.starts_with('['));
        let name = in_module.map_or(name, |(name, _)| name).trim();
        let is_code = matches!(kind, "t" | "T" | "w" | "W" | "i");
        (kind.len() == 1).then_some(Self { address, is_code, name })
    }
}

/// Whether a line is blank, or is `nm`'s for an undefined symbol.
fn is_void(line: &str) -> bool {
    matches!(line.split_whitespace().next(), None | Some("U" | "w" | "v"))
}
