//! Builds a program, steps it once for all the styles, and checks each style's trace.

use std::path::{Path, PathBuf};
use std::process::Command;

use ptrail::cpu::Mode;
use ptrail::flow::{self, Decoder};
use ptrail::view::{Entry, Instructions};
use ptrail_capture::{Capture, Timeline};
use ptrail_tools::record::{Recorded, Recorder, Setup, Stepper, Technique};
use ptrail_tracer::{Habit, IpForms, Overflows, Style, Timing};
use tempfile::TempDir;

pub struct Program {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Program {
    pub fn build(source: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join(source).with_extension("");
        let source =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/record/programs").join(source);
        let status = Command::new("cc").arg(source).arg("-o").arg(&path).args(flags).status();
        assert!(status.unwrap().success());
        Self { path, _folder: folder }
    }

    /// Links statically where that can be done: the dynamic loader takes seconds to step through.
    pub fn with_libc(source: &str) -> Self {
        let archive = Command::new("cc").arg("-print-file-name=libc.a").output().unwrap().stdout;
        let linking = if archive.starts_with(b"/") { "-static" } else { "-no-pie" };
        Self::build(source, &["-pthread", linking])
    }
}

/// The first has the finest time.
fn styles() -> [Style; 5] {
    let timing = Timing { tsc: true, ..Timing::default() };
    let plain = Style { timing, ..Style::default() };
    [
        Style { timing: Timing { mtc: true, cyc_threshold: Some(0), ..timing }, ..plain },
        plain,
        Style {
            return_compression: Habit::Never,
            deferred_tips: Habit::Always,
            long_tnts: Habit::Always,
            ip_forms: IpForms::Full,
            psb_period: 200,
            ..plain
        },
        Style {
            return_compression: Habit::Sometimes,
            returns_outlive_pauses: true,
            deferred_tips: Habit::Sometimes,
            long_tnts: Habit::Sometimes,
            ip_forms: IpForms::Any,
            padding: Habit::Sometimes,
            bdm70: Habit::Sometimes,
            timing: Timing { mtc: true, ..timing },
            ..plain
        },
        Style { overflows: Some(Overflows { period: 300, steps: 20, skd010: false }), ..plain },
    ]
}

/// A decoded instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub ip: u64,
    pub mode: Mode,
    pub time: u64,
    /// Where its block went.
    pub next: Option<u64>,
}

/// A run whose traces have all been found right, with the recording in the first style.
pub struct Run {
    pub recorded: Recorded,
    pub threads: Vec<Vec<Step>>,
}

impl Run {
    /// Also checks that the program succeeded, as it does when nothing disturbs it.
    pub fn checked(program: &Program, arguments: &[&Program]) -> Self {
        let run = Self::of(program, arguments);
        assert!(run.recorded.outcome.status.success(), "{:?}", run.recorded.outcome);
        run
    }

    pub fn of(program: &Program, arguments: &[&Program]) -> Self {
        let mut command = Command::new(&program.path);
        command.env_clear().args(arguments.iter().map(|argument| &argument.path));
        let mut stepper = Stepper::launch(command).unwrap();
        let mut recorders = styles().map(|style| {
            let mut setup = Setup::new(Technique::Pt(style)).unwrap();
            setup.truth = true;
            Recorder::new(setup, stepper.process())
        });
        let outcome = loop {
            let mut observe = |seen| recorders.iter_mut().for_each(|each| each.observe(seen));
            if let Some(outcome) = stepper.step(&mut observe).unwrap() {
                break outcome;
            }
        };

        let runs = recorders.into_iter().zip(styles()).map(|(recorder, style)| {
            let mut recorded = recorder.finish(outcome);
            assert_eq!((recorded.strays, recorded.ambiguous_code), (0, false));
            let truth: Vec<u64> = recorded.truth().collect();
            let capture = recorded.capture();
            let threads = decode(&capture, &style);
            let decoded: Vec<u64> = threads.iter().flatten().map(|step| step.ip).collect();
            assert_same(&decoded, &truth, &style);
            #[cfg(feature = "libipt")]
            crate::peer::check(&capture, &style, &truth);
            Self { recorded, threads }
        });
        runs.collect::<Vec<_>>().swap_remove(0)
    }

    /// The steps in the functions of this name, by the capture's symbols.
    pub fn steps_in(&mut self, function: &str) -> Vec<Step> {
        self.find(function).into_iter().map(|(step, _)| step).collect()
    }

    pub fn calls_of(&mut self, function: &str) -> usize {
        self.find(function).into_iter().filter(|&(_, offset)| offset == 0).count()
    }

    fn find(&mut self, function: &str) -> Vec<(Step, u64)> {
        let capture = self.recorded.capture();
        let named: Vec<_> = capture.symbols.iter().filter(|it| it.name == function).collect();
        let within = |step: &Step| {
            let module = capture.modules.iter().find(|module| {
                step.ip.wrapping_sub(module.address) < module.size
                    && (module.from..module.until.unwrap_or(u64::MAX)).contains(&step.time)
            })?;
            let mut symbols = named.iter().filter(|symbol| symbol.from == module.from);
            let symbol = symbols.find(|it| step.ip.wrapping_sub(it.address) < it.size)?;
            Some((*step, step.ip - symbol.address))
        };
        self.threads.iter().flatten().filter_map(within).collect()
    }
}

fn decode(capture: &Capture<'_>, style: &Style) -> Vec<Vec<Step>> {
    let timeline = Timeline::new(&capture.code, &capture.patches);
    let mut arena = Box::new_uninit_slice(flow::arena_size(4096));
    let threads = capture.streams.iter().map(|traced| {
        let (config, code) = (traced.stream.settings.config(), timeline.at_end(traced.stream.pid));
        let mut decoder =
            Decoder::init(&mut arena, &config, traced.trace.borrowed(), code).unwrap();
        let (mut entries, mut steps) = (Instructions::new(&mut decoder), Vec::new());
        while let Some(entry) = entries.next() {
            match entry {
                Entry::Flow(ran) => {
                    assert!(!ran.block.inferred, "{ran:x?}");
                    let time = entries.decoder().detail().time.unwrap();
                    let (mode, next) = (ran.block.mode, ran.block.next);
                    steps.push(Step { ip: ran.instruction.ip, mode, time, next });
                }
                Entry::Gap(gap) => {
                    let is_planned = style.overflows.is_some()
                        && matches!(gap.reason, flow::Reason::Overflow { .. });
                    assert!(is_planned, "{gap} in {style:?}");
                }
                Entry::Event(_) => {}
            }
        }
        steps
    });
    threads.collect()
}

/// Shows the first difference, and not all of two long lists.
pub fn assert_same(decoded: &[u64], truth: &[u64], style: &Style) {
    let same = decoded.iter().zip(truth).take_while(|(a, b)| a == b).count();
    let [decoded, truth] =
        [decoded, truth].map(|all| &all[same.saturating_sub(3)..all.len().min(same + 3)]);
    assert!(decoded == truth, "at {same}: {decoded:x?} is not {truth:x?} in {style:?}");
}
