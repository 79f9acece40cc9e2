//! Gaps are told apart, no flag hides one, and what a capture knows prevents false ones.

use std::collections::HashSet;

use ptrail::buffer::Fault;
use ptrail::capture::{Code, Patch, Scope, Stream};
use ptrail::cpu::{Control, ControlField, SavedState};
use ptrail::flow::{Config, Reason};
use ptrail::view::{Switch, Thread};
use ptrail::{event, packet};
use ptrail_capture::{Capture, Pieces, Traced};
use ptrail_tools::output::describe;

use crate::support::{Desk, enabled_at_0x1000, json_lines};

/// A desk with `run.ptrail`, which has one stream and `code` at 0x1000.
fn desk(stream: Stream<'_>, trace: &[u8], code: &[u8], switches: &[Switch]) -> Desk {
    let traced = Traced::new(stream, Pieces::new([trace], false));
    let capture = Capture {
        streams: vec![Traced { switches: switches.to_vec(), ..traced }],
        code: vec![Code { address: 0x1000, bytes: code, ..Code::default() }],
        ..Capture::default()
    };
    let desk = Desk::new();
    capture.save(&desk.path().join("run.ptrail")).unwrap();
    desk
}

/// The addresses that ran, by a capture of `packets` from a CPU that stopped in `state`.
fn ran(state: &SavedState, packets: &[u8], code: &[u8]) -> String {
    let trace = [&enabled_at_0x1000(), packets].concat();
    let desk = desk(Stream::of_cpu(0, state), &trace, code, &[]);
    desk.run("insns run.ptrail --format addr").clean()
}

#[test]
fn skl014_takes_the_model_and_the_filter_from_the_capture() {
    let mut state = SavedState { model: "6/0x9e".parse().unwrap(), ..SavedState::default() };
    state.control = state.control.with_field(ControlField::Addr0Cfg, 1);
    state.address_ranges[0] = [0x1000, 0x1005];
    // A TIP.PGD with no address, and `call 0x1006; nop; nop; ret`.
    assert_eq!(ran(&state, &[0x01], b"\xe8\x01\0\0\0\x90\x90\xc3"), "1000\n");
}

#[test]
fn a_return_takes_no_outcome_if_the_capture_says_that_compression_was_off() {
    let state = SavedState { control: Control::DIS_RETC, ..SavedState::default() };
    // TNT(T), the return's deferred TIP and a TIP.PGD, and `call 0x1007; syscall; ret; jz +0; iret`.
    let (packets, code) = (b"\x06\x2d\x08\x10\x01", b"\xe8\x02\0\0\0\x0f\x05\xc3\x74\0\xcf");
    assert_eq!(ran(&state, packets, code), "1000\n1007\n1008\n100a\n");
}

#[test]
fn each_cause_of_loss_has_its_own_name_and_message() {
    let in_trace = |error| Reason::Trace(event::Error::Packet(error));
    let causes = [
        Reason::Overflow { resume: None },
        in_trace(packet::Error::Overwritten),
        Reason::OutputStopped,
        Reason::OutputFailed,
        in_trace(packet::Error::Buffer(Fault::BufferFull)),
        in_trace(packet::Error::Buffer(Fault::RecordsLost)),
    ];
    let names = HashSet::from(causes.map(|cause| describe::reason(&cause, |name, _| name)));
    let messages = HashSet::from(causes.map(|cause| cause.to_string()));
    assert_eq!((names.len(), messages.len()), (causes.len(), causes.len()));
}

#[test]
fn a_trace_with_no_instruction_lists_each_error_with_its_offset_and_fails() {
    // Two bytes before the first PSB, a TNT with no code, and a second PSB that a TNT spoils.
    let start = enabled_at_0x1000();
    let desk = Desk::new();
    desk.write("trace.pt", [&[6, 6], &start[..], &[6], &start[..18], &start[..16], &[6]].concat());
    let run = desk.run("insns trace.pt --format json");
    let gaps = json_lines(&run.stdout).into_iter().filter(|line| line["type"] == "gap");
    let gaps = Vec::from_iter(gaps.map(|gap| format!("{} {}", gap["reason"], gap["offset"])));
    assert_eq!(gaps, [r#""no_sync" 0"#, r#""missing_code" 25"#, r#""damaged_trace" 60"#]);
    assert_eq!(run.status, Some(1));
}

#[test]
fn no_selection_hides_a_gap_that_reaches_into_it() {
    // A system call at time 100 and another at 400, with the trace between them damaged.
    let call = |time: u64| {
        let (start, tsc) = (enabled_at_0x1000(), time.to_le_bytes());
        [&start[..16], &[0x19], &tsc[..7], &start[16..], &[0x01]].concat()
    };
    let trace = [call(100), vec![0x02, 0x02], call(400), call(500), call(600)].concat();
    let switch = |(time, tid)| Switch { time, thread: Some(Thread { pid: tid, tid }) };
    let switches = [(90, 1), (200, 2), (300, 1), (450, 3), (550, 2)].map(switch);
    let stream = Stream { cpu: Some(0), ..Stream::pt(0, &Config::DEFAULT) };
    let desk = desk(stream, &trace, b"\x0f\x05", &switches);
    for (flags, is_reached) in [
        ("", true),
        ("--tid 1", true),
        ("--tid 2", true),
        ("--pid 2", true),
        ("--time 200-", true),
        ("--time 350-400", true),
        ("--time 200-300", true),
        ("--tid 3", false),
        ("--time 401-", false),
        ("--tid 2 --time 310-", false),
    ] {
        for command in ["insns", "branches", "calls", "tail"] {
            let run = desk.run(&format!("{command} run.ptrail {flags}"));
            let gaps = run.stdout.lines().filter(|line| line.to_lowercase().contains("gap"));
            assert_eq!(gaps.count(), usize::from(is_reached), "{command} {flags}: {run:?}");
        }
    }
}

#[test]
fn a_stretch_that_has_lost_its_time_verifies_although_the_code_changes() {
    let start = enabled_at_0x1000();
    let stretch = |tsc: Option<u64>| {
        let tsc = tsc.map(|tsc| [&[0x19], &tsc.to_le_bytes()[..7]].concat()).unwrap_or_default();
        [&start[..16], &tsc, &start[16..], &[0x01]].concat()
    };
    let trace = [Some(100), None, Some(300)].map(stretch).concat();
    let (old, new) = (&b"\x90\x90"[..], &b"\x66\x90"[..]);
    let capture = Capture {
        streams: vec![Traced::new(
            Stream::pt(0, &Config::DEFAULT),
            Pieces::new([&trace[..]], false),
        )],
        code: vec![Code { address: 0x1000, bytes: b"\x66\x90\x0f\x05", ..Code::default() }],
        patches: vec![Patch { scope: Scope::ALL, time: 200, address: 0x1000, old, new }],
        ..Capture::default()
    };
    let desk = Desk::new();
    capture.save(&desk.path().join("run.ptrail")).unwrap();
    let run = desk.run("verify run.ptrail");
    assert_eq!(run.status, Some(0), "{run:?}");
}
