//! The three kinds of binary data.

use core::fmt::Write;
use core::ops::Range;

use super::reply::{Sink, Text};
use crate::buffer::{Stall, Trace};
use crate::collect::record::join;
use crate::collect::{Backend, Collector, Refusal, Target};
use crate::cpu::{Model, WallClock};
use crate::view::{Switch, Thread};

#[derive(Clone, Copy)]
pub enum Data {
    Trace(Target),
    Switches(u32),
    CpuInfo,
}

impl Data {
    pub const fn kind(self) -> &'static str {
        match self {
            Self::Trace(_) => "iptTrace",
            Self::Switches(_) => "perfContextSwitchTrace",
            Self::CpuInfo => "procfsCpuInfo",
        }
    }

    pub fn write<B: Backend, const N: usize>(
        self,
        collector: &mut Collector<B, N>,
        out: Sink<'_>,
    ) -> Result<(), Refusal<B::Error>> {
        match self {
            Self::Trace(target) => collector.inspect(target, |backend| {
                backend.trace(target).map(|mut trace| write_trace(&mut trace, out))
            }),
            Self::Switches(cpu) => collector.inspect(Target::Cpu(cpu), |backend| {
                if let Some(clock) = backend.wall_clock() {
                    write_switches(backend.switches(cpu), &clock, out);
                }
                Ok(())
            }),
            Self::CpuInfo => {
                let Model { family, model, stepping } = collector.backend().model();
                let vendor = if family == 0 { "unknown" } else { "GenuineIntel" };
                let _never_fails = writeln!(
                    Text(out),
                    "vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
                     stepping\t: {stepping}"
                );
                Ok(())
            }
        }
    }
}

/// The protocol cannot tell of a hole, and bytes joined across one would decode to a history that
/// never was. So only the newest unbroken stretch is written.
fn write_trace(trace: &mut dyn Trace, out: Sink<'_>) {
    let mut newest = 0..0;
    visit(trace, 0..u64::MAX, &mut |offsets, _| {
        let start = if offsets.start == newest.end { newest.start } else { offsets.start };
        newest = start..offsets.end;
    });
    visit(trace, newest, &mut |_, bytes| out(bytes));
}

/// Gives the segments that can be read, from one offset until one has reached the other.
fn visit(trace: &mut dyn Trace, mut offsets: Range<u64>, each: &mut dyn FnMut(Range<u64>, &[u8])) {
    while !offsets.is_empty() {
        let offset = offsets.start;
        offsets.start = match trace.seek(offset) {
            Ok(start) => {
                let skipped = offset.saturating_sub(start) as usize;
                let Some(bytes @ [_, ..]) = trace.segment().get(skipped..) else { return };
                let end = offset.saturating_add(bytes.len() as u64);
                each(offset..end, bytes);
                end
            }
            Err(Stall::Busy) => offset,
            Err(Stall::Lost { resume, .. }) if resume > offset => resume,
            Err(_) => return,
        };
    }
}

/// Writes a CPU's switches, with one record as a thread leaves and one as the next comes in.
///
/// LLDB refuses records whose times, converted back to the TSC, do not strictly increase. So a
/// record is dated a little later where it must be.
fn write_switches(
    switches: impl IntoIterator<Item = Switch>,
    clock: &WallClock,
    out: &mut dyn FnMut(&[u8]),
) {
    // So many nanoseconds are at least one tick.
    let tick = u64::from(clock.mult).unbounded_shr(clock.shift.into()).saturating_add(1);
    let (mut running, mut earliest) = (None, 0);
    for Switch { time, thread } in switches {
        for (leaves, own, other) in [(true, running, thread), (false, thread, running)] {
            let Some(own) = own else { continue };
            let time = clock.nanoseconds(time).max(earliest);
            earliest = time.saturating_add(tick);
            out(switch_record(own, other, leaves, time).as_flattened());
        }
        running = thread;
    }
}

/// The four words of perf's `SWITCH_CPU_WIDE` record, as LLDB reads it: `thread` came in after the
/// `other`, or `leaves` for it.
pub fn switch_record(
    thread: Thread,
    other: Option<Thread>,
    leaves: bool,
    nanoseconds: u64,
) -> [[u8; 8]; 4] {
    const HEADER: u64 = 32 << 48 | 15;
    const LEAVES: u64 = 1 << (32 + 13);
    let ids = |thread: Thread| join(thread.pid, thread.tid);
    let header = if leaves { HEADER | LEAVES } else { HEADER };
    [header, other.map_or(0, ids), ids(thread), nanoseconds].map(u64::to_le_bytes)
}
