//! Coverage counts the edges of the plain block stream, whatever the memo, the arena and the budget.

use std::collections::BTreeMap;

use fastrand::Rng;
use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::cpu::AddressSpace;
use ptrail::flow::{Config, Decoder, Item, MIN_ARENA, Progress};
use ptrail::image::{Callback, Code, Sections};
use ptrail::view::{Bitmap, Coverage, Edge, EdgeTable};
use ptrail_tests::corpus::{self, CAPTURES, Capture};
use ptrail_tests::generator::{Case, Recipe, seeds};
use ptrail_tracer::Habit;

use crate::harness::*;

type Counts = BTreeMap<(u64, u64), u64>;

/// The edges and the number of gaps, by the definition.
fn of_blocks(decoder: Decoder<'_, impl Trace, impl Code>) -> (Counts, u64) {
    let (mut counts, mut gaps) = (Counts::new(), 0);
    decoder.for_each(|item| match item {
        Item::Block(block) if block.class.needs_trace() && !block.inferred => {
            block
                .next
                .into_iter()
                .for_each(|to| *counts.entry((block.last_ip, to)).or_default() += 1);
        }
        Item::Gap(_) => gaps += 1,
        _ => {}
    });
    (counts, gaps)
}

fn counted<T: Trace, C: Code>(coverage: &Coverage<'_, T, C, EdgeTable<'_>>) -> (Counts, u64) {
    assert_eq!(coverage.counters().left_out(), 0);
    let edges = coverage.counters().edges().map(|edge| ((edge.from, edge.to), edge.hits));
    (edges.collect(), coverage.gaps())
}

/// Three in four have no compressed returns, so that the memo is used.
fn case(seed: u64) -> Case {
    let mut recipe = Recipe { steps: 6000, ..Recipe::new(seed) };
    if !seed.is_multiple_of(4) {
        recipe.style.return_compression = Habit::Never;
    }
    recipe.build()
}

#[test]
fn one_trace_after_another_gives_the_edges_of_its_blocks() {
    for seed in seeds(300) {
        let (case, rng) = (case(seed), &mut Rng::with_seed(seed));
        let whole = &case.recording.trace;
        let mut damaged = whole.clone();
        for _ in 0..whole.len() / 100 {
            damaged[rng.usize(..whole.len())] ^= 1 << rng.u8(..8);
        }
        let mut arena = arena([ROOMY, ROOMY, MIN_ARENA + rng.usize(..30_000)][rng.usize(..3)]);
        let mut memo = vec![0xa5a5_a5a5; [1 << 16, 1 << 16, rng.usize(..2000)][rng.usize(..3)]];
        let mut places = vec![Edge::default(); 1 << 13];
        let table = EdgeTable::new(&mut places);
        let mut coverage = Coverage::new(decoder(&mut arena, &case), table, &mut memo);
        for trace in [whole, whole, &damaged, whole, &damaged, &whole[..whole.len() / 2]] {
            coverage = coverage.restart(trace);
            coverage.reset();
            let most = [1, 50, u64::MAX][rng.usize(..3)];
            let mut runs = (0..1_000_000).map(|_| coverage.run(&mut Budget(rng.u64(1..=most))));
            assert!(
                runs.any(|progress| progress == Progress::End),
                "seed {seed} makes no progress"
            );
            let mut arena = crate::harness::arena(ROOMY);
            let expected = of_blocks(decoder(&mut arena, &case).restart(trace));
            assert_eq!(counted(&coverage), expected, "seed {seed}");
        }
    }
}

#[test]
fn the_memo_follows_a_change_of_code() {
    let recipe = |seed| {
        let mut recipe = Recipe { seed, ..Recipe::new(1) };
        recipe.style.return_compression = Habit::Never;
        recipe.build()
    };
    let (old, new) = (recipe(1), recipe(2));
    let program = std::cell::Cell::new(&old.program);
    let code = || {
        Callback::new(|space: &AddressSpace, address, buffer: &mut [u8]| {
            supply(program.get().bytes_at(space.cr3, address), buffer)
        })
    };
    let (trace, config) = (&old.recording.trace[..], config(&old));
    let (mut arena, mut memo, mut places) =
        (arena(ROOMY), vec![0; 1 << 16], vec![Edge::default(); 1 << 13]);
    let decoder = Decoder::init(&mut arena, &config, trace, code()).unwrap();
    let mut coverage = Coverage::new(decoder, EdgeTable::new(&mut places), &mut memo);
    for _ in 0..3 {
        coverage.run(&mut Budget::unlimited());
        coverage = coverage.restart(trace);
    }
    program.set(&new.program);
    coverage.decoder_mut().flush();
    coverage.reset();
    coverage.run(&mut Budget::unlimited());
    let mut arena = crate::harness::arena(ROOMY);
    assert_eq!(
        counted(&coverage),
        of_blocks(Decoder::init(&mut arena, &config, trace, code()).unwrap())
    );
}

