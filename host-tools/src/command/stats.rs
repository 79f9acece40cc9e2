//! `ptrail stats`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;

use ptrail::event::Event;
use ptrail::flow::{Block, Config, Detail, Gap, Sink};
use ptrail::view::Thread;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::Result;
use crate::decode::parallel::{Consumer, Feed, Work};
use crate::decode::{Decoding, Follower, Order};
use crate::input::Input;
use crate::output::{Append, Output, ReportFormat, describe};
use crate::recording::{Origin, Recording, Source};

const EXAMPLES: &str = "\
Examples:
  ptrail stats trace.pt --elf ./program
  ptrail stats trace.pt --elf ./program --format json | jq .gaps_by_reason";

/// Count the instructions, branches, events and gaps
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Stats {
    /// The output format
    #[arg(long, default_value = "text")]
    format: ReportFormat,
    #[command(flatten)]
    input: Input,
}

impl Stats {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        print(&self.input.open(out)?, self.format, out)
    }
}

/// Prints the counts of each stream and thread, and their sums.
pub fn print(recording: &Recording, format: ReportFormat, out: &mut Output) -> Result {
    let mut decoding = Decoding::new(recording);
    let mut all = Places::new();
    decoding.share(Order::for_sums(recording), Tally::default, out, |part| {
        part.iter().for_each(|(place, counts)| all.entry(*place).or_default().add(counts));
    });
    let report = Report::new(recording, &all);
    match format {
        ReportFormat::Text => out.buffer.display(report),
        ReportFormat::Json => {
            let json = serde_json::to_string(&report).expect("all keys are strings");
            out.buffer.text(&json).text("\n")
        }
    };
    decoding.verdict()
}

/// Counts for each thread in each stream.
type Places = BTreeMap<(usize, Option<Thread>), Counts>;

#[derive(Default)]
struct Tally {
    /// What `place` has had since time last stepped back, and before.
    run: Run,
    counts: Counts,
    /// Its events, by the very string that names their kind. Comparing letters would be slow.
    events: Vec<(&'static str, u64)>,
    place: (usize, Option<Thread>),
    others: Places,
}

/// Blocks between which time has not stepped back, in the form that costs the decoder's inner loop least.
///
/// No two counts are neighbours, or they would be added as a vector, which is slow to load again.
#[repr(C)]
struct Run {
    instructions: u64,
    first: u64,
    blocks: u64,
    /// Later than any time until there is one.
    last: u64,
    taken_branches: u64,
}

impl Default for Run {
    fn default() -> Self {
        Self { instructions: 0, first: 0, blocks: 0, last: u64::MAX, taken_branches: 0 }
    }
}

impl Tally {
    #[cold]
    fn end_run(&mut self) {
        let Run { instructions, first, blocks, last, taken_branches } =
            std::mem::take(&mut self.run);
        self.counts.instructions += instructions;
        self.counts.blocks += blocks;
        self.counts.taken_branches += taken_branches;
        [first, last]
            .into_iter()
            .for_each(|time| self.counts.reach((last != u64::MAX).then_some(time)));
    }

    fn leave(&mut self) {
        self.end_run();
        for (name, count) in self.events.drain(..) {
            *self.counts.events_by_kind.entry(name).or_default() += count;
        }
        self.others.insert(self.place, std::mem::take(&mut self.counts));
    }
}

impl<'a> Consumer<'a> for Tally {
    type Memory = ();
    type Sum = Places;
    const WORK: Work = Work::Counting;

    fn configure(&self, config: &mut Config) {
        Follower::configure(self, config);
    }

    fn consume(&mut self, feed: Feed<'_, '_, 'a>, _: &mut Output) {
        feed.to(self);
    }

    fn sum(&mut self) -> Places {
        self.leave();
        std::mem::take(&mut self.others)
    }
}

impl Report {
    fn new(recording: &Recording, all: &Places) -> Self {
        let (mut report, mut threads) = (Report::default(), BTreeMap::<_, Counts>::new());
        let mut places = FxHashMap::default();
        for (index, stream) in recording.streams.iter().enumerate() {
            let mut counts = Counts { bytes: stream.size(), ..Counts::default() };
            for ((_, thread), part) in all.range((index, None)..(index + 1, None)) {
                counts.add(part);
                if !stream.switches.is_empty() && part.blocks + part.gaps > 0 {
                    threads.entry(*thread).or_default().add(part);
                }
            }
            report.total.add(&counts);
            if let Some(source) = stream.source {
                let place = *places.entry(source).or_insert_with(|| {
                    report.streams.push(Part { source, counts: Counts::default() });
                    report.streams.len() - 1
                });
                report.streams[place].counts.add(&counts);
            }
        }
        let part = |(thread, counts): (Option<Thread>, _)| ThreadPart {
            pid: thread.map(|thread| thread.pid),
            tid: thread.map(|thread| thread.tid),
            title: recording.thread_title(thread),
            counts,
        };
        Report { threads: threads.into_iter().map(part).collect(), ..report }
    }
}

impl Follower<'_> for Tally {
    fn enter(&mut self, origin: Origin<'_>) {
        self.leave();
        self.place = (origin.index, origin.thread);
        self.counts = self.others.remove(&self.place).unwrap_or_default();
    }

