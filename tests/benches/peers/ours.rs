//! ptrail's side of each measurement.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::flow::{Block, Config, Decoder, Detail, Gap, Item, Progress, Sink};
use ptrail::image::{Code, Sections};
use ptrail::view::{Entry, Executed, Instructions};

use crate::Tally;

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

struct EveryBlock(Tally);

impl Sink for EveryBlock {
    #[inline]
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        if !block.inferred {
            self.0.add(block.ip, block.count);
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

pub fn init<'a, T: Trace>(
    arena: &'a mut [MaybeUninit<u8>],
    config: &Config,
    trace: T,
    code: Sections<'a>,
) -> Decoder<'a, T, Sections<'a>> {
    Decoder::init(arena, config, trace, code).unwrap()
}

#[inline(never)]
pub fn pushed_blocks(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Tally {
    let mut sink = EveryBlock(Tally::default());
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
