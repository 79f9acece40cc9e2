//! The pieces of trace to streams: one for each buffer, and one for each sample that has trace.

use std::collections::BTreeMap;
use std::sync::Arc;

use ptrail::buffer::{self, Fault};
use ptrail::cpu::{AddressRange, RangeUse};
use ptrail::flow::Config;
use ptrail::view::Switch;
use ptrail_capture::Pieces;
use rustc_hash::FxHashMap;

use super::format::{Chunk, PerfFile, Unit, What};
use super::tasks::Tasks;
use crate::recording::{Bytes, Source, Stream};

/// perf fills a piece up to a multiple of eight bytes.
const PADDING: u64 = 7;

/// The most bytes that a hole is said to have.
const LONGEST_HOLE: u64 = 1 << 32;

/// The most buffers of one CPU. perf gives it one, and each takes a copy of its switches.
const MOST_BUFFERS: usize = 16;

/// What the kernel's records say of one buffer, by offsets in its trace.
#[derive(Debug, Default)]
struct Marks {
    /// How far it was written.
    written: u64,
    /// Where it was full.
    full: Vec<u64>,
    /// How far it was written before each loss of records.
    lost: Vec<u64>,
}

pub fn streams(file: &PerfFile, tasks: &Tasks) -> Result<Vec<Stream>, String> {
    let mut queues: BTreeMap<_, Vec<&Chunk>> = BTreeMap::new();
    for chunk in file.chunks.iter().filter(|chunk| !chunk.bytes.is_empty()) {
        // The CPU has the buffer if there is one, even though a thread is named too.
        let tid = chunk.tid.filter(|_| chunk.cpu.is_none());
        // Threads come in the order of their buffers, as in perf.
        queues.entry((chunk.cpu, chunk.queue, tid)).or_default().push(chunk);
    }
    let cpus: Vec<_> = queues.keys().filter_map(|(cpu, ..)| *cpu).collect();
    if let Some(same) = cpus.chunk_by(u32::eq).find(|same| same.len() > MOST_BUFFERS) {
        return Err(format!("core {} has more than {MOST_BUFFERS} buffers", same[0]));
    }
    // Records need not say which buffer is theirs if there is only one.
    let is_alone = queues.len() == 1;
    let mut marks = marks(file);
    let buffers = queues.into_iter().map(|((cpu, _, tid), chunks)| {
        let marks = marks.remove(&(cpu, None)).filter(|_| cpu.is_some()).or_else(|| {
            marks.remove(&(None, tid)).or_else(|| marks.remove(&(None, None)).filter(|_| is_alone))
        });
        let parts = match file.unit.snapshots {
            true => snapshots(&chunks, marks.as_ref().map_or(&[], |it| &it.full), &file.unit),
            false => continuous(&chunks, marks.as_ref().map_or(0, |marks| marks.written)),
        };
        let pieces = join(parts, &marks.unwrap_or_default(), &file.unit);
        let mut stream = stream(file, pieces, chunks[0].reference);
        let named = chunks[0].tid.map(|tid| tasks.thread(tid));
        stream.source = cpu.map(Source::Cpu).or(tid.map(Source::Thread));
        if cpu.is_none() {
            stream.pid = named.map(|thread| thread.pid);
            return stream;
        }
        let switches = match tasks.switches(cpu) {
            [] if is_alone => tasks.switches(None),
            own => own,
        };
        stream.switches = match *switches {
            [] => Vec::from_iter(named.map(|_| Switch { time: 0, thread: named })),
            _ if file.is_timed() => switches.to_vec(),
            [only] => vec![only],
            // Without time, nothing tells the threads apart. Their process may yet be known.
            [first, ..] => {
                let pid = |switch: &Switch| switch.thread.map(|thread| thread.pid);
                stream.pid = pid(&first).filter(|_| switches.iter().all(|s| pid(s) == pid(&first)));
                Vec::new()
            }
        };
        stream
    });
    Ok(buffers.chain(samples(file)).collect())
}

