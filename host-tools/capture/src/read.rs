//! The records of a file to a capture in memory, with an account of what is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use ptrail::buffer::Fault;
use ptrail::capture::{Damage, Digest, OpenError, Reader, Record, Stream};
use ptrail::cpu::SavedState;
use ptrail::view::Switch;

use crate::{Capture, Pieces, Traced};

/// The largest stream that is read: twice what the walk of a ToPA chain covers.
pub const LARGEST_STREAM: u64 = 32 << 30;

/// Something that a capture should have and has not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The bytes at these offsets of the file fail their checksum.
    Bytes(Range<usize>),
    /// The records with these numbers are not there.
    Records(Range<u64>),
    /// This record passes its checksum, and makes no sense or contradicts another.
    Malformed(u32),
    /// The record that describes this stream is not there.
    Stream(u32),
    /// The last record is not there.
    CutOff,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(Range { start, end }) => {
                write!(f, "the file is damaged from byte {start:#x} to {end:#x}")
            }
            Self::Records(Range { start, end }) if end - start == 1 => {
                write!(f, "record {start} is missing")
            }
            Self::Records(Range { start, end }) => {
                write!(f, "records {start} to {} are missing", end - 1)
            }
            Self::Malformed(number) => write!(f, "record {number} is malformed or out of place"),
            Self::Stream(id) => write!(f, "the description of stream {id} is missing"),
            Self::CutOff => f.write_str("the capture is cut off before its end"),
        }
    }
}

/// A capture as it was read.
#[derive(Clone, Debug, Default)]
pub struct Loaded<'a> {
    /// What it holds. Trace that it lacks is a hole with the fault [`Fault::NotCaptured`].
    pub capture: Capture<'a>,
    /// The digests, in order of stream and offset. Those of a stream do not overlap.
    pub digests: Vec<Digest>,
    /// Whether its writer left something out to stay under a limit.
    pub limited: bool,
    /// What is lost, in the order of the file.
    pub losses: Vec<Loss>,
    /// How many records are of kinds that this release does not know.
    pub unknown_records: usize,
}

/// The number of a record, the offsets that it covers, and their bytes or why there are none.
type Part<'a> = (u32, Range<u64>, Result<&'a [u8], Fault>);

/// The records of one stream, each with its number.
#[derive(Default)]
struct Gathered<'a> {
    stream: Option<Stream<'a>>,
    /// Where its description comes among the others'.
    order: u32,
    state: Option<SavedState>,
    parts: Vec<Part<'a>>,
    digests: Vec<(u32, Digest)>,
    switches: Vec<(u32, Switch)>,
}

impl<'a> Loaded<'a> {
    /// Reads all that can be read of `file`.
    pub fn read(file: &'a [u8]) -> Result<Self, OpenError> {
        let mut loaded = Self::default();
        let mut streams = BTreeMap::new();
        let (mut expected, mut ended) = (0, false);
        for frame in Reader::new(file)? {
            let frame = match frame {
                Ok(frame) => frame,
                Err(Damage(offsets)) => {
                    loaded.losses.push(Loss::Bytes(offsets));
                    continue;
                }
            };
            let number = u64::from(frame.number);
            if ended || number < expected {
                // What follows is another capture's, and must not be mixed in.
                loaded.losses.push(Loss::Malformed(frame.number));
                break;
            }
            loaded.losses.extend((number > expected).then_some(Loss::Records(expected..number)));
            expected = number + 1;
            let record = Record::parse(frame.body);
            ended = matches!(record, Some(Record::End(_)));
            if record.and_then(|record| loaded.take(frame.number, record, &mut streams)).is_none() {
                loaded.losses.push(Loss::Malformed(frame.number));
            }
        }
        loaded.losses.extend((!ended).then_some(Loss::CutOff));
        let mut streams: Vec<_> = streams.into_iter().collect();
        streams.sort_by_key(|(_, gathered)| gathered.order);
        let lost = lost_records(&loaded.losses);
        streams.into_iter().for_each(|(id, gathered)| loaded.assemble(id, gathered, &lost));
        loaded.digests.sort_by_key(|digest| (digest.stream, digest.start));
        Ok(loaded)
    }

