//! What a user's loop does with each of ptrail's interfaces.

use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::flow::{Block, Decoder, Detail, Gap, Item, Progress, Sink};
use ptrail::image::Code;
use ptrail::view::{Branches, Entry, Executed, Instructions};

use crate::timing::Tally;

impl Tally {
    #[inline]
    fn add_proven(&mut self, entry: &Entry<Executed>) {
        if let Entry::Flow(ran) = entry
            && !ran.block.inferred
        {
            self.add(ran.instruction.ip, 1);
        }
    }
}

struct EveryBlock<const TIMED: bool>(Tally);

impl<const TIMED: bool> Sink for EveryBlock<TIMED> {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if !block.inferred {
            let time = detail.time.filter(|_| TIMED).unwrap_or(0);
            self.0.add(block.ip.wrapping_add(time), block.count);
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

struct EveryInstruction(Tally);

impl Sink for EveryInstruction {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if !block.inferred {
            detail.instructions.for_each(|instruction| self.0.add(instruction.ip, 1));
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

#[inline(never)]
pub fn pushed_blocks<const TIMED: bool>(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Tally {
    let mut sink = EveryBlock::<TIMED>(Tally::default());
    assert_eq!(decoder.run(&mut sink, &mut Budget::unlimited()), Progress::End);
    sink.0
}

#[inline(never)]
pub fn pushed_instructions(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Tally {
    let mut sink = EveryInstruction(Tally::default());
    assert_eq!(decoder.run(&mut sink, &mut Budget::unlimited()), Progress::End);
    sink.0
}

#[inline(never)]
pub fn pulled_blocks(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Tally {
    let mut tally = Tally::default();
    for item in decoder {
        if let Item::Block(block @ Block { inferred: false, .. }) = item {
            tally.add(block.ip, block.count);
        }
    }
    tally
}

#[inline(never)]
pub fn folded_instructions(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Tally {
    let mut tally = Tally::default();
    Instructions::new(decoder).for_each(|entry| tally.add_proven(&entry));
    tally
}

#[inline(never)]
pub fn pulled_instructions(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Tally {
    let mut tally = Tally::default();
    for entry in Instructions::new(decoder) {
        tally.add_proven(&entry);
    }
    tally
}

#[inline(never)]
pub fn branches(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Tally {
    let mut tally = Tally::default();
    Branches::new(decoder).for_each(|entry| {
        if let Entry::Flow(branch) = entry {
            tally.add(branch.from, 1);
        }
    });
    tally
}
