//! `--jobs` never changes the output, and the guesses at the seams are nearly always right.

use std::io::{Read, Write};
use std::num::{NonZeroU16, NonZeroU64};
use std::path::Path;
use std::process::Stdio;

use clap::Parser;
use fastrand::Rng;
use ptrail::buffer::{Fault, Format};
use ptrail::capture::{self, Code};
use ptrail::cpu::Mode;
use ptrail::view::{Switch, Thread};
use ptrail_capture::{Capture, Pieces, Traced};
use ptrail_tests::corpus::{self, CAPTURES};
use ptrail_tests::generator::{BtsCase, Case, Recipe, Reloaded, seeds};
use ptrail_tools::command::Command;
use ptrail_tools::decode::parallel::{Seams, count_edges};
use ptrail_tools::files::Files;
use ptrail_tools::input;
use ptrail_tools::output::Output;
use ptrail_tools::recording::{Mapping, Recording, Stream};
use ptrail_tools::work::Jobs;

use crate::support::{Desk, LOOP, Run, SAMPLE, json_lines, loop_trace};

const FLOW: [&str; 11] = [
    "insns --timestamps",
    "insns --format addr",
    "insns --format json",
    "branches",
    "branches --format addr",
    "branches --format json",
    "stats",
    "stats --format json",
    "coverage",
    "coverage --format json",
    "coverage --format bitmap",
];
const PACKETS: [&str; 3] =
    ["packets", "packets --timestamps", "packets --format json --timestamps"];

/// The results, the notes and the error of a command.
fn outcome(arguments: &str, input: &Path) -> (Vec<u8>, Vec<u8>, Option<String>) {
    let words = ["ptrail"].into_iter().chain(arguments.split_whitespace());
    let command = Command::parse_from(words.chain(input.to_str()));
    let (mut results, mut notes) = (Vec::new(), Vec::new());
    let error = command.run(Output::new(&mut results, &mut notes)).err();
    (results, notes, error.map(|error| error.to_string()))
}

#[track_caller]
fn assert_identical(commands: &[&str], flags: &str, input: &Path) {
    for command in commands {
        let one = outcome(&format!("{command} {flags} --jobs 1"), input);
        assert!(!one.0.is_empty() || one.2.is_some(), "{command} {flags}");
        for jobs in ["--jobs 2 --piece-size 700", "--jobs 7 --piece-size 1"] {
            let many = outcome(&format!("{command} {flags} {jobs}"), input);
            assert!(many == one, "{command} {flags} {jobs} {}", input.display());
        }
    }
}

#[track_caller]
fn assert_all_identical(capture: &Capture<'_>, flags: &str) {
    let desk = Desk::new();
    let path = desk.path().join("capture");
    capture.save(&path).unwrap();
    assert_identical(&FLOW, flags, &path);
    assert_identical(&PACKETS, "", &path);
}

fn case(seed: u64) -> Case {
    let mut recipe = Recipe { stopped: false, ..Recipe::new(seed) };
    recipe.style.psb_period = 200;
    recipe.build()
}

/// Changes bytes, writes false PSBs and cuts holes.
fn damaged(trace: &[u8], rng: &mut Rng) -> Pieces<'static> {
    let mut pieces = Pieces::default();
    for part in trace.chunks(600) {
        let (mut part, at) = (part.to_vec(), rng.usize(..part.len()));
        match rng.u8(..5) {
            0 => part[at] = rng.u8(..),
            1 => part[at..].iter_mut().take(40).for_each(|byte| *byte = rng.u8(..)),
            2 => drop(part.splice(at..at, [0x02, 0x82].repeat(rng.usize(8..11)))),
            3 => pieces.skip_to(pieces.end() + 24, Fault::NotCaptured),
            _ => {}
        }
        pieces.append(&part);
    }
    pieces
}

#[test]
fn traces_in_any_style() {
    seeds(8).for_each(|seed| assert_all_identical(&case(seed).capture(), ""));
    assert_all_identical(&Reloaded::new(10_000).capture(), "");
}

