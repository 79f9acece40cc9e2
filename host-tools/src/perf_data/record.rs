//! The records of a perf.data file.

use bytes::BufMut;

use super::{Attribute, EVENT_ID, TraceInfo, put_text, put_words};
use crate::recording::is_kernel;

/// The flag of a [`Record::Aux`] after whose bytes trace is missing.
pub const TRUNCATED: u64 = 1;

pub(super) const TRACE_HEADER_SIZE: u64 = 48;

pub(super) mod kind {
    pub const SAMPLE: u32 = 9;
    /// From here on records are the perf tool's own, and have no trailer.
    pub const ATTRIBUTE: u32 = 64;
    pub const BUILD_ID: u32 = 67;
    pub const FEATURE: u32 = 80;
}

/// The bits of a header's `misc`.
const KERNEL: u16 = 1;
const USER: u16 = 2;
const EXEC: u16 = 1 << 13;
const SWITCH_OUT: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;
const HAS_BUILD_ID_SIZE: u16 = 1 << 15;

/// The thread, the time and the CPU that a record is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// Nanoseconds, or zero for what held from the start.
    pub time: u64,
    /// The CPU.
    pub cpu: u32,
}

impl Origin {
    /// No thread and no CPU, which perf writes as -1. It also stands for the kernel.
    pub const NOBODY: Self = Self { pid: u32::MAX, tid: u32::MAX, time: 0, cpu: u32::MAX };

    fn put_thread(self, out: &mut Vec<u8>) {
        put_halves(out, &[self.pid, self.tid]);
    }

    /// The fields that a sample and a trailer have in common.
    fn put_fields(self, attribute: &Attribute, out: &mut Vec<u8>) {
        self.put_thread(out);
        if attribute.timed {
            out.put_u64_le(self.time);
        }
        if attribute.per_cpu {
            out.put_u64_le(self.cpu.into());
        }
    }
}

/// A part of a file in memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mapped<'a> {
    /// The address of its first byte.
    pub address: u64,
    /// Its size.
    pub size: u64,
    /// Its place in the file.
    pub file_offset: u64,
    /// The file.
    pub path: &'a str,
}

impl Mapped<'_> {
    fn put_place(&self, origin: Origin, out: &mut Vec<u8>) {
        origin.put_thread(out);
        put_words(out, &[self.address, self.size, self.file_offset]);
    }
}

