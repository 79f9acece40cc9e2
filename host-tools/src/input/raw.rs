//! Raw trace: the bytes that the hardware wrote, and nothing else.

use crate::recording::{Bytes, Recording, Stream};

/// Whether there is a PSB in `bytes`. A raw trace soon has one.
pub fn has_psb(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, &[0x02, 0x82].repeat(8)).is_some()
}

pub fn read(bytes: Bytes) -> Recording {
    Recording { streams: vec![Stream::new(bytes)], ..Recording::default() }
}
