//! Exporting a case as a target does, and replaying the result as a host does.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::capture::{Exporter, Kept, Live, Options, Stream, Subject, Writer};
use ptrail::cpu::AddressSpace;
use ptrail::flow::{Block, Decoder, Detail, Gap, Sink};
use ptrail::image::{Callback, Code};
use ptrail_capture::{Loaded, Timeline};
pub use ptrail_tests::arena;
use ptrail_tests::generator::{Case, Recipe};
use ptrail_tracer::Overflows;

pub const ROOMY: usize = 1 << 19;

/// A case in any style. One in four has overflows.
pub fn case(seed: u64) -> Case {
    let mut recipe = Recipe::new(seed);
    recipe.style.overflows =
        (seed % 4 == 3).then_some(Overflows { period: 200, steps: 15, skd010: false });
    recipe.build()
}

pub fn code(case: &Case) -> impl Code {
    Callback::new(|space: &AddressSpace, address, buffer: &mut [u8]| {
        let bytes = case.program.bytes_at(space.cr3, address);
        buffer.iter_mut().zip(bytes).map(|(to, from)| *to = *from).count()
    })
}

/// Exports into `out` with `slice` units of budget a call, and gives the size of the output.
pub fn export_into(
    out: &mut [u8],
    arena: &mut [MaybeUninit<u8>],
    (stream, trace, subject): (Stream<'_>, &mut dyn Trace, impl Subject),
    options: Options,
    slice: u64,
) -> (usize, Kept) {
    let mut writer = Writer::new(out, options);
    writer.begin("test").unwrap();
    let mut exporter = Exporter::init(arena, subject).unwrap();
    let mut export = exporter.export(&stream, trace, writer.room());
    let kept = Budget::finish(|_| export.run(&mut writer, &mut Budget(slice))).unwrap();
    writer.finish().unwrap();
    (writer.written() as usize, kept)
}

pub fn export(
    case: &Case,
    trace: &mut dyn Trace,
    size: usize,
    options: Options,
    slice: u64,
) -> (Vec<u8>, Kept) {
    let mut out = vec![0; 1 << 20];
    let source = (Stream::pt(0, &case.config()), trace, Live::new(code(case), ()));
    let (written, kept) = export_into(&mut out, &mut arena(size), source, options, slice);
    out.truncate(written);
    (out, kept)
}

/// The addresses that are not just inferred, and the gaps.
#[derive(Debug, Default, PartialEq)]
pub struct Flow {
    pub addresses: Vec<u64>,
    pub gaps: Vec<Gap>,
    /// How many addresses came before each gap.
    pub breaks: Vec<usize>,
}

impl Sink for Flow {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.addresses.extend(detail.instructions.filter(|_| !block.inferred).map(|at| at.ip));
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.gaps.push(*gap);
        self.breaks.push(self.addresses.len());
        ControlFlow::Continue(())
    }
}

pub fn decode(case: &Case, trace: impl Trace) -> Flow {
    let (mut flow, mut arena) = (Flow::default(), arena(ROOMY));
    Decoder::init(&mut arena, &case.config(), trace, code(case))
        .unwrap()
        .run(&mut flow, &mut Budget::unlimited());
    flow
}

/// The flow of the first stream of a file, from nothing but the file.
pub fn replayed(file: &[u8]) -> Flow {
    let mut loaded = Loaded::read(file).unwrap();
    let timeline = Timeline::new(&loaded.capture.code, &loaded.capture.patches);
    loaded.discard_doubtful(&timeline);
    let (mut flow, mut arena) = (Flow::default(), arena(ROOMY));
    if let Some(traced) = loaded.capture.streams.first() {
        let (config, code) = (traced.stream.settings.config(), timeline.at_end(traced.stream.pid));
        let mut decoder =
            Decoder::init(&mut arena, &config, traced.trace.borrowed(), code).unwrap();
        decoder.run(&mut flow, &mut Budget::unlimited());
    }
    flow
}
