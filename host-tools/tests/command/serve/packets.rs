//! Packets that are wrong, and packets that ask for what is not served.

use std::io::ErrorKind;

use ptrail_tests::generator::seeds;
use ptrail_tools::serve::{LARGEST_PACKET, Process, talk};

use super::{ask, frame, looped};

/// What the server writes for `input`, and why it gave up if it did.
fn exchange(input: &[u8]) -> (String, Option<ErrorKind>) {
    let (recording, mut output) = (looped(), Vec::new());
    let outcome = talk(&Process::new(&recording, Vec::new()).unwrap(), input, &mut output);
    (String::from_utf8_lossy(&output).into(), outcome.err().map(|error| error.kind()))
}

/// Each of `packets` must get `reply`, and leave the code to be read as it was.
#[track_caller]
fn assert_all_get(reply: &str, packets: &[&str]) {
    let recording = looped();
    let process = Process::new(&recording, Vec::new()).unwrap();
    for packet in packets {
        assert_eq!(ask(&process, &[packet, "m1000,4"]), [reply, "9075fdc3"], "{packet}");
    }
}

#[test]
fn malformed_packets_get_an_error() {
    assert_all_get(
        "E03",
        &[
            "m",
            "m1000",
            "m1000,zz",
            "m10000000000000000,1",
            "p",
            "H",
            "Hx1",
            "Hgé",
            "T",
            "qThreadStopInfo",
            "Qbtrace:lbr",
            "qXfer:btrace",
            "qXfer:features:read:target.xml:0",
            "jLLDBTraceStart:{",
        ],
    );
}

#[test]
fn what_is_not_there_is_refused() {
    assert_all_get(
        "E01",
        &[
            "m0,1",
            "mffffffffffffffff,ffffffffffffffff",
            "Hg2",
            "Qbtrace:off",
            "qXfer:btrace:read:all:0,100",
            "qXfer:features:read:target.xml:ffffffffffffffff,1",
            "qXfer:features:read:sample.elf:0,100",
        ],
    );
}

#[test]
fn nothing_is_written_opened_or_run() {
    assert_all_get(
        "E01",
        &["M1000,1:cc", "X1000,1:a", "P10=00", "G00", "qXfer:siginfo:write::0:a"],
    );
    let name = hex::encode("sample.elf");
    let named =
        ["vFile:open:NAME,0,0", "vRun;NAME", "qRcmd,NAME", "qPlatform_shell:NAME", "A20,0,NAME"];
    assert_all_get("", &named.map(|it| it.replace("NAME", &name)).each_ref().map(|it| &**it));
    assert_all_get("OK", &["Z0,1000,1"]);
    assert_all_get("T05thread:1;hexname:;replaylog:end;", &["c", "s", "C0b"]);
}

#[test]
fn a_wrong_checksum_asks_for_the_packet_again() {
    assert_eq!(exchange(b"noise\x03$qC#00$qC#zz$qC#b4-"), ("--+$QC1#c5$QC1#c5".into(), None));
    // Half a packet spoils the one that follows it, and no more.
    assert_eq!(exchange(b"$m10$qC#b4$qC#b4"), ("-+$QC1#c5".into(), None));
    let unacknowledged = [&frame("QStartNoAckMode")[..], b"$qC#00-$qC#b4"].concat();
    assert_eq!(exchange(&unacknowledged), ("+$OK#9a$E03#a8$QC1#c5".into(), None));
}

#[test]
fn a_packet_that_is_cut_short_or_too_large_ends_the_talk() {
    for size in 1..6 {
        assert_eq!(exchange(&b"$qC#b4"[..size]), (String::new(), Some(ErrorKind::UnexpectedEof)));
    }
    assert_eq!(exchange(&frame(vec![b'y'; LARGEST_PACKET])), ("+$#00".into(), None));
    let too_large = frame(vec![b'y'; LARGEST_PACKET + 1]);
    assert_eq!(exchange(&too_large), (String::new(), Some(ErrorKind::InvalidData)));
}

#[test]
fn damaged_requests_are_each_answered() {
    const SOUND: [&str; 9] = [
        "m1000,4",
        "Hg1",
        "p10",
        "Qbtrace:bts",
        "qXfer:btrace:read:all:10,20",
        "qXfer:libraries-svr4:read::0,ffff",
        r#"jLLDBTraceStart:{"type":"intel-pt","iptTraceSize":4096,"enableTsc":true}]"#,
        r#"jLLDBTraceGetState:{"type":"intel-pt"}]"#,
        r#"jLLDBTraceGetBinaryData:{"type":"intel-pt","kind":"iptTrace","tid":1}]"#,
    ];
    let recording = looped();
    let process = Process::new(&recording, Vec::new()).unwrap();
    for seed in seeds(50) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = Vec::new();
        for _ in 0..100 {
            let mut packet = Vec::from(rng.choice(SOUND).unwrap());
            let (at, byte) = (rng.usize(1..packet.len()), rng.u8(b'%'..));
            match rng.u8(..4) {
                0 => packet.truncate(at),
                1 => packet[at] = byte,
                2 => _ = packet.splice(at..at, [b'f'; 15]),
                _ => {}
            }
            input.extend(frame(packet));
        }
        let mut output = Vec::new();
        talk(&process, &input[..], &mut output).unwrap();
        assert_eq!(super::replies(&output).len(), 100);
    }
}
