//! Writes Linux perf's file format, record by record.
//!
//! ```
//! use ptrail_tools::perf_data::{Attribute, Origin, PerfData, Record, TraceInfo};
//!
//! let thread = Origin { pid: 7, tid: 7, ..Origin::NOBODY };
//! let mut data = PerfData::new(Attribute::default());
//! data.push(Origin::NOBODY, &Record::TraceInfo(TraceInfo::default()));
//! data.push(thread, &Record::Comm { name: "seven", exec: false });
//! data.push(thread, &Record::Trace { queue: 0, offset: 0, reference: 0, bytes: &[0; 8] });
//! let mut file = Vec::new();
//! data.write_file(&mut file)?;
//! assert!(file.starts_with(b"PERFILE2"));
//! # Ok::<(), std::io::Error>(())
//! ```

mod attribute;
mod record;
mod session;

use std::io::{self, Write};

pub use attribute::{Attribute, TraceInfo, config};
use bytes::BufMut;
pub use record::{Mapped, Origin, Record, TRUNCATED};
pub use session::Session;

const MAGIC: &[u8; 8] = b"PERFILE2";
const HEADER_SIZE: u64 = 104;
/// The id of the file's one event.
const EVENT_ID: u64 = 1;

/// The numbers of the feature sections.
mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const ARCHITECTURE: u64 = 6;
    pub const CPUID: u64 = 9;
    pub const EVENTS: u64 = 12;
    pub const TRACE_INDEX: u64 = 18;
}

/// A perf.data file with one event, in the making.
#[derive(Clone, Debug)]
pub struct PerfData {
    /// The event.
    pub attribute: Attribute,
    /// Its name, such as `intel_pt//u`.
    pub event_name: Option<String>,
    /// The processor, such as `GenuineIntel,6,78,3`.
    pub cpuid: Option<String>,
    /// The records so far.
    pub records: Vec<u8>,
    build_ids: Vec<u8>,
    /// Where in `records` each piece of trace is announced.
    traces: Vec<u64>,
}

impl PerfData {
    /// A file with no records yet.
    pub fn new(attribute: Attribute) -> Self {
        let (records, build_ids, traces) = (Vec::new(), Vec::new(), Vec::new());
        Self { attribute, event_name: None, cpuid: None, records, build_ids, traces }
    }

    /// Adds a record.
    pub fn push(&mut self, origin: Origin, record: &Record<'_>) {
        if matches!(record, Record::Trace { .. }) {
            self.traces.push(self.records.len() as u64);
        }
        record.write(origin, &self.attribute, &mut self.records);
    }

    /// States the build id, of 20 bytes at most, that the file at `path` had.
    pub fn add_build_id(&mut self, path: &str, id: &[u8], kernel: bool) {
        record::write_build_id(path, id, kernel, &mut self.build_ids);
    }

    /// Writes it as `perf record` does to a file.
    pub fn write_file(&self, out: &mut dyn Write) -> io::Result<()> {
        let attributes = HEADER_SIZE + 8;
        let entry_size = Attribute::SIZE as u64 + 16;
        let (start, size) = (attributes + entry_size, self.records.len() as u64);

        let mut index = Vec::new();
        index.put_u64_le(self.traces.len() as u64);
        for place in &self.traces {
            put_words(&mut index, &[start + place, record::TRACE_HEADER_SIZE]);
        }
        let mut features = self.descriptions();
        features.push((feature::TRACE_INDEX, index));
        if !self.build_ids.is_empty() {
            features.insert(0, (feature::BUILD_ID, self.build_ids.clone()));
        }

        let mut head = MAGIC.to_vec();
        put_words(&mut head, &[HEADER_SIZE, entry_size, attributes, entry_size, start, size, 0, 0]);
        put_words(&mut head, &[features.iter().map(|(bit, _)| 1 << bit).sum(), 0, 0, 0, EVENT_ID]);
        self.attribute.write(&mut head);
        put_words(&mut head, &[HEADER_SIZE, 8]);

        let (mut table, mut next) = (Vec::new(), start + size + 16 * features.len() as u64);
        for (_, content) in &features {
            put_words(&mut table, &[next, content.len() as u64]);
            next += content.len() as u64;
        }
        let contents = features.iter().map(|(_, content)| content);
        [&head, &self.records, &table]
            .into_iter()
            .chain(contents)
            .try_for_each(|p| out.write_all(p))
    }

    /// Writes it as `perf record` does to a pipe.
    pub fn write_pipe(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut head = MAGIC.to_vec();
        head.put_u64_le(16);
        record::frame(record::kind::ATTRIBUTE, 0, &mut head, |body| {
            self.attribute.write(body);
            body.put_u64_le(EVENT_ID);
        });
        for (number, content) in self.descriptions() {
            record::frame(record::kind::FEATURE, 0, &mut head, |body| {
                body.put_u64_le(number);
                body.put_slice(&content);
            });
        }
        [&head, &self.build_ids, &self.records].into_iter().try_for_each(|part| out.write_all(part))
    }

    /// The features that describe the machine and the event, in order.
    fn descriptions(&self) -> Vec<(u64, Vec<u8>)> {
        let texts =
            [(feature::ARCHITECTURE, Some("x86_64")), (feature::CPUID, self.cpuid.as_deref())];
        let counted = |text: &str| {
            let mut padded = Vec::new();
            put_text(&mut padded, text);
            [&(padded.len() as u32).to_le_bytes()[..], &padded].concat()
        };
        let event = self.event_name.as_ref().map(|name| {
            let mut events = [1, Attribute::SIZE as u32].map(u32::to_le_bytes).concat();
            self.attribute.write(&mut events);
            events.put_u32_le(1);
            events.put_slice(&counted(name));
            events.put_u64_le(EVENT_ID);
            (feature::EVENTS, events)
        });
        let texts = texts.into_iter().filter_map(|(number, text)| Some((number, counted(text?))));
        texts.chain(event).collect()
    }
}

fn put_words(out: &mut Vec<u8>, words: &[u64]) {
    words.iter().for_each(|&word| out.put_u64_le(word));
}

/// Text, cut to the longest that a path can be, and enough NULs to end it and fill a word.
fn put_text(out: &mut Vec<u8>, text: &str) {
    let text = &text[..text.floor_char_boundary(4095)];
    out.put_slice(text.as_bytes());
    out.put_bytes(0, 8 - text.len() % 8);
}
