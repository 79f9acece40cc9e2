//! The same traces through libipt.

use std::collections::BTreeMap;

use ptrail_capture::Capture;
use ptrail_tests::libipt::{self, Image, Setup};
use ptrail_tracer::{Habit, Style};
use tempfile::NamedTempFile;

use crate::harness::{assert_same, bytes_of};

const PAGE: u64 = 4096;

/// Checks that libipt finds the truth, unless the trace has something that it cannot follow.
pub fn check(capture: &Capture<'_>, style: &Style, truth: &[u64]) {
    // Against the manual, it forgets the last address at an overflow, pops its return stack only
    // for compressed returns, and binds a TIP.PGD without an address to no conditional branch. And
    // its image knows nothing of time.
    if style.overflows.is_some()
        || style.return_compression == Habit::Sometimes
        || style.filters != Default::default()
        || capture.code.iter().any(|code| code.from > 0)
    {
        return;
    }
    let (mut image, _file) = image_of(capture);
    let setup = Setup { clock: style.timing.clock, ..Setup::default() };
    let mut decoded = Vec::new();
    for traced in &capture.streams {
        let failures = libipt::instructions(&bytes_of(traced), &setup, &mut image, |insn| {
            assert!(decoded.len() < truth.len(), "libipt goes on past the end");
            decoded.push(insn.ip);
        });
        assert_eq!(failures, [], "{style:?}");
    }
    assert_same(&decoded, truth, style);
}

/// The code in whole pages, since libipt searches its sections one by one.
fn image_of(capture: &Capture<'_>) -> (Image, NamedTempFile) {
    let mut pages = BTreeMap::new();
    for code in &capture.code {
        for (address, &byte) in (code.address..).zip(code.bytes) {
            let page = pages.entry(address / PAGE).or_insert([0xcc; PAGE as usize]);
            page[(address % PAGE) as usize] = byte;
        }
    }
    let (file, mut image) = (NamedTempFile::new().unwrap(), Image::default());
    std::fs::write(&file, pages.values().flatten().copied().collect::<Vec<u8>>()).unwrap();
    for (index, page) in pages.keys().enumerate() {
        image.add(file.path(), index * PAGE as usize, PAGE as usize, page * PAGE, None);
    }
    (image, file)
}
