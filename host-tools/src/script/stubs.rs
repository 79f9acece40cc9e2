//! Names for the stubs through which a file calls into others, which have no symbols.

use std::path::Path;

use object::{File, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex};

use super::places::name;
use crate::files::Files;
use crate::recording::{Symbol, Symbols};

/// The size of a stub, and of the code before the first.
const STUB: u64 = 16;

/// What perf calls the code in `.plt`, by its offsets in the file at `path`.
pub(super) fn stubs(path: &Path) -> Option<Symbols> {
    let bytes = Files::default().read(path).ok()?;
    let file = File::parse(&bytes[..]).ok()?;
    let (start, size) = file.section_by_name(".plt")?.file_range()?;
    let end = start.saturating_add(size);
    // `_init` has no size, so perf lets it reach over the stubs that follow.
    let init = file.section_by_name(".init").and_then(|section| section.file_range());
    let init = init.filter(|(at, _)| *at < start && file.symbol_by_name("_init").is_some());
    let mut symbols = Symbols::default();
    symbols.extend(init.map(|(at, _)| Symbol::new(at, end - at, "_init".into())));
    let offsets = (start..end).step_by(STUB as usize).skip(1);
    let named = imports(&file).into_iter().flatten().zip(offsets);
    symbols.extend(named.map(|(name, at)| Symbol::new(at, STUB, name + "@plt")));
    Some(symbols)
}

/// The functions that the stubs lead to. As in perf, they are in the order of their relocations.
fn imports(file: &File<'_>) -> Option<Vec<String>> {
    let (table, entry_size) = match file.section_by_name(".rela.plt") {
        Some(table) => (table, if file.is_64() { 24 } else { 12 }),
        None => (file.section_by_name(".rel.plt").filter(|_| !file.is_64())?, 8),
    };
    let symbols = file.dynamic_symbol_table()?;
    let names = table.data().ok()?.chunks_exact(entry_size).map(|entry| {
        // The symbol's number is the top of the entry's second word.
        let number = if file.is_64() { &entry[12..16] } else { &entry[5..8] };
        let index = number.iter().rev().fold(0, |index, &byte| index << 8 | usize::from(byte));
        let symbol = symbols.symbol_by_index(SymbolIndex(index)).ok();
        name(symbol.and_then(|symbol| symbol.name().ok()).unwrap_or_default())
    });
    Some(names.collect())
}
