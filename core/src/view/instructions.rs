//! Every instruction.

use super::Entry;
use crate::buffer::Trace;
use crate::flow::{self, Block, Decoder, Instruction, Item};
use crate::image::Code;

/// An instruction, and the block that it ran in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Executed {
    /// The instruction.
    pub instruction: Instruction,
    /// Its block, which has the mode and says whether it is speculative or inferred.
    pub block: Block,
    /// Whether it is the last of the block.
    pub ends_block: bool,
}

impl Executed {
    #[inline(always)]
    pub(super) fn next_of(block: &Block, rest: &mut flow::Instructions<'_>) -> Option<Self> {
        let instruction = rest.next()?;
        Some(Self { instruction, block: *block, ends_block: rest.is_empty() })
    }
}

/// Iterates over a decoder's instructions.
///
/// `for_each` and `fold` are several times as fast as a `for` loop, and as fast as a
/// [`Sink`](flow::Sink) that reads each block's [`Detail`](flow::Detail).
#[derive(Debug)]
pub struct Instructions<'d, 'a, T, C> {
    decoder: &'d mut Decoder<'a, T, C>,
    /// What is left of the decoder's last block.
    rest: flow::Instructions<'d>,
}

impl<'d, 'a, T: Trace, C: Code> Instructions<'d, 'a, T, C> {
    /// The instructions from the decoder's next block on.
    pub fn new(decoder: &'d mut Decoder<'a, T, C>) -> Self {
        Self { decoder, rest: flow::Instructions::NONE }
    }

    /// The decoder, for the time and the address space of the last instruction.
    pub const fn decoder(&self) -> &Decoder<'a, T, C> {
        self.decoder
    }
}

impl<T: Trace, C: Code> Iterator for Instructions<'_, '_, T, C> {
    type Item = Entry<Executed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<Executed>> {
        if self.rest.is_empty() {
            self.rest = match self.decoder.next()? {
                // SAFETY: the decoder is borrowed, and runs only when these have been read.
                Item::Block(_) => unsafe { self.decoder.detail().instructions.detach() },
                Item::Event(event) => return Some(Entry::Event(event)),
                Item::Gap(gap) => return Some(Entry::Gap(gap)),
            };
        }
        Executed::next_of(self.decoder.block(), &mut self.rest).map(Entry::Flow)
    }

    #[inline]
    fn fold<B, F: FnMut(B, Entry<Executed>) -> B>(self, start: B, mut step: F) -> B {
        let mut with = |value, item, rest: flow::Instructions<'_>| match item {
            Item::Block(block) => {
                let mut left = rest.size_hint().0;
                rest.fold(value, |value, instruction| {
                    left -= 1;
                    step(value, Entry::Flow(Executed { instruction, block, ends_block: left == 0 }))
                })
            }
            Item::Event(event) => step(value, Entry::Event(event)),
            Item::Gap(gap) => step(value, Entry::Gap(gap)),
        };
        let start = with(start, Item::Block(*self.decoder.block()), self.rest);
        self.decoder.fold_items(start, with)
    }
}
