//! Every command on bad input and with nowhere to write, under caps on memory and time.
//!
//! The commands and the formats of `export` come from clap, so a new one is tested unasked.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use crate::support::{Desk, Run, SAMPLE, sample_file};

/// One way to call `ptrail`.
struct Call {
    /// The arguments before the output and the input.
    words: String,
    /// Whether it takes `-o`, and whether its input is a program to run.
    has_output: bool,
    runs_program: bool,
    /// The flags by which it takes further files.
    file_flags: Vec<&'static str>,
}

/// The commands that read nothing.
const MANUALS: [&str; 2] = ["completions bash", "man"];

/// Each of the others, with each of its formats.
fn calls() -> Vec<Call> {
    let mut calls = Vec::new();
    for command in ptrail_tools::command::Command::command().get_subcommands() {
        if MANUALS.iter().any(|line| line.split(' ').next() == Some(command.get_name())) {
            continue;
        }
        let flag = |name| command.get_arguments().find(|it| it.get_long() == Some(name));
        let choice = flag("to").or(flag("backend"));
        let choices = choice.map_or(vec![String::new()], |flag| {
            let (name, values) = (flag.get_long().unwrap(), flag.get_possible_values());
            values.iter().map(|value| format!("--{name} {}", value.get_name())).collect()
        });
        calls.extend(choices.into_iter().map(|choice| Call {
            words: format!("{} {choice}", command.get_name()),
            has_output: flag("output").is_some(),
            runs_program: flag("backend").is_some(),
            file_flags: ["elf", "symbols"].into_iter().filter(|it| flag(it).is_some()).collect(),
        }));
    }
    // This one needs the hardware.
    calls.retain(|call| call.words != "record --backend perf");
    assert!(calls.len() >= 16);
    calls
}

impl Call {
    fn line(&self, input: &str, output: &str) -> String {
        let output = if self.has_output { format!("-o {output}") } else { String::new() };
        format!("{} {output} {input}", self.words)
    }

    fn good_input(&self) -> &'static str {
        if self.runs_program { "./program" } else { "capture" }
    }

    /// Runs it on good input, and says whether what it made at `output` is a folder.
    fn succeed(&self, desk: &Desk, output: &str) -> bool {
        let line = self.line(self.good_input(), output);
        let run = run(desk, "", &line);
        assert_eq!(run.status, Some(0), "{line}: {run:?}");
        assert_eq!(desk.path().join(output).exists(), self.has_output, "{line}");
        desk.path().join(output).is_dir()
    }
}

/// A desk with the sample in every format.
fn desk() -> Desk {
    let desk = Desk::new();
    for (format, name) in
        [("ptrail", "capture"), ("console", "log"), ("lldb", "bundle"), ("perf", "perf")]
    {
        assert_eq!(desk.run(&format!("export {SAMPLE} --to {format} -o {name}")).status, Some(0));
    }
    desk.write("exit.s", ".globl _start\n_start: mov $60, %eax\nxor %edi, %edi\nsyscall\n");
    let mut cc = std::process::Command::new("cc");
    cc.current_dir(desk.path()).args(["-nostdlib", "-static", "exit.s", "-o", "program"]);
    assert!(cc.status().unwrap().success());
    // What a debugger asks first, for a command that answers one.
    desk.write("question", "+$?#3f+");
    desk
}

fn run(desk: &Desk, prelude: &str, line: &str) -> Run {
    let question = File::open(desk.path().join("question")).unwrap();
    desk.capped(prelude, line).stdin(question).output().unwrap().into()
}

/// The size and the time of all that is under `folder`.
fn listing(folder: &Path) -> BTreeMap<PathBuf, Option<(u64, std::time::SystemTime)>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let file = Some(entry.metadata().unwrap()).filter(|it| !it.is_dir());
        if file.is_none() {
            all.extend(listing(&entry.path()));
        }
        all.insert(entry.path(), file.map(|it| (it.len(), it.modified().unwrap())));
    }
    all
}

/// It must fail with status 1 and name the `cause`, and leave every file as it was.
#[track_caller]
fn assert_refused(desk: &Desk, prelude: &str, line: &str, cause: &str) {
    let before = listing(desk.path());
    let run = run(desk, prelude, line);
    assert!(run.status == Some(1) && run.stderr.contains(cause), "{line}: {cause}: {run:?}");
    assert_eq!(listing(desk.path()), before, "{line}");
}

/// Saves the start of the file `name` under another name, which it gives.
fn cut(desk: &Desk, name: &str, size: impl FnOnce(usize) -> usize) -> String {
    let bytes = fs::read(desk.path().join(name)).unwrap();
    let size = size(bytes.len());
    desk.write(format!("{name}.{size}"), &bytes[..size]);
    format!("{name}.{size}")
}

