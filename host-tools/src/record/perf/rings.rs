//! The memory that an event shares with the kernel: a control page, a ring of records, and the AUX
//! ring of trace.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Page;
use ptrail::cpu::WallClock;

use super::PerfError;

const PAGE: usize = 4096;
/// The size of the ring of records. The kernel wakes its reader when half is used.
pub const RECORD_RING: usize = 128 << 10;

/// How the AUX ring is used. Its size is a power of two of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aux {
    /// It has this size and is emptied as it fills. Tracing stops while it is full.
    Streaming(usize),
    /// It has this size, and its oldest bytes are overwritten.
    Snapshot(usize),
    /// There is none, so only records are kept. Any perf event can be mapped so.
    Absent,
}

pub(super) struct Rings {
    /// The control page, and the records after it.
    main: MmapRaw,
    aux: Option<MmapRaw>,
}

impl Rings {
    pub fn map(event: BorrowedFd<'_>, aux: Aux) -> Result<Self, PerfError> {
        let (fd, end) = (event.as_raw_fd(), PAGE + RECORD_RING);
        let main = MmapOptions::new().len(end).map_raw(fd);
        let mut rings =
            Self { main: main.map_err(|it| PerfError::of_mapping(it, end))?, aux: None };
        let (Aux::Streaming(size) | Aux::Snapshot(size)) = aux else { return Ok(rings) };
        rings.word(offset_of!(Page, aux_offset)).store(end as u64, Release);
        rings.word(offset_of!(Page, aux_size)).store(size as u64, Release);
        let mut options = MmapOptions::new();
        options.offset(end as u64).len(size);
        // The kernel overwrites a ring that its reader cannot write to.
        let is_snapshot = matches!(aux, Aux::Snapshot(_));
        let mapped = if is_snapshot { options.map_raw_read_only(fd) } else { options.map_raw(fd) };
        rings.aux = Some(mapped.map_err(|error| PerfError::of_mapping(error, size))?);
        Ok(rings)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: each offset is that of an aligned word of the control page, which lives as long
        // as `self`.
        unsafe { AtomicU64::from_ptr(self.main.as_mut_ptr().add(offset).cast()) }
    }

    /// The records that have come since the last call. They are whole.
    pub fn take_records(&self) -> Vec<u8> {
        let tail = self.word(offset_of!(Page, data_tail));
        let (start, end) =
            (tail.load(Acquire), self.word(offset_of!(Page, data_head)).load(Acquire));
        let records = copy(&self.main, PAGE, start, end.wrapping_sub(start));
        tail.store(end, Release);
        records
    }

    /// So many bytes from a position in the endless stream of trace. Their room is given back, with
    /// that of all before them.
    pub fn take_trace(&self, start: u64, size: u64) -> Vec<u8> {
        let bytes = self.aux.as_ref().map(|aux| copy(aux, 0, start, size)).unwrap_or_default();
        self.word(offset_of!(Page, aux_tail)).store(start.wrapping_add(size), Release);
        bytes
    }

    /// The position up to which trace has been written.
    pub fn trace_head(&self) -> u64 {
        self.word(offset_of!(Page, aux_head)).load(Acquire)
    }

    /// Gives back the room of all trace before `position`, and says whether any had not been taken.
    pub fn skip_trace_to(&self, position: u64) -> bool {
        self.word(offset_of!(Page, aux_tail)).fetch_max(position, Release) < position
    }

    /// The whole AUX ring of a disabled event, and the write position in it.
    pub fn snapshot(&self) -> (Vec<u8>, usize) {
        let head = self.trace_head() as usize;
        let whole = |aux: &MmapRaw| (copy(aux, 0, 0, u64::MAX), head % aux.len());
        self.aux.as_ref().map(whole).unwrap_or_default()
    }

    pub fn wall_clock(&self) -> Option<WallClock> {
        const HAS_TIME_ZERO: u64 = 1 << 4;
        let load = |offset| self.word(offset).load(Acquire);
        loop {
            let lock = load(offset_of!(Page, lock)) as u32;
            let capabilities = load(offset_of!(Page, __bindgen_anon_1));
            // The shift and the multiplier share a word with the width of the counters.
            let (scale, zero) =
                (load(offset_of!(Page, pmc_width)), load(offset_of!(Page, time_zero)));
            if lock == load(offset_of!(Page, lock)) as u32 {
                let clock = WallClock::new((scale >> 16) as u16, (scale >> 32) as u32, zero);
                return (capabilities & HAS_TIME_ZERO != 0).then_some(clock);
            }
        }
    }
}

/// Up to one lap of the ring that fills `map` from `base` on.
fn copy(map: &MmapRaw, base: usize, position: u64, size: u64) -> Vec<u8> {
    let capacity = map.len() - base;
    let start = position as usize % capacity;
    let size = capacity.min(size as usize);
    let first = size.min(capacity - start);
    let parts = [(start, first), (0, size - first)].map(|(offset, size)| {
        // SAFETY: both parts lie in the mapping. The kernel has published them, and writes to
        // neither until its room is given back or the event is enabled again.
        unsafe { std::slice::from_raw_parts(map.as_ptr().add(base + offset), size) }
    });
    parts.concat()
}
