//! A stored capture of version 1 opens whole, for ever. Never make these files again.

use crate::support::{Desk, squeezed};

const FILE: &[u8] = include_bytes!("../../../../tests/data/version1.ptrail");
const LOG: &[u8] = include_bytes!("../../../../tests/data/version1.log");
const ADDRESSES: &str = include_str!("../../../../tests/data/version1.txt");

#[test]
fn it_replays_and_verifies() {
    let desk = Desk::new();
    for input in [FILE, LOG] {
        let flow =
            |which: &str| desk.run_on(&format!("insns --format addr {which}"), input).output();
        assert!(flow("--core 0") + &flow("--tid 41") == ADDRESSES);
        assert!(desk.run_on("verify", input).clean().ends_with("verified\n"));
    }
}

#[test]
fn it_keeps_every_fact() {
    let desk = Desk::new();
    let info = squeezed(&desk.run_on("info", FILE).clean());
    for line in [
        "written by generator",
        "reason signal 11 in thread 41 at 0x7000003e, accessing 0x8: a specimen",
        "state whole",
        "processor 6/158/10",
        "registers CTL 0xd, STATUS 0x0, TSC 4000000",
        "clock TSC ratio 200/2, MTC frequency 3, nominal ratio 24",
        "thread 41 of process 40 (worker)",
        "trace PT, emulated",
        "trace 32-bit BTS, emulated, wrapped",
        "held 60 of 60 bytes",
        "trace 64-bit BTS, emulated, wrapped",
        "trace PT, emulated, unflushed, write position unknown, stopped by an error",
        &format!(
            "0x70000000+0x1000 /lib/second.so, build id {}, process 40, from TSC 1500000",
            "22".repeat(20)
        ),
    ] {
        assert!(info.iter().any(|found| found == line), "{line} in {info:#?}");
    }
    let all = desk.run_on("insns", FILE);
    assert!(all.stdout.contains("entry 3 of the ToPA table at 0x7000 has reserved bits set"));
    assert!(all.stderr.contains("emulated") && all.stderr.contains("core 4 never stopped"));
}

#[test]
fn names_and_disassembly_are_those_of_their_time() {
    let mut lines = squeezed(&Desk::new().run_on("insns --tid 41", FILE).output());
    lines.retain(|line| line.starts_with("7000003e"));
    lines.dedup();
    let expected = ["first_loop nop", "second_loop xchg ax, ax", "second_loop nop [rax]"];
    assert_eq!(lines, expected.map(|text| format!("7000003e {text}")));
}