#[test]
fn input_that_gives_nothing_is_refused_with_its_cause() {
    let desk = desk();
    desk.write("empty", "");
    desk.write("prose", "no trace at all\n");
    desk.write("picture", [&b"\x89PNG\r\n\x1a\n"[..], &[0xc5; 8184]].concat());
    desk.write("other.json", r#"{"name": "something else"}"#);
    desk.write("dump", crate::dump::small_core());
    fs::create_dir(desk.path().join("folder")).unwrap();
    let unreadable = [("empty", "is empty"), ("folder", "Is a directory"), ("absent", "No such")];
    let captures = [
        (cut(&desk, "capture", |_| 5), "cut off"),
        (cut(&desk, "capture", |_| 8), "cut off"),
        (cut(&desk, "log", |_| 20), "cut short"),
    ];
    let others = [
        ("prose".into(), "no PSB"),
        ("picture".into(), "no PSB"),
        ("sample.elf".into(), "this is an ELF file"),
        ("other.json".into(), "missing field `type`"),
        (cut(&desk, "sample.pt", |_| 10), "no PSB"),
        (cut(&desk, "perf/data", |_| 60), "cut short"),
        (cut(&desk, "bundle/trace.json", |size| size / 2), "EOF while parsing"),
        (cut(&desk, "dump", |_| 300), "cut short"),
    ];
    let headless = cut(&desk, "capture", |_| 12);
    let elf = cut(&desk, "sample.elf", |_| 200);
    desk.write("cut.map", "ffffffff8100");
    for call in calls().into_iter().filter(|call| !call.runs_program) {
        // An output that is there already must survive.
        let output = call.words.replace(' ', "");
        let output = if call.succeed(&desk, &output) { "new" } else { &output };
        let refuses =
            |input: &str, cause| assert_refused(&desk, "", &call.line(input, output), cause);
        unreadable.iter().for_each(|(input, cause)| refuses(input, cause));
        captures.iter().for_each(|(input, cause)| refuses(input, cause));
        // `info` has still the reason for such a capture to show.
        if !call.words.starts_with("info") {
            refuses(&headless, "cut off");
        }
        for (input, cause) in &others {
            refuses(input, if call.words.starts_with("verify") { "no capture" } else { cause });
        }
        for flag in &call.file_flags {
            let (short, cause) = match *flag {
                "elf" => (&*elf, "not a valid ELF file"),
                _ => ("cut.map", "no symbols of code"),
            };
            for (file, cause) in unreadable.into_iter().chain([(short, cause), ("picture", cause)])
            {
                refuses(&format!("capture --{flag} {file}"), cause);
            }
        }
    }
}

#[test]
fn input_that_lacks_only_its_end_is_used_with_a_warning() {
    let desk = desk();
    desk.write("dump", crate::dump::small_core());
    let inputs = [
        (cut(&desk, "capture", |size| size - 3), "cut off"),
        (cut(&desk, "log", |size| size - 5), "cut off"),
        (cut(&desk, "perf/data", |size| size - 5) + " --elf sample.elf", "cut short"),
        (cut(&desk, "dump", |size| size - 5), "cut short"),
    ];
    for (number, call) in calls().into_iter().filter(|call| !call.runs_program).enumerate() {
        for (kind, (input, cause)) in inputs.iter().enumerate() {
            let (output, is_capture) = (format!("out{number}-{kind}"), kind < 2);
            let line = call.line(input, &output);
            // New digests must not vouch for a damaged capture.
            if call.words.starts_with("verify") || call.words.ends_with("console") && is_capture {
                assert_refused(&desk, "", &line, if is_capture { cause } else { "no capture" });
                continue;
            }
            let run = run(&desk, "", &line);
            let is_named = run.stderr.contains(cause) || run.stdout.contains(cause);
            assert!(run.status == Some(0) && is_named, "{line}: {run:?}");
        }
    }
}

#[test]
fn a_program_that_cannot_run_leaves_the_last_capture() {
    use std::os::unix::fs::PermissionsExt;
    let desk = desk();
    desk.write("plain", sample_file("sample.pt"));
    fs::set_permissions(desk.path().join("plain"), fs::Permissions::from_mode(0o644)).unwrap();
    for call in calls().into_iter().filter(|call| call.runs_program) {
        for (program, cause) in
            [("./absent", "No such file"), ("./plain", "Permission"), ("./perf", "Permission")]
        {
            assert_refused(&desk, "", &call.line(program, "capture"), cause);
        }
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error_and_leaves_nothing() {
    let desk = desk();
    for call in calls() {
        let (input, existing) = (call.good_input(), call.words.replace(' ', ""));
        let is_folder = call.succeed(&desk, &existing);
        let refuses = |prelude, output: &str, cause| {
            assert_refused(&desk, prelude, &call.line(input, output), cause);
        };
        if !(is_folder || call.runs_program) {
            refuses("exec >/dev/full", "-", "No space left");
        }
        if !call.has_output {
            continue;
        }
        refuses("", "absent/out", "No such file");
        refuses("", "sample.pt/out", "Not a directory");
        refuses("ulimit -f 0", "new", "File too large");
        if is_folder {
            refuses("", &existing, "new or empty folder");
            refuses("ulimit -f 1", "new", "File too large");
            continue;
        }
        refuses("ulimit -f 0", &existing, "File too large");
        if desk.path().join(&existing).metadata().unwrap().len() > 1024 {
            refuses("ulimit -f 1", &existing, "File too large");
        }
        if !call.runs_program {
            refuses("", "/dev/full", "No space left");
            refuses("", "bundle", "Is a directory");
        }
    }
}

#[test]
fn a_manual_that_cannot_be_written_is_an_error_and_leaves_the_old_one() {
    let desk = desk();
    for line in MANUALS {
        assert_refused(&desk, "exec >/dev/full", line, "No space left");
    }
    desk.run("man -o pages").clean();
    assert_refused(&desk, "ulimit -f 1", "man -o pages", "File too large");
    assert_refused(&desk, "", "man -o sample.pt/pages", "Not a directory");
}