/// A record, less its [`Origin`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Record<'a> {
    /// `MMAP`: code was mapped, in the kernel if the origin is no process.
    Mmap(Mapped<'a>),
    /// `MMAP2`: the same with its protection, and with a build id unless that is empty.
    Mmap2 { mapped: Mapped<'a>, build_id: &'a [u8] },
    /// `LOST`: this many records were lost.
    Lost(u64),
    /// `COMM`: the thread got a name, perhaps by `exec`.
    Comm { name: &'a str, exec: bool },
    /// `FORK`: the thread was made by the one with this pid and tid.
    Fork { parent: (u32, u32) },
    /// `EXIT`: the thread ended.
    Exit,
    /// `SAMPLE`: the thread was at `ip`, and this is the trace that led there.
    Sample { ip: u64, trace: &'a [u8] },
    /// `AUX`: the kernel handed over `size` bytes of trace at `offset`.
    Aux { offset: u64, size: u64, flags: u64 },
    /// `ITRACE_START`: tracing began in this thread.
    TraceStart,
    /// `SWITCH`: the thread got its CPU, or went `out`.
    Switch { out: bool },
    /// `SWITCH_CPU_WIDE`: the same, with the pid and tid of the `other` thread.
    CpuSwitch { out: bool, other: (u32, u32) },
    /// `KSYMBOL`: the kernel made code outside its text, or `removed` it.
    KernelSymbol { address: u64, size: u32, name: &'a str, removed: bool },
    /// `TEXT_POKE`: the kernel changed its code.
    TextPoke { address: u64, old: &'a [u8], new: &'a [u8] },
    /// `AUXTRACE_INFO`, which must come before any trace.
    TraceInfo(TraceInfo<'a>),
    /// `AUXTRACE`: the `bytes` at `offset` of a buffer, copied at the TSC `reference`. The origin
    /// has the buffer's CPU or its thread.
    Trace { queue: u32, offset: u64, reference: u64, bytes: &'a [u8] },
    /// Any other kind, with its body.
    Other { kind: u32, misc: u16, body: &'a [u8] },
}

impl Record<'_> {
    pub(super) fn write(&self, origin: Origin, attribute: &Attribute, out: &mut Vec<u8>) {
        let (kind, misc) = self.header(origin);
        frame(kind, misc, out, |body| {
            self.put_body(origin, attribute, body);
            if kind < kind::ATTRIBUTE && kind != kind::SAMPLE {
                origin.put_fields(attribute, body);
                body.put_u64_le(EVENT_ID);
            }
        });
        if let Self::Trace { bytes, .. } = self {
            put_padded(out, bytes);
        }
    }

    fn header(&self, origin: Origin) -> (u32, u16) {
        let mode = if origin.pid == Origin::NOBODY.pid { KERNEL } else { USER };
        let bit = |bit, set: bool| if set { bit } else { 0 };
        match *self {
            Self::Mmap(_) => (1, mode),
            Self::Lost(_) => (2, 0),
            Self::Comm { exec, .. } => (3, bit(EXEC, exec)),
            Self::Exit => (4, 0),
            Self::Fork { .. } => (7, 0),
            Self::Sample { ip, .. } => (kind::SAMPLE, if is_kernel(ip) { KERNEL } else { USER }),
            Self::Mmap2 { build_id, .. } => (10, mode | bit(HAS_BUILD_ID, !build_id.is_empty())),
            Self::Aux { .. } => (11, 0),
            Self::TraceStart => (12, 0),
            Self::Switch { out } => (14, bit(SWITCH_OUT, out)),
            Self::CpuSwitch { out, .. } => (15, bit(SWITCH_OUT, out)),
            Self::KernelSymbol { .. } => (17, 0),
            Self::TextPoke { .. } => (20, KERNEL),
            Self::TraceInfo(_) => (70, 0),
            Self::Trace { .. } => (71, 0),
            Self::Other { kind, misc, .. } => (kind, misc),
        }
    }

    fn put_body(&self, origin: Origin, attribute: &Attribute, out: &mut Vec<u8>) {
        match *self {
            Self::Mmap(mapped) => {
                mapped.put_place(origin, out);
                put_text(out, mapped.path);
            }
            Self::Mmap2 { mapped, build_id } => {
                const READ_AND_EXECUTE: u32 = 5;
                const PRIVATE: u32 = 2;
                let (id, size) = fixed_build_id(build_id);
                mapped.put_place(origin, out);
                out.put_u32_le(size);
                out.put_slice(&id);
                put_halves(out, &[READ_AND_EXECUTE, PRIVATE]);
                put_text(out, mapped.path);
            }
            Self::Lost(count) => put_words(out, &[EVENT_ID, count]),
            Self::Comm { name, .. } => {
                origin.put_thread(out);
                put_text(out, name);
            }
            Self::Fork { parent } => {
                put_halves(out, &[origin.pid, parent.0, origin.tid, parent.1]);
                out.put_u64_le(origin.time);
            }
            Self::Exit => {
                put_halves(out, &[origin.pid, origin.pid, origin.tid, origin.tid]);
                out.put_u64_le(origin.time);
            }
            Self::Sample { ip, trace } => {
                put_words(out, &[EVENT_ID, ip]);
                origin.put_fields(attribute, out);
                if attribute.sample_size > 0 {
                    out.put_u64_le(trace.len().next_multiple_of(8) as u64);
                    put_padded(out, trace);
                }
            }
            Self::Aux { offset, size, flags } => put_words(out, &[offset, size, flags]),
            Self::TraceStart => origin.put_thread(out),
            Self::Switch { .. } => {}
            Self::CpuSwitch { other, .. } => put_halves(out, &[other.0, other.1]),
            Self::KernelSymbol { address, size, name, removed } => {
                const OUT_OF_LINE: u32 = 2;
                out.put_u64_le(address);
                put_halves(out, &[size, OUT_OF_LINE | u32::from(removed) << 16]);
                put_text(out, name);
            }
            Self::TextPoke { address, old, new } => {
                let sizes = [old, new].map(|bytes| (bytes.len() as u16).to_le_bytes());
                out.put_u64_le(address);
                put_padded(out, &[sizes.as_flattened(), old, new].concat());
            }
            Self::TraceInfo(info) => info.write(out),
            Self::Trace { queue, offset, reference, bytes } => {
                put_words(out, &[bytes.len().next_multiple_of(8) as u64, offset, reference]);
                put_halves(out, &[queue, origin.tid, origin.cpu, 0]);
            }
            Self::Other { body, .. } => out.put_slice(body),
        }
    }
}

/// Adds a header and what `body` writes, which must be less than 64 KiB.
pub(super) fn frame(kind: u32, misc: u16, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    put_halves(out, &[kind, misc.into()]);
    body(out);
    let size = u16::try_from(out.len() - start).expect("a record has less than 64 KiB");
    out[start + 6..start + 8].copy_from_slice(&size.to_le_bytes());
}

pub(super) fn write_build_id(path: &str, id: &[u8], kernel: bool, out: &mut Vec<u8>) {
    let (id, size) = fixed_build_id(id);
    frame(kind::BUILD_ID, HAS_BUILD_ID_SIZE | if kernel { KERNEL } else { USER }, out, |body| {
        body.put_u32_le(Origin::NOBODY.pid);
        body.put_slice(&id);
        body.put_u32_le(size);
        put_text(body, path);
    });
}

/// The 20 bytes that perf keeps of a build id, and how many of them count.
fn fixed_build_id(id: &[u8]) -> ([u8; 20], u32) {
    (std::array::from_fn(|index| id.get(index).copied().unwrap_or(0)), id.len().min(20) as u32)
}

fn put_halves(out: &mut Vec<u8>, halves: &[u32]) {
    halves.iter().for_each(|&half| out.put_u32_le(half));
}

fn put_padded(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_slice(bytes);
    out.put_bytes(0, bytes.len().next_multiple_of(8) - bytes.len());
}
