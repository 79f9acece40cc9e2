//! Every instruction.

use super::Entry;
use crate::buffer::Trace;
use crate::flow::{Block, Bookmark, Decoder, Instruction, Item};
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

/// Iterates over a decoder's instructions.
///
/// A [`Sink`](crate::flow::Sink) gets the same, faster, from each block's
/// [`Detail`](crate::flow::Detail).
#[derive(Debug)]
pub struct Instructions<'d, 'a, T, C> {
    decoder: &'d mut Decoder<'a, T, C>,
    block: Option<(Block, Bookmark)>,
}

impl<'d, 'a, T: Trace, C: Code> Instructions<'d, 'a, T, C> {
    /// The instructions from the decoder's next block on.
    pub const fn new(decoder: &'d mut Decoder<'a, T, C>) -> Self {
        Self { decoder, block: None }
    }

    /// The decoder, for the time and the address space of the last instruction.
    pub const fn decoder(&self) -> &Decoder<'a, T, C> {
        self.decoder
    }
}

impl<T: Trace, C: Code> Iterator for Instructions<'_, '_, T, C> {
    type Item = Entry<Executed>;

    #[inline]
    fn next(&mut self) -> Option<Entry<Executed>> {
        let (block, mut rest) = match self.block {
            Some((block, mark)) => (block, self.decoder.detail().instructions.resume(mark)),
            None => match self.decoder.next()? {
                Item::Block(block) => (block, self.decoder.detail().instructions),
                Item::Event(event) => return Some(Entry::Event(event)),
                Item::Gap(gap) => return Some(Entry::Gap(gap)),
            },
        };
        let instruction = rest.next()?;
        let ends_block = rest.is_empty();
        self.block = (!ends_block).then(|| (block, rest.bookmark()));
        Some(Entry::Flow(Executed { instruction, block, ends_block }))
    }
}
