//! Real system calls, on the kernel's dummy event in place of PT. It has all but the AUX ring.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use ptrail::collect::{Backend, Collector, Plan, Refusal, Settings};
use ptrail::cpu::{AddressSpace, WallClock};
use ptrail::image::Code;
use ptrail_capture::{Capture, Timeline};
use ptrail_tests::program::Program;
use ptrail_tools::record::perf::{Aux, Perf, PerfError, Pmu};
use ptrail_tools::record::{Recorded, Recorder, Source, Stepper, Technique};
use ptrail_tools::style::Wishes;
use tempfile::TempDir;

use super::sysfs;
use crate::family::{assert_same_flow, launch, setup, style};

const TIMED: Settings = Settings { size: None, tsc: true, psb_period: None, cgroup: true };

/// The test harness would hide what `eprintln!` says.
fn skip<T>(why: impl std::fmt::Display) -> Option<T> {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("{test}: skipped: {why}\n").as_bytes()).unwrap();
    None
}

fn permitted<T>(outcome: Result<T, Refusal<PerfError>>) -> Option<T> {
    match outcome {
        Err(Refusal::Backend(error @ PerfError::Permission { .. })) => skip(error),
        outcome => Some(outcome.unwrap()),
    }
}

/// Type 1 with configuration 9 is the dummy event. The tree must outlive the back end.
fn dummy(stepper: &Stepper) -> Option<(Perf, TempDir)> {
    let formats =
        [("format/pt", "config:0"), ("format/branch", "config:0"), ("format/tsc", "config:3")];
    let tree = sysfs("intel_pt", &[&[("type", "1")], &formats[..]].concat());
    let pmu = Pmu::find(tree.path(), false).unwrap();
    let perf = Perf::new(tree.path(), pmu, Wishes::default(), stepper.process());
    let mut perf = permitted(perf.map_err(Refusal::Backend))?;
    perf.aux = Aux::Absent;
    // A virtual machine's kernel may have no conversion to give.
    perf.wall_clock.get_or_insert(WallClock::TICKS);
    Some((perf, tree))
}

fn record(mut stepper: Stepper, per_cpu: bool) -> Option<Recorded> {
    stepper.follow_children();
    let (perf, _tree) = dummy(&stepper)?;
    let recorder =
        permitted(Recorder::start(perf, Plan { settings: TIMED, per_cpu, limit: None }))?;
    Some(recorder.run(stepper, || false).unwrap())
}

fn names(recorded: &Recorded) -> BTreeSet<&str> {
    recorded.threads.iter().map(|thread| thread.name()).collect()
}

fn code_at(capture: &Capture<'_>, pid: u32, address: u64) -> [u8; 4] {
    let (timeline, mut bytes) = (Timeline::new(&capture.code, &[]), [0; 4]);
    timeline.at_end(Some(pid)).read(&AddressSpace::default(), address, &mut bytes);
    bytes
}

#[test]
fn threads_and_children_get_events_names_and_their_own_code() {
    let program = Program::with_libc("family.c");
    let Some(recorded) = record(launch(&program), false) else { return };
    assert!(recorded.outcome.status.success());
    assert_eq!(names(&recorded), ["blue", "exe", "family", "forked", "green", "red"].into());
    let capture = recorded.capture();
    let owners = capture.streams.iter().map(|traced| (traced.stream.pid, traced.stream.tid));
    assert!(
        owners.eq(recorded.threads.iter().map(|it| (Some(it.thread.pid), Some(it.thread.tid))))
    );

    let pid = |name| recorded.threads.iter().find(|it| it.name() == name).unwrap().thread.pid;
    let generated = capture.code.iter().find(|code| code.bytes.starts_with(&[0x90, 0x90, 0xc3]));
    let page = generated.unwrap().address;
    assert_eq!(code_at(&capture, pid("family"), page), [0x90, 0x90, 0xc3, 0]);
    assert_eq!(code_at(&capture, pid("forked"), page), [0x90; 4]);
    assert!(recorded.warnings.len() == 1 && recorded.warnings[0].contains("in no file"));
}

/// The trace comes from the software back end, and the code from perf's records of the same run.
#[test]
fn the_mappings_decode_a_run_through_an_exec_and_a_library() {
    let (exec, late) = (Program::with_libc("exec.c"), Program::build("late.c", &["-ldl"]));
    let library = crate::library("triple", "3 * triple(n - 1)");
    let mut command = Command::new(&exec.path);
    command.env_clear().args([&late.path, &library.path]);
    let mut stepper = Stepper::launch(command).unwrap();
    let Some((perf, _tree)) = dummy(&stepper) else { return };
    let mut hardware = Recorder::start(perf, Plan { settings: TIMED, ..Plan::default() }).unwrap();
    let mut software = Recorder::new(setup(Technique::Pt(style(false))), stepper.process());
    let mut observe = |seen| {
        software.observe(seen);
        hardware.observe(seen);
        hardware.source().drain();
    };
    let outcome = stepper.run(|| false, &mut observe).unwrap();
    let (hardware, software) = (hardware.finish(outcome), software.finish(outcome));

    let mut capture = hardware.capture();
    let triple = capture.symbols.iter().find(|symbol| symbol.name == "triple").unwrap();
    assert_eq!(software.truth().filter(|&ip| ip == triple.address).count(), 11);
    // The two have different clocks.
    capture.code.iter_mut().for_each(|code| (code.from, code.until) = (0, None));
    capture.streams = software.capture().streams;
    assert_same_flow(&capture, &software);
}

