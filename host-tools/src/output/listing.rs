//! Disassembly, and caches of what was printed for each address.

use std::hash::Hash;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::flow::{Block, Detail, Instruction};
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
}

impl<'a> Listing<'a> {
    /// The listing of this code.
    pub fn new(sections: &'a [Section<'a>], symbols: &'a Symbols) -> Self {
        Self { symbols, code: Sections::new(sections), formatter: None }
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

/// The line of each instruction of a block, which costs one look-up however long the block is.
#[derive(Debug, Default)]
pub(super) struct RenderedBlocks {
    /// By context, address and count. Each line is preceded by its length.
    blocks: Rendered<(u32, u64, u32)>,
    /// A number for each setting in which an address means one instruction.
    contexts: FxHashMap<(AddressSpace, Mode), u32>,
    last_context: Option<((AddressSpace, Mode), u32)>,
}

impl RenderedBlocks {
    /// What `render` appends for each instruction of `block`.
    #[inline]
    pub fn lines(
        &mut self,
        listing: &mut Listing<'_>,
        block: &Block,
        detail: Detail<'_>,
        mut render: impl FnMut(&mut Vec<u8>, &mut Listing<'_>, &Instruction),
    ) -> impl Iterator<Item = &[u8]> {
        let context = self.context((listing.code.canonical(detail.space), block.mode));
        let mut rest = self.blocks.get((context, block.ip, block.count), |lines| {
            let mut line = Vec::new();
            for instruction in detail.instructions {
                render(&mut line, listing, &instruction);
                lines.extend(line.len().to_ne_bytes());
                lines.append(&mut line);
            }
        });
        std::iter::from_fn(move || {
            let (length, line);
            (length, rest) = rest.split_first_chunk()?;
            (line, rest) = rest.split_at(usize::from_ne_bytes(*length));
            Some(line)
        })
    }

    #[inline]
    fn context(&mut self, setting: (AddressSpace, Mode)) -> u32 {
        match self.last_context {
            Some((last, number)) if last == setting => number,
            _ => {
                let next = self.contexts.len() as u32;
                let number = *self.contexts.entry(setting).or_insert(next);
                self.last_context = Some((setting, number));
                number
            }
        }
    }
}
