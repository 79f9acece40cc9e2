//! `ptrail tail`.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use ptrail::packet::Packet;
use ptrail::view::{
    self, Annotate, Lane, Record, Records, Report, Role, Site, Switch, TailOptions, Timeline, What,
};

use super::crash::{self, FaultFlags};
use crate::decode::{self, Decoding};
use crate::input::Input;
use crate::input::values::number;
use crate::output::{Annotation, Append, ColorFlag, Output};
use crate::recording::{Selection, Stream};
use crate::{Error, Result};

/// The most entries of all streams together, which take 1.4 GB.
const MOST_ENTRIES: usize = 10_000_000;

/// The most streams in one timeline, each entry of which looks at them all.
const MOST_MERGED: usize = 8192;

/// Within so many packets a trace that has MTC packets shows one.
const PACKETS_TO_AN_MTC: usize = 1 << 16;

const EXAMPLES: &str = "\
Examples:
  ptrail tail crash.ptrail
  ptrail tail serial.log --symbols System.map+0x1e000000 -n 100
  ptrail tail serial.log --elf vmlinux --merge
  ptrail tail trace.pt --elf ./program --unit instructions --fault 0x401136";

/// Show the last things that each CPU or thread did
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Tail {
    /// How many entries of each CPU or thread
    #[arg(short = 'n', long, value_name = "N", default_value = "16")]
    entries: NonZeroUsize,
    /// What an entry is [default: branches, or the trail if there is no code]
    #[arg(long)]
    unit: Option<Unit>,
    /// Show each round of a loop, and not one round with a count
    #[arg(long)]
    no_fold: bool,
    /// Show all CPUs or threads in one timeline, with no folding
    #[arg(long)]
    merge: bool,
    /// How much of the end of each trace to search
    #[arg(long, value_name = "BYTES", default_value = "0x400000", value_parser = number::<u64>)]
    search: u64,
    #[command(flatten)]
    color: ColorFlag,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fault: FaultFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Unit {
    /// Taken branches
    Branches,
    /// Runs of instructions
    Blocks,
    /// Instructions, with their text
    Instructions,
    /// Branches, and the addresses in the packets wherever code is missing
    Trail,
}

impl From<Unit> for view::Unit {
    fn from(unit: Unit) -> Self {
        match unit {
            Unit::Branches => Self::Branches,
            Unit::Blocks => Self::Blocks,
            Unit::Instructions => Self::Instructions,
            Unit::Trail => Self::Trail,
        }
    }
}

impl Tail {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let recording = self.input.open_with_binaries(out)?;
        recording.selection.refuse_counts("tail")?;
        let most = MOST_ENTRIES / recording.streams.len().max(1);
        if self.entries.get() > most {
            return Err(Error::Usage(format!("-n can be at most {most} for this input")));
        }
        let is_merged = self.merge || recording.selection != Selection::default();
        if is_merged && recording.streams.len() > MOST_MERGED {
            return Err(Error::Usage(format!(
                "one timeline takes at most {MOST_MERGED} streams; choose some with --core or --tid"
            )));
        }
        // The selection may lie within a gap, which is then shown.
        let (verdict, unit) = match decode::require_flow(&recording) {
            verdict @ Err(Error::NothingSelected) => (verdict, self.choose_unit(Ok(()), out)?),
            verdict => (Ok(()), self.choose_unit(verdict, out)?),
        };
        let (decoding, sections) = (Decoding::new(&recording), recording.image.sections());
        let annotation = Annotation::new(&recording, &sections, self.color.is_on());

        if recording.selection != Selection::default() {
            let records: Vec<_> = recording
                .streams
                .iter()
                .map(|stream| self.select(&decoding, stream, unit))
                .collect();
            let lanes = recording.streams.iter().zip(records.iter().map(Vec::as_slice));
            if verdict.is_ok() || records.iter().any(|lane| !lane.is_empty()) {
                merge(out, &annotation, lanes.collect());
            }
            return verdict;
        }
        let streams: Vec<_> = crash::crashed_first(&recording).iter().map(|it| it.stream).collect();
        let (count, mut storage) = (streams.len() * self.entries.get(), Vec::new());
        storage.try_reserve_exact(count).map_err(|_| {
            Error::Usage(format!("there is no memory for {count} entries; give a lower -n"))
        })?;
        storage.resize(count, Record::BLANK);
        let find = |(stream, storage)| self.find(&decoding, stream, unit, storage);
        let tails = streams.iter().copied().zip(storage.chunks_mut(self.entries.get())).map(find);
        let mut tails: Vec<_> = streams.iter().copied().zip(tails).collect();
        if recording.reason.as_ref().is_none_or(|reason| reason.source.is_none()) {
            tails.sort_by_key(|(_, tail)| tail.fault_offset().is_none());
        }

        if let Some(reason) = &recording.reason {
            out.buffer.text(&annotation.painted(Role::Alarm, &reason.text)).text("\n");
        }
        if let Some((stream, tail)) = tails.first().filter(|(_, it)| it.fault_offset().is_some()) {
            annotation.enter_stream(stream);
            summarise(out, &annotation, tail.records());
        }
        if self.merge {
            let lanes = tails.iter().map(|(stream, tail)| (*stream, tail.records()));
            merge(out, &annotation, lanes.collect());
            return Ok(());
        }
        for (stream, tail) in &tails {
            annotation.enter_stream(stream);
            if let Some(source) = stream.source.filter(|_| tails.len() > 1) {
                crash::heading(out, &annotation, source);
            }
            out.report(&Report::tail(tail, &annotation));
        }
        Ok(())
    }

    /// The unit that was asked for, or else the best that the code allows.
    fn choose_unit(&self, verdict: Result, out: &mut Output) -> Result<view::Unit> {
        match (verdict, self.unit) {
            (Ok(()), unit) => Ok(unit.unwrap_or(Unit::Branches).into()),
            (Err(Error::NoCode(_)), None | Some(Unit::Trail)) => {
                out.note(format_args!(
                    "there is no code for this trace, so these are only the addresses in its \
                     packets; supply it with --elf FILE[@BASE] or --code FILE@ADDRESS"
                ));
                Ok(view::Unit::Trail)
            }
            (Err(error), _) => Err(error),
        }
    }

    /// The last entries of the selected threads and times. They can lie anywhere in the stream, so
    /// all of it is decoded.
    fn select(&self, decoding: &Decoding<'_>, stream: &Stream, unit: view::Unit) -> Vec<Record> {
        let (selection, mut config) = (&decoding.recording().selection, stream.config);
        let is_wanted = |record: &Record| {
            let thread = Switch::at(&stream.switches, record.time.unwrap_or(0)).0;
            selection.has_thread(thread.or(stream.thread())) && selection.has_time(record.time)
        };
        let mut last = VecDeque::new();
        unit.adapt(&mut config);
        decoding.with_decoder(stream, &config, |decoder| {
            let mut records = Records::new(decoder, unit, &[]).peekable();
            while let Some(record) = records.next() {
                let end = records.peek().and_then(|next| next.time);
                let reaches = |gap| selection.thread_during(gap, end, stream).is_some();
                if !is_wanted(&record) && !matches!(&record.what, What::Gap(gap) if reaches(gap)) {
                    continue;
                }
                if last.len() == self.entries.get() {
                    last.pop_front();
                }
                last.push_back(record);
            }
        });
        last.into()
    }

    fn find<'s>(
        &self,
        decoding: &Decoding<'_>,
        stream: &Stream,
        unit: view::Unit,
        storage: &'s mut [Record],
    ) -> view::Tail<'s> {
        let options = TailOptions {
            unit,
            fold: !self.no_fold && !self.merge,
            fault: self.fault.address(decoding.recording(), stream),
            limit: self.search,
            ..TailOptions::DEFAULT
        };
        let (mut tail, mut config) = (view::Tail::new(storage, &options), stream.config);
        unit.adapt(&mut config);
        decoding.with_decoder(stream, &config, |decoder| _ = tail.finish(decoder));
        tail
    }
}

