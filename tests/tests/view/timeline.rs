//! Several processors in one order.

use std::mem::MaybeUninit;
use std::task::Poll;

use ptrail::Budget;
use ptrail::buffer::{Ring, Wrap};
use ptrail::flow::Decoder;
use ptrail::view::{Lane, Record, Records, Report, Timeline, Unit, What, reach, resolution};
use ptrail_tests::memory::ring;
use ptrail_tracer::Context;

use crate::machine::{BASE, Cpu, JMP_RAX, Text, config, decoding, squeeze, timed};

fn busy(text: &Text, start: u64, pace: u64) -> Vec<u8> {
    let mut cpu = Cpu::starting(text, timed(), start, Context::KERNEL);
    while cpu.time < 1_100_000 {
        cpu.go(&[BASE]).time += pace;
    }
    cpu.stop()
}

#[test]
fn streams_merge_by_time_under_any_budget() {
    let (text, config) = (Text::new().put(BASE, JMP_RAX), config(&timed()));
    let traces = [busy(&text, 1_000_000, 70), busy(&text, 1_050_000, 330), Vec::new()];
    let mut expected = Vec::new();
    for (cpu, trace) in (0..).zip(&traces) {
        decoding(&config, &trace[..], &text, |decoder| {
            expected.extend(Records::new(decoder, Unit::Branches, &[]).map(|record| (cpu, record)));
        });
    }
    expected.sort_by_key(|(_, record)| record.time);

    let mut arenas = [[MaybeUninit::uninit(); 16 << 10]; 3];
    let mut decoders = Vec::from_iter(
        arenas
            .iter_mut()
            .zip(&traces)
            .map(|(arena, trace)| Decoder::init(arena, &config, &trace[..], &text).unwrap()),
    );
    let mut lanes =
        Vec::from_iter((0..).zip(&mut decoders).map(|(cpu, decoder)| {
            Lane::new(cpu, Records::new(decoder, Unit::Branches, &[]), None)
        }));
    let (mut timeline, mut merged) = (Timeline::new(&mut lanes, 0), Vec::new());
    loop {
        match timeline.poll_next(&mut Budget(1)) {
            Poll::Ready(Some(moment)) => merged.push((moment.cpu, *moment.record)),
            Poll::Ready(None) => break,
            Poll::Pending => {}
        }
    }
    assert!(merged.len() > 1000 && merged == expected);
}

#[test]
fn a_busy_ring_reaches_back_less_far() {
    let text = Text::new().put(BASE, JMP_RAX);
    let [busy, idle] = [0, 900].map(|pace| {
        let trace = busy(&text, 1_000_000, pace);
        let (bytes, position) = ring(4096, &trace);
        let ring = Ring::new(&bytes, position, Wrap::Unknown).unwrap();
        decoding(&config(&timed()), ring, &text, |d| Budget::finish(|budget| reach(d, budget)))
    });
    assert_eq!(idle, Some(1_000_000));
    assert!(busy > Some(1_080_000));
}

#[test]
fn the_report_marks_what_is_too_close_to_order() {
    let seen = |time| Record { what: What::Seen(time), time: Some(time), ..Record::BLANK };
    let (first, second) = ([0x100, 0x900, 0x2000].map(seen), [0x910, 0x1000].map(seen));
    let mut lanes = [Lane::new(0, &first[..], Some(0)), Lane::new(12, &second[..], None)];
    let ticks = resolution(&timed().timing.clock, true);
    assert_eq!((ticks, resolution(&timed().timing.clock, false)), (801, u64::MAX));
    let expected = [
        "timeline: ~ marks what is too close to order; ticks from TSC 0x2000",
        "-8192 cpu0 its ring reaches back to here",
        "cpu12 how far back its ring reaches is unknown",
        "-7936 cpu0 seen 0x100 (no code to follow) (its first entry)",
        "-5888 ~cpu0 seen 0x900 (no code to follow)",
        "-5872 ~cpu12 seen 0x910 (no code to follow) (its first entry)",
        "-4096 cpu12 seen 0x1000 (no code to follow)",
        "0 cpu0 seen 0x2000 (no code to follow)",
    ];
    let report = Report::timeline(Timeline::new(&mut lanes, ticks), &());
    assert_eq!(squeeze(&report.to_string()), expected);
}
