//! The branches that were taken.

use super::{Entry, Executed, Instructions};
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
        core::iter::from_fn(move || Executed::next_of(block, &mut instructions))
            .filter_map(Self::of)
    }

    #[inline(always)]
    fn of(Executed { instruction, block, ends_block }: Executed) -> Option<Self> {
        let (taken, to) = if ends_block {
            (block.taken, block.next)
        } else {
            (instruction.class.is_branch(), instruction.target)
        };
        let Block { speculative, inferred, .. } = block;
        let Instruction { ip: from, class, .. } = instruction;
        taken.then_some(Self { from, to, class, speculative, inferred })
    }
}

#[inline(always)]
fn keep_branch(entry: Entry<Executed>) -> Option<Entry<Branch>> {
    match entry {
        Entry::Flow(ran) => Branch::of(ran).map(Entry::Flow),
        Entry::Event(event) => Some(Entry::Event(event)),
        Entry::Gap(gap) => Some(Entry::Gap(gap)),
    }
}

/// Iterates over a decoder's taken branches.
#[derive(Debug)]
pub struct Branches<'d, 'a, T, C>(Instructions<'d, 'a, T, C>);

impl<'d, 'a, T: Trace, C: Code> Branches<'d, 'a, T, C> {
    /// The branches from the decoder's next block on.
    pub fn new(decoder: &'d mut Decoder<'a, T, C>) -> Self {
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
        self.0.find_map(keep_branch)
    }

    #[inline]
    fn fold<B, F: FnMut(B, Entry<Branch>) -> B>(self, start: B, step: F) -> B {
        self.0.filter_map(keep_branch).fold(start, step)
    }
}
