//! The bytes of a perf.data to its records. Nothing here opens a file or copies trace.

mod container;
mod events;
mod features;
mod records;
mod unit;

use std::path::PathBuf;

use bytes::{Buf, Bytes};
pub use container::is_perf_data;
use container::{Container, Frame, kind};
use events::Events;
pub use features::Features;
pub use records::{Map, Record, What};
pub use unit::Unit;

/// A part of the file is shorter than its content needs, or has a value that cannot be.
#[derive(Debug)]
pub struct Malformed;

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self
    }
}

impl From<std::io::Error> for Malformed {
    fn from(_: std::io::Error) -> Self {
        Self
    }
}

/// An `AUXTRACE` record: a piece of one buffer's trace.
#[derive(Debug)]
pub struct Chunk {
    /// The buffer.
    pub queue: u32,
    pub cpu: Option<u32>,
    pub tid: Option<u32>,
    /// How much trace the buffer had before.
    pub offset: u64,
    /// The TSC when it was copied.
    pub reference: u64,
    /// The trace, and up to seven zeros.
    pub bytes: Bytes,
    /// Whether the file ends before it does.
    pub is_cut: bool,
}

/// All that matters in a perf.data.
#[derive(Debug, Default)]
pub struct PerfFile {
    pub is_pipe: bool,
    pub is_compressed: bool,
    pub unit: Unit,
    pub features: Features,
    /// The trace, in the order of the file.
    pub chunks: Vec<Chunk>,
    /// The sideband, in order of time if it has any.
    pub records: Vec<Record>,
    /// What is wrong with the file.
    pub damage: Vec<String>,
    records_are_timed: bool,
}

#[derive(Default)]
struct Parser {
    file: PerfFile,
    events: Events,
    trace_info: Option<Bytes>,
    compressed: Vec<u8>,
    malformed: usize,
}

impl PerfFile {
    /// Reads what is whole, or says why there is no trace.
    pub fn parse(bytes: &Bytes) -> Result<Self, String> {
        let Container { is_pipe, events, features, records, is_cut } = Container::parse(bytes)?;
        let mut parser = Parser::default();
        for (attribute, ids) in events {
            let added = parser.events.add(&attribute, Some(&ids));
            added.map_err(|_| "the description of one of its events is damaged")?;
        }
        for (number, content) in features {
            parser.malformed += usize::from(parser.file.features.add(number, content).is_err());
        }
        if is_cut {
            let cut = "the file is cut short, so it may lack the processor's model and the build \
                       ids by which binaries are checked";
            parser.file.damage.push(cut.into());
        }
        parser.take_all(records, "records");
        if !parser.compressed.is_empty() {
            let (records, damage) = container::decompress(&parser.compressed)?;
            let damage = damage.map(|error| format!("the compressed records are damaged: {error}"));
            parser.file.damage.extend(damage);
            parser.take_all(records, "compressed records");
        }
        let is_compressed = !parser.compressed.is_empty();
        Ok(Self { is_pipe, is_compressed, ..parser.finish()? })
    }

    /// Whether the records can be placed in the trace by their time.
    pub const fn is_timed(&self) -> bool {
        self.records_are_timed && self.unit.has_tsc && self.unit.wall_clock.is_some()
    }

    /// How many records the kernel had no room for.
    pub fn lost_records(&self) -> u64 {
        let count = |record: &Record| if let What::Lost(count) = record.what { count } else { 0 };
        self.records.iter().map(count).fold(0, u64::saturating_add)
    }

    /// The TSC of a record. It is zero for one that held from the start, and without time for all.
    pub fn tsc(&self, record: &Record) -> u64 {
        match self.unit.wall_clock {
            Some(clock) if self.is_timed() && record.time > 0 => {
                let is_before_zero = (record.time.wrapping_sub(clock.zero) as i64) < 0;
                if is_before_zero { 0 } else { clock.tsc(record.time) }
            }
            _ => 0,
        }
    }
}

