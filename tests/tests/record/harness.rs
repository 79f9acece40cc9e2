//! Steps a program once for all the styles, and checks each style's trace.

use std::process::Command;

use ptrail::buffer::Format;
use ptrail::buffer::bts::Bts;
use ptrail::capture::Options;
use ptrail::cpu::{AddressFilters, AddressRange, Mode, RangeUse};
use ptrail::flow::{self, Decoder};
use ptrail::view::{Entry, Instructions};
use ptrail_capture::{Capture, Loaded, Timeline, Traced};
use ptrail_tests::program::Program;
use ptrail_tools::record::{Outcome, Recorder, Setup, Stepper, Technique};
use ptrail_tracer::{BtsStyle, Habit, IpForms, Overflows, Style, Timing};

/// The first has the finest time.
fn styles() -> [Style; 6] {
    let timing = Timing { tsc: true, ..Timing::default() };
    let plain = Style { timing, ..Style::default() };
    // A part of any program that is linked at the usual address.
    let mut filters = AddressFilters::default();
    filters.0[0] = AddressRange { purpose: RangeUse::Filter, first: 0x40_1080, last: 0x41_0000 };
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
        Style { filters, ..plain },
    ]
}

/// A decoded instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub ip: u64,
    pub mode: Mode,
    pub time: u64,
    /// Where it went, if it is a taken branch to traced code.
    pub target: Option<u64>,
}

/// A run whose traces have all been found right, with the recording in the first style.
pub struct Run {
    pub outcome: Outcome,
    file: Vec<u8>,
    pub threads: Vec<Vec<Step>>,
}

impl Run {
    /// Also checks that the program succeeded, as it does when nothing disturbs it.
    pub fn checked(program: &Program, arguments: &[&Program]) -> Self {
        let run = Self::of(program, arguments);
        assert!(run.outcome.status.success(), "{:?}", run.outcome);
        run
    }

    pub fn of(program: &Program, arguments: &[&Program]) -> Self {
        let mut command = Command::new(&program.path);
        command.env_clear().args(arguments.iter().map(|argument| &argument.path));
        let mut stepper = Stepper::launch(command).unwrap();
        let process = stepper.process();
        let recorder = |technique| {
            let mut setup = Setup::new(technique).unwrap();
            setup.truth = true;
            Recorder::new(setup, process)
        };
        let mut recorders = styles().map(Technique::Pt).map(recorder);
        let mut bts = recorder(Technique::Bts(BtsStyle::default()));
        let outcome = loop {
            let mut observe = |seen| {
                recorders.iter_mut().chain([&mut bts]).for_each(|each| each.observe(seen));
            };
            if let Some(outcome) = stepper.step(&mut observe).unwrap() {
                break outcome;
            }
        };

        let runs = recorders.into_iter().zip(styles()).map(|(recorder, style)| {
            let recorded = recorder.finish(outcome);
            assert_eq!((recorded.strays, recorded.ambiguous_code), (0, false));
            let truth: Vec<u64> = recorded.truth().collect();
            let mut file = Vec::new();
            recorded.capture().write(&mut file, Options::default()).unwrap();
            let capture = Loaded::read(&file).unwrap().capture;
            let threads = decode(&capture, &style);
            let decoded: Vec<u64> = threads.iter().flatten().map(|step| step.ip).collect();
            assert_same(&decoded, &truth, &style);
            #[cfg(feature = "libipt")]
            crate::peer::check(&capture, &style, &truth);
            Self { outcome, file, threads }
        });
        let run = runs.collect::<Vec<_>>().swap_remove(0);
        let bts = bts.finish(outcome);
        run.check_bts(&bts.capture());
        // With no time, BTS cannot tell two versions of the code apart.
        if !bts.ambiguous_code {
            run.check_bts_flow(&bts.capture());
        }
        run
    }

