//! The kernel's records that matter to a trace: the sideband.

use std::path::PathBuf;

use bytes::{Buf, Bytes};
use linux_perf_event_reader::constants::PERF_RECORD_MISC_MMAP_BUILD_ID;
use linux_perf_event_reader::{
    ContextSwitchRecord, CpuMode, EventRecord, Mmap2FileId, PerfEventType, RawEventRecord,
    RecordType, SampleFormat,
};
use ptrail::view::Thread;

use super::events::Event;
use super::features::{BUILD_ID_SIZE, SchedSwitch};
use super::{Frame, Malformed, known, path, take, text};

/// The bit of a `FORK`'s `misc` that perf sets for a process that was already running.
const FORK_IS_MADE_UP: u16 = 1 << 13;
const PROT_EXEC: u32 = 4;
/// Where an `MMAP2` has the length of its build id.
const BUILD_ID_LENGTH: usize = 32;
/// The kernel's `PATH_MAX`. Each child that inherits a mapping has a copy of its path.
const LONGEST_PATH: usize = 4096;
const AUX_TRUNCATED: u64 = 1;
const AUX_PARTIAL: u64 = 4;
const KSYMBOL_UNREGISTER: u16 = 1;

/// A record, with what it says of where and when it was written.
#[derive(Debug)]
pub struct Record {
    /// Nanoseconds, or zero for what held from the start or has no time.
    pub time: u64,
    pub cpu: Option<u32>,
    pub thread: Option<Thread>,
    pub what: What,
}

/// What a record tells.
#[derive(Debug)]
pub enum What {
    /// `MMAP` and `MMAP2`.
    Map(Box<Map>),
    /// `COMM`.
    Name { thread: Thread, name: String, exec: bool },
    /// `FORK`. A process that was already running `inherits` nothing: its mappings follow.
    Fork { child: Thread, parent: Thread, inherits: bool },
    /// `ITRACE_START`, or a switch of either kind to this thread.
    Runs(Option<Thread>),
    /// A `SWITCH` away from the record's thread, to one that it does not name.
    Leaves,
    /// A sample of `sched_switch`, with the id of the next thread.
    Scheduled(u32),
    /// `AUX`: the kernel has written trace up to the offset `end`.
    Written { end: u64, truncated: bool, partial: bool },
    /// `LOST`, with the number of records.
    Lost(u64),
    /// The trace in a sample.
    Sampled(Bytes),
    /// `KSYMBOL`: code that the kernel made, or removed if it has no name.
    KernelSymbol { address: u64, size: u64, name: Option<String> },
    /// `TEXT_POKE`.
    Poke(Box<Poke>),
}

/// A mapping.
#[derive(Debug)]
pub struct Map {
    /// The process, or `None` for the kernel.
    pub pid: Option<u32>,
    pub address: u64,
    pub size: u64,
    pub offset: u64,
    pub executable: bool,
    pub path: PathBuf,
    /// Empty unless the record itself has it.
    pub build_id: Vec<u8>,
}

impl Map {
    pub fn is_vdso(&self) -> bool {
        self.path.as_os_str() == "[vdso]"
    }

    pub fn is_32_bit_vdso(&self) -> bool {
        self.is_vdso() && self.address >> 32 == 0
    }

