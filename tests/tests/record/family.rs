//! Several threads and processes, in streams of their own and on simulated CPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::process::Command;

use ptrail::capture::Options;
use ptrail::collect::{Collector, Plan, Refusal, Settings, Target};
use ptrail::flow::{self, Decoder};
use ptrail::view::{Entry, Instructions, Switch};
use ptrail_capture::{Capture, Loaded, Pieces, Timeline};
use ptrail_tests::program::Program;
use ptrail_tools::record::{Action, Observation, Recorded, Recorder, Setup, Software};
use ptrail_tools::record::{Source, Stepper, Technique};
use ptrail_tracer::{BtsStyle, Style, Timing};

use crate::harness::{assert_same, bytes_of};

pub fn style(mtc: bool) -> Style {
    Style { timing: Timing { tsc: true, mtc, ..Timing::default() }, ..Style::default() }
}

pub fn setup(technique: Technique) -> Setup {
    let mut setup = Setup::new(technique).unwrap();
    setup.truth = true;
    setup
}

pub fn launch(program: &Program) -> Stepper {
    let mut command = Command::new(&program.path);
    command.env_clear();
    Stepper::launch(command).unwrap()
}

fn record(setup: Setup) -> Recorded {
    let program = Program::with_libc("family.c");
    let mut stepper = launch(&program);
    stepper.follow_children();
    setup.cpus().inspect(|&cpus| stepper.take_turns(cpus));
    let mut recorder = Recorder::new(setup, stepper.process());
    let outcome = loop {
        if let Some(outcome) = stepper.step(&mut |seen| recorder.observe(seen)).unwrap() {
            break outcome;
        }
    };
    assert!(outcome.status.success() && outcome.children == 0, "{outcome:?}");
    recorder.finish(outcome)
}

/// The time, the thread, the stream and the address of each instruction of the saved capture.
pub fn decode(capture: &Capture<'_>) -> Vec<(u64, u32, u32, u64)> {
    let mut file = Vec::new();
    capture.write(&mut file, Options::default()).unwrap();
    let capture = Loaded::read(&file).unwrap().capture;
    let timeline = Timeline::new(&capture.code, &capture.patches);
    let mut arena = Box::new_uninit_slice(flow::arena_size(4096));
    let mut steps = Vec::new();
    for traced in &capture.streams {
        let config = traced.stream.settings.config();
        let code = timeline.at_end(traced.stream.pid).following(&traced.switches);
        let trace = traced.trace.borrowed();
        let mut decoder = Decoder::init(&mut arena, &config, trace, code).unwrap();
        let mut entries = Instructions::new(&mut decoder);
        while let Some(entry) = entries.next() {
            match entry {
                Entry::Flow(ran) => {
                    let time = entries.decoder().detail().time.unwrap();
                    let running = Switch::at(&traced.switches, time).0.map(|thread| thread.tid);
                    let tid = traced.stream.tid.or(running).unwrap();
                    steps.push((time, tid, traced.stream.id, ran.instruction.ip));
                }
                Entry::Gap(gap) => panic!("{gap}"),
                Entry::Event(_) => {}
            }
        }
    }
    steps.sort_by_key(|step| step.0);
    steps
}

pub fn assert_decodes(recorded: &Recorded) -> BTreeMap<u32, BTreeSet<u32>> {
    assert_same_flow(&recorded.capture(), recorded)
}

/// Checks that a capture gives each thread's truth, and says which streams each was in.
pub fn assert_same_flow(
    capture: &Capture<'_>,
    recorded: &Recorded,
) -> BTreeMap<u32, BTreeSet<u32>> {
    let steps = decode(capture);
    let streams = recorded.threads.iter().map(|recorded| {
        let own = || steps.iter().filter(|step| step.1 == recorded.thread.tid);
        assert_same(&Vec::from_iter(own().map(|step| step.3)), &recorded.truth, &style(false));
        (recorded.thread.tid, own().map(|step| step.2).collect())
    });
    streams.collect()
}

#[test]
fn children_are_followed_with_their_own_code_and_names() {
    let recorded = record(setup(Technique::Pt(style(true))));
    assert!(assert_decodes(&recorded).values().all(|streams| streams.len() == 1));
    let capture = recorded.capture();
    let processes: BTreeSet<_> = capture.streams.iter().map(|it| it.stream.pid.unwrap()).collect();
    let names: BTreeSet<_> = capture.streams.iter().map(|traced| traced.stream.name).collect();
    assert_eq!((processes.len(), capture.streams.len()), (3, 6));
    assert_eq!(Vec::from_iter(names), ["blue", "exe", "family", "forked", "green", "red"]);
    let forked = capture.threads.iter().find(|it| it.name == "forked").unwrap().thread;
    let history = capture.threads.iter().filter(|it| it.thread == forked);
    let history: Vec<_> = history.map(|it| (it.from > 0, it.name)).collect();
    assert_eq!(history, [(false, "family"), (true, "forked")]);
}

