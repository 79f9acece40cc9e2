//! The views over the flow, and their reports: instructions, branches, the tail and call stacks.

#![no_main]

use std::hint::black_box;

use libfuzzer_sys::fuzz_target;
use ptrail::flow::MIN_ARENA;
use ptrail::view::{
    Branches, Calls, Entry, Frame, Guest, Instructions, Lane, Record, Records, Report, Tail,
    TailOptions, Timeline, Unit, reach,
};
use ptrail_fuzz::{Choices, Decoder, Log, Scene, Seen, Segments, arena, assert_same, finish};

fuzz_target!(|input: &[u8]| {
    let Some(scene) = Scene::read(input) else { return };
    let choices = &mut Choices::new(scene.choices);
    let mut config = scene.config(choices);
    let unit = choices.pick(&[Unit::Branches, Unit::Blocks, Unit::Instructions, Unit::Trail]);
    unit.adapt(&mut config);
    let guests = [Guest { vmcs: choices.up_to(3) as u64 * 0x1000, tsc_offset: choices.any() }];
    let fault = choices.any::<bool>().then(|| scene.address(choices));
    let limit = choices.pick(&[1 << 20, 0, 50, 500, u64::MAX]);
    let options = TailOptions { unit, fold: choices.any(), fault, limit, guests: &guests };
    let mut arena = arena(MIN_ARENA + (0xffff >> choices.up_to(9)));
    let trace = Segments::worn(scene.trace, scene.format(), choices);

    scene.with_code(|code| {
        let decoder = &mut Decoder::init(&mut arena, &config, trace, code).unwrap();
        let mut log = Log::default();
        log.push_all(decoder, u64::MAX);
        if log.is_full() {
            return;
        }
        match choices.up_to(2) {
            0 => tail_and_stack(decoder, &options, choices),
            1 => check_instructions(decoder, &log),
            _ => {
                decoder.rewind();
                black_box(Branches::new(decoder).count());
                decoder.rewind();
                black_box(Records::new(decoder, unit, &guests).count());
            }
        }
    });
});

fn check_instructions(decoder: &mut Decoder, log: &Log) {
    let expected = log.items.iter().flat_map(|item| match item {
        Seen::Block { instructions, .. } => &instructions[..],
        _ => &[],
    });
    let (mut pulled, mut folded) = (Vec::new(), Vec::new());
    decoder.rewind();
    for entry in Instructions::new(decoder) {
        if let Entry::Flow(executed) = entry {
            pulled.push(executed.instruction);
        }
    }
    decoder.rewind();
    Instructions::new(decoder).for_each(|entry| {
        if let Entry::Flow(executed) = entry {
            folded.push(executed.instruction);
        }
    });
    assert_same(&pulled, &expected.copied().collect::<Vec<_>>(), "pulled");
    assert_same(&folded, &pulled, "folded");
}

fn tail_and_stack(decoder: &mut Decoder, options: &TailOptions, choices: &mut Choices) {
    let size = choices.up_to(63);
    let (mut storage, mut other) = (vec![Record::BLANK; size], vec![Record::BLANK; size]);
    let (mut tail, mut sliced) = (Tail::new(&mut storage, options), Tail::new(&mut other, options));
    decoder.rewind();
    finish(u64::MAX, |budget| tail.poll(decoder, budget));
    decoder.rewind();
    finish(choices.budget(), |budget| sliced.poll(decoder, budget));
    assert_same(sliced.records(), tail.records(), "the tail in slices");
    black_box(Report::tail(&tail, &()).to_string());

    decoder.rewind();
    let reach = finish(u64::MAX, |budget| reach(decoder, budget));
    let (older, newer) = tail.records().split_at(choices.up_to(tail.records().len()));
    let mut lanes = [Lane::new(0, older, reach), Lane::new(1, newer, None)];
    black_box(Report::timeline(Timeline::new(&mut lanes, choices.any()), &()).to_string());

    let mut frames = vec![Frame::BLANK; choices.up_to(15)];
    let (mut calls, origin) = (Calls::new(&mut frames, tail.fault_offset()), choices.any());
    decoder.rewind();
    finish(choices.budget(), |budget| {
        calls.poll(decoder, budget, &mut |step| {
            black_box(Report::step(step, &(), origin).to_string());
        })
    });
    black_box(Report::stack(calls.stack(), &()).to_string());
}