#[test]
fn damaged_traces() {
    for seed in seeds(12) {
        let case = case(seed);
        let mut capture = case.capture();
        capture.streams[0].trace = damaged(&case.recording.trace, &mut Rng::with_seed(seed));
        let recovery = ["safe-point", "next-psb", "next-ip"][seed as usize % 3];
        assert_all_identical(&capture, &format!("--recovery {recovery}"));
    }
}

/// The trace on three CPUs, each of which switches between three threads at times of its own.
fn on_cpus<'a>(case: &'a Case, rng: &mut Rng) -> Capture<'a> {
    let (mut capture, flow) = (case.capture(), &case.recording.flow);
    let first = capture.streams.remove(0);
    for cpu in 0..3 {
        let mut switch = |time| {
            let tid = rng.u32(10..13);
            Switch { time, thread: Some(Thread { pid: tid & !1, tid }) }
        };
        let times = flow.iter().step_by(100 + 300 * cpu as usize).map(|it| it.time);
        let stream = capture::Stream { id: cpu, cpu: Some(cpu), ..first.stream };
        let traced = Traced::new(stream, first.trace.clone());
        capture.streams.push(Traced { switches: times.map(&mut switch).collect(), ..traced });
    }
    capture
}

#[test]
fn cpus_threads_and_selections() {
    for seed in seeds(8) {
        let case = case(seed);
        let flow = &case.recording.flow;
        let time = |third: usize| flow.get(flow.len() * third / 3).map_or(0, |it| it.time);
        let span = format!("--time {}-{}", time(1), time(2));
        let flags = ["", &span, "--pid 10", "--core 1 --tid 11"][seed as usize % 4];
        assert_all_identical(&on_cpus(&case, &mut Rng::with_seed(seed)), flags);
    }
}

#[test]
fn bts_whole_and_damaged() {
    for seed in seeds(6) {
        let case = BtsCase::new(seed, 8000);
        let trace = match seed % 2 {
            0 => Pieces::new([&case.trace[..]], false),
            _ => damaged(&case.trace, &mut Rng::with_seed(seed)),
        };
        let stream = capture::Stream {
            format: Format::Bts(case.layout).into(),
            ..capture::Stream::pt(0, &case.config)
        };
        let code = case.program.modules.iter();
        let code = code.map(|it| Code { address: it.base, bytes: it.bytes(), ..Code::default() });
        let (streams, code) = (vec![Traced::new(stream, trace)], code.collect());
        assert_all_identical(&Capture { streams, code, ..Capture::default() }, "");
    }
}

#[test]
fn the_corpus() {
    let Some(root) = corpus::root() else { return };
    for name in CAPTURES {
        let (mut capture, desk) = (corpus::Capture::load(&root, name), Desk::new());
        capture.trace.truncate(20_000);
        let (mut recording, path) = (Capture::default(), desk.path().join("capture"));
        let stream = capture::Stream::pt(0, &of_corpus(&capture).streams[0].config);
        recording.streams.push(Traced::new(stream, Pieces::new([&capture.trace[..]], false)));
        let code =
            capture.mapped().map(|(address, bytes)| Code { address, bytes, ..Code::default() });
        Capture { code: code.collect(), ..recording }.save(&path).unwrap();
        assert_identical(
            &["insns --format addr", "branches --timestamps", "stats", "coverage"],
            "",
            &path,
        );
    }
    let others = ["perf/perf.data.intel_pt-4.14", "lldb/intelpt-multi-core-trace/trace.json"];
    for other in others {
        assert_identical(
            &["insns", "stats", "coverage", "packets --timestamps"],
            "",
            &root.join(other),
        );
    }
}

fn of_corpus(capture: &corpus::Capture) -> Recording {
    let mut recording = Recording::default();
    let mut stream = Stream::new(capture.trace.clone().into());
    stream.config.return_compression = capture.return_compression;
    if let Some(clock) = capture.clock {
        let own = &mut stream.config.events.clock;
        (own.mtc_frequency, own.nominal_ratio) = (clock.mtc_freq, clock.nom_freq);
        (own.tsc_numerator, own.tsc_denominator) = (clock.cpuid_0x15_ebx, clock.cpuid_0x15_eax);
    }
    recording.streams.push(stream);
    let code =
        capture.mapped().map(|(address, bytes)| Mapping::new(address, bytes.to_vec().into()));
    recording.image.mappings.extend(code);
    recording
}

