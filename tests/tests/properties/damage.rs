//! What is left of the history when the trace or the code is cut, lost or corrupt.

use fastrand::Rng;
use ptrail::cpu::{AddressSpace, Errata};
use ptrail::flow::{Config, Decoder, MIN_ARENA, Reason, Recovery};
use ptrail::image::Callback;
use ptrail::packet::Packet;
use ptrail_tests::generator::{Executed, Recipe, seeds};
use ptrail_tracer::Overflows;

use crate::harness::*;

fn is_gap(item: &Seen) -> bool {
    matches!(item, Seen::Gap(_))
}

#[test]
fn a_trace_cut_at_any_byte_ends_cleanly_with_a_prefix_of_the_flow() {
    for seed in seeds(40) {
        let case = Recipe { steps: 400, stopped: false, ..Recipe::new(seed) }.build();
        let (recording, mut reached) = (&case.recording, 0);
        let (trace, flow) = (&recording.trace, truth(&recording.flow));
        let psb_ends = offsets_of(Packet::PsbEnd, trace);
        let first_psb = offsets_of(Packet::Psb, trace)[0] as usize;
        for cut in 0..trace.len().min(1200) {
            let log = decode_from(&case, &trace[..cut]);
            // Part of a PSB cannot be told from a trace that has none.
            let has_no_psb = (first_psb + 1..first_psb + 16).contains(&cut);
            assert_eq!(gaps(&log).len(), usize::from(has_no_psb), "cut at {cut}");
            let found = proven(&log);
            assert_same(&found, &flow[..found.len().min(flow.len())], cut);
            // More bytes never prove less, and a whole PSB+ proves all before it.
            let whole = psb_ends.iter().rfind(|&&end| end + 2 <= cut as u64);
            reached = whole.map_or(0, |&end| recording.count_before(end)).max(reached);
            assert!(found.len() >= reached, "cut at {cut}: {} of {reached}", found.len());
            reached = found.len();
        }
    }
}

#[test]
fn an_overflow_gives_one_gap_and_the_rest_is_exact() {
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed);
        let mut recipe = Recipe { stopped: false, ..Recipe::new(seed) };
        let steps = 1 << rng.u8(..9);
        recipe.style.overflows =
            Some(Overflows { period: rng.u64(1..600), steps, skd010: rng.bool() });
        let case = recipe.build();
        let log = decode(&case);
        let other =
            gaps(&log).into_iter().find(|gap| !matches!(gap.reason, Reason::Overflow { .. }));
        assert_same(&proven(&log), &truth(&case.recording.flow), other);
        assert_eq!(other, None);

        let mut count = 0;
        let places = log.split_inclusive(is_gap).filter_map(|stretch| {
            count += proven(stretch).len();
            stretch.last().is_some_and(is_gap).then_some(count)
        });
        assert_same(&places.collect::<Vec<_>>(), &case.recording.overflows, "places of the gaps");
    }
}

#[test]
fn after_missing_code_there_is_only_true_flow() {
    for seed in seeds(400) {
        let case = Recipe { stopped: false, ..Recipe::new(seed) }.build();
        let (recording, rng) = (&case.recording, &mut Rng::with_seed(seed));
        let Some(victim) = rng.choice(&recording.flow) else { continue };
        let start = victim.instruction.address + rng.u64(..u64::from(victim.instruction.length));
        let hole = start..start + rng.u64(1..100);
        let code = Callback::new(|space: &AddressSpace, address, buffer: &mut [u8]| {
            let bytes = case.program.bytes_at(space.cr3, address);
            let readable = (address..).take(bytes.len().min(buffer.len()));
            supply(&bytes[..readable.take_while(|at| !hole.contains(at)).count()], buffer)
        });
        let log = decode_with(ROOMY, &config(&case), &recording.trace[..], code);
        let first = gaps(&log).first().map(|gap| gap.reason);
        assert!(matches!(first, Some(Reason::MissingCode { .. })), "{first:?}");

        // Each stretch between gaps is a run of the true flow, and they are in order.
        let flow = truth(&recording.flow);
        let mut rest = &flow[..];
        for stretch in log.split(is_gap).map(proven).filter(|stretch| !stretch.is_empty()) {
            let place = rest.windows(stretch.len()).position(|window| window == stretch);
            let place = place.unwrap_or_else(|| panic!("invented flow from {:x?}", stretch[0]));
            rest = &rest[place + stretch.len()..];
        }

        // The damage ends at the next PSB, at the latest.
        let psbs = offsets_of(Packet::Psb, &recording.trace);
        let period = |ran: &Executed| psbs.partition_point(|&psb| psb < ran.offset);
        let is_missing = |ran: &Executed| {
            ran.instruction.address < hole.end && ran.instruction.end() > hole.start
        };
        let periods = recording.flow.chunk_by(|a, b| period(a) == period(b));
        let sound = periods.filter(|period| !period.iter().any(is_missing)).flatten().count();
        assert!(proven(&log).len() >= sound, "{} of {sound}", proven(&log).len());
    }
}

fn corrupt(rng: &mut Rng, trace: &mut Vec<u8>) {
    let (at, from) = (rng.usize(..trace.len()), rng.usize(..trace.len()));
    let piece = trace[from..].iter().copied().take(rng.usize(1..30)).collect::<Vec<_>>();
    match rng.u8(..6) {
        0 => trace[at] ^= 1 << rng.u8(..8),
        1 => trace[at] = rng.u8(..),
        2 if trace.len() > 100 => drop(trace.drain(from..from + piece.len())),
        3 => drop(trace.splice(at..at, [0x02, 0xf3])),
        4 => drop(trace.splice(at..at, [0x02, rng.u8(..)])),
        _ => drop(trace.splice(at..at, piece)),
    }
}

#[test]
fn corruption_ends_in_the_same_result_for_every_arena_size() {
    for seed in seeds(600) {
        let (case, rng) = (eventful(seed, 1500), &mut Rng::with_seed(seed));
        let mut trace = case.recording.trace.clone();
        for _ in 0..rng.u8(1..20) {
            corrupt(rng, &mut trace);
        }
        // One case in four also has the wrong program.
        let stranger = (rng.u8(..4) == 0).then(|| eventful(!seed, 0));
        let program = &stranger.as_ref().unwrap_or(&case).program;
        let recovery = [Recovery::SafePoint, Recovery::NextPsb, Recovery::NextIp][rng.usize(..3)];
        let mut config = Config { recovery, ticks: rng.bool(), ..config(&case) };
        if rng.bool() {
            config.events.errata = Errata::from_bits_truncate(rng.u16(..));
        }
        let mut arena = arena(ROOMY);
        let mut decoder = Decoder::init(&mut arena, &config, &trace[..], code(program)).unwrap();
        let expected = finish(&mut decoder);
        assert_same(&finish(&mut decoder.restart(&trace[..])), &expected, "warm");
        for size in [MIN_ARENA, MIN_ARENA + rng.usize(..2000), MIN_ARENA + rng.usize(..20_000)] {
            assert_same(&decode_with(size, &config, &trace[..], code(program)), &expected, size);
        }
    }
}
