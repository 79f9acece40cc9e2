//! `ptrail stats`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Sink};
use serde::Serialize;

use crate::Result;
use crate::decode::Decoding;
use crate::input::Input;
use crate::output::{Append, Output, ReportFormat, describe};
use crate::recording::{Recording, Source, Stream};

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

/// Prints the counts of each stream, and their sums.
pub fn print(recording: &Recording, format: ReportFormat, out: &mut Output) -> Result {
    let mut decoding = Decoding::new(recording);
    let mut report = Report::default();
    for stream in &recording.streams {
        let counts = Counts::of(stream, &mut decoding);
        report.total.add(&counts);
        report.streams.extend(stream.source.map(|source| Part { source, counts }));
    }
    match format {
        ReportFormat::Text => out.buffer.display(report),
        ReportFormat::Json => {
            let json = serde_json::to_string(&report).expect("all keys are strings");
            out.buffer.text(&json).text("\n")
        }
    };
    decoding.verdict()
}
#[derive(Default, Serialize)]
struct Report {
    #[serde(flatten)]
    total: Counts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    streams: Vec<Part>,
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
    fn of(stream: &Stream, decoding: &mut Decoding<'_>) -> Self {
        let mut trace = stream.trace();
        let mut counts = Self { bytes: Budget::finish(|_| trace.size()), ..Self::default() };
        // When every branch ends its block, no instruction need be looked at to count them.
        let mut stream = stream.clone();
        (stream.config.end_on_call, stream.config.end_on_jump) = (true, true);
        decoding.run(&stream, &mut counts);
        counts
    }

    #[inline]
    fn reach(&mut self, time: Option<u64>) {
        if let Some(time) = time {
            let span = self.time.get_or_insert(Span { first: time, last: time });
            *span = Span { first: span.first.min(time), last: span.last.max(time) };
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

impl Sink for Counts {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if !block.inferred {
            self.instructions += u64::from(block.count);
            self.blocks += 1;
            self.taken_branches += u64::from(block.taken);
            self.reach(detail.time);
        }
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.events += 1;
        *self.events_by_kind.entry(describe::event(&event.kind, |name, _| name)).or_default() += 1;
        self.reach(event.time);
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.gaps += 1;
        *self.gaps_by_reason.entry(describe::reason(&gap.reason, |name, _| name)).or_default() += 1;
        self.skipped_bytes += gap.skipped;
        self.reach(gap.time);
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
        self.total.fmt(f)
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