fn samples(file: &PerfFile) -> impl Iterator<Item = Stream> {
    file.records.iter().filter_map(|record| {
        let What::Sampled(bytes) = &record.what else { return None };
        let mut pieces = Pieces::default();
        pieces.share(bytes.clone());
        pieces.wrapped = !begins_whole(bytes, &file.unit);
        let thread = record.thread.map(|thread| Source::Thread(thread.tid));
        Some(Stream {
            source: thread.or(record.cpu.map(Source::Cpu)),
            pid: record.thread.map(|thread| thread.pid),
            ..stream(file, pieces, file.tsc(record))
        })
    })
}

fn stream(file: &PerfFile, pieces: Pieces<'static>, reference_tsc: u64) -> Stream {
    let mut config = Config { return_compression: file.unit.return_compression, ..Config::DEFAULT };
    config.late_changes = true;
    config.events.errata = file.features.model.map(|model| model.errata()).unwrap_or_default();
    config.events.clock = file.unit.clock;
    config.events.clock.reference_tsc = reference_tsc;
    if file.unit.format != buffer::Format::Pt && file.unit.traces_user != file.unit.traces_kernel {
        // A BTS record names no privilege level, so the half of the addresses stands for it.
        let first = u64::from(file.unit.traces_kernel) << 63;
        let last = first | u64::MAX >> 1;
        config.filters.0[0] = AddressRange { purpose: RangeUse::Filter, first, last };
    }
    let (pieces, format) = (Some(Arc::new(pieces)), file.unit.format);
    Stream { pieces, format, config, ..Stream::new(Bytes::new()) }
}

/// The marks of each CPU's buffer, or of each thread's if buffers have no CPU.
fn marks(file: &PerfFile) -> FxHashMap<(Option<u32>, Option<u32>), Marks> {
    let per_cpu = file.chunks.iter().any(|chunk| chunk.cpu.is_some());
    let mut all: FxHashMap<_, Marks> = FxHashMap::default();
    for record in &file.records {
        let tid = record.thread.map(|thread| thread.tid);
        let owner = if per_cpu { (record.cpu, None) } else { (None, tid) };
        match record.what {
            What::Written { end, truncated, .. } => {
                let marks = all.entry(owner).or_default();
                marks.written = end;
                marks.full.extend(truncated.then_some(end));
            }
            What::Lost(_) => {
                let marks = all.entry(owner).or_default();
                marks.lost.push(marks.written);
            }
            _ => {}
        }
    }
    all
}

/// Trace at an offset in its buffer, and the hole after it.
struct Part {
    offset: u64,
    bytes: Bytes,
    hole: Option<(Fault, u64)>,
}

/// Pieces that follow each other, without their padding, since a packet may span two.
fn continuous(chunks: &[&Chunk], written: u64) -> Vec<Part> {
    let nexts = chunks.iter().skip(1).map(|next| Some(next.offset)).chain([None]);
    let parts = chunks.iter().zip(nexts).map(|(chunk, next)| {
        let (offset, mut bytes) = (chunk.offset, chunk.bytes.clone());
        let end = offset.saturating_add(bytes.len() as u64);
        let excess = end.saturating_sub(next.unwrap_or(written));
        let kept = bytes.len().saturating_sub(excess as usize);
        if excess <= PADDING && bytes[kept..].iter().all(|&byte| byte == 0) {
            bytes.truncate(kept);
        }
        let missing = next.map_or(chunk.is_cut.into(), |next| next.saturating_sub(end));
        Part { offset, bytes, hole: (missing > 0).then_some((Fault::NotCaptured, missing)) }
    });
    parts.collect()
}

