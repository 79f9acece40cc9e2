//! A thread's history in little memory.
//!
//! Each different block or event is a *word* of a dictionary, and the history is a list of
//! *tokens*. A word remembers the first two that followed it, so most tokens are one byte: two bits
//! for which word comes next, and six for the ticks since the last. The tokens are in chunks, and
//! each chunk can be read alone.

use ptrail::cpu::Mode;
use ptrail::event::Kind;
use ptrail::flow::{Gap, Instruction};
use ptrail::x86::Class;
use serde::Deserialize;

use super::Cursor;

/// A token's low bits: 0 and 1 choose a successor, and this says that a word's number follows.
pub(super) const SPELLED_OUT: u8 = 2;
/// A token's high bits: the ticks, or that a signed number of them follows, or that there is no time.
pub(super) const MORE_TICKS: u8 = 62;
pub(super) const NO_TIME: u8 = 63;

pub(super) const MODES: [Mode; 3] = [Mode::Bits16, Mode::Bits32, Mode::Bits64];

/// One thing that a thread did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// What it was.
    pub what: What,
    /// How many instructions came before it.
    pub number: u64,
    /// The TSC.
    pub time: Option<u64>,
    /// The CPU, if the trace is one's.
    pub core: Option<u32>,
}

/// What a [`Step`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum What {
    /// An instruction ran. The rest is as in its [`Block`](ptrail::flow::Block).
    Instruction { instruction: Instruction, mode: Mode, speculative: bool, inferred: bool },
    /// Something else happened. What a PSB only restates is left out.
    Event { kind: Kind, ip: Option<u64> },
    /// A part of the history is missing.
    Gap(Gap),
}

impl Step {
    /// The address, if it is an instruction.
    pub const fn ip(&self) -> Option<u64> {
        match self.what {
            What::Instruction { instruction, .. } => Some(instruction.ip),
            _ => None,
        }
    }
}

/// The start of a word. The instructions of a block follow it: a byte of class and length each,
/// and for a direct branch the distance to its target.
#[derive(serde::Serialize, Deserialize)]
pub(super) enum Head {
    Block {
        ip: u64,
        count: u32,
        mode: u8,
        speculative: bool,
        inferred: bool,
    },
    /// The place of an event or a gap in their list.
    Other(u32),
    /// What follows ran on this CPU.
    Core(Option<u32>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Word {
    /// Where it begins in the dictionary.
    pub start: u32,
    pub successors: [u32; 2],
}

/// How things stand before a chunk's first token.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Chunk {
    pub start: usize,
    pub instructions: u64,
    /// The last time that there was.
    pub time: u64,
    pub core: Option<u32>,
}

/// All that a thread did.
#[derive(Debug, Default)]
pub struct History {
    pub(super) dictionary: Vec<u8>,
    pub(super) words: Vec<Word>,
    pub(super) others: Vec<What>,
    pub(super) tokens: Vec<u8>,
    pub(super) chunks: Vec<Chunk>,
    pub(super) instructions: u64,
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).expect("the builder wrote it");
    value
}

impl History {
    /// How many instructions there are, with those that are only inferred.
    pub const fn instructions(&self) -> u64 {
        self.instructions
    }

    /// How many bytes of memory it takes.
    pub fn size(&self) -> usize {
        const fn held<T>(list: &Vec<T>) -> usize {
            list.capacity() * size_of::<T>()
        }
        let Self { dictionary, words, others, tokens, chunks, .. } = self;
        size_of::<Self>()
            + held(dictionary)
            + held(words)
            + held(others)
            + held(tokens)
            + held(chunks)
    }

    /// A cursor before the first step.
    pub const fn cursor(&self) -> Cursor<'_> {
        Cursor::new(self)
    }

    /// Appends the steps of the chunk with this `number`.
    pub(super) fn expand(&self, number: usize, steps: &mut Vec<Step>) {
        let Chunk { start, instructions, time: mut ticks, mut core } = self.chunks[number];
        let end = self.chunks.get(number + 1).map_or(self.tokens.len(), |next| next.start);
        let (mut tokens, mut word, mut number) = (&self.tokens[start..end], 0, instructions);
        while let Some(token) = tokens.split_off_first() {
            word = match token & 3 {
                SPELLED_OUT => take(&mut tokens),
                which => self.words[word as usize].successors[usize::from(which)],
            };
            ticks = ticks.wrapping_add_signed(match token >> 2 {
                NO_TIME => 0,
                MORE_TICKS => take(&mut tokens),
                few => few.into(),
            });
            let time = (token >> 2 != NO_TIME).then_some(ticks);
            let bytes = &mut &self.dictionary[self.words[word as usize].start as usize..];
            match take(bytes) {
                Head::Core(next) => core = next,
                Head::Other(at) => {
                    steps.push(Step { what: self.others[at as usize], number, time, core })
                }
                Head::Block { mut ip, count, mode, speculative, inferred } => {
                    for _ in 0..count {
                        let step: u8 = take(bytes);
                        let class = Class::from_nibble(step >> 4);
                        let target =
                            class.has_target().then(|| ip.wrapping_add_signed(take(bytes)));
                        let instruction = Instruction { ip, length: step & 15, class, target };
                        let mode = MODES[usize::from(mode)];
                        let what = What::Instruction { instruction, mode, speculative, inferred };
                        steps.push(Step { what, number, time, core });
                        (ip, number) = (target.unwrap_or(instruction.end()), number + 1);
                    }
                }
            }
        }
    }
}
