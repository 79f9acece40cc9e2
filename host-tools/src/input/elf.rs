//! Code and symbols from executables and shared objects.

use std::cmp::Reverse;
use std::path::Path;

use object::{Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol};
use object::{SectionKind, SymbolKind};

use crate::recording::{Binary, Bytes, Mapping, Module, Symbol};

const PAGE: u64 = 4096;

/// What an ELF file adds to a recording.
#[derive(Debug)]
pub struct Elf {
    /// Its executable segments.
    pub mappings: Vec<Mapping>,
    /// The symbols of its code.
    pub symbols: Vec<Symbol>,
    /// The module that said where it was loaded.
    pub module: Option<Module>,
    /// How far above its linked addresses that is.
    pub shift: u64,
}

impl Elf {
    /// Where to find its source lines, if it was read from `path`.
    pub fn binary(&self, path: &Path) -> Binary {
        let code = self.mappings.iter().map(|mapping| {
            mapping.address..mapping.address.saturating_add(mapping.bytes.len() as u64)
        });
        let code = code.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        Binary { path: path.into(), code, shift: self.shift, module: self.module.clone() }
    }
}

/// The build id, if `bytes` are an ELF file that has one.
pub fn build_id(bytes: &[u8]) -> Option<&[u8]> {
    object::File::parse(bytes).ok()?.build_id().ok()?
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
    /// A file of this name ran, and it was another.
    #[error("its build id is not that of {0}, which ran; give FILE@BASE to use it all the same")]
    OtherBuild(String),
}

/// Reads a file for each place at which `modules` have it, by its build id or else by its name. If
/// they have it nowhere, it is where it was linked.
pub fn read_as_loaded(
    bytes: &Bytes,
    path: &Path,
    modules: &[Module],
) -> Result<Vec<Elf>, ElfError> {
    let file = object::File::parse(&bytes[..])?;
    let id = file.build_id().ok().flatten().unwrap_or_default();
    let has_name = |module: &&Module| Path::new(&module.path).file_name() == path.file_name();
    let is_it = |module: &&Module| is_file_of(module, id, path);
    let mut loaded = Vec::new();
    for module in modules.iter().filter(is_it) {
        let Some(base) = base_of(&file, module) else { continue };
        let mut elf = Elf { module: Some(module.clone()), ..read(bytes, Some(base))? };
        elf.symbols.iter_mut().for_each(|s| (s.scope, s.from) = (module.scope, module.from));
        loaded.push(elf);
    }
    match modules.iter().filter(|module| !is_it(module)).find(has_name) {
        _ if !loaded.is_empty() => Ok(loaded),
        Some(other) => Err(ElfError::OtherBuild(other.path.clone())),
        None => Ok(vec![read(bytes, None)?]),
    }
}

/// Whether the file at `path` is that of `module`, by its build `id` or else by its name.
pub fn is_file_of(module: &Module, id: &[u8], path: &Path) -> bool {
    match (id, &module.build_id[..]) {
        ([], _) | (_, []) => Path::new(&module.path).file_name() == path.file_name(),
        (ours, theirs) => is_build(ours, theirs),
    }
}

/// Whether a file's build `id` is the `stated` one, of which perf keeps only 20 bytes.
pub fn is_build(id: &[u8], stated: &[u8]) -> bool {
    id == stated || id.get(..20) == Some(stated)
}

/// How far above its linked addresses a file was, if `module` is a mapping of its code.
pub fn shift_of(bytes: &[u8], module: &Module) -> Option<u64> {
    let file = object::File::parse(bytes).ok()?;
    Some(base_of(&file, module)?.wrapping_sub(file.segments().next()?.address() & !(PAGE - 1)))
}

/// Where the first segment's page was, if `module` is a mapping of the file's code or, with no
/// size, of all of it.
fn base_of(file: &object::File, module: &Module) -> Option<u64> {
    let linked = match module.file_offset {
        Some(0) if module.size == 0 => file.segments().next()?.address(),
        None => file.section_by_name(".text")?.address(),
        Some(offset) => file.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let meets = start & !(PAGE - 1) < offset.saturating_add(module.size.max(1))
                && offset < start.saturating_add(size);
            (segment.permissions().executable() && meets)
                .then(|| segment.address().wrapping_add(offset).wrapping_sub(start))
        })?,
    };
    let first = file.segments().next()?.address() & !(PAGE - 1);
    Some(first.wrapping_add(module.address).wrapping_sub(linked))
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
    let all = file.symbols().chain(file.dynamic_symbols());
    let mut ranked: Vec<_> =
        all.filter_map(|it| Some((rank(&it), code_symbol(&file, &it, shift)?))).collect();
    // Of several names for an address, the last counts.
    ranked.sort_by_key(|(rank, symbol)| Reverse((symbol.address, *rank)));
    let symbols = ranked.into_iter().rev().map(|(_, symbol)| symbol).collect();
    Ok(Elf { mappings, symbols, module: None, shift })
}

/// How good a name is for its address, by perf's rule: a strong and global one, with few leading
/// underscores, and long.
fn rank(symbol: &object::Symbol) -> (bool, bool, Reverse<usize>, usize) {
    let name = symbol.name_bytes().unwrap_or_default();
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    (!symbol.is_weak(), symbol.is_global(), Reverse(underscores), name.len())
}

/// The symbol, moved up by `shift`, if it names code.
pub(super) fn code_symbol(
    file: &object::File,
    symbol: &object::Symbol,
    shift: u64,
) -> Option<Symbol> {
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
