//! How each format marks what is not plain fact.

use ptrail::cpu::Mode;
use ptrail_tools::output::Append;

use crate::support::{Desk, LOOP, enabled_at_0x1000, json_lines, loop_trace, squeezed};

/// A desk with `t.pt`, which is these packets after tracing came on, and with [`LOOP`].
fn desk_with(packets: &[u8]) -> Desk {
    let desk = Desk::new();
    desk.write("loop", LOOP);
    desk.write("t.pt", [&enabled_at_0x1000(), packets].concat());
    desk
}

const INPUT: &str = "t.pt --code loop@0x1000";
const TAKEN: u8 = 0x06;

#[test]
fn inferred_instructions_are_marked_or_left_out() {
    let desk = desk_with(&[TAKEN]);
    let text = squeezed(&desk.run(&format!("insns {INPUT}")).clean());
    assert_eq!(text[1..4], ["1000 nop", "1001 jne 0x1000", "1000 nop ; inferred"]);
    let lines = json_lines(&desk.run(&format!("insns {INPUT} --format json")).clean());
    let ran = lines.iter().filter(|line| line["type"] == "instruction");
    let marks: Vec<_> = ran.map(|line| line["inferred"].as_bool()).collect();
    assert_eq!(marks[..3], [None, None, Some(true)]);
    assert_eq!(desk.run(&format!("insns {INPUT} --format addr")).clean(), "1000\n1001\n");
    let stats = json_lines(&desk.run(&format!("stats {INPUT} --format json")).clean());
    assert_eq!(stats[0]["instructions"], 2);
}

#[test]
fn speculative_instructions_are_marked() {
    // MODE.TSX and a FUP begin a transaction at 0x1001.
    let desk = desk_with(&[0x99, 0x21, 0x3d, 0x01, 0x10, TAKEN]);
    let text = squeezed(&desk.run(&format!("insns {INPUT}")).clean());
    let begun =
        ["1000 nop", "[transaction ip=0x1001 state=inside]", "1001 jne 0x1000 ; speculative"];
    assert_eq!(text[1..4], begun);
    let lines = json_lines(&desk.run(&format!("branches {INPUT} --format json")).clean());
    assert_eq!(lines.iter().find(|line| line["type"] == "branch").unwrap()["speculative"], true);
}

#[test]
fn missing_code_past_the_last_packet_is_no_gap() {
    let run = desk_with(&[0x04]).run("insns t.pt --code loop:0:3@0x1000 --format addr");
    assert_eq!(run.clean(), "1000\n1001\n");
}

#[test]
fn damage_is_shown_in_its_place_and_decoding_goes_on() {
    let desk =
        desk_with(&[&[TAKEN, 0x02, 0xff][..], &loop_trace(0x1000, Mode::Bits64, 1)].concat());
    let run = desk.run(&format!("insns {INPUT} --format addr"));
    assert_eq!((run.status, &*run.stdout), (Some(0), "1000\n1001\n1000\n1001\n"));
    assert!(run.stderr.starts_with("ptrail: gap: unknown packet (offset 0x18"), "{run:?}");
    let lines = json_lines(&desk.run(&format!("insns {INPUT} --format json")).clean());
    let gap = lines.iter().find(|line| line["type"] == "gap").unwrap();
    assert!(
        gap["reason"] == "damaged_trace" && gap["offset"] == 24 && gap["skipped"] == 2,
        "{gap}"
    );
    let packets = squeezed(&desk.run("packets t.pt").clean());
    assert_eq!(packets[5..7], ["18 error message=unknown packet", "1a psb"]);
}

#[test]
fn the_same_address_is_disassembled_anew_in_another_mode() {
    let desk = Desk::new();
    desk.write("loop", [0x50, 0x75, 0xfd, 0xc3]);
    let modes = [Mode::Bits64, Mode::Bits32, Mode::Bits16];
    desk.write("t.pt", modes.map(|mode| loop_trace(0x1000, mode, 1)).concat());
    let mut text = squeezed(&desk.run(&format!("insns {INPUT}")).clean());
    assert_eq!(text.iter().filter(|line| line.starts_with("[mode")).count(), 2);
    text.retain(|line| line.starts_with("1000"));
    assert_eq!(text, ["1000 push rax", "1000 push eax", "1000 push ax"]);
}

#[test]
fn hex_has_every_digit_and_no_more() {
    for value in (0..64).map(|shift| 0xfedc_ba98_7654_3210_u64 >> shift).chain([0]) {
        assert_eq!(*b"<".to_vec().hex(value).text(">"), format!("<{value:x}>").into_bytes());
    }
}
