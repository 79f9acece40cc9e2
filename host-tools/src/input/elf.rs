//! Code and symbols from executables and shared objects.

use std::cmp::Reverse;
use std::path::Path;

use object::elf::PT_NOTE;
use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol};
use object::{SectionKind, SymbolKind};

use crate::recording::{Binary, Bytes, Mapping, Module, Symbol};

const PAGE: u64 = 4096;

/// The most program headers. It is all that the file header's own field can count.
const MOST_SEGMENTS: usize = 65_535;

/// Names and notes can share bytes. Together they may come to this many times the file's size, and
/// this many bytes more.
const SHARING: (u64, u64) = (4, 1 << 20);

/// The most symbols and segments of a file, counted once for each place after its first.
const MOST_COPIES: usize = 1 << 24;

/// What an ELF file adds to a recording.
#[derive(Clone, Debug)]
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
    /// The file, which is where it was linked, moved up by `shift`.
    fn moved(mut self, shift: u64) -> Self {
        let addresses = self.mappings.iter_mut().map(|mapping| &mut mapping.address);
        for address in addresses.chain(self.symbols.iter_mut().map(|symbol| &mut symbol.address)) {
            *address = address.wrapping_add(shift);
        }
        Self { shift, ..self }
    }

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
    parse(bytes).ok()?.build_id().ok()?
}

/// Opens an ELF file, unless a walk over its tables would cost far more than its size.
pub fn parse(bytes: &[u8]) -> Result<object::File<'_>, ElfError> {
    let file = object::File::parse(bytes)?;
    match &file {
        object::File::Elf32(elf) => check_limits(elf)?,
        object::File::Elf64(elf) => check_limits(elf)?,
        _ => {}
    }
    Ok(file)
}

fn check_limits<H: FileHeader>(file: &ElfFile<'_, H>) -> Result<(), ElfError> {
    let (segments, endian) = (file.elf_program_headers(), file.endian());
    if segments.len() > MOST_SEGMENTS {
        return Err(ElfError::Segments);
    }
    let size = file.data().len() as u64;
    // The search for the end of a broken name may run through all of the file.
    let length = |name: object::Result<&[u8]>| name.map_or(size, |name| name.len() as u64);
    let symbols = file.symbols().chain(file.dynamic_symbols()).map(|it| length(it.name_bytes()));
    let notes = segments.iter().filter(|it| it.p_type(endian) == PT_NOTE);
    let sections = file.sections().flat_map(|it| {
        [length(it.name_bytes()), if it.kind() == SectionKind::Note { it.size() } else { 0 }]
    });
    let mut costs = notes.map(|it| it.p_filesz(endian).into()).chain(sections).chain(symbols);
    let left =
        costs.try_fold(size * SHARING.0 + SHARING.1, |left, it| left.checked_sub(it.min(size)));
    left.map(drop).ok_or(ElfError::Sharing)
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
    /// It has too many program headers.
    #[error("it has more than {MOST_SEGMENTS} segments")]
    Segments,
    /// Reading its names and notes would take too long.
    #[error(
        "its names and notes are damaged, or pass the limit of {} times its size and {} MiB",
        SHARING.0, SHARING.1 >> 20
    )]
    Sharing,
    /// The input has it in so many places that its symbols would not fit in memory.
    #[error(
        "the input has it in {0} places, which passes the limit of {MOST_COPIES} copies of its \
         symbols and segments; give FILE@BASE"
    )]
    Places(usize),
}

