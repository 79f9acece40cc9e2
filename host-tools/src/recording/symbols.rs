//! Names for addresses.

use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, OnceLock};

use ptrail::capture::{self, Scope};
use ptrail::cpu::AddressSpace;
use ptrail_capture::Index;

use super::Binary;
use crate::message::printable;

/// How many symbols a lookup steps back over, to find one that encloses them.
const NESTING: usize = 16;

/// How many processes or times with symbols at the same addresses a lookup allows for.
const SETTINGS: usize = 256;

/// Each few bytes of a C++ name can double its length. Past this, it is shown as it is.
const LONGEST_DEMANGLED: usize = 1 << 16;

/// A named range of code.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// The address of the first byte.
    pub address: u64,
    /// The size in bytes. A label ends sooner if another symbol begins.
    pub size: u64,
    /// The name as the input has it. Show [`name`](Self::name) instead.
    pub raw_name: String,
    /// Where it is mapped.
    pub scope: Scope,
    /// The TSC from which it holds, or zero.
    pub from: u64,
    is_label: bool,
    name: OnceLock<String>,
}

impl Symbol {
    /// A symbol of known size.
    pub fn new(address: u64, size: u64, raw_name: String) -> Self {
        Self {
            address,
            size,
            raw_name,
            scope: Scope::ALL,
            from: 0,
            is_label: false,
            name: OnceLock::new(),
        }
    }

    /// A symbol that reaches up to the next one, but no further than `limit` bytes.
    pub fn label(address: u64, limit: u64, raw_name: String) -> Self {
        Self { is_label: true, ..Self::new(address, limit, raw_name) }
    }

    /// The size, unless it is a label.
    pub fn known_size(&self) -> Option<u64> {
        (!self.is_label).then_some(self.size)
    }

    /// The name, demangled and free of control characters.
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| shown_name(&self.raw_name))
    }
}

/// A function's name from an input file, demangled and free of control characters.
pub fn shown_name(raw: &str) -> String {
    printable(demangle(raw).as_deref().unwrap_or(raw))
}

fn demangle(name: &str) -> Option<String> {
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => Some(format!("{rust:#}")),
        // Without the prefix, the C++ demangler would take a C function `f` for the type `float`.
        Err(_) if name.starts_with("_Z") => {
            let (symbol, mut shown) = (cpp_demangle::Symbol::new(name).ok()?, Bounded::default());
            symbol.structured_demangle(&mut shown, &Default::default()).ok().map(|()| shown.0)
        }
        Err(_) => None,
    }
}

/// Text that takes no more than [`LONGEST_DEMANGLED`] bytes.
#[derive(Default)]
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_DEMANGLED { Err(fmt::Error) } else { Ok(()) }
    }
}

/// An address as a symbol and an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location<'a> {
    /// The symbol's [`name`](Symbol::name).
    pub name: &'a str,
    /// How far into the symbol the address is.
    pub offset: u64,
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => f.write_str(self.name),
            offset => write!(f, "{}+{offset:#x}", self.name),
        }
    }
}

/// Symbols in order of address. Add to them with [`Extend`].
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    own: Vec<Symbol>,
    /// The symbols of whole files as they were linked, and where each file was.
    placed: Vec<(Binary, Arc<Symbols>)>,
    places: Index,
}

