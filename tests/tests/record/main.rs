//! Real programs, recorded by ptrace in several styles, decode to the observed addresses.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod attach;
mod family;
mod harness;
#[cfg(feature = "libipt")]
mod peer;
mod perf;

use std::os::unix::process::ExitStatusExt;

use object::{Object, ObjectSection};
use ptrail::capture::Cause;
use ptrail::cpu::Mode;
use ptrail_tests::program::Program;

use harness::Run;

#[test]
fn the_observed_addresses_are_those_that_the_source_lists() {
    let program = Program::build("known.S", &["-static", "-nostdlib"]);
    let file = std::fs::read(&program.path).unwrap();
    let file = object::File::parse(&*file).unwrap();
    let listed = file.section_by_name("expected").unwrap().data().unwrap().as_chunks().0;
    let listed: Vec<u64> = listed.iter().copied().map(u64::from_le_bytes).collect();
    let run = Run::checked(&program, &[]);
    assert_eq!(run.threads[0].iter().map(|step| step.ip).collect::<Vec<_>>(), listed);
}

#[test]
fn each_thread_has_a_stream_on_one_clock() {
    let run = Run::checked(&Program::with_libc("threads.c"), &[]);
    assert_eq!(run.threads.len(), 5);
    let joined = run.steps_in("after_the_join")[0].time;
    let adding = run.steps_in("add");
    assert!(adding.iter().all(|step| step.time < joined));
    for adder in &run.threads[1..4] {
        assert!(adding.iter().any(|step| adder.contains(step)));
    }
}

#[test]
fn a_thread_outlives_the_first() {
    let run = Run::checked(&Program::with_libc("orphan.c"), &[]);
    assert_eq!((run.threads.len(), run.calls_of("carry_on")), (2, 1));
}

#[test]
fn signal_handlers_run_and_return() {
    let run = Run::checked(&Program::with_libc("signals.c"), &[]);
    assert_eq!(["outer", "inner", "on_alarm"].map(|name| run.calls_of(name)), [1, 1, 2]);
}

#[test]
fn longjmp_leaves_calls_unmatched() {
    let run = Run::checked(&Program::with_libc("longjmp.c"), &[]);
    assert_eq!(run.calls_of("descend"), 4 + 1 + 81 + 1);
}

#[test]
fn a_32_bit_program_calls_the_kernel_both_ways() {
    let flags = ["-m32", "-static", "-nostdlib", "-fno-pic", "-fno-stack-protector"];
    let run = Run::checked(&Program::build("bits32.c", &flags), &[]);
    assert!(run.threads[0].iter().all(|step| step.mode == Mode::Bits32));
    assert_eq!((run.calls_of("fibonacci"), run.calls_of("__kernel_vsyscall")), (177, 2));
}

fn library(name: &str, step: &str) -> Program {
    let (name, step) = (format!("-DNAME={name}"), format!("-DSTEP={step}"));
    Program::build("library.c", &["-shared", "-fPIC", &name, &step])
}

#[test]
fn a_library_is_loaded_late() {
    let library = library("triple", "3 * triple(n - 1)");
    let run = Run::checked(&Program::build("late.c", &["-ldl"]), &[&library]);
    assert_eq!((run.calls_of("triple"), run.calls_of("__vdso_time")), (11, 1));
    let entry = run.steps_in("entry")[0].ip;
    let capture = run.capture();
    let module = capture.modules.iter().find(|module| library.path == *module.path).unwrap();
    assert!((module.address..module.address + module.size).contains(&entry));
}

#[test]
fn one_library_takes_the_place_of_another() {
    let first = library("triple", "3 * triple(n - 1)");
    let second = library("branch", "branch(n - 4) + branch(n - 5)");
    let run = Run::checked(&Program::build("late.c", &["-ldl"]), &[&first, &second]);
    assert_eq!((run.calls_of("triple"), run.calls_of("branch")), (11, 13));
}

#[test]
fn code_changes_while_it_runs() {
    let run = Run::checked(&Program::with_libc("rewrite.c"), &[]);
    assert_eq!(run.calls_of("run"), 12 + 3 + 1);
    assert!(run.capture().code.iter().any(|code| code.from > 0));
}

#[test]
fn a_thread_goes_on_through_an_exec() {
    let next = Program::with_libc("longjmp.c");
    let run = Run::checked(&Program::with_libc("exec.c"), &[&next]);
    assert_eq!((run.threads.len(), run.calls_of("replace"), run.calls_of("attempt")), (2, 1, 4));
    assert_eq!(run.capture().streams[1].stream.name, "longjmp");
}

#[test]
fn children_run_unharmed_and_unrecorded() {
    let run = Run::checked(&Program::with_libc("children.c"), &[]);
    assert_eq!((run.threads.len(), run.outcome.children), (1, 2));
}

#[test]
fn a_crash_ends_the_trace_at_the_bad_target() {
    let run = Run::of(&Program::with_libc("crash.c"), &[]);
    assert_eq!(run.outcome.status.signal(), Some(11));
    let last = *run.threads[1].last().unwrap();
    assert_eq!((run.steps_in("guilty").last(), last.target), (Some(&last), Some(0)));
    let reason = run.capture().reason.unwrap();
    assert_eq!((reason.cause, reason.number, reason.stream), (Cause::SIGNAL, Some(11), Some(1)));
    assert_eq!((reason.ip, reason.address), (Some(0), Some(0)));
}
