//! The result does not depend on how the trace lies in memory, or on how the work is sliced.

use fastrand::Rng;
use ptrail::Budget;
use ptrail::buffer::{Ring, Wrap};
use ptrail::event;
use ptrail::flow::{Decoder, Progress, Reason};
use ptrail::packet::{self, Packet};
use ptrail_tests::generator::{Case, Recipe, seeds};
use ptrail_tests::memory::{PAGE, Shape};

use crate::harness::*;

/// Checks the decode of a ring that has kept the last `kept` bytes of the case's trace.
#[track_caller]
fn assert_newest(case: &Case, log: &[Seen], kept: usize) {
    let recording = &case.recording;
    let oldest = recording.trace.len().saturating_sub(kept) as u64;
    let psb = offsets_of(Packet::Psb, &recording.trace).into_iter().find(|&psb| psb >= oldest);
    let lost = psb.map_or(recording.flow.len(), |psb| recording.count_before(psb));
    assert_same(&proven(log), &truth(&recording.flow[lost..]), ("ring", kept, gaps(log)));
}

#[test]
fn every_rotation_of_a_ring_gives_the_same() {
    let overwritten = Reason::Trace(event::Error::Packet(packet::Error::Overwritten));
    for seed in seeds(24) {
        let case = eventful(seed, 500);
        let trace = &case.recording.trace;
        let mut ring = trace[trace.len() - (trace.len() * 3 / 4).min(700)..].to_vec();
        let expected = decode_from(&case, Ring::new(&ring, 0, Wrap::Yes).unwrap());
        assert_newest(&case, &expected, ring.len());
        assert!(matches!(expected[0], Seen::Gap(gap) if gap.reason == overwritten));
        for position in 1..=ring.len() {
            ring.rotate_right(1);
            let log = decode_from(&case, Ring::new(&ring, position, Wrap::Yes).unwrap());
            assert_same(&log, &expected, position);
        }
    }
}

#[test]
fn a_seam_between_regions_may_fall_on_any_byte() {
    let shape = Shape::Ring(vec![vec![PAGE, PAGE], vec![2 * PAGE]]);
    for seed in seeds(9) {
        let case = eventful(seed, 300);
        let trace = &case.recording.trace;
        // Within a table, between tables, and where the ring wraps.
        let seam = [PAGE, 2 * PAGE, 4 * PAGE][seed as usize % 3];
        let expected = truth(&case.recording.flow);
        for before in 0..trace.len().min(PAGE) {
            let memory = shape.record_after(seam - before, trace);
            let borrowed = decode_from(&case, memory.in_place());
            assert_same(&proven(&borrowed), &expected, before);
            assert_same(&decode_from(&case, memory.windowed(256)), &borrowed, before);
        }
    }
}

#[test]
fn any_chain_gives_what_a_ring_gives_borrowed_or_copied() {
    for seed in seeds(40) {
        let (case, rng) = (eventful(seed, 30_000), &mut Rng::with_seed(seed));
        let table = |rng: &mut Rng| (0..rng.u8(1..3)).map(|_| PAGE << rng.u8(..2)).collect();
        let shape = match rng.u8(..4) {
            0 => Shape::Range(128 << rng.u8(..8)),
            tables => Shape::Ring((0..tables).map(|_| table(rng)).collect()),
        };
        let memory = shape.record(&case.recording.trace);
        let ring = Ring::new(&memory.kept, memory.kept.len(), memory.wrap).unwrap();
        let expected = decode_from(&case, ring);
        assert_newest(&case, &expected, memory.kept.len());
        assert_same(&decode_from(&case, memory.in_place()), &expected, &shape);
        for window in [1, rng.usize(2..20), rng.usize(20..5000)] {
            assert_same(&decode_from(&case, memory.windowed(window)), &expected, (&shape, window));
        }
    }
}

fn decode_pieces<'t>(case: &Case, pieces: impl IntoIterator<Item = &'t [u8]>) -> Vec<Seen> {
    let (mut arena, mut log, mut pieces) = (arena(ROOMY), Log::default(), pieces.into_iter());
    let first = pieces.next().unwrap();
    let mut decoder = Decoder::init(&mut arena, &config(case), first, code(&case.program)).unwrap();
    decoder.expect_more(true);
    for piece in pieces {
        assert_eq!(decoder.run(&mut log, &mut { PLENTY }), Progress::NeedsInput);
        decoder.append(piece);
    }
    decoder.expect_more(false);
    [log.items, finish(&mut decoder)].concat()
}

#[test]
fn a_following_piece_may_begin_at_any_byte() {
    for seed in seeds(16) {
        let case = eventful(seed, 400);
        let (trace, expected) = (&case.recording.trace, decode(&case));
        for cut in 0..=trace.len().min(1000) {
            assert_same(&decode_pieces(&case, [&trace[..cut], &trace[cut..]]), &expected, cut);
        }
    }
}

#[test]
fn pieces_may_have_any_size() {
    for seed in seeds(60) {
        let case = eventful(seed, 2000);
        let expected = decode(&case);
        for size in [1, 2 + seed as usize] {
            assert_same(&decode_pieces(&case, case.recording.trace.chunks(size)), &expected, size);
        }
    }
}

#[test]
fn every_slicing_of_the_budget_gives_the_same() {
    for seed in seeds(24) {
        let (case, rng) = (eventful(seed, 1500), &mut Rng::with_seed(seed));
        let (expected, mut arena) = (decode(&case), arena(ROOMY));
        for most in (1..80).chain([200, 1000]) {
            let (mut decoder, mut log) = (decoder(&mut arena, &case), Log::default());
            let mut slice = || Budget(if most % 2 == 0 { rng.u64(..=most) } else { most });
            let ended = (0..PLENTY.0).any(|_| decoder.run(&mut log, &mut slice()) == Progress::End);
            assert!(ended);
            assert_same(&log.items, &expected, most);
        }
    }
}

#[test]
fn decoding_may_start_at_any_psb() {
    for seed in seeds(60) {
        let case = Recipe { steps: 1000, ..Recipe::new(seed) }.build();
        let recording = &case.recording;
        for psb in offsets_of(Packet::Psb, &recording.trace).into_iter().take(40) {
            let expected = truth(&recording.flow[recording.count_before(psb)..]);
            assert_same(&proven(&decode_from_psb(&case, psb)), &expected, psb);
        }
    }
}
