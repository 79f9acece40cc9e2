//! A bundle's context-switch file: perf's records with no header, of which only one type counts.

use bytes::Buf;
use ptrail::collect::lldb::switch_record;
use ptrail::cpu::WallClock;
use ptrail::view::{Passage, Thread};

const SWITCH_CPU_WIDE: u32 = 15;
const SWITCH_OUT: u16 = 1 << 13;
const HEADER: u16 = 8;
/// The size of the record when it is sampled with the thread and the time.
const SIZE: u16 = 32;

/// LLDB's tests for a file that is not perf's records at all.
const LARGEST_RECORD: u16 = 8000;
const TYPES: u32 = 119;

/// The passages of a file, or what is wrong with it.
pub fn read(file: &[u8], clock: &WallClock) -> Result<Vec<Passage>, String> {
    let (mut rest, mut passages) = (file, Vec::<Passage>::new());
    while !rest.is_empty() {
        let offset = file.len() - rest.len();
        let wrong = |what: &str| format!("the record at offset {offset:#x} {what}");
        let mut header = rest.get(..HEADER.into()).ok_or_else(|| wrong("is cut short"))?;
        let (kind, misc, size) = (header.get_u32_le(), header.get_u16_le(), header.get_u16_le());
        let least = if kind == SWITCH_CPU_WIDE { SIZE } else { HEADER };
        if kind >= TYPES || !(least..=LARGEST_RECORD).contains(&size) {
            return Err(wrong(&format!("has type {kind} and size {size}, as none of perf's does")));
        }
        let mut record = rest.split_off(..size.into()).ok_or_else(|| wrong("is cut short"))?;
        if kind == SWITCH_CPU_WIDE {
            // After the header comes the other thread.
            record.advance(16);
            let thread = Thread { pid: record.get_u32_le(), tid: record.get_u32_le() };
            let time = clock.tsc(record.get_u64_le());
            if passages.last().is_some_and(|last| last.time >= time) {
                return Err(wrong("is no later than the one before it"));
            }
            passages.push(Passage { time, thread, out: misc & SWITCH_OUT != 0 });
        }
    }
    Ok(passages)
}

/// The file of `passages`. One that the clock cannot tell from the next is made earlier.
pub fn write(passages: &[Passage], clock: &WallClock) -> Vec<u8> {
    let (mut records, mut next) = (Vec::new(), u64::MAX);
    for &Passage { time, thread, out } in passages.iter().rev() {
        let Some(latest) = next.checked_sub(1) else { break };
        let time = clock.nanoseconds(time.min(latest));
        next = clock.tsc(time);
        records.push(switch_record(thread, None, out, time));
    }
    records.into_iter().rev().flatten().flatten().collect()
}
