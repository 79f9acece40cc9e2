//! Real programs that die, recorded and then shown by `ptrail tail` and `ptrail calls`.

use std::fs;

use ptrail_tests::program::Program;

use super::show;
use crate::support::Desk;

const SOURCE: &str = include_str!("../../../../tests/programs/deaths.c");

fn build(optimisation: &str) -> Program {
    let flags = [optimisation, "-g", "-fno-stack-protector", "-Wl,--build-id"];
    Program::with_libc_and("deaths.c", &flags)
}

/// A desk with the capture of `program`, which must die of SIGSEGV.
fn record(program: &Program, argument: &str) -> Desk {
    let desk = Desk::new();
    let arguments = [program.path.as_os_str(), argument.as_ref()];
    let run = desk.run_with("record --backend software -o run.ptrail --", arguments);
    assert_eq!(run.status, Some(128 + 11), "{run:?}");
    desk
}

/// The first screen of the tail, which must blame `function` at its top.
#[track_caller]
fn first_screen(desk: &Desk, function: &str) -> Vec<String> {
    let screen: Vec<_> = show(desk, "tail run.ptrail").into_iter().take(24).collect();
    assert!(screen[0].starts_with("signal 11 in thread "), "{screen:#?}");
    assert!(screen[1].starts_with(&format!("last in {function}+0x")), "{screen:#?}");
    screen
}

/// Whether `line` is `start` and then the place in the source that has `comment`.
fn is_place(line: &str, start: &str, comment: &str) -> bool {
    let number = 1 + SOURCE.lines().position(|line| line.contains(comment)).unwrap();
    line.starts_with(start) && line.ends_with(&format!("deaths.c:{number}"))
}

#[test]
fn a_null_call_is_blamed_on_its_caller_with_the_inlined_frames() {
    let program = build("-O1");
    let desk = record(&program, "null");
    let screen = first_screen(&desk, "calls_null");
    assert!(is_place(&screen[2], "notify at ", "the null call"), "{screen:#?}");
    assert!(is_place(&screen[3], "inlined into calls_null at ", "the inlined call"), "{screen:#?}");

    let tail = show(&desk, "tail run.ptrail");
    let [.., fault, verdict] = &tail[..] else { panic!() };
    assert!(fault.ends_with("FAULT 0x0 (not completed: no code there)"), "{fault}");
    assert!(verdict.contains("the call at 0x") && verdict.contains(" calls_null+0x"), "{verdict}");

    let stack = show(&desk, "calls run.ptrail --stack");
    let frames: Vec<_> = stack.iter().filter(|line| line.starts_with("call 0x")).collect();
    assert!(frames[0].starts_with("call 0x0 from ") && frames[0].contains(" calls_null+0x"));
    assert!(frames[1].contains(" calls_null from ") && frames[1].contains(" main+0x"));

    // Another build at the same path has other lines, and so gives none. The names stay.
    fs::copy(&program.path, desk.path().join("kept")).unwrap();
    fs::copy(&build("-O0").path, &program.path).unwrap();
    assert!(!first_screen(&desk, "calls_null").concat().contains("deaths.c"));
    assert_eq!(show(&desk, "tail run.ptrail --elf kept"), tail);
}

#[test]
fn a_smashed_return_address_is_blamed_on_the_function_that_returned() {
    let program = build("-O1");
    let desk = record(&program, "smash");
    first_screen(&desk, "smashes_stack");
    let verdict = show(&desk, "tail run.ptrail").pop().unwrap();
    assert!(verdict.contains("the return at 0x") && verdict.contains(" smashes_stack+0x"));
    let last = show(&desk, "calls run.ptrail").pop().unwrap();
    assert!(last.contains("DIVERTED") && last.ends_with("-> 0x41414141, which follows no call"));
}

#[test]
fn runaway_recursion_folds_and_leaves_its_first_caller_in_view() {
    let program = build("-O1");
    let desk = record(&program, "recurse");
    first_screen(&desk, "recurses");
    let tail = show(&desk, "tail run.ptrail");
    let rounds = |line: &String| line.strip_suffix(" times")?.rsplit(' ').next()?.parse().ok();
    // 256 KiB of stack hold fewer than 512 frames.
    assert!(tail.iter().filter_map(rounds).any(|rounds| (200..512).contains(&rounds)), "{tail:#?}");
    assert!(tail.iter().any(|line| line.contains(" main+0x") && line.ends_with(" recurses")));
}

#[test]
fn the_thread_that_crashed_comes_first() {
    let program = Program::with_libc("crash.c");
    let desk = record(&program, "");
    let screen = first_screen(&desk, "guilty");
    let crashed = screen[0].split(' ').nth(4).unwrap();
    assert_eq!(screen[2], format!("== thread {crashed} =="));
    let merged = show(&desk, "tail run.ptrail --merge");
    assert!(merged.iter().any(|line| line.contains(&format!("tid{crashed} call 0x"))));
}
