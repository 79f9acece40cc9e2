//! All that a decoder says, kept for a comparison.

use std::fmt::Debug;
use std::ops::ControlFlow;
use std::task::Poll;

use ptrail::Budget;
use ptrail::cpu::AddressSpace;
use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Instruction, Item, Progress, Sink};

use crate::{Decoder, finish};

/// An item with its details.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are the decoder's items")]
pub enum Seen {
    Block { block: Block, instructions: Vec<Instruction>, time: Option<u64>, space: AddressSpace },
    Event(Event),
    Gap(Gap),
}

/// A sink that keeps every item, and checks that each block agrees with its instructions.
#[derive(Debug, Default)]
pub struct Log {
    /// The items, oldest first.
    pub items: Vec<Seen>,
}

impl Log {
    /// Whether it has so many items that the input is not worth more time.
    pub fn is_full(&self) -> bool {
        self.items.len() >= 10_000
    }

    /// Has the rest of the items pushed, with `slice` of budget for each call.
    pub fn push_all(&mut self, decoder: &mut Decoder, slice: u64) {
        finish(slice, |budget| match self.push(decoder, budget) {
            Progress::OutOfBudget => Poll::Pending,
            _ => Poll::Ready(()),
        });
    }

    /// Has items pushed for as long as the budget lasts.
    pub fn push(&mut self, decoder: &mut Decoder, budget: &mut Budget) -> Progress {
        decoder.run(self, budget)
    }

    /// Pulls an item, and says whether there was one and there is room for another.
    pub fn pull(&mut self, decoder: &mut Decoder, slice: u64) -> bool {
        let flow = match finish(slice, |budget| decoder.poll_next(budget)) {
            Some(Item::Block(block)) => self.block(&block, decoder.detail()),
            Some(Item::Event(event)) => self.event(&event),
            Some(Item::Gap(gap)) => self.gap(&gap),
            None => ControlFlow::Break(()),
        };
        flow.is_continue()
    }

    fn keep(&mut self, item: Seen) -> ControlFlow<()> {
        self.items.push(item);
        if self.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Sink for Log {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let instructions: Vec<_> = detail.instructions.collect();
        let (first, last) = (instructions[0], instructions[instructions.len() - 1]);
        assert_eq!(
            (first.ip, last.ip, last.class, instructions.len()),
            (block.ip, block.last_ip, block.class, block.count as usize),
            "{block:x?} is not {instructions:x?}"
        );
        let (time, space) = (detail.time, *detail.space);
        self.keep(Seen::Block { block: *block, instructions, time, space })
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.keep(Seen::Event(*event))
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.keep(Seen::Gap(*gap))
    }
}

/// Like `assert_eq!`, but shows only the surroundings of the first difference.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(found: &[T], expected: &[T], what: &str) {
    let index = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
    assert!(
        index == found.len().max(expected.len()),
        "{what}: item {index} differs\n   after {:x?}\n   found {:x?}\nexpected {:x?}",
        &expected[index.saturating_sub(3)..index],
        found.get(index),
        expected.get(index),
    );
}