    /// When every branch ends its block, no instruction need be looked at to count them.
    fn configure(&self, config: &mut Config) {
        (config.end_on_call, config.end_on_jump) = (true, true);
    }
}

#[derive(Default, Serialize)]
struct Report {
    #[serde(flatten)]
    total: Counts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    streams: Vec<Part>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    threads: Vec<ThreadPart>,
}

#[derive(Serialize)]
struct ThreadPart {
    pid: Option<u32>,
    tid: Option<u32>,
    #[serde(skip)]
    title: String,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
struct Part {
    #[serde(flatten)]
    source: Source,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Default, Serialize)]
struct Counts {
    bytes: u64,
    instructions: u64,
    blocks: u64,
    taken_branches: u64,
    events: u64,
    events_by_kind: BTreeMap<&'static str, u64>,
    gaps: u64,
    gaps_by_reason: BTreeMap<&'static str, u64>,
    skipped_bytes: u64,
    time: Option<Span>,
}

/// The lowest and the highest TSC.
#[derive(Clone, Copy, Serialize)]
struct Span {
    first: u64,
    last: u64,
}

impl Counts {
    fn reach(&mut self, time: Option<u64>) {
        if let Some(time) = time {
            let span = self.time.get_or_insert(Span { first: time, last: time });
            (span.first, span.last) = (span.first.min(time), span.last.max(time));
        }
    }

    fn add(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.instructions += other.instructions;
        self.blocks += other.blocks;
        self.taken_branches += other.taken_branches;
        self.events += other.events;
        self.gaps += other.gaps;
        self.skipped_bytes += other.skipped_bytes;
        for (sums, parts) in [
            (&mut self.events_by_kind, &other.events_by_kind),
            (&mut self.gaps_by_reason, &other.gaps_by_reason),
        ] {
            parts.iter().for_each(|(name, count)| *sums.entry(name).or_default() += count);
        }
        self.reach(other.time.map(|span| span.first));
        self.reach(other.time.map(|span| span.last));
    }
}

impl Sink for Tally {
    #[inline(always)]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if !block.inferred {
            if let Some(time) = detail.time {
                if time < self.run.last {
                    self.end_run();
                    self.run.first = time;
                }
                self.run.last = time;
            }
            self.run.instructions += u64::from(block.count);
            self.run.blocks += 1;
            self.run.taken_branches += u64::from(block.taken);
        }
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.counts.events += 1;
        let name = describe::event(&event.kind, |name, _| name);
        match self.events.iter_mut().find(|(known, _)| std::ptr::eq(*known, name)) {
            Some((_, count)) => *count += 1,
            None => self.events.push((name, 1)),
        }
        self.counts.reach(event.time);
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.counts.gaps += 1;
        *self
            .counts
            .gaps_by_reason
            .entry(describe::reason(&gap.reason, |name, _| name))
            .or_default() += 1;
        self.counts.skipped_bytes += gap.skipped;
        self.counts.reach(gap.time);
        ControlFlow::Continue(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.streams.len() > 1 {
            for Part { source, counts } in &self.streams {
                writeln!(f, "== {source} ==\n{counts}")?;
            }
            writeln!(f, "== total ==")?;
        }
        self.total.fmt(f)?;
        if !self.threads.is_empty() {
            writeln!(f, "\n{:>18}{:>10}", "instructions", "gaps")?;
        }
        self.threads.iter().try_for_each(|ThreadPart { title, counts, .. }| {
            writeln!(f, "{:>18}{:>10}  {title}", counts.instructions, counts.gaps)
        })
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: &str, count: u64| writeln!(f, "{name:24}{count:>18}");
        row("bytes", self.bytes)?;
        row("instructions", self.instructions)?;
        row("blocks", self.blocks)?;
        row("taken branches", self.taken_branches)?;
        for (title, total, parts) in [
            ("events", self.events, &self.events_by_kind),
            ("gaps", self.gaps, &self.gaps_by_reason),
        ] {
            row(title, total)?;
            parts.iter().try_for_each(|(name, &count)| row(&format!("  {name}"), count))?;
        }
        row("skipped bytes", self.skipped_bytes)?;
        if let Some(Span { first, last }) = self.time {
            row("time span in TSC ticks", last - first)?;
            row("  first", first)?;
            row("  last", last)?;
        }
        Ok(())
    }
}
