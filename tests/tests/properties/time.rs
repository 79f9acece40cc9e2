//! Times follow the simulated clock.

use ptrail::cpu::Errata;
use ptrail::event::Kind;
use ptrail::packet::{self, Packet};
use ptrail::x86::Class;
use ptrail_tests::generator::{Case, Recipe, seeds};
use ptrail_tracer::Timing;

use crate::harness::*;

/// A case with TSC and MTC packets. The seeds go round the 16 MTC frequencies.
fn clocked(seed: u64, cyc_threshold: Option<u8>) -> Case {
    let mut recipe = Recipe { filtered: false, stopped: false, ..Recipe::new(seed) };
    let timing = &mut recipe.style.timing;
    *timing = Timing { tsc: true, mtc: true, cyc_threshold, ..*timing };
    timing.clock.mtc_frequency = (seed % 16) as u8;
    recipe.build()
}

/// The MTC period in TSC ticks, as a fraction.
fn period(case: &Case) -> (u128, u128) {
    let clock = case.recipe.style.timing.clock;
    (u128::from(clock.tsc_numerator) << clock.mtc_frequency, clock.tsc_denominator.into())
}

/// For each branch that gave a packet: its class, the decoder's time, and the true time.
fn branch_times(case: &Case) -> Vec<(Class, u64, u64)> {
    let found = timed(&decode(case));
    assert_eq!(found.len(), case.recording.flow.len());
    let both = found.into_iter().zip(&case.recording.flow);
    both.filter(|(_, ran)| ran.instruction.class.needs_trace())
        .map(|((_, time), ran)| (ran.instruction.class, time.unwrap(), ran.time))
        .collect()
}

#[test]
fn at_every_mtc_frequency_a_branch_has_the_time_of_the_last_mtc_or_tsc() {
    for seed in seeds(16 * 12) {
        let case = clocked(seed, None);
        let (ticks, per) = period(&case);
        let packets = packet::Decoder::new(&case.recording.trace[..], Errata::empty());
        let stamps: Vec<_> = packets.map(|at| at.packet).collect();
        for (_, found, truth) in branch_times(&case) {
            let edge = (u128::from(truth) * per / ticks * ticks / per) as u64;
            // One tick is left for rounding.
            let at_edge = found.abs_diff(edge) <= 1;
            let stamped = || stamps.contains(&Ok(Packet::Tsc(found % (1 << 56))));
            assert!(
                at_edge || (edge..=truth).contains(&found) && stamped(),
                "{found} for a branch at {truth}, after an MTC at {edge}"
            );
        }
    }
}

#[test]
fn cycles_date_a_branch_far_closer_than_an_mtc_period() {
    for seed in seeds(16 * 6) {
        let case = clocked(seed, Some(0));
        let (ticks, per) = period(&case);
        // Only the first branch of a TNT is dated, so the measure is taken on TIPs.
        let tips = branch_times(&case).into_iter().filter(|(class, ..)| class.is_far());
        let mut errors: Vec<_> = tips.map(|(_, found, truth)| found.abs_diff(truth)).collect();
        errors.sort();
        // A cycle lasts up to five ticks.
        let allowed = 6 + (ticks / per / 50) as u64;
        let typical = errors.get(errors.len() * 3 / 4).copied().unwrap_or(0);
        assert!(typical <= allowed, "a quarter of the errors are {typical} ticks or more");
    }
}

#[test]
fn time_never_decreases_but_at_a_reported_step() {
    for seed in seeds(300) {
        let (case, mut latest) = (eventful(seed, 3000), None);
        for item in decode(&case) {
            let time = match item {
                Seen::Event(event) if matches!(event.kind, Kind::ClockStep { .. }) => {
                    // Only an estimate from cycles can run ahead of the simulated clock.
                    assert!(case.recipe.style.timing.cyc_threshold.is_some(), "{event:?}");
                    latest = None;
                    event.time
                }
                Seen::Event(event) => event.time,
                Seen::Block { time, .. } => time,
                Seen::Gap(gap) => gap.time,
            };
            assert!(time >= latest, "{item:?} comes after {latest:?}");
            latest = time;
        }
    }
}

#[test]
fn a_start_one_psb_earlier_gives_the_times_of_a_full_decode() {
    for seed in seeds(16 * 6) {
        let case = clocked(seed, [None, Some(0), Some(6)][seed as usize % 3]);
        let (recording, full) = (&case.recording, timed(&decode(&case)));
        for pair in offsets_of(Packet::Psb, &recording.trace).windows(2).take(12) {
            let partial = timed(&decode_from_psb(&case, pair[0]));
            let stretch = &full[recording.count_before(pair[1])..];
            assert_same(&partial[partial.len() - stretch.len()..], stretch, pair);
        }
    }
}