#[test]
fn threads_move_between_cpus_with_a_psb_after_each_switch() {
    for (cpus, mtc) in [(1, true), (2, false), (3, true)] {
        let per_cpu = setup(Technique::Pt(style(mtc))).per_cpu(NonZeroU32::new(cpus).unwrap());
        let recorded = record(per_cpu.unwrap());
        let streams = assert_decodes(&recorded);
        assert_eq!(streams.values().map(BTreeSet::len).max(), Some(cpus as usize));

        let (capture, mut times) = (recorded.capture(), BTreeSet::new());
        for (cpu, traced) in (0..).zip(&capture.streams) {
            assert_eq!(traced.stream.cpu, Some(cpu));
            assert!(traced.switches.is_sorted_by_key(|switch| switch.time));
            assert!(traced.switches.iter().all(|switch| times.insert(switch.time)));
            let bytes = bytes_of(traced);
            let psbs = bytes.windows(17).filter(|it| it[..16] == [2, 0x82].repeat(8)).count();
            assert!(psbs >= traced.switches.iter().filter(|it| it.thread.is_some()).count());
        }
        // They take turns, and do not change places at every step.
        assert!(times.len() * 20 < recorded.truth().count());
    }
}

#[test]
fn bts_follows_children_but_cannot_be_per_cpu() {
    let bts = setup(Technique::Bts(BtsStyle::default()));
    assert!(bts.per_cpu(NonZeroU32::MIN).is_none());
    let recorded = record(bts);
    assert_eq!(recorded.threads.len(), 6);
    for (traced, thread) in recorded.capture().streams.iter().zip(&recorded.threads) {
        let bytes = bytes_of(traced);
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect();
        let records: Vec<_> = words.chunks(3).filter(|record| record[0] >> 63 == 0).collect();
        assert!(records.len() > 20);
        let mut rest = &thread.truth[..];
        for record in records {
            let at = rest.iter().position(|&ip| ip == record[0]);
            // A signal's record has an instruction that is yet to run, and may be a branch itself.
            let has_run = record[1] >> 63 == 0;
            rest = &rest[at.unwrap_or_else(|| panic!("{record:x?}")) + usize::from(has_run)..];
        }
    }
}

/// As a debugger would: with a limit that holds three of the program's five threads.
#[test]
fn a_collector_follows_threads_as_they_start_and_end() {
    let program = Program::with_libc("threads.c");
    let mut stepper = launch(&program);
    let software = Software::new(setup(Technique::Pt(style(false))), stepper.process());
    let mut collector = Collector::<_, 8>::new(software);
    let settings = Settings { size: Some(0x4000), tsc: true, ..Settings::default() };
    collector.start_process(Plan { settings, per_cpu: false, limit: Some(0xc000) }).unwrap();
    collector.process_will_resume().unwrap();

    let (mut traced, mut refused) = (BTreeSet::new(), BTreeSet::new());
    let mut observe = |seen @ Observation { thread, action, .. }| {
        if let Action::Began = action {
            let expected = if traced.len() < 3 { Ok(()) } else { Err(Refusal::Limit(0xc000)) };
            assert_eq!(collector.thread_created(thread), expected);
            if expected.is_ok() { &mut traced } else { &mut refused }.insert(thread);
        }
        collector.backend_mut().observe(seen);
        if let Action::Ended = action {
            let target = Target::Thread(thread);
            let held = collector.inspect(target, |software| {
                ptrail::collect::Backend::trace(software, target).map(Pieces::copy_of)
            });
            assert_eq!(held.is_ok_and(|trace| trace.held() > 0), traced.remove(&thread));
            collector.thread_destroyed(thread);
        }
        assert_eq!(collector.targets().count(), traced.len());
    };
    while stepper.step(&mut observe).unwrap().is_none() {}

    let recorded = collector.into_backend().finish();
    let streams = assert_decodes(&recorded);
    assert_eq!(streams.len(), 5);
    assert!(streams.iter().all(|(tid, streams)| streams.is_empty() == refused.contains(tid)));
}
