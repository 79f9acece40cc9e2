//! Call stacks through the idioms of kernels.

use ptrail::cpu::AddressSpace;
use ptrail::image::Callback;
use ptrail::view::{Calls, Change, Entrance, Frame, Report, Step, TailOptions};
use ptrail_tests::generator::Recipe;
use ptrail_tracer::{Overflows, Style};

use crate::machine::{
    BASE, CALL_RAX, Cpu, IRET, JMP_RAX, RET, Text, config, decoding, squeeze, timed, with_tail,
};

const RETPOLINE: u64 = 0x1_8000;
const OLD_RETPOLINE: u64 = 0x1_8100;
const RETURN_THUNK: u64 = 0x1_9000;
const HANDLER: u64 = 0x1_a000;
const MOV_TO_STACK: &[u8] = &[0x48, 0x89, 0x04, 0x24];

/// The thunks and an interrupt handler.
fn kernel() -> Text {
    let text = Text::new().put(RETURN_THUNK, RET).put(HANDLER + 1, IRET);
    let text = text.call(RETPOLINE, RETPOLINE + 6).put(RETPOLINE + 5, &[0xcc]);
    let text = text.put(RETPOLINE + 6, MOV_TO_STACK).jmp(RETPOLINE + 10, RETURN_THUNK);
    let trap = [0xf3, 0x90, 0x0f, 0xae, 0xe8, 0xeb, 0xf9];
    let text = text.call(OLD_RETPOLINE, OLD_RETPOLINE + 12).put(OLD_RETPOLINE + 5, &trap);
    text.put(OLD_RETPOLINE + 12, MOV_TO_STACK).put(OLD_RETPOLINE + 16, RET)
}

fn cpu(text: &Text) -> Cpu {
    Cpu::new(text, Style::default())
}

