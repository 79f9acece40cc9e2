//! Each failure has its cause and its exit status.

use std::io::Read;
use std::process::Stdio;

use ptrail::cpu::Mode;

use crate::support::{Desk, LOOP, Run, enabled_at_0x1000, loop_trace, sample_file};

#[test]
fn with_no_code_the_gaps_are_listed_and_the_cause_is_named() {
    let desk = Desk::new();
    for (arguments, gap) in [
        ("insns", "[gap: no code at 0x400146"),
        ("branches --format json", r#""reason":"missing_code""#),
        ("stats", "missing_code"),
    ] {
        let run = desk.run(&format!("{arguments} sample.pt"));
        run.assert_fails(1, "no code at 0x400146; supply it with --elf");
        assert!(run.stdout.contains(gap), "{run:?}");
    }
    let run = desk.run("insns sample.pt --format addr");
    run.assert_fails(1, "gap: no code at 0x400146");
    assert_eq!(run.stdout, "");
}

#[test]
fn a_trace_that_proves_nothing_says_why() {
    let desk = Desk::new();
    desk.write("idle.pt", &enabled_at_0x1000()[..18]);
    desk.run("insns idle.pt").assert_fails(1, "no packet in the trace proves");
    desk.write("ret", [0xc3]);
    desk.write("wrong.pt", loop_trace(0x1000, Mode::Bits64, 1));
    desk.run("insns wrong.pt --code ret@0x1000").assert_fails(1, "nothing was decoded: a return");
}

#[test]
fn code_that_cannot_be_used_is_named() {
    let desk = Desk::new();
    let mut elf = sample_file("sample.elf");
    desk.write("cut.elf", &elf[..200]);
    elf[18] = 183;
    desk.write("arm.elf", elf);
    for (flag, cause) in [
        ("--elf sample.pt", "sample.pt: not a valid ELF file"),
        ("--elf cut.elf", "cut.elf: not a valid ELF file"),
        ("--elf arm.elf", "Aarch64, not for x86"),
        ("--elf absent@0x1000", "absent: No such file"),
        ("--code sample.pt:32:8@0", "pass the file's end"),
        ("--code sample.pt:1:0xffffffffffffffff@0", "pass the file's end"),
    ] {
        desk.run(&format!("insns sample.pt {flag}")).assert_fails(1, cause);
    }
}

#[test]
fn wrong_usage_gives_status_2() {
    let desk = Desk::new();
    desk.run("").assert_fails(2, "Usage");
    desk.run("stats sample.pt --format addr").assert_fails(2, "possible values: text, json");
    for (flags, cause) in [
        ("--code sample.elf", "expected @ADDRESS"),
        ("--code sample.elf:4@0", "expected both :OFFSET and :SIZE"),
        ("--code sample.elf@7fff0000", "'7fff0000' is no 64-bit number"),
        ("--elf sample.elf@0x", "'0x' is no 64-bit number"),
        ("--cpu 6", "FAMILY/MODEL"),
        ("--mtc-freq 16 --tsc-ratio 2/1", "0 to 15"),
        ("--mtc-freq 3 --tsc-ratio 2/0", "zero"),
        ("--mtc-freq 3", "--tsc-ratio"),
        ("--nom-freq 256", "too large"),
        ("--filter 2-1", "ends before it begins"),
        (&"--filter 1-2 ".repeat(5), "at most four"),
        ("--write-position 40", "past the end"),
        ("--core 1", "no trace of core 1"),
    ] {
        desk.run(&format!("insns sample.pt {flags}")).assert_fails(2, cause);
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let desk = Desk::new();
    desk.write("loop", LOOP);
    desk.write("long.pt", loop_trace(0x1000, Mode::Bits64, 200_000));
    for name in ["insns", "branches", "packets"] {
        let mut command = desk.command(&format!("{name} long.pt --code loop@0x1000"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 16]).unwrap();
        Run::from(child.wait_with_output().unwrap()).clean();
    }
}

#[test]
fn empty_standard_input_is_named() {
    Desk::new().run("insns -").assert_fails(1, "-: the file is empty");
}
