//! Streams as perf's queues of trace.

use std::num::NonZeroUsize;
use std::ops::Range;

use ptrail::buffer::bts::{self, Layout};
use ptrail::buffer::{Ending, Fault, Format};
use ptrail::packet::Packet;
use ptrail::view::Thread;
use ptrail::{event, packet};
use ptrail_capture::Pieces;

use super::sideband::NO_THREAD;
use crate::perf_data::{Origin, PerfData, Record, Session, TRUNCATED};
use crate::recording::{Recording, Source, Stream};

/// The size of a BTS record in a perf.data.
const RECORD: usize = Layout::Bits64.record_size();

/// How far before a PSB a snapshot begins, since a ring is overwritten with no regard for packets.
const STRAY_BYTES: usize = 5;

/// The longest packet.
const PSB_SIZE: usize = 16;

/// Trace with no hole in it.
struct Piece {
    bytes: Vec<u8>,
    /// Where each packet or record ends, and whether it is a PSB.
    ends: Vec<(usize, bool)>,
    /// The TSC at its end, or zero.
    time: u64,
    /// Why what follows does not join on, or nothing does although more ran.
    hole: Option<Fault>,
}

/// The trace of one CPU or thread.
pub struct Queue {
    source: Option<Source>,
    thread: Option<Thread>,
    pieces: Vec<Piece>,
}

/// The thread that a stream without switches is written as.
pub fn sole_thread(stream: &Stream) -> Option<Thread> {
    let of_process = || stream.pid.map_or(NO_THREAD, |pid| Thread { pid, tid: pid });
    stream.switches.is_empty().then(|| stream.thread().unwrap_or_else(of_process))
}

/// Streams of one source, as samples give them, become snapshots of one buffer.
pub fn queues(recording: &Recording, session: &Session) -> Vec<Queue> {
    let mut queues: Vec<Queue> = Vec::new();
    for stream in &recording.streams {
        let (source, pieces) = (stream.source, pieces(stream, session));
        match queues.iter_mut().find(|queue| queue.source == source) {
            Some(queue) => {
                let last = queue.pieces.last_mut();
                last.into_iter().for_each(|it| _ = it.hole.get_or_insert(Fault::BetweenSnapshots));
                queue.pieces.extend(pieces);
            }
            None => queues.push(Queue { source, thread: sole_thread(stream), pieces }),
        }
    }
    queues
}

fn pieces(stream: &Stream, session: &Session) -> Vec<Piece> {
    let trace = Pieces::copy_of(stream.trace());
    let events = session.timed.then(|| event::Decoder::new(stream.trace(), &stream.config.events));
    let mut events = events.into_iter().flatten().peekable();
    let (mut pieces, mut time) = (Vec::<Piece>::new(), 0);
    for (offsets, part) in trace.iter() {
        match (part, pieces.last_mut()) {
            (Err(fault), Some(last)) if matches!(last.hole, None | Some(Fault::RecordsLost)) => {
                last.hole = Some(fault);
            }
            (Err(_), _) => {}
            (Ok(bytes), _) => {
                while let Some(event) = events.next_if(|event| event.offset < offsets.end) {
                    time = event.time.unwrap_or(time);
                }
                let (bytes, ends) = whole_units(bytes, offsets.start, stream);
                pieces.push(Piece { bytes, ends, time, hole: None });
            }
        }
    }
    if let Some(last) = pieces.last_mut().filter(|_| trace.ending != Ending::Complete) {
        last.hole = Some(Fault::BufferFull);
    }
    pieces
}

/// The bytes at `offset` as perf wants them, and where their packets or records end. Half a packet
/// is left out, since padding would make a false one of it.
fn whole_units(bytes: &[u8], offset: u64, stream: &Stream) -> (Vec<u8>, Vec<(usize, bool)>) {
    let Format::Bts(layout) = stream.format else {
        let packets = packet::Decoder::new(bytes, stream.config.events.errata);
        let ends: Vec<_> = (packets.filter(|at| at.packet.is_ok()))
            .map(|at| (at.offset as usize + at.size, at.packet == Ok(Packet::Psb)))
            .collect();
        let end = ends.last().map(|(end, _)| *end).filter(|end| bytes.len() - end < PSB_SIZE);
        let mut bytes = bytes[..end.unwrap_or(bytes.len())].to_vec();
        avoid_time_zero(&mut bytes, stream);
        return (bytes, ends);
    };
    let size = layout.record_size();
    let aligned = bytes.get((offset.next_multiple_of(size as u64) - offset) as usize..);
    let records = aligned.unwrap_or_default().chunks(size).filter_map(|bytes| layout.parse(bytes));
    let words = records.flat_map(|record| [record.from, record.to, record.flags]);
    let wide: Vec<_> = words.flat_map(u64::to_le_bytes).collect();
    let ends = (1..=wide.len() / RECORD).map(|count| (count * RECORD, false)).collect();
    (wide, ends)
}

