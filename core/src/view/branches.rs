//! The branches that were taken.

use super::{Entry, Instructions};
use crate::buffer::Trace;
use crate::flow::{self, Block, Decoder, Instruction};
use crate::image::Code;
use crate::x86::Class;

/// A branch instruction that was taken. Interrupts and the like are events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Branch {
    /// The address of the instruction.
    pub from: u64,
    /// Where it went, if that is known.
    pub to: Option<u64>,
    /// Its class.
    pub class: Class,
    /// Whether it ran in a transaction.
    pub speculative: bool,
    /// Whether no packet proves that it ran.
    pub inferred: bool,
}

impl Branch {
    /// The taken branches among the instructions of `block`, for a [`Sink`](flow::Sink).
    #[inline]
    pub fn in_block(
        block: &Block,
        mut instructions: flow::Instructions<'_>,
    ) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let instruction = instructions.next()?;
            Some(Self::of(&instruction, block, instructions.is_empty()))
        })
        .flatten()
    }

    #[inline]
    fn of(instruction: &Instruction, block: &Block, ends_block: bool) -> Option<Self> {
        let (taken, to) = if ends_block {
            (block.taken, block.next)
        } else {
            (instruction.class.is_branch(), instruction.target)
        };
        let Block { speculative, inferred, .. } = *block;
        taken.then_some(Self {
            from: instruction.ip,
            to,
            class: instruction.class,
            speculative,
            inferred,
        })
    }
}

/// Iterates over a decoder's taken branches.
#[derive(Debug)]
pub struct Branches<'d, 'a, T, C>(Instructions<'d, 'a, T, C>);

impl<'d, 'a, T: Trace, C: Code> Branches<'d, 'a, T, C> {
    /// The branches from the decoder's next block on.
    pub const fn new(decoder: &'d mut Decoder<'a, T, C>) -> Self {
        Self(Instructions::new(decoder))
    }

    /// The decoder, for the time and the address space of the last branch.
    pub const fn decoder(&self) -> &Decoder<'a, T, C> {
        self.0.decoder()
    }
}

impl<T: Trace, C: Code> Iterator for Branches<'_, '_, T, C> {
    type Item = Entry<Branch>;

    #[inline]
    fn next(&mut self) -> Option<Entry<Branch>> {
        self.0.find_map(|entry| match entry {
            Entry::Flow(ran) => {
                Branch::of(&ran.instruction, &ran.block, ran.ends_block).map(Entry::Flow)
            }
            Entry::Event(event) => Some(Entry::Event(event)),
            Entry::Gap(gap) => Some(Entry::Gap(gap)),
        })
    }
}
