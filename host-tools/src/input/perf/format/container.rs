//! The header of a file or a pipe, and the framing of its records.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};

use super::{Malformed, take};

const MAGIC: &[u8] = b"PERFILE2";
const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";
const FIRST_MAGIC: &[u8] = b"PERFFILE";
const PIPE_HEADER_SIZE: u64 = 16;
const SECTION_SIZE: usize = 16;

/// Compressed records may grow to this many times their size, and by this many bytes more.
const EXPANSION: (u64, u64) = (200, 16 << 20);

/// The most bytes that they may grow to, whatever their size.
const MOST_RECORDS: u64 = 4 << 30;

/// The kinds of record that the perf tool writes. They have no trailer.
pub mod kind {
    pub const ATTRIBUTE: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const TRACE_INFO: u32 = 70;
    pub const TRACE: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// Whether `bytes` begin as some perf.data does, even one that cannot be read.
pub fn is_perf_data(bytes: &[u8]) -> bool {
    [MAGIC, BIG_ENDIAN_MAGIC, FIRST_MAGIC].iter().any(|magic| bytes.starts_with(magic))
}

/// The parts of a file. A pipe has only records.
#[derive(Debug, Default)]
pub struct Container {
    pub is_pipe: bool,
    /// Each event's `perf_event_attr`, and its ids.
    pub events: Vec<(Bytes, Bytes)>,
    /// The number and the content of each feature section that is whole.
    pub features: Vec<(u64, Bytes)>,
    pub records: Bytes,
    /// Whether the end of the file, where the features are, is missing.
    pub is_cut: bool,
}

impl Container {
    pub fn parse(file: &Bytes) -> Result<Self, String> {
        if file.starts_with(BIG_ENDIAN_MAGIC) {
            return Err("this perf.data is big-endian, so no Intel processor was traced".into());
        }
        if file.starts_with(FIRST_MAGIC) {
            return Err("this perf.data has the first format, which holds no trace".into());
        }
        if !file.starts_with(MAGIC) {
            return Err("this is no perf.data".into());
        }
        Self::parts(file).map_err(|_| "the header of this perf.data is cut short or damaged".into())
    }

    fn parts(file: &Bytes) -> Result<Self, Malformed> {
        let mut header = file.slice(MAGIC.len()..);
        if header.try_get_u64_le()? == PIPE_HEADER_SIZE {
            return Ok(Self { is_pipe: true, records: header, ..Self::default() });
        }
        let entry_size = header.try_get_u64_le()?;
        let events = events(file, section(file, &mut header)?, entry_size)?;
        let (start, size) = (header.try_get_u64_le()?, header.try_get_u64_le()?);
        take(&mut header, SECTION_SIZE as u64)?;
        // No feature has a number past the first word of the bitmap.
        let bitmap = header.try_get_u64_le()?;

        let mut rest = file.clone();
        take(&mut rest, start)?;
        // perf fills in the size last, so it is zero if perf was killed.
        let Some(records) = take(&mut rest, size).ok().filter(|_| size > 0) else {
            return Ok(Self { events, records: rest, is_cut: true, ..Self::default() });
        };
        let numbers = (0..64).filter(|bit| bitmap >> bit & 1 == 1);
        let features: Vec<_> =
            numbers.filter_map(|number| Some((number, section(file, &mut rest).ok()?))).collect();
        let is_cut = features.len() < bitmap.count_ones() as usize;
        Ok(Self { is_pipe: false, events, features, records, is_cut })
    }
}

/// The part of `file` that the next offset and size in `table` stand for.
fn section(file: &Bytes, table: &mut Bytes) -> Result<Bytes, Malformed> {
    let (offset, size) = (table.try_get_u64_le()?, table.try_get_u64_le()?);
    let mut rest = file.clone();
    take(&mut rest, offset)?;
    take(&mut rest, size)
}

fn events(file: &Bytes, mut table: Bytes, size: u64) -> Result<Vec<(Bytes, Bytes)>, Malformed> {
    let attribute_size = size.checked_sub(SECTION_SIZE as u64).ok_or(Malformed)?;
    let (mut events, mut room) = (Vec::new(), file.len());
    while !table.is_empty() {
        let (attribute, ids) = (take(&mut table, attribute_size)?, section(file, &mut table)?);
        // Lists that overlap could come to far more than the file.
        room = room.checked_sub(ids.len()).ok_or(Malformed)?;
        events.push((attribute, ids));
    }
    Ok(events)
}

/// One record.
#[derive(Debug)]
pub struct Frame {
    pub kind: u32,
    pub misc: u16,
    pub body: Bytes,
    /// What follows it outside its stated size, as trace does, or as much of that as there is.
    pub payload: Bytes,
    /// Whether some of the payload is missing.
    pub is_cut: bool,
}

impl Frame {
    /// Takes the first record off `records`, which stay as they are if it is not whole.
    pub fn take(records: &mut Bytes) -> Result<Self, Malformed> {
        let mut header = &records[..];
        let (kind, misc) = (header.try_get_u32_le()?, header.try_get_u16_le()?);
        let size = usize::from(header.try_get_u16_le()?);
        let mut body = records.get(8..size).ok_or(Malformed)?;
        let stated = match kind {
            kind::TRACE => body.try_get_u64_le()?,
            kind::TRACING_DATA => body.try_get_u32_le()?.into(),
            _ => 0,
        };
        let body = records.split_to(size).split_off(8);
        let payload = records.split_to(stated.min(records.len() as u64) as usize);
        Ok(Self { kind, misc, body, is_cut: (payload.len() as u64) < stated, payload })
    }
}

/// The records in the payloads of all compressed records, which are one zstd stream, and what was
/// wrong with that stream if it did not give them all.
pub fn decompress(stream: &[u8]) -> Result<(Bytes, Option<io::Error>), String> {
    let limit = stream.len() as u64 * EXPANSION.0 + EXPANSION.1;
    let copy = |to: &mut dyn Write| {
        io::copy(&mut zstd::Decoder::with_buffer(stream)?.take(limit.min(MOST_RECORDS) + 1), to)
    };
    // The first pass only counts, so that a refusal takes no memory.
    let mut size = Counter(0);
    let _found_again_below = copy(&mut size);
    if size.0 > limit.min(MOST_RECORDS) {
        let (times, more, most) = (EXPANSION.0, EXPANSION.1 >> 20, MOST_RECORDS >> 30);
        return Err(format!(
            "its compressed records grow past the limit of {times} times their size and {more} MiB, \
             or {most} GiB in all"
        ));
    }
    let mut records = Vec::new();
    let reserved = records.try_reserve_exact(size.0.try_into().unwrap_or(usize::MAX));
    reserved
        .map_err(|_| format!("no memory for the {} bytes of its compressed records", size.0))?;
    let outcome = copy(&mut records);
    // perf never ends the stream.
    let damage = outcome.err().filter(|error| error.kind() != io::ErrorKind::UnexpectedEof);
    Ok((records.into(), damage))
}

/// Counts the bytes that it is given, even if a copy then fails.
struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