/// To perf a TSC of zero means none, and it crashes on code that runs before it has one. Only an
/// emulated trace begins there, and is told that it began a tick later, with the crystal unmoved.
fn avoid_time_zero(bytes: &mut [u8], stream: &Stream) {
    let packets = packet::Decoder::new(&*bytes, stream.config.events.errata);
    let later = packets.map_while(|at| match at.packet {
        Ok(Packet::Tsc(0)) => Some(Some((at.offset, Packet::Tsc(1)))),
        Ok(Packet::Tma { crystal, fast_counter }) => {
            Some(Some((at.offset, Packet::Tma { crystal, fast_counter: fast_counter + 1 })))
        }
        Ok(Packet::Tsc(_)) => None,
        _ => Some(None),
    });
    for (offset, packet) in later.flatten().collect::<Vec<_>>() {
        let mut encoded = [0; PSB_SIZE];
        let size = packet.encode(&mut encoded).unwrap_or(0);
        bytes[offset as usize..][..size].copy_from_slice(&encoded[..size]);
    }
}

impl Piece {
    /// Windows that each bring about `step` new bytes. Each begins early enough to show where it
    /// belongs: with a whole PSB+ of the one before, or with half its records.
    fn snapshots(&self, step: usize, is_bts: bool) -> Vec<Range<usize>> {
        let (mut windows, mut start, mut end) = (Vec::new(), 0, 0);
        let (mut psbs, mut tried) = ([None; 2], 0);
        for &(unit_end, is_psb) in &self.ends {
            if is_psb {
                psbs = [psbs[1], Some((unit_end - PSB_SIZE).saturating_sub(STRAY_BYTES))];
            }
            let half = unit_end.saturating_sub((step / 2).next_multiple_of(RECORD));
            let next = if is_bts { Some(half) } else { psbs[0] };
            let Some(next) = next.filter(|_| unit_end - tried >= step) else { continue };
            tried = unit_end;
            // Within a loop, records seem to overlap by more than they do.
            let (older, newer) = (&self.bytes[start..unit_end], &self.bytes[next..]);
            if !is_bts || bts::overlap(older, newer, Layout::Bits64) == unit_end - next {
                windows.push(start..unit_end);
                (start, end) = (next, unit_end);
            }
        }
        windows.extend((end < self.bytes.len()).then_some(start..self.bytes.len()));
        windows
    }
}

impl Queue {
    /// Whether perf must be told that pieces need not join up, lest it decode across a hole. Where
    /// its own driver lost trace, that stopped tracing in good order.
    pub fn has_breaks(&self) -> bool {
        let holes = self.pieces.iter().rev().skip(1).filter_map(|piece| piece.hole);
        holes.into_iter().any(|hole| !matches!(hole, Fault::BufferFull | Fault::RecordsLost))
    }

    pub fn write(
        &self,
        queue: u32,
        snapshots: Option<NonZeroUsize>,
        session: &Session,
        data: &mut PerfData,
    ) {
        let (mut owner, mut offset) = (Origin::NOBODY, 0);
        if let Some(Source::Cpu(cpu)) = self.source {
            owner.cpu = cpu;
        }
        // perf follows no switches in BTS, and so needs the thread even of a CPU's buffer.
        if let Some(thread) = self.thread.filter(|_| !session.per_cpu || session.bts) {
            (owner.pid, owner.tid) = (thread.pid, thread.tid);
        }
        for piece in &self.pieces {
            let (all, reference) = (0..piece.bytes.len(), piece.time.max(u64::from(queue) + 1));
            let windows =
                snapshots.map_or(vec![all.clone()], |it| piece.snapshots(it.get(), session.bts));
            let start = offset;
            for window in windows {
                let mut bytes = piece.bytes[window.clone()].to_vec();
                // perf drops the last record of a buffer.
                let is_last = session.bts && window.end == all.end;
                bytes.resize(bytes.len() + if is_last { RECORD } else { 0 }, 0);
                let place = start + window.start as u64;
                data.push(owner, &Record::Trace { queue, offset: place, reference, bytes: &bytes });
                offset = place + bytes.len() as u64;
            }
            let is_cut =
                !matches!(piece.hole, None | Some(Fault::RecordsLost | Fault::BetweenSnapshots));
            let flags = if is_cut { TRUNCATED } else { 0 };
            let origin = Origin { time: session.record_time(piece.time), ..owner };
            data.push(origin, &Record::Aux { offset: start, size: offset - start, flags });
            if piece.hole == Some(Fault::RecordsLost) {
                data.push(origin, &Record::Lost(1));
            }
        }
    }
}
