//! The events that were recorded, each of which lays out its records in its own way.

use byteorder::LittleEndian;
use bytes::{Buf, Bytes};
use linux_perf_event_reader::{
    Endianness, PerfEventAttr, PerfEventType, RecordParseInfo, RecordType, SampleFormat,
    get_record_id,
};
use rustc_hash::FxHashMap;

use super::{Frame, Malformed, take};

/// Bits of `read_format` and `branch_sample_type`, and where those are in a `perf_event_attr`.
mod read {
    pub const OFFSET: usize = 32;
    pub const TIMES: u64 = 0b11;
    pub const ID_AND_LOST: u64 = 0b1_0100;
    pub const GROUP: u64 = 0b1000;
}
mod branch {
    pub const OFFSET: usize = 72;
    pub const INDEX: u64 = 1 << 17;
    pub const COUNTERS: u64 = 1 << 19;
}

/// One event.
#[derive(Clone, Debug)]
pub struct Event {
    pub attribute: PerfEventAttr,
    pub layout: RecordParseInfo,
    /// These two are whole, since `attribute` drops the newer bits.
    read_format: u64,
    branch_format: u64,
}

/// All the events of a file.
#[derive(Debug, Default)]
pub struct Events {
    pub all: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
}

impl Events {
    /// Adds the event at the start of `bytes`. In a pipe its ids follow, and `ids` is `None`.
    pub fn add(&mut self, bytes: &[u8], ids: Option<&[u8]>) -> Result<(), Malformed> {
        let (attribute, size) = PerfEventAttr::parse::<_, LittleEndian>(bytes)?;
        let (own, rest) = bytes.split_at_checked(size as usize).ok_or(Malformed)?;
        let word = |at| own.get(at..).and_then(|mut it: &[u8]| it.try_get_u64_le().ok());
        let (ids, _) = ids.unwrap_or(rest).as_chunks();
        self.by_id.extend(ids.iter().map(|id| (u64::from_le_bytes(*id), self.all.len())));
        self.all.push(Event {
            attribute,
            layout: RecordParseInfo::new(&attribute, Endianness::LittleEndian),
            read_format: word(read::OFFSET).unwrap_or(0),
            branch_format: word(branch::OFFSET).unwrap_or(0),
        });
        Ok(())
    }

    /// The event of a kernel's record. Those that perf makes up have no id, and are the first's.
    pub fn of(&self, frame: &Frame) -> Option<&Event> {
        let first = self.all.first()?;
        let (kind, body) = (RecordType(frame.kind), frame.body[..].into());
        let id = get_record_id::<LittleEndian>(kind, body, &first.layout.id_parse_info);
        Some(id.and_then(|id| self.by_id.get(&id)).map_or(first, |&index| &self.all[index]))
    }

    /// The event of the unit with this number, and its `config`.
    pub fn of_unit(&self, unit: u64) -> Option<(&Event, u64)> {
        self.all.iter().find_map(|event| match event.attribute.type_ {
            PerfEventType::DynamicPmu(own, config, ..) if u64::from(own) == unit => {
                Some((event, config))
            }
            _ => None,
        })
    }

    /// Whether every record states its time.
    pub fn are_timed(&self) -> bool {
        self.all.iter().all(|event| event.layout.nonsample_record_time_offset_from_end.is_some())
    }
}

/// The parts of a sample that matter to a trace. Those that it does not have are empty.
#[derive(Debug, Default)]
pub struct Payloads {
    /// The fields of a tracepoint.
    pub raw: Bytes,
    pub trace: Bytes,
}

impl Event {
    /// Walks over the fields of a sample, in the kernel's order.
    pub fn payloads(&self, mut sample: Bytes) -> Result<Payloads, Malformed> {
        use SampleFormat as F;
        let (format, sample) = (self.layout.sample_format, &mut sample);
        let count = |bits: u64| u64::from(bits.count_ones());
        let present = |fields: F| count((format & fields).bits());
        let mut payloads = Payloads::default();

        let head = F::IDENTIFIER | F::IP | F::TID | F::TIME | F::ADDR | F::ID | F::STREAM_ID;
        skip_words(sample, present(head | F::CPU | F::PERIOD), 1)?;
        if format.contains(F::READ) {
            let is_group = self.read_format & read::GROUP != 0;
            let values = if is_group { sample.try_get_u64_le()? } else { 1 };
            skip_words(sample, count(self.read_format & read::TIMES), 1)?;
            skip_words(sample, values, 1 + count(self.read_format & read::ID_AND_LOST))?;
        }
        if format.contains(F::CALLCHAIN) {
            let frames = sample.try_get_u64_le()?;
            skip_words(sample, frames, 1)?;
        }
        if format.contains(F::RAW) {
            let size = sample.try_get_u32_le()?;
            payloads.raw = take(sample, size.into())?;
        }
        if format.contains(F::BRANCH_STACK) {
            let branches = sample.try_get_u64_le()?;
            skip_words(sample, count(self.branch_format & branch::INDEX), 1)?;
            skip_words(sample, branches, 3 + count(self.branch_format & branch::COUNTERS))?;
        }
        if format.contains(F::REGS_USER) && sample.try_get_u64_le()? != 0 {
            skip_words(sample, self.layout.user_regs_count.into(), 1)?;
        }
        if format.contains(F::STACK_USER) && !counted(sample)?.is_empty() {
            skip_words(sample, 1, 1)?;
        }
        let weight = present(F::WEIGHT | F::WEIGHT_STRUCT).min(1);
        skip_words(sample, weight + present(F::DATA_SRC | F::TRANSACTION), 1)?;
        if format.contains(F::REGS_INTR) && sample.try_get_u64_le()? != 0 {
            skip_words(sample, self.layout.intr_regs_count.into(), 1)?;
        }
        let tail = F::PHYS_ADDR | F::CGROUP | F::DATA_PAGE_SIZE | F::CODE_PAGE_SIZE;
        skip_words(sample, present(tail), 1)?;
        if format.contains(F::AUX) {
            payloads.trace = counted(sample)?;
        }
        Ok(payloads)
    }
}

fn skip_words(bytes: &mut Bytes, items: u64, words_each: u64) -> Result<(), Malformed> {
    take(bytes, items.saturating_mul(8 * words_each)).map(drop)
}

fn counted(bytes: &mut Bytes) -> Result<Bytes, Malformed> {
    let size = bytes.try_get_u64_le()?;
    take(bytes, size)
}