#[test]
fn the_budget_holds_in_code_that_has_no_branch() {
    let start = [[0x02, 0x82].repeat(8), vec![0x02, 0x23, 0x31, 0x00, 0x10]].concat();
    let trace = [start, vec![0b110; 100], vec![0b100; 100]].concat();
    let furthest = std::cell::Cell::new(0);
    // A `jnz` to itself at 0x1000 needs the first outcomes. All after it is NOPs.
    let code = Callback::new(|_: &AddressSpace, address, buffer: &mut [u8]| {
        furthest.set(furthest.get().max(address));
        match address {
            0x1000 => supply(&[0x75, 0xfe], buffer),
            0x1002..0x100_0000 => supply(&[0x90; 64], buffer),
            _ => 0,
        }
    });
    let config = Config { return_compression: false, ..Config::DEFAULT };
    let (mut arena, mut memo, mut map) = (arena(ROOMY), vec![0; 1 << 16], [0; 256]);
    let decoder = Decoder::init(&mut arena, &config, &trace[..], code).unwrap();
    let mut coverage = Coverage::new(decoder, Bitmap::new(&mut map), &mut memo);
    assert_eq!(coverage.run(&mut Budget(10_000)), Progress::OutOfBudget);
    assert!((0x2000..0x10_0000).contains(&furthest.get()), "it read up to {:#x}", furthest.get());
}

#[test]
fn a_full_table_says_how_many_hits_it_left_out() {
    let (case, mut places, mut memo) = (case(1), [Edge::default(); 16], vec![0; 1 << 16]);
    let mut arena = arena(ROOMY);
    let total: u64 = of_blocks(decoder(&mut arena, &case)).0.values().sum();
    let mut coverage =
        Coverage::new(decoder(&mut arena, &case), EdgeTable::new(&mut places), &mut memo);
    coverage.run(&mut Budget::unlimited());
    let table = coverage.counters();
    assert_eq!(table.edges().count(), 14);
    assert_eq!(table.edges().map(|edge| edge.hits).sum::<u64>() + table.left_out(), total);
}

#[test]
fn the_captures_give_the_edges_of_their_blocks_cold_and_warm() {
    let Some(root) = corpus::root() else { return };
    for name in CAPTURES {
        let capture = Capture::load(&root, name);
        let (sections, trace) = (capture.code_sections(), &capture.trace[..]);
        let (code, mut arena, mut memo) =
            (Sections::new(&sections), arena(16 << 20), vec![0; 1 << 20]);
        let config = Config { return_compression: capture.return_compression, ..Config::DEFAULT };
        let expected = of_blocks(Decoder::init(&mut arena, &Config::DEFAULT, trace, code).unwrap());

        let mut places = vec![Edge::default(); 1 << 17];
        let decoder = Decoder::init(&mut arena, &config, trace, code).unwrap();
        let mut coverage = Coverage::new(decoder, EdgeTable::new(&mut places), &mut memo);
        for _ in 0..2 {
            assert_eq!(coverage.run(&mut Budget::unlimited()), Progress::End);
            assert!(counted(&coverage) == expected, "{name}");
            coverage = coverage.restart(trace);
            coverage.reset();
        }

        let (mut bytes, mut memo) = (vec![0; 50_000], vec![0; 1 << 20]);
        let mut coverage = Coverage::new(coverage.deinit().0, Bitmap::new(&mut bytes), &mut memo);
        coverage.run(&mut Budget::unlimited());
        let mut hits = vec![0; 50_000];
        for ((from, to), count) in expected.0 {
            hits[coverage.counters().index(from, to)] += count;
        }
        assert!(hits.iter().map(|hits| 255.min(*hits) as u8).eq(bytes), "{name}");
    }
}
