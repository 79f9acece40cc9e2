//! The three ways in which a crash handler reads a trace, behind one interface.

use std::ops::ControlFlow;
use std::task::Poll;

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::capture::{Exporter, Live, Options, Stream, Writer};
use ptrail::flow::{Block, Config, Decoder, Detail, Gap, Progress, Sink};
use ptrail::image::Code;
use ptrail::view::{Record, Tail, TailOptions, Unit, What};
use ptrail_capture::{Loaded, Timeline};

use crate::harness::{ROOMY, arena};

/// Runs `work` to its answer, and gives the budget that took too. A hang fails.
pub fn metered<T>(work: impl FnOnce(&mut Budget) -> Poll<T>) -> (T, u64) {
    let (plenty, mut budget) = (1 << 30, Budget(1 << 30));
    let Poll::Ready(answer) = work(&mut budget) else { panic!("the work has no end") };
    (answer, plenty - budget.0)
}

/// The address of each proven instruction, and `None` for each gap.
#[derive(Debug, Default)]
pub struct History(pub Vec<Option<u64>>);

impl Sink for History {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.0.extend(detail.instructions.filter(|_| !block.inferred).map(|it| Some(it.ip)));
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        self.0.push(None);
        ControlFlow::Continue(())
    }
}

/// Decodes all of `trace` into `sink`, and gives the budget that took.
pub fn blocks(config: &Config, trace: impl Trace, code: impl Code, sink: &mut impl Sink) -> u64 {
    let mut arena = Box::new_uninit_slice(ROOMY);
    let mut decoder = Decoder::init(&mut arena, config, trace, code).unwrap();
    let run = |budget: &mut Budget| match decoder.run(sink, budget) {
        Progress::End => Poll::Ready(()),
        _ => Poll::Pending,
    };
    metered(run).1
}

/// Finishes `tail`, and gives the budget that took.
pub fn tail(config: &Config, trace: impl Trace, code: impl Code, tail: &mut Tail<'_>) -> u64 {
    let mut arena = Box::new_uninit_slice(ROOMY);
    let mut decoder = Decoder::init(&mut arena, config, trace, code).unwrap();
    metered(|budget| tail.poll(&mut decoder, budget)).1
}

/// A capture of `trace`, and the budget that took.
pub fn export(config: &Config, trace: &mut dyn Trace, code: impl Code) -> (Vec<u8>, u64) {
    let (mut file, mut arena, stream) = (Vec::new(), arena(ROOMY), Stream::pt(0, config));
    let mut writer = Writer::new(&mut file, Options::default());
    writer.begin("test").unwrap();
    let mut exporter = Exporter::init(&mut arena, Live::new(code, ())).unwrap();
    let mut export = exporter.export(&stream, trace, u64::MAX);
    let (kept, spent) = metered(|budget| export.run(&mut writer, budget));
    kept.and(writer.finish()).unwrap();
    (file, spent)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consumer {
    Blocks,
    /// A tail of so many instructions and events.
    Tail(usize),
    /// An export, and a decode of nothing but the capture.
    Export,
}

impl Consumer {
    pub fn history(self, config: &Config, trace: &mut dyn Trace, code: &mut dyn Code) -> History {
        let mut history = History::default();
        match self {
            Self::Blocks => _ = blocks(config, trace, code, &mut history),
            Self::Tail(size) => {
                let options =
                    TailOptions { unit: Unit::Instructions, fold: false, ..TailOptions::DEFAULT };
                let mut storage = vec![Record::BLANK; size];
                let mut end = Tail::new(&mut storage, &options);
                tail(config, trace, code, &mut end);
                history.0.extend(end.records().iter().filter_map(|record| match record.what {
                    What::Instruction { instruction, inferred: false, .. } => {
                        Some(Some(instruction.ip))
                    }
                    What::Gap(_) => Some(None),
                    _ => None,
                }));
            }
            Self::Export => {
                let (file, _) = export(config, trace, code);
                let capture = Loaded::read(&file).unwrap().capture;
                let timeline = Timeline::new(&capture.code, &capture.patches);
                let trace = capture.streams[0].trace.borrowed();
                blocks(config, trace, timeline.at_end(None), &mut history);
            }
        }
        history
    }
}
