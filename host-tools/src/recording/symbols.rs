//! Names for addresses.

use std::fmt;
use std::sync::OnceLock;

use crate::output::printable;

/// How many symbols a lookup steps back over, to find one that encloses them.
const NESTING: usize = 16;

/// A named range of code.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// The address of the first byte.
    pub address: u64,
    /// The size in bytes. A label ends sooner if another symbol begins.
    pub size: u64,
    /// The name as the input has it. Show [`name`](Self::name) instead.
    pub raw_name: String,
    is_label: bool,
    name: OnceLock<String>,
}

impl Symbol {
    /// A symbol of known size.
    pub fn new(address: u64, size: u64, raw_name: String) -> Self {
        Self { address, size, raw_name, is_label: false, name: OnceLock::new() }
    }

    /// A symbol that reaches up to the next one, but no further than `limit` bytes.
    pub fn label(address: u64, limit: u64, raw_name: String) -> Self {
        Self { is_label: true, ..Self::new(address, limit, raw_name) }
    }

    /// The name, demangled and free of control characters.
    pub fn name(&self) -> &str {
        self.name
            .get_or_init(|| printable(demangle(&self.raw_name).as_ref().unwrap_or(&self.raw_name)))
    }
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
        let before = &self.0[..self.0.partition_point(|symbol| symbol.address <= address)];
        before.iter().rev().take(NESTING).enumerate().find_map(|(distance, symbol)| {
            let offset = address - symbol.address;
            (offset < symbol.size && (distance == 0 || !symbol.is_label))
                .then(|| Location { name: symbol.name(), offset })
        })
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
