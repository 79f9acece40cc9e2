//! Raw trace: the bytes that the hardware wrote, and nothing else.

use crate::recording::{Bytes, Recording, Stream};

pub fn read(bytes: Bytes) -> Recording {
    Recording { streams: vec![Stream::new(bytes)], ..Recording::default() }
}
