//! What the commands that list the flow share.

use std::ops::ControlFlow;
use std::rc::Rc;

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Sink};
use ptrail::view::Thread;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::decode::{Decoding, Follower, Order, Origin};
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
    /// Prints the events and gaps of the selected flow, and leaves the blocks to `show`.
    pub fn print(
        self,
        recording: &Recording,
        out: &mut Output,
        show: impl FnMut(&mut dyn Printer, &mut Output, &Block, Detail<'_>),
    ) -> Result {
        let sections = recording.image.sections();
        let listing = Listing::new(recording, &sections);
        let mut printer = self.format.printer(listing, self.timestamps);
        let image = &recording.image;
        let varies = recording.capture.is_some() || !image.mapped.timeline().is_empty();
        let order = Order::natural(recording);
        let mut sink = Printing {
            printer: &mut *printer,
            out,
            show,
            recording,
            varies,
            origin: None,
            titles: FxHashMap::default(),
        };
        let mut decoding = Decoding::new(recording);
        decoding.follow(order, &mut sink);
        decoding.verdict()
    }
}

struct Printing<'a, 'p, 'o, F> {
    printer: &'p mut dyn Printer,
    out: &'p mut Output<'o>,
    show: F,
    recording: &'a Recording,
    /// Whether code and symbols depend on the process and the time.
    varies: bool,
    origin: Option<Origin<'a>>,
    titles: FxHashMap<Option<Thread>, Rc<str>>,
}

impl<'a, F> Follower<'a> for Printing<'a, '_, '_, F>
where
    Self: Sink,
{
    fn enter(&mut self, origin: Origin<'a>) {
        let Origin { stream, index, thread } = origin;
        if self.origin.replace(origin).is_none_or(|last| last.index != index) {
            self.printer.stream(self.out, stream.source, self.recording.streams.len() > 1);
        }
        if !stream.switches.is_empty() {
            let title = self.titles.entry(thread);
            let title = title.or_insert_with(|| self.recording.thread_title(thread).into());
            self.printer.thread(thread, title.clone());
        }
    }
}

impl<F: FnMut(&mut dyn Printer, &mut Output, &Block, Detail<'_>)> Sink for Printing<'_, '_, '_, F> {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if self.varies {
            self.printer.enter(self.origin.and_then(|origin| origin.pid()), &detail);
        }
        (self.show)(self.printer, self.out, block, detail);
        self.out.spill()
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        if self.varies {
            self.printer.enter_event(self.origin.and_then(|origin| origin.pid()), event.time);
        }
        self.printer.event(self.out, event);
        self.out.spill()
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.printer.gap(self.out, gap);
        self.out.spill()
    }
}
