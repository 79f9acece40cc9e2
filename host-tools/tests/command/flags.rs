//! Ways to name the input, and the flags for what a raw trace does not carry.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use clap::{Args, FromArgMatches};
use ptrail::cpu::{AddressRange, Mode, Model, RangeUse};
use ptrail::flow::Recovery;
use ptrail_tools::input::SetupFlags;
use ptrail_tools::recording::{Bytes, Stream};
use ptrail_tracer::{Style, Timing, Tracer};

use crate::support::{Desk, LOOP, Run, json_lines, observed, sample_file, trace_loop};

#[test]
fn any_path_can_name_the_trace_or_the_code() {
    let desk = Desk::new();
    for name in [&b"a b"[..], "é:ü@x".as_bytes(), b"build@2", b"at 12:30:05", b"caf\xe9"] {
        let suffixed =
            |suffix: &str| OsStr::from_bytes(&[name, suffix.as_bytes()].concat()).to_owned();
        desk.write(suffixed(""), sample_file("sample.elf"));
        desk.write(suffixed(".pt"), sample_file("sample.pt"));
        for (flag, suffix) in [
            ("elf", ""),
            ("elf", "@0x400000"),
            ("code", "@4194304"),
            ("code", ":0xb0:200@0X4000B0"),
        ] {
            let arguments = format!("insns --format addr --{flag}");
            let run = desk.run_with(&arguments, [suffixed(suffix), suffixed(".pt")]);
            assert_eq!(run.clean(), observed());
        }
    }
}

#[test]
fn pipes_work_like_files() {
    let desk = Desk::new();
    for (arguments, piped) in [
        ("- --elf sample.elf", "sample.pt"),
        ("/dev/stdin --elf sample.elf", "sample.pt"),
        // The cut between the two parts is in the middle of an instruction.
        (
            "sample.pt --code /dev/stdin:0:0xb2@0x400000 --code /dev/stdin:0xb2:200@0x4000b2",
            "sample.elf",
        ),
    ] {
        let mut command = desk.command(&format!("insns {arguments}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&sample_file(piped)).unwrap();
        let text = Run::from(child.wait_with_output().unwrap()).clean();
        assert!(text.lines().count() == 112 && text.contains("lea rax, [rdi+rsi]"), "{text}");
    }
}

#[test]
fn a_ring_is_read_from_its_write_position() {
    let desk = Desk::new();
    let style = Style { ring: Some(4096), psb_period: 256, ..Style::default() };
    let mut tracer = trace_loop(0x1000, Mode::Bits64, 40_000, style);
    let ring = tracer.output();
    assert!(ring.wrapped());
    desk.write("loop", LOOP);
    desk.write("ring.pt", ring.memory());
    desk.write("line.pt", ring.to_vec());
    let list = |trace: &str| desk.run(&format!("insns {trace} --code loop@0x1000 --format addr"));
    let run = list(&format!("ring.pt --write-position {}", ring.position()));
    assert!(run.stdout.lines().count() > 30_000 && run.stdout == list("line.pt").stdout);
    assert!(
        run.stderr.contains("overwritten") && run.stderr.lines().count() == 1,
        "{}",
        run.stderr
    );
}

#[test]
fn the_clock_flags_give_times_between_tsc_packets() {
    let desk = Desk::new();
    let timing = Timing { tsc: true, mtc: true, ..Timing::default() };
    let mut tracer = trace_loop(0x1000, Mode::Bits64, 100, Style { timing, ..Style::default() });
    desk.write("loop", LOOP);
    desk.write("timed.pt", tracer.output().to_vec());
    let bare = "timed.pt --code loop@0x1000";
    assert!(desk.run(&format!("insns {bare} --timestamps")).clean().contains("[clock_unknown]"));

    // An MTC comes every 800 ticks, and the last lap ends at 100,000.
    let input = format!("{bare} --mtc-freq 3 --tsc-ratio 200/2");
    let stats = &json_lines(&desk.run(&format!("stats {input} --format json")).clean())[0];
    assert_eq!(stats["time"], serde_json::json!({"first": 0, "last": 100_000}));
    let lines = json_lines(&desk.run(&format!("insns {input} --format json")).clean());
    let ran = lines.iter().filter(|line| line["type"] == "instruction");
    let times: Vec<_> = ran.map(|line| line["time"].as_u64().unwrap()).collect();
    assert!(times.is_sorted() && (49_000..=56_000).contains(&times[100]), "{times:?}");
    let text = desk.run(&format!("insns {input} --timestamps")).clean();
    let ran = text.lines().filter(|line| !line.contains('['));
    assert!(ran.map(|line| line[..16].trim().parse::<u64>().unwrap()).eq(times));
}

#[test]
fn flags_override_what_they_name_and_leave_the_rest() {
    let apply = |stream: &mut Stream, flags: &str| {
        let command = SetupFlags::augment_args(clap::Command::new("ptrail").no_binary_name(true));
        let matches = command.get_matches_from(flags.split_whitespace());
        SetupFlags::from_arg_matches(&matches).unwrap().apply(stream).unwrap();
    };
    let mut stream = Stream::new(Bytes::new());
    let mut expected = stream.config;
    apply(&mut stream, "--cpu 6/0x9e/10 --nom-freq 24 --filter 0x10-0x1f --stop-range 64-64");
    apply(&mut stream, "--no-return-compression --recovery next-ip");
    apply(&mut stream, "");
    expected.events.errata = Model { family: 6, model: 158, stepping: 10 }.errata();
    expected.events.clock.nominal_ratio = 24;
    expected.filters.0[0] = AddressRange { purpose: RangeUse::Filter, first: 16, last: 31 };
    expected.filters.0[1] = AddressRange { purpose: RangeUse::Stop, first: 64, last: 64 };
    (expected.return_compression, expected.recovery) = (false, Recovery::NextIp);
    assert_eq!(stream.config, expected);
}