    /// The capture, as it is read back from its file.
    pub fn capture(&self) -> Capture<'_> {
        Loaded::read(&self.file).unwrap().capture
    }

    /// Within user code, BTS has a record for each branch that PT shows as taken.
    fn check_bts(&self, bts: &Capture<'_>) {
        assert_eq!(bts.streams.len(), self.threads.len());
        for (traced, steps) in bts.streams.iter().zip(&self.threads) {
            let bytes = bytes_of(traced);
            let words: Vec<_> =
                bytes.as_chunks().0.iter().map(|&w| u64::from_le_bytes(w)).collect();
            let records = words.chunks(3).filter(|record| (record[0] | record[1]) >> 63 == 0);
            let branches = steps.iter().filter_map(|step| Some([step.ip, step.target?, 0]));
            assert!(records.eq(branches));
        }
    }

    /// BTS gives the same instructions as PT, from the code that its capture keeps.
    fn check_bts_flow(&self, bts: &Capture<'_>) {
        let mut file = Vec::new();
        bts.write(&mut file, Options::default()).unwrap();
        let capture = Loaded::read(&file).unwrap().capture;
        let timeline = Timeline::new(&capture.code, &capture.patches);
        let mut arena = Box::new_uninit_slice(flow::arena_size(4096));
        for (Traced { stream, trace, .. }, steps) in capture.streams.iter().zip(&self.threads) {
            let Some(Format::Bts(layout)) = stream.format.known() else { panic!("{stream:?}") };
            let (trace, code) = (Bts::new(trace.borrowed(), layout), timeline.at_end(stream.pid));
            let mut decoder =
                Decoder::init(&mut arena, &stream.settings.config(), trace, code).unwrap();
            let decoded = Instructions::new(&mut decoder).filter_map(|entry| match entry {
                Entry::Flow(ran) => Some(ran.instruction.ip),
                Entry::Gap(gap) => panic!("{gap} in BTS"),
                Entry::Event(_) => None,
            });
            let truth: Vec<u64> = steps.iter().map(|step| step.ip).collect();
            assert_same(&decoded.collect::<Vec<_>>(), &truth, &layout);
        }
    }

    /// The steps in the functions of this name, by the capture's symbols.
    pub fn steps_in(&self, function: &str) -> Vec<Step> {
        self.find(function).into_iter().map(|(step, _)| step).collect()
    }

    pub fn calls_of(&self, function: &str) -> usize {
        self.find(function).into_iter().filter(|&(_, offset)| offset == 0).count()
    }

    fn find(&self, function: &str) -> Vec<(Step, u64)> {
        let capture = self.capture();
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
        let (mut config, code) =
            (traced.stream.settings.config(), timeline.at_end(traced.stream.pid));
        // In the style whose steps are kept, each branch ends a block, which gives its target.
        let is_kept = *style == styles()[0];
        (config.end_on_call, config.end_on_jump) = (is_kept, is_kept);
        let mut decoder =
            Decoder::init(&mut arena, &config, traced.trace.borrowed(), code).unwrap();
        let (mut entries, mut steps) = (Instructions::new(&mut decoder), Vec::new());
        while let Some(entry) = entries.next() {
            match entry {
                Entry::Flow(ran) => {
                    assert!(!ran.block.inferred, "{ran:x?}");
                    let time = entries.decoder().detail().time.unwrap();
                    let target = ran.block.next.filter(|_| ran.ends_block && ran.block.taken);
                    steps.push(Step { ip: ran.instruction.ip, mode: ran.block.mode, time, target });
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
pub fn assert_same(decoded: &[u64], truth: &[u64], style: &impl std::fmt::Debug) {
    let same = decoded.iter().zip(truth).take_while(|(a, b)| a == b).count();
    let [decoded, truth] =
        [decoded, truth].map(|all| &all[same.saturating_sub(3)..all.len().min(same + 3)]);
    assert!(decoded == truth, "at {same}: {decoded:x?} is not {truth:x?} in {style:?}");
}

pub fn bytes_of(traced: &Traced<'_>) -> Vec<u8> {
    traced.trace.iter().flat_map(|(_, bytes)| bytes.unwrap()).copied().collect()
}
