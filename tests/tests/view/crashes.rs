//! What the tail shows of the ways to die.

use ptrail::image::Sections;
use ptrail::view::{TailOptions, Unit};
use ptrail_tracer::Style;

use crate::machine::{BASE, CALL_RAX, Cpu, IRET, JMP_RAX, PAUSE, RET, Text, lines};

const HANDLER: u64 = 0x8000;

fn cpu(text: &Text) -> Cpu {
    Cpu::new(text, Style { psb_period: 128, ..Style::default() })
}

fn at_fault(ip: u64) -> TailOptions<'static> {
    TailOptions { fault: Some(ip), ..TailOptions::DEFAULT }
}

/// A handler that never repeats itself, and writes far more than a tail holds.
fn with_handler(text: Text) -> Text {
    (0..2000).fold(text, |text, step| text.put(HANDLER + 4 * step, JMP_RAX))
}

fn handle(cpu: &mut Cpu) -> Vec<u8> {
    cpu.interrupt(HANDLER).go(&Vec::from_iter((1..2000).map(|step| HANDLER + 4 * step))).stop()
}

#[test]
fn a_wild_call_shows_the_caller_the_target_and_the_fault() {
    let text = with_handler(Text::new().call(BASE, 0x2000).put(0x2004, CALL_RAX));
    for wild in [0, 0x4141_4141_4141] {
        let trace = handle(cpu(&text).go(&[wild]));
        let expected = [
            "call 0x1000 -> 0x2000".to_owned(),
            format!("call 0x2004 -> {wild:#x}"),
            format!("FAULT {wild:#x} (not completed: no code there) -> 0x8000"),
            "no code at the last address: the call at 0x2004 led there".to_owned(),
        ];
        assert_eq!(lines(&trace, &text, 3, &at_fault(wild))[1..], expected);
    }
}

#[test]
fn a_smashed_return_address_is_blamed_on_the_return() {
    let text = Text::new().call(BASE, 0x2000).put(0x2004, RET);
    let trace = cpu(&text).go(&[0x4141_4141]).stop();
    let lines = lines(&trace, &text, 8, &TailOptions::DEFAULT);
    assert_eq!(
        lines.last().unwrap(),
        "no code at the last address: the return at 0x2004 led there"
    );
}

#[test]
fn the_faulting_instruction_is_not_completed_and_its_last_fault_counts() {
    let text = with_handler(Text::new().put(0x7000, IRET).jnz(0x1004, BASE));
    let mut cpu = cpu(&text);
    cpu.until(0x1002).interrupt(0x7000).go(&[0x1002, BASE]).until(0x1002);
    let trace = handle(&mut cpu);
    let options = TailOptions { unit: Unit::Instructions, ..at_fault(0x1002) };
    let expected =
        ["branch 0x1004", "run 0x1000", "run 0x1001", "FAULT 0x1002 (not completed) -> 0x8000"];
    assert_eq!(lines(&trace, &text, 4, &options)[1..], expected);
}

#[test]
fn a_fault_that_is_not_in_the_trace_trims_nothing() {
    let text = with_handler(Text::new());
    let trace = handle(&mut cpu(&text));
    let mut expected = lines(&trace, &text, 5, &TailOptions::DEFAULT);
    expected.push("no fault at 0x1234 was found, so nothing is trimmed".into());
    assert_eq!(lines(&trace, &text, 5, &at_fault(0x1234)), expected);
}

#[test]
fn a_silent_loop_has_no_count() {
    let text = Text::new().put(BASE, CALL_RAX).put(0x2000, PAUSE).jmp(0x2002, 0x2000);
    let trace = cpu(&text).go(&[0x2000]).until(0x2002).interrupt(HANDLER).stop();
    assert_eq!(
        lines(&trace, &text, 20, &TailOptions::DEFAULT)[3],
        "interrupt 0x2002 (not completed: in a loop of unknown count) -> 0x8000"
    );

    let trace = cpu(&text).go(&[0x2000]).so_far();
    let expected = [
        "call 0x1000 -> 0x2000",
        "jump 0x2002 -> 0x2000 (inferred)",
        "spin 0x2000 (a loop of unknown count)",
    ];
    assert_eq!(lines(&trace, &text, 20, &TailOptions::DEFAULT)[2..], expected);
}

#[test]
fn nested_loops_of_several_branches_leave_the_cause_in_sight() {
    let text = Text::new().call(BASE, 0x2000).call(0x2000, 0x3000).jnz(0x2005, 0x2000);
    let text = text.jnz(0x3001, 0x3001).put(0x3007, RET);
    let mut cpu = cpu(&text);
    for _ in 0..500 {
        cpu.go(&[0x3001; 70]).go(&[0x3007, 0x2005, 0x2000]);
    }
    let expected = [
        "tail: 9 entries, the whole trace",
        "event tracing on at 0x1000",
        "call 0x1000 -> 0x2000",
        "call 0x2000 -> 0x3000",
        "branch 0x3001 -> 0x3001",
        "loop the last entry ran 70 times",
        "return 0x3007 -> 0x2005",
        "branch 0x2005 -> 0x2000",
        "loop the last 5 entries ran 500 times",
        "trace off 0x2000 (not completed)",
    ];
    assert_eq!(lines(&cpu.stop(), &text, 20, &TailOptions::DEFAULT), expected);
}

#[test]
fn without_code_the_packets_leave_a_trail() {
    let text = Text::new().put(BASE, CALL_RAX).jnz(0x2000, 0x2010).put(0x2010, JMP_RAX);
    let text = text.put(HANDLER, JMP_RAX);
    let trace = cpu(&text).go(&[0x2000, 0x2010, 0x3000]).interrupt(HANDLER).go(&[0x5000]).so_far();
    let options = TailOptions { unit: Unit::Trail, ..TailOptions::DEFAULT };
    let expected = [
        "event tracing on at 0x1000",
        "seen 0x1000 (no code to follow)",
        "seen 0x2000 (no code to follow)",
        "interrupt 0x3000 (not completed: no code there) -> 0x8000",
        "seen 0x8000 (no code to follow)",
        "seen 0x5000 (no code to follow)",
    ];
    assert_eq!(lines(&trace, Sections::new(&[]), 20, &options)[1..], expected);
}

#[test]
fn a_trace_with_no_psb_says_so() {
    let expected = "GAP the trace does not begin with a PSB (offset 0x0, 40 bytes skipped)";
    assert_eq!(lines(&[6; 40], &Text::new(), 20, &TailOptions::DEFAULT)[1..], [expected]);
    assert_eq!(
        lines(&[], &Text::new(), 20, &TailOptions::DEFAULT),
        ["tail: 0 entries, the whole trace"]
    );
}
