#![no_std]

use core::fmt::{self, Write};
use core::mem::MaybeUninit;

use ptrail::flow::{Config, Decoder, MIN_ARENA};
use ptrail::image::{Section, Sections};
use ptrail::view::{Record, Report, Tail, TailOptions};

/// Writes the last four things that happened in `trace`, which ran the `code` at `address`.
pub fn last_branches(trace: &[u8], address: u64, code: &[u8], out: &mut dyn Write) -> fmt::Result {
    // All the memory that it needs. A kernel would keep these two in statics.
    let mut arena = [MaybeUninit::uninit(); MIN_ARENA];
    let mut records = [Record::BLANK; 4];

    let code = [Section::new(address, code)];
    let mut decoder = Decoder::init(&mut arena, &Config::DEFAULT, trace, Sections::new(&code))
        .map_err(|_too_small| fmt::Error)?;
    let mut tail = Tail::new(&mut records, &TailOptions::DEFAULT);
    tail.finish(&mut decoder);
    write!(out, "{}", Report::tail(&tail, &()))
}