fn follow(trace: &[u8], text: &Text, observe: &mut dyn FnMut(&Step<'_>)) {
    decoding(&config(&timed()), trace, text, |decoder| {
        Calls::new(&mut [Frame::BLANK; 64], None).finish(decoder, observe);
    });
}

/// The call trace without the start of tracing, each line with the depth after it.
fn call_trace(cpu: &mut Cpu) -> Vec<String> {
    let mut lines = Vec::new();
    follow(&cpu.so_far(), &cpu.text, &mut |step| {
        let line = Report::step(step, &(), None).to_string();
        lines.push(format!("{} {}", step.stack.depth(), squeeze(&line)[0]));
    });
    lines.split_off(1)
}

/// Code that stops the inference past the last packet.
const HALT: &[u8] = JMP_RAX;

#[test]
fn retpolines_and_return_thunks_leave_no_trace() {
    for thunk in [RETPOLINE, OLD_RETPOLINE] {
        let text = kernel().call(BASE, thunk).put(0x1005, HALT).jmp(0x2001, thunk);
        let text = text.jmp(0x9001, RETURN_THUNK);
        let expected = [
            "2 call 0x2000 from 0x1000",
            "2 tail call 0x9000 from 0x2001",
            "1 return 0x9001 -> 0x1005",
        ];
        assert_eq!(call_trace(cpu(&text).go(&[0x2000, 0x9000, 0x1005])), expected);
    }
}

#[test]
fn an_interrupt_at_any_point_of_a_thunk_changes_nothing() {
    let text = kernel().call(BASE, RETPOLINE).put(0x1005, HALT).jmp(0x2001, RETURN_THUNK);
    let expected = call_trace(cpu(&text).go(&[0x2000, 0x1005]));
    let points = [RETPOLINE, RETPOLINE + 6, RETPOLINE + 10, RETURN_THUNK].map(|at| (0, at));
    for (before, at) in points.into_iter().chain([(1, 0x2000), (1, 0x2001), (1, RETURN_THUNK)]) {
        let (mut cpu, (early, late)) = (cpu(&text), [0x2000, 0x1005].split_at(before));
        let mut lines = call_trace(cpu.go(early).until(at).interrupt(HANDLER).go(&[at]).go(late));
        lines.retain(|line| !line.contains("0x1a00"));
        assert_eq!(lines, expected, "at {at:#x}");
    }
}

#[test]
fn stuffing_static_calls_and_near_neighbours() {
    let stuff = |text: Text, at| text.call(at, at + 6).put(at + 5, &[0xcc]);
    let text = (0..32).fold(kernel(), |text, index| stuff(text, 0x2000 + 6 * index));
    // A trampoline, a call to fetch the address, and a true call over one byte.
    let text = text.call(BASE, 0x3000).jmp(0x3000, 0x2000).call(0x2100, 0x2105).put(0x1005, HALT);
    let text = text.call(0x2106, 0x210c).put(0x210b, RET).put(0x210c, RET);
    let expected = [
        "2 call 0x2000 from 0x1000",
        "3 call 0x210c from 0x2106",
        "2 return 0x210c -> 0x210b",
        "1 return 0x210b -> 0x1005",
    ];
    assert_eq!(call_trace(cpu(&text).go(&[0x210b, 0x1005])), expected);
}

#[test]
fn shapes_are_known_from_only_the_code_that_ran() {
    // A retpoline, a stuffed call, and a return to a caller from before the trace.
    let text = kernel().call(BASE, RETPOLINE).put(0x1005, RET).call(0x3000, BASE).put(0x3005, HALT);
    let text = text.call(0x2000, 0x2006).put(0x2005, &[0xcc]).jmp(0x2007, RETURN_THUNK);
    let mut cpu = cpu(&text);
    let expected =
        ["call 0x2000 from 0x1000", "return 0x2007 -> 0x1005", "return 0x1005 -> 0x3005"];
    let trace = cpu.go(&[0x2000, 0x1005, 0x3005]).so_far();
    let absent = |at| [RETPOLINE + 5, 0x2005].contains(&at) || (0x3000..0x3005).contains(&at);
    let ran = Callback::new(|_: &AddressSpace, at, buffer: &mut [u8]| {
        let held = (at..).zip(text.from(at)).take_while(|(at, _)| !absent(*at));
        buffer.iter_mut().zip(held).map(|(to, (_, from))| *to = *from).count()
    });
    let mut lines = Vec::new();
    decoding(&config(&timed()), &trace[..], ran, |decoder| {
        Calls::new(&mut [Frame::BLANK; 8], None).finish(decoder, &mut |step| {
            lines.extend(squeeze(&Report::step(step, &(), None).to_string()));
        });
    });
    assert_eq!(lines[1..], expected);
}

#[test]
fn a_return_probe_ends_at_the_real_caller() {
    for way_back in [RET, JMP_RAX] {
        let text = kernel().call(BASE, 0x2000).put(0x1005, HALT).put(0x2001, RET);
        let expected = [
            "2 call 0x2000 from 0x1000",
            "2 DIVERTED 0x2001 -> 0x5000, which follows no call",
            "1 return 0x5001 -> 0x1005",
        ];
        assert_eq!(call_trace(cpu(&text.put(0x5001, way_back)).go(&[0x5000, 0x1005])), expected);
    }
}

#[test]
fn longjmp_unwinds_and_a_jump_table_does_not() {
    let text = kernel().call(BASE, 0x4000).put(0x4000, RET).put(0x1005, JMP_RAX);
    let text = text.call(0x1010, 0x2000).call(0x2000, 0x3000).put(0x3001, JMP_RAX);
    let text = text.put(0x3010, JMP_RAX);
    let lines = call_trace(cpu(&text).go(&[0x1005, 0x1010, 0x3010, 0x1005]));
    assert_eq!(lines[3..], ["3 call 0x3000 from 0x2000", "1 unwind 0x3010 -> 0x1005, 2 frames"]);
}

#[test]
fn each_task_keeps_its_stack_and_returns_reveal_older_callers() {
    // Two tasks call the scheduler at 0x4000. The second was asleep when the trace began.
    let text = kernel().call(BASE, 0x2000).call(0x2000, 0x4000).put(0x2005, RET).put(0x1005, HALT);
    let text = text.call(0x3000, 0x4000).put(0x3005, RET).call(0x3100, 0x3000).call(0x3105, 0x4000);
    let lines = call_trace(cpu(&text.put(0x4001, RET)).go(&[0x3005, 0x3105, 0x2005, 0x1005]));
    let expected = [
        "0 switch to another stack",
        "0 return 0x4001 -> 0x3005, an older caller",
        "0 return 0x3005 -> 0x3105, an older caller",
        "1 call 0x4000 from 0x3105",
        "3 switch to another stack",
        "2 return 0x4001 -> 0x2005",
        "1 return 0x2005 -> 0x1005",
    ];
    assert_eq!(lines[2..], expected);
}

#[test]
fn the_backtrace_at_a_null_call_has_the_caller() {
    let text = kernel().call(BASE, 0x2000).put(0x2001, CALL_RAX).put(HANDLER + 1, CALL_RAX);
    let trace = cpu(&text).until(0x2001).interrupt(HANDLER).go(&[0]).interrupt(0x5000).stop();
    let options = TailOptions { fault: Some(0), ..TailOptions::DEFAULT };
    let fault = with_tail(&trace, &text, 4, &options, |tail| tail.fault_offset());
    let report = decoding(&config(&timed()), &trace[..], &text, |decoder| {
        let mut storage = [Frame::BLANK; 8];
        Report::stack(Calls::new(&mut storage, fault).finish(decoder, &mut |_| {}), &()).to_string()
    });
    let expected = [
        "call stack, innermost first; ? marks what is doubtful",
        "call 0x0 from 0x1a001",
        "interrupt 0x1a000 from 0x2001",
        "call 0x2000 from 0x1000",
        "enter 0x1000 from untraced code",
    ];
    assert_eq!(squeeze(&report), expected);
}

#[test]
fn frames_from_before_a_gap_are_doubtful() {
    let text = kernel().call(BASE, 0x2000).put(0x2001, CALL_RAX);
    let overflows = Some(Overflows { period: 60, steps: 2, skd010: false });
    let trace = Cpu::new(&text, Style { overflows, ..Style::default() }).go(&[0x2000; 20]).so_far();
    let (mut at_gap, mut last) = (None, Vec::new());
    follow(&trace, &text, &mut |step| {
        at_gap = if let Change::Gap(_) = step.change { Some(step.stack.depth()) } else { at_gap };
        last = step.stack.frames().map(|frame| frame.doubtful).collect();
    });
    let old = at_gap.unwrap();
    assert!(last.len() > old && old > 2);
    assert_eq!(last, [vec![false; last.len() - old], vec![true; old]].concat());
}

#[test]
fn the_depth_stays_put_over_a_million_tail_calls_retpolines_and_interrupts() {
    let text = kernel().call(BASE, 0x2000).call(0x2000, RETPOLINE).jmp(0x2005, 0x9000);
    let text = text.jmp(0x3001, RETURN_THUNK).jmp(0x9001, OLD_RETPOLINE);
    let mut cpu = cpu(&text);
    for round in 0..1_000_000 {
        let at = [0x2000, RETPOLINE, RETPOLINE + 6, RETURN_THUNK][round % 4];
        cpu.until(at).interrupt(HANDLER).go(&[at, 0x3000, 0x2005, 0x2000]).ran.clear();
    }
    let (mut deepest, mut counts) = (0, [0; 3]);
    follow(&cpu.so_far(), &text, &mut |step| {
        deepest = deepest.max(step.stack.depth());
        let top = step.stack.frames().next().unwrap();
        match (step.change, top.entrance, top.function.unwrap()) {
            (Change::Enter, Entrance::Call, 0x3000) => counts[0] += 1,
            (Change::Enter, Entrance::Interrupt, HANDLER) => counts[1] += 1,
            (Change::TailCall { .. }, _, 0x2000 | 0x9000) => counts[2] += 1,
            (Change::Enter | Change::Return { frames: 1, .. }, _, BASE | 0x2000) => {}
            // The trace ends on the way into the thunk.
            other => assert_eq!(counts[0], 1_000_000, "{other:x?}"),
        }
    });
    assert_eq!((deepest, counts), (3, [1_000_000, 1_000_000, 2_000_000]));
}

#[test]
fn runaway_recursion_and_random_programs_stay_within_any_storage() {
    let text = kernel().put(0x1001, CALL_RAX);
    let mut depths = Vec::new();
    follow(&cpu(&text).go(&[BASE; 1000]).so_far(), &text, &mut |step| {
        depths.push(step.stack.depth())
    });
    assert!(depths.len() > 1000 && depths[64..].iter().all(|depth| (48..=64).contains(depth)));

    for (seed, size) in (0..60).zip([0, 1, 2, 7, 500].into_iter().cycle()) {
        let case = Recipe::new(seed).build();
        let (trace, code) = (&case.recording.trace[..], crate::tail::code(&case));
        decoding(&config(&case.recipe.style), trace, code, |decoder| {
            Calls::new(&mut vec![Frame::BLANK; size], None).finish(decoder, &mut |step| {
                assert!(step.stack.depth() <= size);
                assert!(!Report::step(step, &(), Some(0)).to_string().is_empty());
            });
        });
    }
}