impl Symbols {
    /// The innermost symbol that holds `address`. Of several at one address, one of known size is
    /// preferred, and then the last one added.
    pub fn locate(&self, address: u64) -> Option<Location<'_>> {
        self.anywhere().locate(address)
    }

    /// All of them, whatever their process and time.
    pub const fn anywhere(&self) -> Names<'_> {
        Names { symbols: self, setting: None }
    }

    /// Adds the symbols of a file, at the addresses that it was linked for, wherever `binary` was.
    /// They are shared and not copied, and give way to those added singly.
    pub fn place(&mut self, linked: Arc<Self>, binary: &Binary) {
        let pid = binary.module.as_ref().and_then(|module| module.scope.pid);
        let size = binary.code.end.saturating_sub(binary.code.start);
        self.places.add(self.placed.len(), (pid, binary.code.start, size));
        self.placed.push((binary.clone(), linked));
    }

    /// All of them, as records.
    pub fn records(&self) -> impl Iterator<Item = capture::Symbol<'_>> {
        fn record(symbol: &Symbol) -> capture::Symbol<'_> {
            let Symbol { scope, from, address, raw_name: ref name, .. } = *symbol;
            capture::Symbol { scope, from, address, size: symbol.known_size().unwrap_or(0), name }
        }
        let placed = self.placed.iter().flat_map(|(binary, linked)| {
            let (scope, from) =
                binary.module.as_ref().map_or((Scope::ALL, 0), |m| (m.scope, m.from));
            let moved = linked.own.iter().map(record).map(move |symbol| {
                let address = symbol.address.wrapping_add(binary.shift);
                capture::Symbol { scope, from, address, ..symbol }
            });
            moved.filter(|symbol| binary.code.contains(&symbol.address))
        });
        placed.chain(self.own.iter().map(record))
    }

    /// Those that were added singly.
    pub fn as_slice(&self) -> &[Symbol] {
        &self.own
    }
}

impl Extend<Symbol> for Symbols {
    fn extend<I: IntoIterator<Item = Symbol>>(&mut self, symbols: I) {
        self.own.extend(symbols);
        self.own.sort_by_key(|symbol| (symbol.address, !symbol.is_label));
    }
}

/// The symbols that hold in one address space at one time.
#[derive(Clone, Copy, Debug)]
pub struct Names<'a> {
    symbols: &'a Symbols,
    setting: Option<(Option<u32>, AddressSpace, u64)>,
}

impl<'a> Names<'a> {
    /// Those of `space` in the process `pid` at the TSC `time`.
    #[must_use]
    pub const fn at(self, pid: Option<u32>, space: &AddressSpace, time: u64) -> Self {
        Self { setting: Some((pid, *space, time)), ..self }
    }

    /// Whether there are no symbols in any setting.
    pub fn is_empty(self) -> bool {
        self.symbols.own.is_empty() && self.symbols.placed.is_empty()
    }

    /// As [`Symbols::locate`]. Where code has replaced other code, the later symbol counts.
    pub fn locate(self, address: u64) -> Option<Location<'a>> {
        self.symbol(address).map(|(symbol, offset)| Location { name: symbol.name(), offset })
    }

    /// The symbol that [`locate`](Self::locate) names, and how far into it `address` is.
    pub fn symbol(self, address: u64) -> Option<(&'a Symbol, u64)> {
        self.locate_singly(address).or_else(|| {
            let (binary, linked) = self.file(address)?;
            linked.anywhere().symbol(address.wrapping_sub(binary.shift))
        })
    }

    /// The placed file that has `address`.
    fn file(self, address: u64) -> Option<&'a (Binary, Arc<Symbols>)> {
        let placed = &self.symbols.placed;
        let Some((pid, space, time)) = self.setting else {
            return placed.iter().find(|(binary, _)| binary.code.contains(&address));
        };
        let files = self.symbols.places.near(pid, address).into_iter().map(|at| &placed[at]);
        let holding = files.filter(|(binary, _)| binary.holds(pid, &space, time, address));
        holding.max_by_key(|(binary, _)| binary.module.as_ref().map(|module| module.from))
    }

    fn locate_singly(self, address: u64) -> Option<(&'a Symbol, u64)> {
        let all = &self.symbols.own;
        let before = &all[..all.partition_point(|symbol| symbol.address <= address)];
        let holds = |symbol: &&Symbol| {
            self.setting.is_none_or(|(pid, space, time)| {
                symbol.from <= time && symbol.scope.contains(pid, &space)
            })
        };
        let nearest = before.iter().rev().take(SETTINGS * NESTING).filter(holds).take(NESTING);
        let covering = nearest.enumerate().filter(|(distance, symbol)| {
            address - symbol.address < symbol.size && (*distance == 0 || !symbol.is_label)
        });
        let (_, symbol) = covering.min_by_key(|(_, symbol)| Reverse(symbol.from))?;
        Some((symbol, address - symbol.address))
    }
}