/// Reads a file for each place at which `modules` have it, by its build id or else by its name. If
/// they have it nowhere, it is where it was linked.
pub fn read_as_loaded(
    bytes: &Bytes,
    path: &Path,
    modules: &[Module],
) -> Result<Vec<Elf>, ElfError> {
    let file = parse(bytes)?;
    let id = file.build_id().ok().flatten().unwrap_or_default();
    let (linked, layout) = (read_parsed(bytes, &file)?, Layout::of(&file)?);
    let has_name = |module: &&Module| Path::new(&module.path).file_name() == path.file_name();
    let is_it = |module: &&Module| is_file_of(module, id, path);
    let places = modules.iter().filter(is_it).count();
    let each = linked.symbols.len() + linked.mappings.len();
    if places.saturating_sub(1).saturating_mul(each) > MOST_COPIES {
        return Err(ElfError::Places(places));
    }
    let mut loaded = Vec::new();
    for module in modules.iter().filter(is_it) {
        let Some(shift) = layout.shift(module) else { continue };
        let mut elf = Elf { module: Some(module.clone()), ..linked.clone().moved(shift) };
        elf.symbols.iter_mut().for_each(|s| (s.scope, s.from) = (module.scope, module.from));
        loaded.push(elf);
    }
    match modules.iter().filter(|module| !is_it(module)).find(has_name) {
        _ if !loaded.is_empty() => Ok(loaded),
        Some(other) => Err(ElfError::OtherBuild(other.path.clone())),
        None => Ok(vec![linked]),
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

/// What it takes to tell from a mapping where a file was.
#[derive(Debug)]
pub(super) struct Layout {
    /// The addresses of the first segment and of `.text`.
    first: u64,
    text: Option<u64>,
    /// The address, the offset and the size in the file of each executable segment.
    code: Vec<(u64, (u64, u64))>,
}

impl Layout {
    pub fn of(file: &object::File) -> Result<Self, ElfError> {
        let code = file.segments().filter(|segment| segment.permissions().executable());
        Ok(Self {
            first: file.segments().next().ok_or(ElfError::NoCode)?.address(),
            text: file.section_by_name(".text").map(|text| text.address()),
            code: code.map(|segment| (segment.address(), segment.file_range())).collect(),
        })
    }

    /// How far above its linked addresses the file was, if `module` is a mapping of its code or,
    /// with no size, of all of it.
    pub fn shift(&self, module: &Module) -> Option<u64> {
        let linked = match module.file_offset {
            Some(0) if module.size == 0 => self.first,
            None => self.text?,
            Some(offset) => self.code.iter().find_map(|&(address, (start, size))| {
                let meets = start & !(PAGE - 1) < offset.saturating_add(module.size.max(1))
                    && offset < start.saturating_add(size);
                meets.then(|| address.wrapping_add(offset).wrapping_sub(start))
            })?,
        };
        Some(module.address.wrapping_sub(linked))
    }
}

/// Reads a file whose first segment's page was mapped at `base`, or else where it was linked.
pub fn read(bytes: &Bytes, base: Option<u64>) -> Result<Elf, ElfError> {
    let file = parse(bytes)?;
    let elf = read_parsed(bytes, &file)?;
    let linked = Layout::of(&file)?.first & !(PAGE - 1);
    Ok(elf.moved(base.map_or(0, |base| base.wrapping_sub(linked))))
}

/// Reads `file`, which has these `bytes`, for where it was linked.
pub(super) fn read_parsed(bytes: &Bytes, file: &object::File) -> Result<Elf, ElfError> {
    match file.architecture() {
        Architecture::X86_64 | Architecture::X86_64_X32 | Architecture::I386 => {}
        other => return Err(ElfError::Foreign(other)),
    }
    let mut mappings = Vec::new();
    for segment in file.segments().filter(|segment| segment.permissions().executable()) {
        let code = bytes.slice_ref(segment.data()?);
        mappings.push(Mapping::new(segment.address(), code));
    }
    if mappings.is_empty() {
        return Err(ElfError::NoCode);
    }
    let all = file.symbols().chain(file.dynamic_symbols());
    let mut ranked: Vec<_> =
        all.filter_map(|it| Some((rank(&it), code_symbol(file, &it, 0)?))).collect();
    // Of several names for an address, the last counts.
    ranked.sort_by_key(|(rank, symbol)| Reverse((symbol.address, *rank)));
    let symbols = ranked.into_iter().rev().map(|(_, symbol)| symbol).collect();
    Ok(Elf { mappings, symbols, module: None, shift: 0 })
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
