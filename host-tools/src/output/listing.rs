//! Disassembly, and caches of what was printed for each address.

use std::hash::Hash;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::flow::{Block, Detail, Instruction};
use ptrail::image::{Code as _, Section, Travel};
use rustc_hash::FxHashMap;

use crate::recording::{Code, Names, Recording, instruction_bytes};

/// The code and symbols that a format shows.
pub struct Listing<'a> {
    /// The symbols.
    pub symbols: Names<'a>,
    /// A number for the process, the address space and the state of the code. What is printed for an
    /// address depends on it.
    pub setting: u32,
    settings: Numbers<(Option<u32>, AddressSpace, usize)>,
    recording: &'a Recording,
    sections: &'a [Section<'a>],
    pid: Option<u32>,
    pub(super) space: AddressSpace,
    code: Code<'a>,
    /// The times for which `code` is right.
    valid: Range<u64>,
    /// Made on first use, because its tables take longer to build than a short trace to decode.
    formatter: Option<IntelFormatter>,
}

impl<'a> Listing<'a> {
    /// The listing of a recording, given the sections of its image.
    pub fn new(recording: &'a Recording, sections: &'a [Section<'a>]) -> Self {
        Self {
            symbols: recording.symbols.anywhere(),
            setting: 0,
            settings: Numbers::default(),
            recording,
            sections,
            pid: None,
            space: AddressSpace::default(),
            code: recording.image.code(sections, None),
            valid: 0..0,
            formatter: None,
        }
    }

    /// Turns to the code and the symbols of a block of the process `pid`.
    pub fn enter(&mut self, pid: Option<u32>, detail: &Detail<'_>) {
        self.turn_to(pid, detail.space, detail.time);
    }

    /// Turns to the process `pid` at the TSC `time`, and stays in the address space.
    pub fn turn_in_place(&mut self, pid: Option<u32>, time: Option<u64>) {
        self.turn_to(pid, &{ self.space }, time);
    }

    /// Turns to the code and the symbols of `space` in the process `pid` at the TSC `time`.
    pub fn turn_to(&mut self, pid: Option<u32>, space: &AddressSpace, time: Option<u64>) {
        if std::mem::replace(&mut self.pid, pid) != pid {
            (self.code, self.valid) = (self.recording.image.code(self.sections, pid), 0..0);
        }
        let time = time.unwrap_or(u64::MAX);
        while !self.valid.contains(&time) {
            if let Travel::Arrived(times) = self.code.travel(time) {
                self.valid = times;
                break;
            }
        }
        self.setting = self.settings.of((pid, self.code.canonical(space), self.code.epoch()));
        (self.symbols, self.space) = (self.symbols.at(pid, space, time), *space);
    }

    /// The byte of code at `address`.
    pub fn byte(&mut self, space: &AddressSpace, address: u64) -> Option<u8> {
        let mut byte = [0];
        (self.code.read(space, address, &mut byte) == 1).then_some(byte[0])
    }

    /// The instruction in Intel syntax, or as bytes if iced-x86 does not know it.
    pub fn disassemble(&mut self, at: &Instruction, space: &AddressSpace, mode: Mode) -> String {
        let mut bytes = instruction_bytes(&mut self.code, space, at.ip);
        bytes.truncate(at.length.into());
        let decoded = Decoder::with_ip(mode.bits(), &bytes, at.ip, DecoderOptions::NONE).decode();
        if decoded.is_invalid() || decoded.len() != bytes.len() {
            let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
            return format!("db {}", bytes.join(", "));
        }
        self.format(&decoded)
    }

    /// The instruction at `ip` in Intel syntax, if there is one that iced-x86 knows.
    pub fn disassemble_at(&mut self, ip: u64, space: &AddressSpace, mode: Mode) -> Option<String> {
        let bytes = instruction_bytes(&mut self.code, space, ip);
        let decoded = Decoder::with_ip(mode.bits(), &bytes, ip, DecoderOptions::NONE).decode();
        (!decoded.is_invalid()).then(|| self.format(&decoded))
    }

    fn format(&mut self, instruction: &iced_x86::Instruction) -> String {
        let mut text = String::new();
        self.formatter.get_or_insert_with(formatter).format(instruction, &mut text);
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
#[derive(Debug)]
pub(crate) struct Rendered<K> {
    places: FxHashMap<K, (u32, u32)>,
    bytes: Vec<u8>,
}

impl<K> Default for Rendered<K> {
    fn default() -> Self {
        Self { places: FxHashMap::default(), bytes: Vec::new() }
    }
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
        let (start, end) = match self.places.get(&key) {
            Some(place) => *place,
            None => self.add(key, render),
        };
        &self.bytes[start as usize..end as usize]
    }

    #[cold]
    fn add(&mut self, key: K, render: impl FnOnce(&mut Vec<u8>)) -> (u32, u32) {
        let start = self.bytes.len() as u32;
        render(&mut self.bytes);
        *self.places.entry(key).or_insert((start, self.bytes.len() as u32))
    }
}

/// The line of each instruction of a block, which costs one look-up however long the block is.
#[derive(Debug, Default)]
pub(super) struct RenderedBlocks {
    /// By context, address and count. Each line is preceded by its length.
    blocks: Rendered<(u32, u64, u32)>,
    /// A number for each setting in which an address means one instruction.
    contexts: Numbers<(u32, AddressSpace, Mode)>,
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
        let context =
            self.contexts.of((listing.setting, listing.code.canonical(detail.space), block.mode));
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
}

/// Gives each different key a number, and the last one again at little cost.
#[derive(Debug, Default)]
struct Numbers<K> {
    all: FxHashMap<K, u32>,
    last: Option<(K, u32)>,
}

impl<K: Copy + Eq + Hash> Numbers<K> {
    #[inline]
    fn of(&mut self, key: K) -> u32 {
        match self.last {
            Some((last, number)) if last == key => number,
            _ => {
                let next = self.all.len() as u32;
                let number = *self.all.entry(key).or_insert(next);
                self.last = Some((key, number));
                number
            }
        }
    }
}