impl Parser {
    fn take_all(&mut self, mut records: Bytes, name: &str) {
        while let Ok(frame) = Frame::take(&mut records) {
            self.malformed += usize::from(self.take(frame).is_err());
        }
        if !records.is_empty() {
            let size = records.len();
            let damage = format!("left out the last {size} bytes of {name}: cut short or damaged");
            self.file.damage.push(damage);
        }
    }

    fn take(&mut self, mut frame: Frame) -> Result<(), Malformed> {
        let PerfFile { features, chunks, records, damage, .. } = &mut self.file;
        match frame.kind {
            kind::ATTRIBUTE => self.events.add(&frame.body, None)?,
            kind::TRACING_DATA => features.add(features::TRACING_DATA, frame.payload)?,
            kind::BUILD_ID => features.add_build_id(frame)?,
            kind::FEATURE => features.add(frame.body.try_get_u64_le()?, frame.body)?,
            kind::TRACE_INFO => self.trace_info = Some(frame.body),
            kind::TRACE => {
                damage.extend(frame.is_cut.then(|| "the last piece of trace is cut short".into()));
                chunks.push(Chunk::parse(frame)?);
            }
            kind::COMPRESSED => self.compressed.extend_from_slice(&frame.body),
            kind::COMPRESSED2 => {
                let size = frame.body.try_get_u64_le()?;
                self.compressed.extend_from_slice(&take(&mut frame.body, size)?);
            }
            ..kind::ATTRIBUTE => {
                let event = self.events.of(&frame).ok_or(Malformed)?;
                records.extend(Record::parse(&frame, event, features.sched_switch)?);
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<PerfFile, String> {
        let Self { mut file, events, trace_info, malformed, .. } = self;
        let unread = (malformed > 0).then(|| format!("left out damaged records: {malformed}"));
        file.damage.extend(unread);
        let empty = |cause: &str| [cause.to_owned()].into_iter().chain(file.damage.clone());
        let empty = |cause| empty(cause).collect::<Vec<_>>().join("; ");
        let info = trace_info.ok_or_else(|| {
            empty("this perf.data has no Intel PT or BTS; record with -e intel_pt// or intel_bts//")
        })?;
        file.unit = Unit::parse(info, &events)?;
        let is_sampled = file.records.iter().any(|record| matches!(record.what, What::Sampled(_)));
        if !is_sampled && file.chunks.iter().all(|chunk| chunk.bytes.is_empty()) {
            return Err(empty(if file.unit.snapshots {
                "this perf.data has no trace, since no snapshot was taken"
            } else {
                "this perf.data was set up for tracing, but has no trace"
            }));
        }
        file.records_are_timed = events.are_timed();
        if file.records_are_timed {
            file.records.sort_by_key(|record| record.time);
        }
        Ok(file)
    }
}

impl Chunk {
    fn parse(Frame { mut body, payload, is_cut, .. }: Frame) -> Result<Self, Malformed> {
        let _size = body.try_get_u64_le()?;
        let (offset, reference) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
        let queue = body.try_get_u32_le()?;
        let (tid, cpu) = (known(body.try_get_u32_le()?), known(body.try_get_u32_le()?));
        Ok(Self { queue, cpu, tid, offset, reference, bytes: payload, is_cut })
    }
}

/// The id of a process, a thread or a CPU, unless it is perf's -1.
fn known(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

/// Takes `size` bytes off the front, or none.
fn take(bytes: &mut Bytes, size: u64) -> Result<Bytes, Malformed> {
    if size <= bytes.len() as u64 { Ok(bytes.split_to(size as usize)) } else { Err(Malformed) }
}

fn before_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(before_nul(bytes)).into_owned()
}

#[cfg(unix)]
fn path(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(before_nul(bytes)).into()
}

#[cfg(not(unix))]
fn path(bytes: &[u8]) -> PathBuf {
    text(bytes).into()
}
