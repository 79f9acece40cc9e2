//! `ptrail serve`, as its clients see it. The system checks try real debuggers.

mod history;
mod packets;
mod port;

use ptrail_tools::recording::{Mapping, Recording, Stream};
use ptrail_tools::serve::{Process, talk};

use crate::support::{LOOP, loop_trace};

/// Three laps of [`LOOP`] at 0x1000.
fn looped() -> Recording {
    let trace = loop_trace(0x1000, ptrail::cpu::Mode::Bits64, 3);
    let mut recording =
        Recording { streams: vec![Stream::new(trace.into())], ..Default::default() };
    recording.image.mappings.push(Mapping::new(0x1000, LOOP[..].into()));
    recording
}

fn frame(packet: impl AsRef<[u8]>) -> Vec<u8> {
    let sum = packet.as_ref().iter().fold(0_u8, |sum, byte| sum.wrapping_add(*byte));
    [b"$", packet.as_ref(), format!("#{sum:02x}").as_bytes()].concat()
}

/// The replies in a server's output, each of which must be an acknowledgement and a sound frame.
fn replies(mut output: &[u8]) -> Vec<String> {
    let mut replies = Vec::new();
    while let Some(end) = output.iter().position(|byte| *byte == b'#') {
        let reply = &output[2..end];
        output = output.strip_prefix(&[b"+", &frame(reply)[..]].concat()[..]).unwrap();
        replies.push(String::from_utf8_lossy(reply).into());
    }
    assert_eq!(output, b"");
    replies
}

/// The replies to `packets`, in one session.
fn ask(process: &Process<'_>, packets: &[&str]) -> Vec<String> {
    let mut output = Vec::new();
    talk(process, &packets.iter().flat_map(frame).collect::<Vec<_>>()[..], &mut output).unwrap();
    replies(&output)
}
