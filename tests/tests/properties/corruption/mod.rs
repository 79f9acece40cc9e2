//! Seeded corruptions of real and generated traces: damage costs only the stretches that it touches.
//!
//! Each seed is one corruption. With `--nocapture`, a table tells how often damage went unnoticed.

mod excerpt;
mod harm;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use excerpt::{Excerpt, Origin, Proven, Stretch, Stretches, Subject};
use fastrand::Rng;
use harm::{Harm, Kind};
use ptrail::flow::Reason;
use ptrail_tests::corpus::{self, Capture, LARGE_CAPTURES};
use ptrail_tests::generator::seeds;

use crate::harness::{assert_same, eventful};

/// How many consecutive seeds share an excerpt: eight for each kind of damage.
const BATCH: u64 = 8 * Kind::ALL.len() as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    /// The flow is the true one.
    Harmless,
    /// There is a gap, and the flow before it is true.
    Reported,
    /// There is a gap, but false or missing flow comes before it.
    ReportedLate,
    /// The flow is wrong, and there is no gap.
    Unnoticed,
}

fn overlap<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Checks each stretch whose bytes and code are intact.
fn assert_contained(harm: &Harm, excerpt: &Excerpt, found: &Stretches) {
    let is_harmed = |it: &Proven| overlap(&(it.ip..it.ip + u64::from(it.length)), &harm.code);
    for ends in excerpt.headers[harm.stretches.start..=harm.stretches.end].windows(2) {
        let bytes = ends[0].start..ends[1].start;
        let truth = &excerpt.intact.each[&bytes.start];
        if overlap(&bytes, &harm.trace) || truth.flow.iter().any(is_harmed) {
            continue;
        }
        let Some(found) = found.each.get(&bytes.start) else {
            let gaps = Vec::from_iter(found.each.values().flat_map(|stretch| &stretch.gaps));
            panic!("{harm:x?} costs the stretch at {bytes:x?}: {gaps:x?}");
        };
        let what = format!("{harm:x?}, stretch {bytes:x?}, {:x?}", found.gaps.first());
        if overlap(&ends[1], &harm.trace) {
            // Only the closing PSB+ proves what ran after the last branch.
            let last = truth.flow.iter().rposition(|it| it.class.needs_trace());
            let count = last.map_or(0, |last| last + 1);
            assert_same(&found.flow[..count.min(found.flow.len())], &truth.flow[..count], what);
        } else {
            // A gap at either end may be about the neighbour.
            let places = |stretch: &Stretch| {
                let places = stretch.gaps.iter().map(|(place, _)| *place);
                Vec::from_iter(places.filter(|place| (1..truth.flow.len()).contains(place)))
            };
            assert_same(&found.flow, &truth.flow, &what);
            assert_same(&places(found), &places(truth), &what);
            // While tracing is off, a PSB+ need not tell the address space.
            if truth.begins_on {
                assert_same(&found.spaces, &truth.spaces, &what);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Ran(u64),
    Overflow,
    OtherGap,
}

/// The history of the stretches at `offsets`, less those that are the same in `other`.
fn difference(one: &Stretches, other: &Stretches, offsets: Range<usize>) -> Vec<Entry> {
    let mut history = Vec::new();
    for (offset, stretch) in one.each.range(offsets) {
        let twin =
            other.each.get(offset).filter(|it| it.gaps.is_empty() && stretch.gaps.is_empty());
        if twin.is_some_and(|twin| twin.flow == stretch.flow) {
            continue;
        }
        let start = history.len();
        history.extend(stretch.flow.iter().map(|it| Entry::Ran(it.ip)));
        for (place, gap) in stretch.gaps.iter().rev() {
            let is_overflow = matches!(gap.reason, Reason::Overflow { .. });
            history
                .insert(start + place, if is_overflow { Entry::Overflow } else { Entry::OtherGap });
        }
    }
    history
}

fn outcome(harm: &Harm, excerpt: &Excerpt, found: &Stretches) -> Outcome {
    let offsets =
        excerpt.headers[harm.stretches.start].start..excerpt.headers[harm.stretches.end].start;
    let truth = &difference(&excerpt.intact, found, offsets.clone());
    let found = difference(found, &excerpt.intact, offsets);
    let agreed = found.iter().zip(truth).take_while(|(a, b)| a == b).count();
    match found.get(agreed) {
        None if agreed == truth.len() => Outcome::Harmless,
        Some(Entry::Overflow | Entry::OtherGap) => Outcome::Reported,
        _ if found[agreed..].contains(&Entry::OtherGap) => Outcome::ReportedLate,
        _ => Outcome::Unnoticed,
    }
}

/// Makes one corruption for each seed, in excerpts of the traces that `choose` gives.
fn campaign(count: u64, mut choose: impl FnMut(&mut Rng) -> Rc<Subject>) {
    let mut tally = BTreeMap::<_, u32>::new();
    let mut batch: Option<(u64, Excerpt)> = None;
    for seed in seeds(count) {
        batch.take_if(|(number, _)| *number != seed / BATCH);
        let (_, excerpt) = batch.get_or_insert_with(|| {
            let rng = &mut Rng::with_seed(!(seed / BATCH));
            let excerpt = (0..).find_map(|_| Excerpt::any(choose(rng), rng)).unwrap();
            (seed / BATCH, excerpt)
        });
        let rng = &mut Rng::with_seed(seed);
        let harm = Harm::new(rng, Kind::ALL[seed as usize % Kind::ALL.len()].0, excerpt);
        let found = harm.decode(rng, excerpt);
        assert_contained(&harm, excerpt, &found);
        *tally.entry((harm.kind, outcome(&harm, excerpt, &found))).or_default() += 1;
    }

    use Outcome::*;
    let mut table = "| Damage | Cases | Harmless | Gap | Late gap | Unnoticed |\n".to_owned();
    table += "|---|---|---|---|---|---|\n";
    for (kind, name) in Kind::ALL {
        let count = |outcome| tally.get(&(kind, outcome)).copied().unwrap_or(0);
        let counts = [Harmless, Reported, ReportedLate, Unnoticed].map(count);
        let cases: u32 = counts.iter().sum();
        let share = |count| format!("{:.1}%", 100.0 * f64::from(count) / f64::from(cases));
        table += &format!("| {name} | {cases} | {} |\n", counts.map(share).join(" | "));
        if kind == Kind::UnreadablePage {
            assert_eq!(count(Reported), cases, "a known loss is a gap in its place");
        }
    }
    println!("{table}");
}

#[test]
fn damage_to_a_generated_trace_costs_only_the_stretches_that_it_touches() {
    campaign(50 * BATCH, |rng| {
        Rc::new(Subject::new(Origin::Generated(eventful(rng.u64(..), 30_000).into())))
    });
}

#[test]
fn damage_to_a_real_trace_costs_only_the_stretches_that_it_touches() {
    let Some(root) = corpus::root() else { return };
    let load = |name| Rc::new(Subject::new(Origin::Real(Capture::load(&root, name).into())));
    let subjects = LARGE_CAPTURES.map(load);
    campaign(10 * BATCH, |rng| rng.choice(&subjects).unwrap().clone());
}