/// Adds how the seams of `recording` went to `all`.
fn add_seams(all: &mut Seams, mut recording: Recording) {
    recording.jobs = Jobs { jobs: NonZeroU16::new(2), piece_size: NonZeroU64::new(1000) };
    let seams = count_edges(&recording, &mut Output::nowhere()).seams;
    (all.joined, all.redone) = (all.joined + seams.joined, all.redone + seams.redone);
}

/// Without this, a guess that is always wrong would pass all the other tests.
#[test]
fn most_guesses_are_right() {
    let [mut pt, mut bts, mut real] = [Seams::default(); 3];
    for seed in seeds(12) {
        let (case, desk) = (Recipe { steps: 30_000, ..case(seed).recipe }.build(), Desk::new());
        let path = desk.path().join("capture");
        on_cpus(&case, &mut Rng::with_seed(seed)).save(&path).unwrap();
        add_seams(
            &mut pt,
            input::read(&path, None, &Default::default(), &mut Files::default()).unwrap(),
        );

        let (case, mut recording) = (BtsCase::new(seed, 20_000), Recording::default());
        let (format, config) = (Format::Bts(case.layout), case.config);
        recording.streams.push(Stream { format, config, ..Stream::new(case.trace.into()) });
        let code = case.program.modules.iter();
        let code = code.map(|it| Mapping::new(it.base, it.bytes().to_vec().into()));
        recording.image.mappings.extend(code);
        add_seams(&mut bts, recording);
    }
    assert!(pt.joined > 100.max(10 * pt.redone), "{pt:?}");
    assert!(bts.joined > 50.max(10 * bts.redone), "{bts:?}");
    let Some(root) = corpus::root() else { return };
    for name in CAPTURES {
        add_seams(&mut real, of_corpus(&corpus::Capture::load(&root, name)));
    }
    assert!(real.joined > 100.max(10 * real.redone), "{real:?}");
}

#[test]
fn a_closed_pipe_ends_the_threads() {
    let desk = Desk::new();
    desk.write("loop.pt", loop_trace(0x1000, Mode::Bits64, 50_000).repeat(2000));
    desk.write("loop.bin", LOOP);
    // That would be 20 GB.
    let mut command = desk.command("insns loop.pt --code loop.bin@0x1000 --format json --jobs 3");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    Run::from(child.wait_with_output().unwrap()).clean();
}

#[test]
fn a_long_pipe_is_spooled_and_a_file_is_read_from_its_position() {
    let (desk, trace) = (Desk::new(), crate::support::sample_file("sample.pt"));
    let arguments = "stats - --elf sample.elf --format json";
    let piped = |temporary: &Path| {
        let mut command = desk.command(arguments);
        command.env("TMPDIR", temporary).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The command may give up before it has read it all.
        let _ = child.stdin.take().unwrap().write_all(&[&vec![0; 17 << 20], &trace[..]].concat());
        Run::from(child.wait_with_output().unwrap())
    };
    let plain = desk.run(&format!("stats {SAMPLE} --format json")).clean();
    let (long, short) = (&json_lines(&piped(desk.path()).clean())[0], &json_lines(&plain)[0]);
    assert_eq!(long["bytes"], (17 << 20) + trace.len());
    assert_eq!(long["instructions"], short["instructions"]);
    piped(&desk.path().join("absent")).assert_fails(1, "cannot copy it to a temporary file");

    desk.write("headed.pt", [b"junk", &trace[..]].concat());
    let mut file = std::fs::File::open(desk.path().join("headed.pt")).unwrap();
    file.read_exact(&mut [0; 4]).unwrap();
    assert_eq!(Run::from(desk.command(arguments).stdin(file).output().unwrap()).clean(), plain);
}
