//! Disassembly, and a cache of what was printed for each address.

use std::hash::Hash;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::flow::Instruction;
use ptrail::image::{Code, Section, Sections};
use rustc_hash::FxHashMap;

use crate::recording::Symbols;

/// The code and symbols that a format shows.
pub struct Listing<'a> {
    /// The symbols.
    pub symbols: &'a Symbols,
    code: Sections<'a>,
    /// Made on first use, because its tables take longer to build than a short trace to decode.
    formatter: Option<IntelFormatter>,
    contexts: FxHashMap<(AddressSpace, Mode), usize>,
}

impl<'a> Listing<'a> {
    /// The listing of this code.
    pub fn new(sections: &'a [Section<'a>], symbols: &'a Symbols) -> Self {
        let code = Sections::new(sections);
        Self { symbols, code, formatter: None, contexts: FxHashMap::default() }
    }

    /// A number that is the same wherever an address means the same instruction.
    pub fn context(&mut self, space: &AddressSpace, mode: Mode) -> usize {
        let next = self.contexts.len();
        *self.contexts.entry((self.code.canonical(space), mode)).or_insert(next)
    }

    /// The instruction in Intel syntax, or as bytes if iced-x86 does not know it.
    pub fn disassemble(&mut self, at: &Instruction, space: &AddressSpace, mode: Mode) -> String {
        // An instruction can straddle two sections.
        let bytes: Vec<u8> = (0..at.length.into())
            .map_while(|index| self.code.bytes(space, at.ip.wrapping_add(index)).first().copied())
            .collect();
        let decoded = Decoder::with_ip(mode.bits(), &bytes, at.ip, DecoderOptions::NONE).decode();
        if decoded.is_invalid() || decoded.len() != bytes.len() {
            let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
            return format!("db {}", bytes.join(", "));
        }
        let mut text = String::new();
        self.formatter.get_or_insert_with(formatter).format(&decoded, &mut text);
        text
    }
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    formatter
}

/// Output that is rendered once for each key, because a trace passes the same code again and again.
#[derive(Debug, Default)]
pub(super) struct Rendered<K> {
    places: FxHashMap<K, Range<usize>>,
    bytes: Vec<u8>,
}

impl<K: Hash + Eq> Rendered<K> {
    /// Past this many bytes the cache starts afresh.
    const LIMIT: usize = 64 << 20;

    /// What `render` appends for `key`.
    #[inline]
    pub fn get(&mut self, key: K, render: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        if self.bytes.len() > Self::LIMIT {
            self.places.clear();
            self.bytes.clear();
        }
        let place = self.places.entry(key).or_insert_with(|| {
            let start = self.bytes.len();
            render(&mut self.bytes);
            start..self.bytes.len()
        });
        &self.bytes[place.clone()]
    }
}
