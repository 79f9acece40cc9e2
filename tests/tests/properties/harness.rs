//! Decodes a case into a log, and compares logs with each other and with the truth.

use std::fmt::Debug;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::cpu::{AddressSpace, Errata, Mode};
use ptrail::event::Event;
use ptrail::flow::{Block, Config, Decoder, Detail, Gap, Instruction, Progress, Sink};
use ptrail::image::{Callback, Code};
use ptrail::packet::{self, Packet, SyncTo};
pub use ptrail_tests::arena;
use ptrail_tests::generator::{Case, Executed, Program, Recipe};
use ptrail_tracer::Overflows;

/// An arena that holds all of a generated program.
pub const ROOMY: usize = 1 << 18;
/// Far more work than any generated trace needs, so that a hang fails a test.
pub const PLENTY: Budget = Budget(50_000_000);

/// An item with all that the decoder says about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    Block { block: Block, instructions: Vec<Instruction>, time: Option<u64>, space: AddressSpace },
    Event(Event),
    Gap(Gap),
}

impl Seen {
    pub fn block(block: &Block, detail: Detail<'_>) -> Self {
        let instructions = detail.instructions.collect();
        Self::Block { block: *block, instructions, time: detail.time, space: *detail.space }
    }
}

/// A sink that keeps everything.
#[derive(Default)]
pub struct Log {
    pub items: Vec<Seen>,
    /// Whether to pause the decoder after each item.
    pub pauses: bool,
}

impl Log {
    fn keep(&mut self, item: Seen) -> ControlFlow<()> {
        assert!(self.items.len() < 500_000, "the decoder runs away: {item:x?}");
        self.items.push(item);
        if self.pauses { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Sink for Log {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.keep(Seen::block(block, detail))
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.keep(Seen::Event(*event))
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.keep(Seen::Gap(*gap))
    }
}

/// A case of `steps` steps. One in four has overflows.
pub fn eventful(seed: u64, steps: usize) -> Case {
    let mut recipe = Recipe { steps, ..Recipe::new(seed) };
    let overflows = Overflows { period: 200, steps: 15, skd010: seed % 8 == 7 };
    recipe.style.overflows = (seed % 4 == 3).then_some(overflows);
    recipe.build()
}

pub fn config(case: &Case) -> Config {
    case.config()
}

/// Copies as much of `bytes` as fits.
pub fn supply(bytes: &[u8], buffer: &mut [u8]) -> usize {
    let size = bytes.len().min(buffer.len());
    buffer[..size].copy_from_slice(&bytes[..size]);
    size
}

pub fn code(program: &Program) -> impl Code {
    Callback::new(|space: &AddressSpace, address, buffer: &mut [u8]| {
        supply(program.bytes_at(space.cr3, address), buffer)
    })
}

pub fn finish(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Vec<Seen> {
    let mut log = Log::default();
    assert_eq!(decoder.run(&mut log, &mut { PLENTY }), Progress::End);
    log.items
}

pub fn decode_with(size: usize, config: &Config, trace: impl Trace, code: impl Code) -> Vec<Seen> {
    finish(&mut Decoder::init(&mut arena(size), config, trace, code).unwrap())
}

/// Decodes `trace` as a trace of the case's program.
pub fn decode_from(case: &Case, trace: impl Trace) -> Vec<Seen> {
    decode_with(ROOMY, &config(case), trace, code(&case.program))
}

pub fn decode(case: &Case) -> Vec<Seen> {
    decode_from(case, &case.recording.trace[..])
}

/// A decoder at the start of the case's trace.
pub fn decoder<'a>(
    arena: &'a mut [MaybeUninit<u8>],
    case: &'a Case,
) -> Decoder<'a, &'a [u8], impl Code> {
    Decoder::init(arena, &config(case), &case.recording.trace[..], code(&case.program)).unwrap()
}

/// What both the decoder and the generator know of an instruction that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ran {
    pub instruction: Instruction,
    pub mode: Mode,
    pub speculative: bool,
}

/// The instructions that are not just inferred, each with the time of its block.
pub fn timed(log: &[Seen]) -> Vec<(Ran, Option<u64>)> {
    let mut flow = Vec::new();
    for item in log {
        if let Seen::Block { block, instructions, time, .. } = item
            && !block.inferred
        {
            let Block { mode, speculative, .. } = *block;
            let ran = |&instruction| (Ran { instruction, mode, speculative }, *time);
            flow.extend(instructions.iter().map(ran));
        }
    }
    flow
}

/// The instructions that are not just inferred.
pub fn proven(log: &[Seen]) -> Vec<Ran> {
    timed(log).into_iter().map(|(ran, _)| ran).collect()
}

pub fn truth(flow: &[Executed]) -> Vec<Ran> {
    let ran = |executed: &Executed| {
        let ptrail_tracer::Instruction { address: ip, length, class, target } =
            executed.instruction;
        let instruction = Instruction { ip, length, class, target };
        Ran { instruction, mode: executed.context.mode, speculative: executed.speculative }
    };
    flow.iter().map(ran).collect()
}

pub fn gaps(log: &[Seen]) -> Vec<Gap> {
    log.iter()
        .filter_map(|item| if let Seen::Gap(gap) = item { Some(*gap) } else { None })
        .collect()
}

pub fn events(log: &[Seen]) -> impl Iterator<Item = &Event> {
    log.iter().filter_map(|item| if let Seen::Event(event) = item { Some(event) } else { None })
}

/// The offset of each packet that equals `wanted`.
pub fn offsets_of(wanted: Packet, trace: &[u8]) -> Vec<u64> {
    let packets = packet::Decoder::new(trace, Errata::empty());
    packets.filter(|at| at.packet == Ok(wanted)).map(|at| at.offset).collect()
}

/// Like `assert_eq!`, but shows only the surroundings of the first difference.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(found: &[T], expected: &[T], what: impl Debug) {
    if found != expected {
        let index = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        panic!(
            "{what:?}: item {index} of {} differs\n   after {:x?}\n   found {:x?}\nexpected {:x?}",
            expected.len(),
            expected[..index].last(),
            found.get(index),
            expected.get(index),
        );
    }
}

/// Decodes the case from the PSB at `offset` on.
pub fn decode_from_psb(case: &Case, offset: u64) -> Vec<Seen> {
    let mut arena = arena(ROOMY);
    let mut decoder = decoder(&mut arena, case);
    assert_eq!(Budget::finish(|budget| decoder.sync(SyncTo::Offset(offset), budget)), Some(offset));
    finish(&mut decoder)
}
