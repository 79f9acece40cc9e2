//! What the commands that list the flow share.

use std::ops::ControlFlow;

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Sink};

use crate::Result;
use crate::decode::Decoding;
use crate::output::{Format, Listing, Output, Printer};
use crate::recording::Recording;

/// How to show the flow.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct FlowFlags {
    /// The output format
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// Begin each line of text with the TSC
    #[arg(long)]
    pub timestamps: bool,
}

impl FlowFlags {
    /// Prints the events and gaps of each stream in turn, and leaves the blocks to `show`.
    pub fn print(
        self,
        recording: &Recording,
        out: &mut Output,
        show: impl FnMut(&mut dyn Printer, &mut Output, &Block, Detail<'_>),
    ) -> Result {
        let sections = recording.image.sections();
        let listing = Listing::new(recording, &sections);
        let mut printer = self.format.printer(listing, self.timestamps);
        let captured = recording.capture.is_some();
        let mut sink = Printing { printer: &mut *printer, out, show, captured, pid: None };
        let mut decoding = Decoding::new(recording);
        for stream in &recording.streams {
            sink.printer.stream(sink.out, stream.source, recording.streams.len() > 1);
            sink.pid = stream.pid;
            decoding.run(stream, &mut sink);
        }
        decoding.verdict()
    }
}

struct Printing<'a, 'o, F> {
    printer: &'a mut dyn Printer,
    out: &'a mut Output<'o>,
    show: F,
    captured: bool,
    pid: Option<u32>,
}

impl<F: FnMut(&mut dyn Printer, &mut Output, &Block, Detail<'_>)> Sink for Printing<'_, '_, F> {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if self.captured {
            self.printer.enter(self.pid, &detail);
        }
        (self.show)(self.printer, self.out, block, detail);
        self.out.spill()
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.printer.event(self.out, event);
        self.out.spill()
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.printer.gap(self.out, gap);
        self.out.spill()
    }
}