    /// Files one record, unless it makes no sense.
    fn take(
        &mut self,
        number: u32,
        record: Record<'a>,
        streams: &mut BTreeMap<u32, Gathered<'a>>,
    ) -> Option<()> {
        let capture = &mut self.capture;
        match record {
            Record::Header(header) => capture.producer = header.producer,
            Record::End(end) => self.limited = end.limited,
            Record::Reason(reason) => capture.reason = Some(reason),
            Record::Code(code) => capture.code.push(code),
            Record::Patch(patch) => capture.patches.push(patch),
            Record::Symbol(symbol) => capture.symbols.push(symbol),
            Record::Module(module) => capture.modules.push(module),
            Record::ThreadName(name) => capture.threads.push(name),
            Record::WallClock(clock) => capture.wall_clock = Some(clock),
            Record::SwitchAddress(at) => capture.switch_address = Some(at.address),
            Record::Switch(record) => {
                let switches = &mut streams.entry(record.stream).or_default().switches;
                if switches.last().is_some_and(|(_, last)| last.time > record.time) {
                    return None;
                }
                switches.push((number, Switch { time: record.time, thread: record.thread }));
            }
            Record::Stream(stream) => {
                let gathered = streams.entry(stream.id).or_default();
                if gathered.stream.is_some() || stream.size > LARGEST_STREAM {
                    return None;
                }
                (gathered.stream, gathered.order) = (Some(stream), number);
            }
            Record::Registers(registers) => {
                streams.entry(registers.stream).or_default().state = Some(registers.state());
            }
            Record::Trace(trace) => {
                let offsets = trace.offset..trace.offset.checked_add(trace.bytes.len() as u64)?;
                streams.entry(trace.stream).or_default().parts.push((
                    number,
                    offsets,
                    Ok(trace.bytes),
                ));
            }
            Record::Hole(hole) => {
                let part = (number, hole.start..hole.end, Err(hole.fault()));
                streams.entry(hole.stream).or_default().parts.push(part);
            }
            Record::Digest(digest) => {
                streams.entry(digest.stream).or_default().digests.push((number, digest));
            }
            _ => self.unknown_records += 1,
        }
        Some(())
    }

    fn assemble(&mut self, id: u32, mut gathered: Gathered<'a>, lost: &BTreeSet<u64>) {
        let stream = match gathered.stream {
            Some(stream) => stream,
            None if gathered.parts.is_empty() && gathered.digests.is_empty() => return,
            None => {
                self.losses.push(Loss::Stream(id));
                let ends = gathered.parts.iter().map(|part| part.1.end);
                let size = ends.filter(|end| *end <= LARGEST_STREAM).max().unwrap_or(0);
                Stream { id, size, changing_code: true, ..Stream::default() }
            }
        };
        let fits = |reached, offsets: &Range<u64>| {
            reached <= offsets.start && offsets.start < offsets.end && offsets.end <= stream.size
        };

        let mut trace = Pieces::default();
        (trace.wrapped, trace.ending) = (stream.wrapped, stream.ending());
        gathered.parts.sort_by_key(|part| part.1.start);
        for (number, offsets, bytes) in gathered.parts {
            if !fits(trace.end(), &offsets) {
                self.losses.push(Loss::Malformed(number));
                continue;
            }
            trace.skip_to(offsets.start, Fault::NotCaptured);
            match bytes {
                Ok(bytes) => trace.append(bytes),
                Err(fault) => trace.skip_to(offsets.end, fault),
            }
        }
        trace.skip_to(stream.size, Fault::NotCaptured);
        let switches = trusted(&gathered.switches, lost);
        self.capture.streams.push(Traced { stream, state: gathered.state, trace, switches });

        let mut reached = 0;
        gathered.digests.sort_by_key(|(_, digest)| digest.start);
        for (number, digest) in gathered.digests {
            if fits(reached, &(digest.start..digest.end)) {
                reached = digest.end;
                self.digests.push(digest);
            } else {
                self.losses.push(Loss::Malformed(number));
            }
        }
    }

    /// The digests of one stream, oldest first.
    pub fn digests_of(&self, stream: u32) -> &[Digest] {
        let from = &self.digests[self.digests.partition_point(|digest| digest.stream < stream)..];
        &from[..from.partition_point(|digest| digest.stream == stream)]
    }
}

/// The number of the first of each run of records that are missing or make no sense.
fn lost_records(losses: &[Loss]) -> BTreeSet<u64> {
    let firsts = losses.iter().filter_map(|loss| match loss {
        Loss::Records(numbers) => Some(numbers.start),
        Loss::Malformed(number) => Some(u64::from(*number)),
        _ => None,
    });
    firsts.collect()
}

/// A stream's switches are written in one run. Where the record after one is lost, that may have
/// been the next switch, so the thread is not known.
fn trusted(switches: &[(u32, Switch)], lost: &BTreeSet<u64>) -> Vec<Switch> {
    let trust = |&(number, Switch { time, thread }): &(u32, Switch)| Switch {
        time,
        thread: thread.filter(|_| !lost.contains(&(u64::from(number) + 1))),
    };
    switches.iter().map(trust).collect()
}
