//! What the kernel's rings have given for one thread or CPU.

use std::ops::Range;
use std::os::fd::BorrowedFd;

use bytes::{Buf, TryGetError};
use perf_event_open_sys::bindings as sys;
use ptrail::buffer::Fault;
use ptrail::buffer::bts::Layout;
use ptrail::cpu::WallClock;
use ptrail::view::{Switch, Thread};
use ptrail_capture::Pieces;

use super::rings::{RECORD_RING, Rings};
use super::{Aux, PerfError};

const BTS_RECORD: usize = Layout::Bits64.record_size();

/// With more in the ring of records than this, the kernel may have had no room to tell of trace.
const CROWDED: usize = RECORD_RING - 128;

/// Something that a thread did, which its trace does not show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    /// The thread.
    pub thread: Thread,
    /// When, in the nanoseconds of perf's clock.
    pub time: u64,
    /// What it did.
    pub change: Change,
}

/// What a thread did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Change {
    /// It mapped code at these addresses, from this offset of a file.
    Mapped { addresses: Range<u64>, file_offset: u64, path: Vec<u8>, inode: u64 },
    /// It was given this name, perhaps by calling exec.
    Named { name: String, by_exec: bool },
}

/// The rings of one event, and all that has been read from them.
pub struct Buffer {
    rings: Rings,
    aux: Aux,
    is_bts: bool,
    /// The trace so far, or the latest snapshot.
    pub trace: Pieces<'static>,
    /// The switches of a CPU, in the nanoseconds of perf's clock.
    pub switches: Vec<Switch>,
    /// How often the AUX ring was full, or PT was switched off behind the driver's back.
    pub truncations: u64,
    /// How many records the kernel had no room for.
    pub lost_records: u64,
}

impl Buffer {
    /// Maps the rings of an event that [`Pmu::prepare`](super::Pmu::prepare) described.
    pub fn map(event: BorrowedFd<'_>, aux: Aux, is_bts: bool) -> Result<Self, PerfError> {
        let (rings, trace, switches) = (Rings::map(event, aux)?, Pieces::default(), vec![]);
        Ok(Self { rings, aux, is_bts, trace, switches, truncations: 0, lost_records: 0 })
    }

    /// How the TSC relates to the times of records, unless the kernel does not trust the TSC.
    pub fn wall_clock(&self) -> Option<WallClock> {
        self.rings.wall_clock()
    }

    /// Empties the rings, as far as the kernel has told of their content. Says whether it may have
    /// disabled the event for lack of room.
    pub fn drain(&mut self, news: &mut Vec<News>) -> bool {
        let written = self.rings.trace_head();
        let (records, before) = (self.rings.take_records(), (self.truncations, self.lost_records));
        let mut rest = &records[..];
        while !rest.is_empty() {
            if self.read_record(&mut rest, news).is_err() {
                self.lose(1);
                break;
            }
        }
        // An event that stopped then writes nothing more, not even that a record was lost.
        if records.len() > CROWDED
            && matches!(self.aux, Aux::Streaming(_))
            && self.rings.skip_trace_to(written)
        {
            self.lose(1);
        }
        before != (self.truncations, self.lost_records)
    }

    /// Copies a ring that overwrites itself. The event must be disabled.
    pub fn take_snapshot(&mut self) {
        if let Aux::Snapshot(size) = self.aux {
            let (ring, head) = self.rings.snapshot();
            let used = if self.is_bts { size - size % BTS_RECORD } else { size };
            let (newer, older) = ring[..used].split_at(head.min(used));
            // The position does not say whether it has wrapped, but the ring began as zeros.
            let wrapped = older.iter().any(|&byte| byte != 0);
            self.trace =
                Pieces::new([if wrapped { older } else { &[] }, newer], wrapped).into_owned();
        }
    }

    fn read_record(&mut self, rest: &mut &[u8], news: &mut Vec<News>) -> Result<(), TryGetError> {
        let (kind, misc) = (rest.try_get_u32_le()?, u32::from(rest.try_get_u16_le()?));
        let size = usize::from(rest.try_get_u16_le()?);
        // After the header's 8 bytes and the body, 16 say who ran and when.
        let body = &mut take(rest, size.wrapping_sub(24))?;
        let (running, time) = (thread(rest)?, rest.try_get_u64_le()?);
        match kind {
            sys::PERF_RECORD_AUX if matches!(self.aux, Aux::Streaming(_)) => {
                // The driver of BTS leaves room unused between the pieces that it tells of.
                let (start, size) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
                self.trace.append(&self.rings.take_trace(start, size));
                let broken = sys::PERF_AUX_FLAG_TRUNCATED | sys::PERF_AUX_FLAG_PARTIAL;
                if body.try_get_u64_le()? & u64::from(broken) != 0 {
                    self.truncations += 1;
                    self.mark_hole();
                }
            }
            sys::PERF_RECORD_LOST => self.lose(take(body, 8).and_then(|_| body.try_get_u64_le())?),
            sys::PERF_RECORD_ITRACE_START => self.switch(time, thread(body)?),
            // The record of the thread that leaves comes first, and names the next.
            sys::PERF_RECORD_SWITCH_CPU_WIDE if misc & sys::PERF_RECORD_MISC_SWITCH_OUT != 0 => {
                self.switch(time, thread(body)?);
            }
            sys::PERF_RECORD_SWITCH_CPU_WIDE => self.switch(time, running),
            sys::PERF_RECORD_COMM => {
                let (thread, name) = (thread(body)?, String::from_utf8_lossy(text(body)).into());
                let by_exec = misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0;
                news.push(News { thread, time, change: Change::Named { name, by_exec } });
            }
            sys::PERF_RECORD_MMAP2 => {
                let (thread, start) = (thread(body)?, body.try_get_u64_le()?);
                let addresses = start..start.saturating_add(body.try_get_u64_le()?);
                let file_offset = body.try_get_u64_le()?;
                let (_device, inode) = (take(body, 8)?, body.try_get_u64_le()?);
                let _generation_and_protection = take(body, 16)?;
                let change =
                    Change::Mapped { addresses, file_offset, path: text(body).into(), inode };
                news.push(News { thread, time, change });
            }
            _ => {}
        }
        Ok(())
    }

    fn switch(&mut self, time: u64, thread: Thread) {
        // The idle task is 0, and one that has ended is -1.
        let thread = Some(thread).filter(|thread| thread.tid.cast_signed() > 0);
        if self.switches.last().and_then(|last| last.thread) != thread {
            self.switches.push(Switch { time, thread });
        }
    }

    /// The records may have told of trace, and of a switch.
    fn lose(&mut self, records: u64) {
        self.lost_records += records;
        if matches!(self.aux, Aux::Streaming(_)) {
            self.mark_hole();
        }
    }

    /// How much is missing is unknown. A record's worth keeps BTS in step.
    fn mark_hole(&mut self) {
        self.trace.skip_to(self.trace.end() + BTS_RECORD as u64, Fault::BufferFull);
    }
}

fn take<'a>(bytes: &mut &'a [u8], requested: usize) -> Result<&'a [u8], TryGetError> {
    let available = bytes.len();
    bytes.split_off(..requested).ok_or(TryGetError { requested, available })
}

fn thread(bytes: &mut &[u8]) -> Result<Thread, TryGetError> {
    Ok(Thread { pid: bytes.try_get_u32_le()?, tid: bytes.try_get_u32_le()? })
}

fn text(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