#[test]
fn a_library_ends_when_another_takes_its_place() {
    let late = Program::build("late.c", &["-ldl"]);
    let libraries = [("triple", "3 * triple(n - 1)"), ("branch", "branch(n - 4) + branch(n - 5)")];
    let libraries = libraries.map(|(name, body)| crate::library(name, body));
    let mut command = Command::new(&late.path);
    command.args(libraries.iter().map(|library| &library.path));
    let Some(recorded) = record(Stepper::launch(command).unwrap(), false) else { return };
    let capture = recorded.capture();
    let old = capture.code.iter().find(|code| code.until.is_some()).unwrap();
    let new = capture.code.iter().find(|code| Some(code.from) == old.until).unwrap();
    assert!(old.from == 0 && new.address == old.address && new.bytes != old.bytes);
}

#[test]
fn a_page_that_is_mapped_over_ends_alone_and_is_kept_once() {
    let program = Program::with_libc("remap.c");
    let Some(recorded) = record(launch(&program), false) else { return };
    assert!(recorded.outcome.status.success());
    let capture = recorded.capture();
    let address = |name| capture.symbols.iter().find(|it| it.name == name).unwrap().address;
    let (pid, page) = (recorded.threads[0].thread.pid, address("middle"));
    assert_eq!(code_at(&capture, pid, page), [0xc3, 0, 0, 0]);
    assert_eq!(code_at(&capture, pid, page - 4), [0x90; 4]);
    assert_eq!(code_at(&capture, pid, page + 4096), [0x90; 4]);
    assert_eq!(capture.code.iter().filter(|code| code.address == page).count(), 2);
}

#[test]
fn cpus_are_filtered_by_the_control_group_of_the_program() {
    let program = Program::with_libc("crash.c");
    let stepper = launch(&program);
    let Some((perf, _tree)) = dummy(&stepper) else { return };
    let plan = Plan { settings: TIMED, per_cpu: true, limit: None };
    let Some(mut recorder) = permitted(Recorder::start(perf, plan)) else { return };
    if !recorder.source().filters_by_cgroup() {
        return skip("the kernel gives perf no control groups").unwrap_or(());
    }
    let recorded = recorder.run(stepper, || false).unwrap();
    let capture = recorded.capture();
    let mut switches = capture.streams.iter().flat_map(|traced| &traced.switches);
    assert!(switches.any(|switch| switch.thread == Some(recorded.threads[0].thread)));
}

#[test]
fn cpus_get_the_switches_of_the_program_alone() {
    let program = Program::with_libc("family.c");
    let Some(recorded) = record(launch(&program), true) else { return };
    let capture = recorded.capture();
    assert!(capture.streams.iter().all(|traced| traced.stream.cpu.is_some()));
    assert!(capture.streams.iter().all(|traced| traced.switches.is_sorted_by_key(|it| it.time)));
    let switches = capture.streams.iter().flat_map(|traced| &traced.switches);
    let ran: BTreeSet<_> = switches.filter_map(|switch| Some(switch.thread?.tid)).collect();
    assert_eq!(ran, recorded.threads.iter().map(|it| it.thread.tid).collect());
    assert_eq!(names(&recorded).len(), 6);
}

#[test]
fn a_crash_at_full_speed_has_its_place() {
    let program = Program::with_libc("crash.c");
    let Some(recorded) = record(launch(&program), false) else { return };
    let reason = recorded.capture().reason.unwrap();
    assert_eq!(recorded.outcome.status.signal(), Some(11));
    assert_eq!((reason.stream, reason.ip, reason.address), (Some(1), Some(0), Some(0)));
}

#[test]
fn an_event_with_no_aux_ring_starts_nothing() {
    let program = Program::with_libc("crash.c");
    let stepper = launch(&program);
    let Some((perf, _tree)) = dummy(&stepper) else { return };
    let mut collector = Collector::<_, 2>::new(perf);
    let settings = Settings { size: Some(4096), ..TIMED };
    let refusal = collector.start_threads([stepper.process()], &settings).unwrap_err();
    assert!(refusal.to_string().contains("cannot map"), "{refusal}");
    assert_eq!(collector.targets().count(), 0);
    assert!(collector.into_backend().finish().capture().streams.is_empty());
}

#[test]
fn real_pt_decodes_to_what_stepping_observes() {
    let sysfs = Path::new("/sys");
    let Some(pmu) = Pmu::find(sysfs, false).map_or_else(skip, Some) else { return };
    let program = Program::build(
        "bits32.c",
        &["-static", "-nostdlib", "-m32", "-fno-pic", "-fno-stack-protector"],
    );
    let expected = crate::Run::checked(&program, &[]);
    let stepper = launch(&program);
    let perf =
        Perf::new(sysfs, pmu, Wishes::default(), stepper.process()).map_err(Refusal::Backend);
    let start = |perf| Recorder::start(perf, Plan { settings: TIMED, ..Plan::default() });
    let Some(recorder) = permitted(perf.and_then(start)) else { return };
    let recorded = recorder.run(stepper, || false).unwrap();
    // The vDSO is elsewhere in each run.
    let own = |ip: &u64| *ip < 0x1000_0000;
    let decoded = crate::family::decode(&recorded.capture()).into_iter().map(|step| step.3);
    assert!(decoded.filter(own).eq(expected.threads[0].iter().map(|step| step.ip).filter(own)));
}
