//! What the commands that list the flow share.

use std::ops::ControlFlow;
use std::sync::Arc;

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Sink};
use ptrail::view::Thread;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::decode::parallel::{Consumer, Feed, Work};
use crate::decode::{Decoding, Follower, Order};
use crate::output::{Format, Listing, Memory, Output, Printer};
use crate::recording::{Origin, Recording};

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
        show: impl Fn(&mut dyn Printer, &mut Output, &Block, Detail<'_>) + Sync,
    ) -> Result {
        let (image, sections) = (&recording.image, recording.image.sections());
        let varies = recording.capture.is_some() || !image.mapped.timeline().is_empty();
        let order = Order::natural(recording);
        // Addresses have no headings, and a note at each migration of a thread would bury the others.
        let is_named = self.format != Format::Addr || order == Order::ByStream;
        let lister = || Lister {
            printer: self.format.printer(Listing::new(recording, &sections), self.timestamps),
            show: &show,
            recording,
            varies,
            names_streams: is_named && recording.streams.len() > 1,
            place: None,
            titles: FxHashMap::default(),
        };
        let mut decoding = Decoding::new(recording);
        decoding.share(order, lister, out, drop);
        decoding.verdict()
    }
}

/// The index of a stream, and a thread in it.
type Place = (usize, Option<Thread>);

struct Lister<'a, F> {
    printer: Box<dyn Printer + 'a>,
    show: F,
    recording: &'a Recording,
    /// Whether code and symbols depend on the process and the time.
    varies: bool,
    names_streams: bool,
    place: Option<Place>,
    titles: FxHashMap<Option<Thread>, Arc<str>>,
}

impl<'a, F: Fn(&mut dyn Printer, &mut Output, &Block, Detail<'_>)> Consumer<'a> for Lister<'_, F> {
    type Memory = (Option<Place>, Memory);
    type Sum = ();
    const WORK: Work = Work::Listing;

    fn consume(&mut self, feed: Feed<'_, '_, 'a>, out: &mut Output) {
        feed.to(&mut Printing::<_, false> { lister: self, out, pid: None, owes_title: true });
    }

    fn rehearse(&mut self, feed: Feed<'_, '_, 'a>) {
        let out = &mut Output::nowhere();
        feed.to(&mut Printing::<_, true> { lister: self, out, pid: None, owes_title: true });
    }

    fn memory(&self) -> Self::Memory {
        (self.place, self.printer.memory())
    }

    fn recall(&mut self, (place, memory): &Self::Memory) {
        self.place = *place;
        self.printer.recall(memory);
    }

    fn sum(&mut self) {}
}

struct Printing<'a, 'p, 'o, F, const REHEARSAL: bool> {
    lister: &'p mut Lister<'a, F>,
    out: &'p mut Output<'o>,
    pid: Option<u32>,
    /// Whether the thread may have yet to be named. That is all that showing a block can change in
    /// the printer's memory, so a rehearsal shows no other blocks.
    owes_title: bool,
}

impl<F, const REHEARSAL: bool> Follower<'_> for Printing<'_, '_, '_, F, REHEARSAL>
where
    Self: Sink,
{
    fn enter(&mut self, origin: Origin<'_>) {
        let Lister { printer, recording, names_streams, place, titles, .. } = self.lister;
        let Origin { stream, index, thread } = origin;
        (self.pid, self.owes_title) = (origin.pid(), true);
        let last = place.replace((index, thread));
        if last.is_none_or(|(last, _)| last != index) {
            printer.stream(self.out, stream.source, *names_streams);
        }
        if !stream.switches.is_empty() && last != *place {
            let title =
                titles.entry(thread).or_insert_with(|| recording.thread_title(thread).into());
            printer.thread(thread, title.clone());
        }
    }
}

impl<F, const REHEARSAL: bool> Sink for Printing<'_, '_, '_, F, REHEARSAL>
where
    F: Fn(&mut dyn Printer, &mut Output, &Block, Detail<'_>),
{
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let Lister { printer, show, varies, .. } = self.lister;
        if *varies {
            printer.enter(self.pid, &detail);
        }
        if !REHEARSAL || self.owes_title {
            show(&mut **printer, self.out, block, detail);
            self.owes_title = REHEARSAL && printer.memory().unnamed.is_some();
        }
        self.out.spill()
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        if self.lister.varies {
            self.lister.printer.enter_event(self.pid, event.time);
        }
        self.lister.printer.event(self.out, event);
        self.out.spill()
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.lister.printer.gap(self.out, gap);
        self.out.spill()
    }
}
