//! A whole trace as records.

use core::task::{Poll, ready};

use super::narrator::Narrator;
use super::{Feed, Guest, Record, Unit};
use crate::Budget;
use crate::buffer::Trace;
use crate::flow::{Block, Decoder, Item};
use crate::image::Code;

/// Iterates over a decoder's history as [`Record`]s: with VM entries and exits, and in the host's
/// time. Nothing is folded.
#[derive(Debug)]
pub struct Records<'d, 'a, T, C> {
    decoder: &'d mut Decoder<'a, T, C>,
    narrator: Narrator<'d>,
    /// The block being told, and the index of its next part.
    block: Option<(Block, usize)>,
    /// Whether the narrator's record is still to be taken.
    fresh: bool,
    ended: bool,
}

impl<'d, 'a, T: Trace, C: Code> Records<'d, 'a, T, C> {
    /// The records from the decoder's next item on.
    pub const fn new(decoder: &'d mut Decoder<'a, T, C>, unit: Unit, guests: &'d [Guest]) -> Self {
        let mut narrator = Narrator::new(unit, guests);
        narrator.begin(decoder.address_space());
        Self { decoder, narrator, block: None, fresh: false, ended: false }
    }
}

impl<T: Trace, C: Code> Feed for Records<'_, '_, T, C> {
    fn prepare(&mut self, budget: &mut Budget) -> Poll<()> {
        while !self.fresh && !self.ended {
            if let Some((block, index)) = &mut self.block {
                self.fresh = self.narrator.block(*index, block, &self.decoder.detail());
                *index += 1;
                if self.fresh {
                    break;
                }
                self.block = None;
            }
            match ready!(self.decoder.poll_next(budget)) {
                Some(Item::Block(block)) => self.block = Some((block, 0)),
                Some(Item::Event(event)) => self.fresh = self.narrator.event(&event),
                Some(Item::Gap(gap)) => {
                    self.narrator.gap(&gap);
                    self.fresh = true;
                }
                None => {
                    self.fresh = self.narrator.end(self.decoder.ip());
                    self.ended = true;
                }
            }
        }
        Poll::Ready(())
    }

    fn peek(&self) -> Option<&Record> {
        self.fresh.then_some(&self.narrator.record)
    }

    fn advance(&mut self) {
        self.fresh = false;
    }
}

impl<T: Trace, C: Code> Iterator for Records<'_, '_, T, C> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        Budget::finish(|budget| self.prepare(budget));
        let record = self.peek().copied();
        self.advance();
        record
    }
}
