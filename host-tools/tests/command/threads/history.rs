//! The thread decoder and its cursor.

use ptrail::cpu::{ClockParameters, Mode};
use ptrail::view::{Entry, Instructions, Thread};
use ptrail_tests::corpus::{self, Capture, LARGE_CAPTURES};
use ptrail_tests::generator::Recipe;
use ptrail_tools::decode::Decoding;
use ptrail_tools::files::Files;
use ptrail_tools::input;
use ptrail_tools::recording::{Mapping, Recording, Source, Stream};
use ptrail_tools::thread::{History, Step, ThreadDecoder, What};
use ptrail_tracer::Style;

use super::{ONE, TWO, desk};
use crate::support::{Desk, LOOP, loop_trace};

const THREAD: Thread = Thread { pid: 1, tid: 1 };

fn recording<'a>(trace: &[u8], code: impl Iterator<Item = (u64, &'a [u8])>) -> Recording {
    let stream = Stream { source: Some(Source::Thread(1)), ..Stream::new(trace.to_vec().into()) };
    let mut recording = Recording { streams: vec![stream], ..Recording::default() };
    recording
        .image
        .mappings
        .extend(code.map(|(at, bytes)| Mapping::new(at, bytes.to_vec().into())));
    recording
}

/// Requires the instructions, their times and the gaps of a plain decode.
fn assert_is_the_flow(history: &History, recording: &Recording) {
    let mut steps = history.cursor().filter(|step| !matches!(step.what, What::Event { .. }));
    let stream = &recording.streams[0];
    Decoding::new(recording).with_decoder(stream, &stream.config, |decoder| {
        let mut flow = Instructions::new(decoder);
        while let Some(entry) = flow.next() {
            let wanted = match entry {
                Entry::Flow(ran) => {
                    let (instruction, ptrail::flow::Block { mode, speculative, inferred, .. }) =
                        (ran.instruction, ran.block);
                    (
                        What::Instruction { instruction, mode, speculative, inferred },
                        flow.decoder().detail().time,
                    )
                }
                Entry::Gap(gap) => (What::Gap(gap), gap.time),
                Entry::Event(_) => continue,
            };
            assert_eq!(steps.next().map(|step| (step.what, step.time)), Some(wanted));
        }
    });
    assert_eq!(steps.next(), None);
}

#[test]
fn a_thread_is_followed_across_cpus() {
    let recording = input::read(
        &desk().path().join("run.ptrail"),
        None,
        &Default::default(),
        &mut Files::default(),
    )
    .unwrap();
    let decoder = ThreadDecoder::new(&recording, ONE);
    assert_eq!((decoder.lowest_tsc(), decoder.nanoseconds(100)), (Some(100), Some(1_000_000_050)));
    let ran = decoder.history().cursor().filter_map(|it| Some((it.ip()?, it.core?, it.time?)));
    let wanted =
        [(0x1000, 1, 100), (0x1001, 1, 100), (0x1007, 1, 100), (0x1009, 0, 300), (0x1006, 0, 300)];
    assert_eq!(ran.collect::<Vec<_>>(), wanted);
    assert!(std::ptr::eq(decoder.history(), decoder.history()));

    let absent = ThreadDecoder::new(&recording, Thread { tid: 5, ..TWO });
    let mut cursor = absent.history().cursor();
    assert_eq!(
        (absent.lowest_tsc(), cursor.next(), cursor.previous(), cursor.seek(0)),
        (None, None, None, None)
    );
}

#[test]
fn the_cursor_moves_both_ways_and_seeks() {
    let (style, desk) = (Style::default(), Desk::new());
    let case =
        Recipe { style, steps: 200_000, filtered: false, stopped: false, ..Recipe::new(1) }.build();
    case.capture().save(&desk.path().join("case")).unwrap();
    let mut recording =
        input::read(&desk.path().join("case"), None, &Default::default(), &mut Files::default())
            .unwrap();
    recording.streams[0].source = Some(Source::Thread(THREAD.tid));
    let decoder = ThreadDecoder::new(&recording, THREAD);
    let history = decoder.history();
    assert_is_the_flow(history, &recording);

    let (steps, mut cursor): (Vec<Step>, _) = (history.cursor().collect(), history.cursor());
    cursor.seek_end();
    assert!(std::iter::from_fn(|| cursor.previous()).eq(steps.iter().rev().copied()));
    assert_eq!((cursor.previous(), cursor.next()), (None, Some(steps[0])));
    for place in (0..2000).map(|round| round * 7919 % steps.len()) {
        if steps[place].ip().is_some() {
            assert_eq!(cursor.seek(steps[place].number), Some(steps[place]));
            assert_eq!(cursor.clone().next(), steps.get(place + 1).copied());
            assert_eq!(cursor.previous(), steps.get(place.wrapping_sub(1)).copied());
        }
    }
    assert_eq!((cursor.seek(history.instructions()), cursor.next()), (None, None));
    assert_eq!(cursor.previous(), steps.last().copied());
}

#[test]
fn a_tight_loop_is_kept_in_a_byte_per_instruction() {
    let trace = loop_trace(0x1000, Mode::Bits64, 10_000);
    let recording = recording(&trace, [(0x1000, &LOOP[..])].into_iter());
    let decoder = ThreadDecoder::new(&recording, THREAD);
    assert_eq!(decoder.history().instructions(), 20_000);
    assert!(decoder.history().size() <= 20_000, "{}", decoder.history().size());
}

#[test]
fn each_capture_is_kept_in_a_byte_per_instruction() {
    let Some(root) = corpus::root() else { return };
    for name in LARGE_CAPTURES {
        let capture = Capture::load(&root, name);
        let mut recording = recording(&capture.trace, capture.mapped());
        if let Some(clock) = capture.clock {
            recording.streams[0].config.events.clock = ClockParameters {
                mtc_frequency: clock.mtc_freq,
                tsc_numerator: clock.cpuid_0x15_ebx,
                tsc_denominator: clock.cpuid_0x15_eax,
                nominal_ratio: clock.nom_freq,
                reference_tsc: 0,
            };
        }
        let decoder = ThreadDecoder::new(&recording, THREAD);
        let (size, instructions) = (decoder.history().size(), decoder.history().instructions());
        println!("| `{name}` | {instructions} | {:.2} |", size as f64 / instructions as f64);
        assert!(size as u64 <= instructions && instructions >= capture.instructions, "{name}");
        if instructions < 10_000_000 {
            assert_is_the_flow(decoder.history(), &recording);
        }
    }
}