    /// Whether some file may have its code, as none has that of a heap, a stack or a JIT.
    pub fn has_file(&self) -> bool {
        let path = self.path.as_os_str().as_encoded_bytes();
        let anonymous = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:", "["];
        self.is_vdso() || !anonymous.iter().any(|prefix| path.starts_with(prefix.as_bytes()))
    }
}

/// A change to the kernel's code. One side is empty if code was added or removed.
#[derive(Debug)]
pub struct Poke {
    pub address: u64,
    pub old: Bytes,
    pub new: Bytes,
}

fn thread(pid: i32, tid: i32) -> Option<Thread> {
    Some(Thread { pid: known(pid as u32)?, tid: known(tid as u32)? })
}

impl Record {
    /// Reads a record of `event`, or gives `None` for one that does not matter.
    pub fn parse(
        frame: &Frame,
        event: &Event,
        sched_switch: Option<SchedSwitch>,
    ) -> Result<Option<Self>, Malformed> {
        let kind = RecordType(frame.kind);
        let raw = RawEventRecord::new(kind, frame.misc, frame.body[..].into(), event.layout);
        let common = raw.common_data()?;
        let own = common.pid.zip(common.tid).and_then(|(pid, tid)| thread(pid, tid));
        let what = match kind {
            RecordType::SAMPLE => sample(frame, event, sched_switch)?,
            RecordType::AUX
            | RecordType::ITRACE_START
            | RecordType::KSYMBOL
            | RecordType::TEXT_POKE => Some(of_tracing(kind, frame.body.clone())?),
            // The library would panic.
            RecordType::MMAP2
                if frame.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0
                    && frame.body.get(BUILD_ID_LENGTH) > Some(&(BUILD_ID_SIZE as u8)) =>
            {
                return Err(Malformed);
            }
            _ => of_tasks(raw.parse()?, frame.misc, own),
        };
        if matches!(&what, Some(What::Map(map)) if map.path.as_os_str().len() > LONGEST_PATH) {
            return Err(Malformed);
        }
        let time = common.timestamp.filter(|&time| time != u64::MAX).unwrap_or(0);
        Ok(what.map(|what| Self { time, cpu: common.cpu.and_then(known), thread: own, what }))
    }
}

/// The records that any profile has, which the library reads.
fn of_tasks(record: EventRecord<'_>, misc: u16, own: Option<Thread>) -> Option<What> {
    macro_rules! map {
        ($record:ident, $executable:expr, $build_id:expr) => {{
            let pid = match $record.cpu_mode {
                CpuMode::GuestKernel | CpuMode::GuestUser => return None,
                CpuMode::Kernel => None,
                _ => known($record.pid as u32),
            };
            let (address, size, offset) = ($record.address, $record.length, $record.page_offset);
            let (path, executable) = (path(&$record.path.as_slice()), $executable);
            let map = Map { pid, address, size, offset, executable, path, build_id: $build_id };
            What::Map(Box::new(map))
        }};
    }
    Some(match record {
        EventRecord::Mmap(record) => map!(record, record.is_executable, Vec::new()),
        EventRecord::Mmap2(record) => {
            let build_id = match record.file_id {
                Mmap2FileId::BuildId(id) => id,
                Mmap2FileId::InodeAndVersion(_) => Vec::new(),
            };
            // perf states no protection for the kernel.
            let is_kernel = record.cpu_mode == CpuMode::Kernel;
            map!(record, record.protection & PROT_EXEC != 0 || is_kernel, build_id)
        }
        EventRecord::Comm(comm) => What::Name {
            thread: thread(comm.pid, comm.tid)?,
            name: text(&comm.name.as_slice()),
            exec: comm.is_execve,
        },
        EventRecord::Fork(fork) => What::Fork {
            child: thread(fork.pid, fork.tid)?,
            parent: Thread { pid: fork.ppid as u32, tid: fork.ptid as u32 },
            inherits: misc & FORK_IS_MADE_UP == 0,
        },
        EventRecord::Lost(lost) => What::Lost(lost.count),
        EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => What::Runs(Some(own?)),
        EventRecord::ContextSwitch(ContextSwitchRecord::Out { next_pid, next_tid, .. }) => {
            next_pid.zip(next_tid).map_or(What::Leaves, |(pid, tid)| What::Runs(thread(pid, tid)))
        }
        _ => return None,
    })
}

/// The records that the library leaves as bytes.
fn of_tracing(kind: RecordType, mut body: Bytes) -> Result<What, Malformed> {
    if kind == RecordType::ITRACE_START {
        return Ok(What::Runs(thread(body.try_get_i32_le()?, body.try_get_i32_le()?)));
    }
    let address = body.try_get_u64_le()?;
    Ok(match kind {
        RecordType::AUX => {
            let (end, flags) =
                (address.wrapping_add(body.try_get_u64_le()?), body.try_get_u64_le()?);
            let has = |flag| flags & flag != 0;
            What::Written { end, truncated: has(AUX_TRUNCATED), partial: has(AUX_PARTIAL) }
        }
        RecordType::KSYMBOL => {
            let (size, _kind) = (body.try_get_u32_le()?.into(), body.try_get_u16_le()?);
            let is_new = body.try_get_u16_le()? & KSYMBOL_UNREGISTER == 0;
            What::KernelSymbol { address, size, name: is_new.then(|| text(&body)) }
        }
        _ => {
            let (old, new) = (body.try_get_u16_le()?, body.try_get_u16_le()?);
            let (old, new) = (take(&mut body, old.into())?, take(&mut body, new.into())?);
            What::Poke(Box::new(Poke { address, old, new }))
        }
    })
}

fn sample(
    frame: &Frame,
    event: &Event,
    sched_switch: Option<SchedSwitch>,
) -> Result<Option<What>, Malformed> {
    if event.layout.sample_format.contains(SampleFormat::AUX) {
        let trace = event.payloads(frame.body.clone())?.trace;
        return Ok((!trace.is_empty()).then_some(What::Sampled(trace)));
    }
    match (event.attribute.type_, sched_switch) {
        (PerfEventType::Tracepoint(id), Some(switch)) if id == switch.id => {
            let fields = event.payloads(frame.body.clone())?.raw;
            let mut next = fields.get(switch.next..).ok_or(Malformed)?;
            Ok(Some(What::Scheduled(next.try_get_u32_le()?)))
        }
        _ => Ok(None),
    }
}