/// Snapshots, each without what the one before it has. An export marks a hole between two as `full`.
fn snapshots(chunks: &[&Chunk], full: &[u64], unit: &Unit) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    let mut older: &[u8] = &[];
    for chunk in chunks {
        let mut start = 0;
        if let Some(last) = parts.last_mut() {
            let is_marked = full.binary_search(&chunk.offset).is_ok();
            let seam = match unit.format {
                _ if is_marked => None,
                buffer::Format::Pt => buffer::seam(older, &chunk.bytes),
                buffer::Format::Bts(layout) => {
                    let newer = buffer::bts::overlap(older, &chunk.bytes, layout);
                    let older = layout.whole(older.len() as u64) as usize;
                    (newer > 0).then_some(buffer::Seam { older, newer })
                }
            };
            let end = seam.map_or(older.len(), |seam| seam.older);
            let dropped = (older.len() - end).min(last.bytes.len());
            last.bytes.truncate(last.bytes.len() - dropped);
            let fault = if is_marked { Fault::BufferFull } else { Fault::BetweenSnapshots };
            last.hole = seam.is_none().then_some((fault, 1));
            // What could not be dropped is not repeated either.
            let undropped = older.len() - end - dropped;
            start = seam.map_or(0, |seam| seam.newer + undropped).min(chunk.bytes.len());
        }
        let (offset, hole) = (chunk.offset, chunk.is_cut.then_some((Fault::NotCaptured, 1)));
        parts.push(Part { offset, bytes: chunk.bytes.slice(start..), hole });
        older = &chunk.bytes;
    }
    parts
}

/// One trace, with a hole for each mark. A hole of unknown size takes one byte, or one BTS record.
fn join(parts: Vec<Part>, marks: &Marks, unit: &Unit) -> Pieces<'static> {
    let mut pieces = Pieces::default();
    pieces.wrapped = unit.snapshots && !begins_whole(&parts[0].bytes, unit);
    let step = match unit.format {
        buffer::Format::Pt => 1,
        buffer::Format::Bts(layout) => layout.record_size() as u64,
    };
    let skip = |pieces: &mut Pieces<'_>, fault, size: u64| {
        pieces.skip_to((pieces.end() + size.min(LONGEST_HOLE)).next_multiple_of(step), fault);
    };
    // A ring that is overwritten is never full.
    let mut full = if unit.snapshots { &[] } else { &marks.full[..] };
    let mut lost = &marks.lost[..];
    for Part { mut offset, mut bytes, hole } in parts {
        loop {
            let place = |mark: &u64| {
                let place = mark.saturating_sub(offset);
                (place <= bytes.len() as u64).then_some(place as usize)
            };
            let full_at = full.first().and_then(place);
            // Lost records cost no trace if their hole is where decoding can begin again.
            let lost_at = lost.first().and_then(place).and_then(|place| match unit.format {
                buffer::Format::Pt => {
                    let stop = full_at.unwrap_or(bytes.len()).max(place);
                    Some(place + buffer::first_psb(&bytes[place..stop])?)
                }
                buffer::Format::Bts(_) => Some(place),
            });
            let (at, fault) = match (lost_at, full_at) {
                (Some(at), _) if full_at.is_none_or(|full_at| at <= full_at) => {
                    lost.split_off_first();
                    (at, Fault::RecordsLost)
                }
                (_, Some(at)) => {
                    full.split_off_first();
                    (at, Fault::BufferFull)
                }
                _ => break,
            };
            pieces.share(bytes.split_to(at));
            offset = offset.saturating_add(at as u64);
            skip(&mut pieces, fault, 1);
        }
        pieces.share(bytes);
        hole.into_iter().for_each(|(fault, size)| skip(&mut pieces, fault, size));
    }
    if !lost.is_empty() {
        skip(&mut pieces, Fault::RecordsLost, 1);
    }
    pieces
}

/// Whether a copy of a ring begins where decoding can.
fn begins_whole(bytes: &[u8], unit: &Unit) -> bool {
    unit.format != buffer::Format::Pt || buffer::first_psb(bytes) == Some(0)
}
