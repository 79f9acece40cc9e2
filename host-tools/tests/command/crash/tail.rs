//! The flags of `tail` and `calls`.

use super::{crashed, show};
use crate::support::{Desk, SAMPLE, observed};

#[test]
fn the_crashed_core_comes_first_and_ends_at_its_fault() {
    let desk = crashed();
    let tail = show(&desk, "tail crash.ptrail -n 2");
    let expected = [
        "exception 14 in core 1 at 0x1005: outer",
        "last in inner+0x1",
        "== core 1 ==",
        "tail: 2 entries, oldest first; ticks from TSC 0x108a60",
        "-10000 call 0x1000 outer -> 0x1004 inner",
        "0 FAULT 0x1005 inner+0x1: nop (not completed) -> 0x1008 handler",
        "== core 0 ==",
    ];
    assert_eq!(tail[..7], expected);

    desk.run("export crash.ptrail --to console -o serial.log").clean();
    assert_eq!(show(&desk, "tail serial.log -n 2"), tail);
    let whole = show(&desk, "tail crash.ptrail --core 1 --no-trim --unit instructions");
    assert!(whole.iter().any(|line| line.ends_with("run 0x1009 handler+0x1: nop")), "{whole:#?}");
    let elsewhere = show(&desk, "tail crash.ptrail --core 1 --fault 0x1006").pop().unwrap();
    assert_eq!(elsewhere, "no fault at 0x1006 was found, so nothing is trimmed");
}

#[test]
fn merged_cores_are_in_order_of_time() {
    let merged = show(&crashed(), "tail crash.ptrail --merge");
    let calls = merged.iter().filter(|line| line.contains(" call 0x1000"));
    let calls: Vec<_> = calls.map(|line| line.split_once(" call").unwrap().0).collect();
    assert_eq!(calls, ["-100000 cpu0", "-96000 cpu1", "-40000 cpu0", "-36000 cpu1"]);
}

#[test]
fn the_tail_of_a_raw_trace_is_the_end_of_what_ran() {
    let desk = Desk::new();
    let tail = show(&desk, &format!("tail {SAMPLE} --unit instructions --no-fold -n 41"));
    let addresses = tail[1..41].iter().map(|line| &line.split_once("0x").unwrap().1[..6]);
    assert!(observed().ends_with(&addresses.map(|ip| format!("{ip}\n")).collect::<String>()));

    let bare = desk.run("tail sample.pt");
    assert!(bare.status == Some(0) && bare.stderr.contains("there is no code for this trace"));
    assert!(bare.stdout.contains("seen      0x400146"), "{bare:?}");
    desk.run("tail sample.pt --unit blocks").assert_fails(1, "no code at 0x400146");
    desk.run("calls sample.pt").assert_fails(1, "no code at 0x400146");
    desk.write("noise", "no trace");
    desk.run("tail noise").assert_fails(1, "no PSB");
    desk.run("tail sample.pt -n 10000001").assert_fails(2, "at most 10000000");
}

#[test]
fn colour_adds_nothing_but_colour() {
    let desk = crashed();
    for command in ["tail", "calls"] {
        let plain = desk.run(&format!("{command} crash.ptrail")).clean();
        let painted = desk.run(&format!("{command} crash.ptrail --color always")).clean();
        let (first, rest) = painted.split_once('\x1b').unwrap();
        let rest = rest.split('\x1b').map(|part| part.split_once('m').unwrap().1);
        assert_eq!(std::iter::once(first).chain(rest).collect::<String>(), plain);
    }
}

#[test]
fn calls_are_indented_and_timed_up_to_the_fault() {
    let desk = crashed();
    let expected = "\
calls: ticks from TSC 0xf51e0
          0  enter 0x1000 outer from untraced code
      10000    call 0x1004 inner from 0x1000 outer
      50000    return 0x1007 inner+0x3 -> 0x1002 outer+0x2
      70000    call 0x1004 inner from 0x1000 outer
";
    assert_eq!(desk.run("calls crash.ptrail --core 1").clean(), expected);
    assert_eq!(show(&desk, "calls crash.ptrail --core 1 --depth 1").len(), 2);
    let stack = ["call 0x1004 inner from 0x1000 outer", "enter 0x1000 outer from untraced code"];
    assert_eq!(show(&desk, "calls crash.ptrail --core 1 --stack")[1..], stack);
}
