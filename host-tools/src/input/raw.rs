//! Raw trace: the bytes that the hardware wrote, and nothing else.

use ptrail::buffer::bts::Layout;

use crate::recording::{Bytes, Recording, Stream};

/// Whether there is a PSB in `bytes`. A raw trace soon has one.
pub fn has_psb(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, &[0x02, 0x82].repeat(8)).is_some()
}

/// Whether `bytes` begin with many BTS records, whose third words hold only a few flags.
pub fn looks_like_bts(bytes: &[u8]) -> bool {
    const ENOUGH: usize = 64;
    [Layout::Bits32, Layout::Bits64].into_iter().any(|layout| {
        let slots = bytes.chunks(layout.record_size()).filter_map(|slot| layout.parse(slot));
        let records = slots.filter(|record| !record.is_padding()).take(ENOUGH);
        records.filter(|record| record.flags < 0x100).count() == ENOUGH
    })
}

pub fn read(bytes: Bytes) -> Recording {
    Recording { streams: vec![Stream::new(bytes)], ..Recording::default() }
}
