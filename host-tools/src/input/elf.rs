//! Code and symbols from executables and shared objects.

use object::{Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol};
use object::{SectionKind, SymbolKind};

use crate::recording::{Bytes, Mapping, Symbol};

const PAGE: u64 = 4096;

/// What an ELF file adds to a recording.
#[derive(Debug)]
pub struct Elf {
    /// Its executable segments.
    pub mappings: Vec<Mapping>,
    /// The symbols of its code.
    pub symbols: Vec<Symbol>,
}

/// Why an ELF file is of no use.
#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    /// It is damaged, or something else.
    #[error("not a valid ELF file: {0}")]
    Invalid(#[from] object::Error),
    /// It is for another processor.
    #[error("the code is for {0:?}, not for x86")]
    Foreign(Architecture),
    /// It cannot be loaded, as an object file cannot.
    #[error("no executable segment; only executables and shared objects can be loaded")]
    NoCode,
}

/// Reads a file whose first segment's page was mapped at `base`, or else where it was linked.
pub fn read(bytes: &Bytes, base: Option<u64>) -> Result<Elf, ElfError> {
    let file = object::File::parse(&bytes[..])?;
    match file.architecture() {
        Architecture::X86_64 | Architecture::X86_64_X32 | Architecture::I386 => {}
        other => return Err(ElfError::Foreign(other)),
    }
    let linked = file.segments().next().ok_or(ElfError::NoCode)?.address() & !(PAGE - 1);
    let shift = base.map_or(0, |base| base.wrapping_sub(linked));

    let mut mappings = Vec::new();
    for segment in file.segments().filter(|segment| segment.permissions().executable()) {
        let code = bytes.slice_ref(segment.data()?);
        mappings.push(Mapping::new(segment.address().wrapping_add(shift), code));
    }
    if mappings.is_empty() {
        return Err(ElfError::NoCode);
    }
    let symbols = file.dynamic_symbols().chain(file.symbols());
    let symbols = symbols.filter_map(|symbol| code_symbol(&file, &symbol, shift)).collect();
    Ok(Elf { mappings, symbols })
}

fn code_symbol(file: &object::File, symbol: &object::Symbol, shift: u64) -> Option<Symbol> {
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let is_code = match symbol.kind() {
        SymbolKind::Text => true,
        // Labels in assembly have no type.
        SymbolKind::Unknown | SymbolKind::Label => section.kind() == SectionKind::Text,
        _ => false,
    };
    let name = symbol.name_bytes().ok().filter(|name| is_code && !name.is_empty())?;
    let name = String::from_utf8_lossy(name).into_owned();
    let address = symbol.address().wrapping_add(shift);
    Some(match symbol.size() {
        0 => {
            let offset = symbol.address().checked_sub(section.address())?;
            Symbol::label(address, section.size().checked_sub(offset)?, name)
        }
        size => Symbol::new(address, size, name),
    })
}
