//! Anything that a debugger may send to `ptrail serve`, with the core's jLLDBTrace packets.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use ptrail::capture::Options;
use ptrail_fuzz::Choices;
use ptrail_fuzz::host::{Folder, samples};
use ptrail_tools::input::capture;
use ptrail_tools::recording::Recording;
use ptrail_tools::serve::{Process, talk};

static RECORDINGS: LazyLock<Vec<Recording>> = LazyLock::new(|| {
    let read = |file: Vec<u8>| capture::find(Path::new("sample"), &file.into(), None);
    let files = (0..samples::KINDS).map(|kind| samples::capture(kind, Options::default()));
    files.map(|file| capture::read(read(file).unwrap().unwrap())).collect()
});

fuzz_target!(|input: &[u8]| {
    let Some(Folder { choices, main, .. }) = Folder::read(input) else { return };
    let choices = &mut Choices::new(choices);
    let recording = &RECORDINGS[choices.up_to(RECORDINGS.len() - 1)];
    // Mostly each line is made a packet, since the fuzzer would seldom hit on a checksum.
    let requests = if choices.up_to(7) < 7 { &samples::frames(main) } else { main };
    let mut replies = Vec::new();
    _ = talk(&Process::new(recording, Vec::new()).unwrap(), requests, &mut replies);
    check_frames(&replies);
});

/// A reply has no `$` or `#` of its own, and its checksum is right.
fn check_frames(replies: &[u8]) {
    for frame in replies.split(|&byte| byte == b'$').skip(1) {
        let end = frame.iter().position(|&byte| byte == b'#').unwrap();
        let sum = frame[..end].iter().fold(0_u8, |sum, byte| sum.wrapping_add(*byte));
        assert_eq!(frame[end + 1..end + 3], *format!("{sum:02x}").as_bytes());
        assert!(frame[end + 3..].iter().all(|byte| b"+-".contains(byte)));
    }
}
