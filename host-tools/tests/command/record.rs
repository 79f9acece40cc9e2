//! `ptrail record`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;
use ptrail::capture::{Cause, Format};
use ptrail_capture::Loaded;
use ptrail_tests::program::Program;

use crate::support::{Desk, Run};

const RECORD: &str = "record --backend software -o run.ptrail";

/// A desk that also holds `./echo`.
fn desk() -> Desk {
    let (desk, echo) = (Desk::new(), Program::with_libc("echo.c"));
    // A file that this process wrote may be open in a child of another test, and so not runnable.
    let copied = Command::new("cp").arg(&echo.path).arg(desk.path()).status();
    assert!(copied.unwrap().success());
    desk
}

/// Starts a recording, and waits until the program has echoed a byte.
fn start(desk: &Desk, arguments: &str) -> Child {
    let mut command = desk.command(&format!("{RECORD} {arguments}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // A shell starts its background jobs with SIGINT ignored, and that would be inherited.
    // SAFETY: the hook makes one system call, which installs no handler.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigDfl).map(drop)?)) };
    let mut child = command.spawn().unwrap();
    assert_echoes(&mut child);
    child
}

fn assert_echoes(child: &mut Child) {
    let mut byte = [0];
    child.stdin.as_ref().unwrap().write_all(b"x").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"x");
}

fn send(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

/// Waits with the program's input still open, so that only a signal can end it.
fn outcome(mut child: Child) -> Run {
    let _input = child.stdin.take();
    child.wait_with_output().unwrap().into()
}

fn inspect<T>(desk: &Desk, look: impl FnOnce(Loaded<'_>) -> T) -> T {
    let file = fs::read(desk.path().join("run.ptrail")).unwrap();
    let loaded = Loaded::read(&file).unwrap();
    assert!(loaded.losses.is_empty() && loaded.capture.streams[0].stream.emulated);
    look(loaded)
}

fn reason(desk: &Desk) -> (Cause, Option<u32>) {
    inspect(desk, |loaded| loaded.capture.reason.map(|it| (it.cause, it.number)).unwrap())
}

#[test]
fn the_program_keeps_its_input_output_and_status() {
    let desk = desk();
    let run = Run::from(start(&desk, "--truth truth -- ./echo 7").wait_with_output().unwrap());
    run.assert_fails(7, "wrote run.ptrail");
    assert_eq!((&*run.stdout, reason(&desk)), ("", (Cause::EXIT, Some(7))));

    let truth = fs::read_to_string(desk.path().join("truth")).unwrap();
    let decoded = desk.run("insns run.ptrail --format addr").stdout;
    assert!(truth.lines().count() > 100 && decoded == truth);
}

#[test]
fn a_crash_is_reported_with_its_place() {
    let (desk, crash) = (Desk::new(), Program::with_libc("crash.c"));
    let run = desk.run_with(RECORD, [&crash.path]);
    run.assert_fails(128 + 11, "SIGSEGV");
    assert!(run.stderr.ends_with(" at 0x0\n"), "{run:?}");
    assert_eq!(reason(&desk), (Cause::SIGNAL, Some(11)));
}

#[test]
fn an_interrupt_still_gives_a_capture() {
    let desk = desk();
    let child = start(&desk, "./echo 0");
    send(&child, Signal::SIGINT);
    outcome(child).assert_fails(128 + 2, "wrote run.ptrail");
    assert_eq!(reason(&desk), (Cause::SIGNAL, Some(2)));
}

#[test]
fn a_second_interrupt_kills_a_program_that_ignored_the_first() {
    let desk = desk();
    let mut child = start(&desk, "./echo 0 stubborn");
    send(&child, Signal::SIGINT);
    assert_echoes(&mut child);
    send(&child, Signal::SIGINT);
    outcome(child).assert_fails(128 + 9, "wrote run.ptrail");
    assert_eq!(reason(&desk), (Cause::SIGNAL, Some(9)));
}

#[test]
fn the_flags_shape_the_trace() {
    let desk = desk();
    let stream = |flags: &str| {
        assert_eq!(desk.run(&format!("{RECORD} {flags} ./echo 0")).status, Some(0));
        inspect(&desk, |loaded| {
            let stream = loaded.capture.streams[0].stream;
            let frequency = stream.settings.config().events.clock.mtc_frequency;
            (stream.format, stream.size, stream.wrapped, frequency)
        })
    };
    assert_eq!(stream("--ring 256 --psb-period 64 --mtc-freq 5"), (Format::PT, 256, true, 5));
    assert_eq!(stream("--bts --ring 250"), (Format::BTS64, 240, true, 0));
}

#[test]
fn changed_code_with_no_time_is_pointed_out() {
    let (desk, rewrite) = (Desk::new(), Program::with_libc("rewrite.c"));
    desk.run_with(&format!("{RECORD} --tsc off"), [&rewrite.path]).assert_fails(0, "code changed");
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let desk = Desk::new();
    for (flags, status, cause) in [
        ("-o run.ptrail --padding always", 2, "--padding needs --backend software"),
        ("-o run.ptrail --truth truth", 2, "need --backend software"),
        ("-o run.ptrail --ring 5000", 2, "power of two"),
        ("-o run.ptrail --psb-period 100", 2, "power of two"),
        ("-o run.ptrail --pid 1", 2, "cannot be used with"),
        ("--backend software -o run.ptrail --per-cpu --tsc off", 2, "need TSC packets"),
        ("--backend software -o run.ptrail --cpus 5000", 2, "4096 at most"),
        ("--backend software -o run.ptrail --per-cpu --bts", 2, "cannot be used with"),
        ("--backend software -o nowhere/run.ptrail", 1, "nowhere/run.ptrail"),
        ("--backend software -o .", 1, "not a regular file"),
        ("--backend software -o run.ptrail --truth nowhere/truth", 1, "nowhere/truth"),
        ("--backend software -o run.ptrail --truth run.ptrail", 2, "the same file"),
        ("--backend software -o run.ptrail --psb-period 0", 2, "PSB period"),
        ("--backend software -o run.ptrail --bts --cyc 1", 2, "cannot be used with"),
        ("--backend software -o run.ptrail ./absent", 1, "./absent: No such file"),
    ] {
        desk.run(&format!("record {flags} touch ran")).assert_fails(status, cause);
        assert_eq!(fs::read_dir(desk.path()).unwrap().count(), 2, "{flags} left a file");
    }
}

#[test]
fn the_hardware_is_used_or_the_way_round_it_is_named() {
    let (desk, has_pt) = (desk(), Path::new("/sys/bus/event_source/devices/intel_pt").exists());
    let run = desk.run("record -o run.ptrail ./echo 0");
    if !has_pt {
        run.assert_fails(2, "there is no intel_pt here: ");
        run.assert_fails(2, "--backend software");
    } else if !run.stderr.contains("perf_event_paranoid") {
        run.assert_fails(0, "wrote run.ptrail");
    }
}

#[test]
fn each_thread_of_a_family_on_two_cpus_has_its_truth() {
    let (desk, family) = (Desk::new(), Program::with_libc("family.c"));
    let mut command = desk.command(&format!("{RECORD} --children --per-cpu --truth-dir truth"));
    // The C library takes longer to read a large environment than the program takes to run.
    Run::from(command.env_clear().arg(&family.path).output().unwrap()).assert_fails(0, "wrote");
    let mode = fs::metadata(desk.path().join("run.ptrail")).unwrap().permissions().mode();
    assert_eq!((mode & 0o777, inspect(&desk, |loaded| loaded.capture.streams.len())), (0o600, 2));
    let files = fs::read_dir(desk.path().join("truth")).unwrap().map(Result::unwrap);
    let checked = files.inspect(|file| {
        let run = desk.run_with("insns run.ptrail --format addr --tid", [file.file_name()]);
        assert!(run.stdout == fs::read_to_string(file.path()).unwrap());
    });
    assert_eq!(checked.count(), 6);
}

#[test]
fn a_process_is_attached_to_and_runs_on_afterwards() {
    let desk = desk();
    let (mut echo, us) = (Command::new(desk.path().join("echo")), std::process::id());
    // Where only ancestors may attach, this lets our other children do so.
    // SAFETY: the hook makes one system call, which takes no pointer.
    unsafe {
        echo.pre_exec(move || Ok(_ = nix::libc::prctl(nix::libc::PR_SET_PTRACER, u64::from(us))))
    };
    let mut echo = echo.arg("7").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_echoes(&mut echo);

    let attach = format!("{RECORD} --truth truth --pid {}", echo.id());
    let mut recorder = desk.command(&attach).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(recorder.stderr.take().unwrap()).lines();
    assert!(notes.next().unwrap().unwrap().contains("attached"));
    assert_echoes(&mut echo);
    desk.run(&attach).assert_fails(1, "ptrace_scope");
    send(&recorder, Signal::SIGTERM);
    assert!(recorder.wait().unwrap().success());
    assert_echoes(&mut echo);
    assert_eq!(echo.wait().unwrap().code(), Some(7));

    assert_eq!(reason(&desk), (Cause::REQUEST, None));
    let truth = fs::read_to_string(desk.path().join("truth")).unwrap();
    assert!(
        truth.lines().count() > 10 && desk.run("insns run.ptrail --format addr").stdout == truth
    );
}

#[test]
fn many_children_get_their_descriptors_or_an_error() {
    let (desk, crowd) = (desk(), Program::with_libc("crowd.c"));
    let arguments = format!("{RECORD} --children -- {}", crowd.path.display());
    let run = |limit| Run::from(desk.capped(limit, &arguments).output().unwrap());
    run("ulimit -Sn 16").assert_fails(0, "wrote run.ptrail");
    run("ulimit -n 16").assert_fails(1, "Too many open files");
}
