//! The flags that choose a part of a recording.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use ptrail::cpu::WallClock;
use ptrail::view::Switch;

use super::values::number;
use crate::message::some_of;
use crate::recording::{Recording, Selection, Source, Stream};
use crate::{Error, Result};

/// The flags that choose a part of a recording.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionFlags {
    /// Only the trace of this CPU
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub core: Option<u32>,
    /// Only this thread
    #[arg(long, value_name = "ID", value_parser = number::<u32>)]
    pub tid: Option<u32>,
    /// Only the threads of this process
    #[arg(long, value_name = "ID", value_parser = number::<u32>)]
    pub pid: Option<u32>,
    /// Only this time: FIRST-LAST as TSC values, or START,STOP in perf's seconds; one may be left out
    #[arg(long, value_name = "SPAN", value_parser = TimeSpan::parse, allow_hyphen_values = true)]
    pub time: Option<TimeSpan>,
    /// Leave out the first N instructions of what is selected
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    pub skip: Option<u64>,
    /// Stop after N instructions
    #[arg(long, value_name = "N", value_parser = count)]
    pub count: Option<u64>,
}

fn count(text: &str) -> Result<u64, String> {
    Some(number(text)?).filter(|count| *count > 0).ok_or("it must be at least 1".into())
}

/// The value of `--time`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeSpan {
    /// Values of the TSC.
    Ticks(RangeInclusive<u64>),
    /// Times by the recording's wall clock.
    Nanoseconds(RangeInclusive<u64>),
}

impl TimeSpan {
    /// Reads `FIRST-LAST` or `START,STOP`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let span = |(first, last): (&str, &str), read: fn(&str) -> Result<u64, String>| {
            let end = |text: &str, open| if text.is_empty() { Ok(open) } else { read(text) };
            let span = end(first, 0)?..=end(last, u64::MAX)?;
            if span.is_empty() { Err("the span ends before it begins".into()) } else { Ok(span) }
        };
        match (text.split_once(','), text.split_once('-')) {
            (Some(ends), _) => span(ends, nanoseconds).map(Self::Nanoseconds),
            (_, Some(ends)) => span(ends, number).map(Self::Ticks),
            _ => Err("expected FIRST-LAST as TSC values, or START,STOP in seconds".into()),
        }
    }

    fn ticks(&self, clock: Option<WallClock>) -> Result<RangeInclusive<u64>> {
        match (self, clock) {
            (Self::Ticks(span), _) => Ok(span.clone()),
            (Self::Nanoseconds(span), Some(clock)) => {
                let end = span.end().checked_add(1).map_or(u64::MAX, |end| clock.first_tsc(end));
                let start = if *span.start() == 0 { 0 } else { clock.first_tsc(*span.start()) };
                Ok(start..=end.saturating_sub(1))
            }
            (Self::Nanoseconds(_), None) => Err(Error::Usage(
                "the input has no wall clock; give --time as TSC values, FIRST-LAST".into(),
            )),
        }
    }
}

/// Seconds with up to nine places, which a float would round.
fn nanoseconds(text: &str) -> Result<u64, String> {
    let (whole, places) = text.split_once('.').unwrap_or((text, ""));
    let value = format!("{whole}{places:0<9}").parse().ok().filter(|_| places.len() <= 9);
    value.ok_or_else(|| format!("'{text}' is no time in seconds with up to nine places"))
}

impl SelectionFlags {
    /// Drops the streams that have nothing of what was asked for, and notes the rest of the choice
    /// in the recording.
    pub fn apply(&self, recording: &mut Recording) -> Result {
        let time = self.time.as_ref().map(|span| span.ticks(recording.wall_clock)).transpose()?;
        let Self { pid, tid, count, .. } = *self;
        let selection = Selection { pid, tid, time, skip: self.skip.unwrap_or(0), count };
        let is_wanted = |stream: &Stream| {
            self.core.is_none_or(|core| stream.source == Some(Source::Cpu(core)))
                && selection.has_stream(stream)
        };
        if !recording.streams.is_empty() && !recording.streams.iter().any(is_wanted) {
            return Err(self.absent(&recording.streams));
        }
        recording.streams.retain(is_wanted);
        // Unless a thread has to be picked out of a CPU's flow, that is all there is to do.
        let is_shared = |it: &Stream| !matches!(it.switches[..], [] | [Switch { time: 0, .. }]);
        let picks = recording.streams.iter().any(is_shared);
        let (pid, tid) = (pid.filter(|_| picks), tid.filter(|_| picks));
        recording.selection = Selection { pid, tid, ..selection };
        Ok(())
    }

    fn absent(&self, streams: &[Stream]) -> Error {
        let asked = [("thread", self.tid), ("process", self.pid), ("core", self.core)];
        let asked = asked.iter().filter_map(|(what, id)| Some(format!("{what} {}", (*id)?)));
        let asked = asked.collect::<Vec<_>>().join(" of ");
        let sources = streams.iter().filter_map(|stream| stream.source);
        let threads = streams.iter().flat_map(Stream::threads);
        let mut present: Vec<_> = match (self.pid, self.tid) {
            (Some(_), None) => threads.map(|thread| format!("process {}", thread.pid)).collect(),
            _ => sources
                .chain(threads.map(|it| Source::Thread(it.tid)))
                .map(|it| it.to_string())
                .collect(),
        };
        let mut seen = BTreeSet::new();
        present.retain(|name| seen.insert(name.clone()));
        let present = if present.is_empty() { "none".into() } else { some_of(present.iter()) };
        Error::Usage(format!("the input has no trace of {asked}; it names {present}"))
    }
}