/// Names the last code that ran before a fault, so that the top of a long report has the answer.
fn summarise(out: &mut Output, annotation: &Annotation, records: &[Record]) {
    let last = records.iter().rev().find_map(|record| {
        let ip = match record.what {
            What::Interrupt { site: Site::NoCode, .. } => return None,
            What::Interrupt { at, .. } | What::Seen(at) => Some(at),
            What::Branch(branch) => Some(branch.from),
            What::Block(block) => Some(block.last_ip),
            What::Instruction { instruction, .. } => Some(instruction.ip),
            // What ran before a gap is not what ran last.
            What::Gap(_) => None,
            _ => return None,
        };
        Some(ip.map(|ip| (record, ip)))
    });
    let Some((Record { space, time, .. }, ip)) = last.flatten() else { return };
    annotation.turn_to(None, *time);
    let Some(location) = annotation.locate(space, ip) else { return };
    out.buffer.text("last in ").text(&annotation.painted(Role::Symbol, location)).text("\n");
    for line in annotation.source(space, ip) {
        out.buffer.text("  ").text(&annotation.painted(Role::Aside, line)).text("\n");
    }
}

fn merge(out: &mut Output, annotation: &Annotation, tails: Vec<(&Stream, &[Record])>) {
    let lanes = tails.iter().map(|(stream, records)| {
        Lane::new(Annotation::lane_of(stream), *records, decode::lowest_tsc(stream))
    });
    let resolutions = tails.iter().map(|(stream, _)| {
        let mut packets = decode::packets(stream).take(PACKETS_TO_AN_MTC);
        let has_mtc = packets.any(|at| matches!(at.packet, Ok(Packet::Mtc { .. })));
        view::resolution(&stream.config.events.clock, has_mtc)
    });
    let mut lanes: Vec<_> = lanes.collect();
    let timeline = Timeline::new(&mut lanes, resolutions.max().unwrap_or(u64::MAX));
    out.report(&Report::timeline(timeline, annotation));
}
