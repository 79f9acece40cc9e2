//! Names for addresses.

use std::cmp::Reverse;
use std::fmt;
use std::sync::OnceLock;

use ptrail::capture::Scope;
use ptrail::cpu::AddressSpace;

use crate::output::printable;

/// How many symbols a lookup steps back over, to find one that encloses them.
const NESTING: usize = 16;

/// How many processes or times with symbols at the same addresses a lookup allows for.
const SETTINGS: usize = 256;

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
        Err(_) if name.starts_with("_Z") => cpp_demangle::Symbol::new(name).ok()?.demangle().ok(),
        Err(_) => None,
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
pub struct Symbols(Vec<Symbol>);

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

    /// Adds symbols that give way to those at the same address.
    pub fn underlay(&mut self, symbols: Vec<Symbol>) {
        let preferred = std::mem::replace(&mut self.0, symbols);
        self.extend(preferred);
    }

    /// All of them.
    pub fn as_slice(&self) -> &[Symbol] {
        &self.0
    }
}

impl Extend<Symbol> for Symbols {
    fn extend<I: IntoIterator<Item = Symbol>>(&mut self, symbols: I) {
        self.0.extend(symbols);
        self.0.sort_by_key(|symbol| (symbol.address, !symbol.is_label));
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
    pub const fn is_empty(self) -> bool {
        self.symbols.0.is_empty()
    }

    /// As [`Symbols::locate`]. Where code has replaced other code, the later symbol counts.
    pub fn locate(self, address: u64) -> Option<Location<'a>> {
        let all = &self.symbols.0;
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
        Some(Location { name: symbol.name(), offset: address - symbol.address })
    }
}
