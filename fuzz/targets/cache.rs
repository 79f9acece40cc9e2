//! Cached against uncached: neither the arena, the budget nor the coverage memo changes a result.

#![no_main]

use std::collections::BTreeMap;
use std::task::Poll;

use libfuzzer_sys::fuzz_target;
use ptrail::flow::{MIN_ARENA, Progress};
use ptrail::view::{Coverage, Edge, EdgeTable};
use ptrail_fuzz::{Choices, Decoder, Log, Scene, Seen, Segments, arena, assert_same, finish};

fuzz_target!(|input: &[u8]| {
    let Some(scene) = Scene::read(input) else { return };
    let choices = &mut Choices::new(scene.choices);
    let config = scene.config(choices);
    let whole = Segments::whole(scene.trace, scene.format());
    let cut = Segments::cut(scene.trace, scene.format(), choices);
    scene.with_code(|code| {
        let (mut smallest, mut plain) = (arena(MIN_ARENA), Log::default());
        let mut decoder =
            Decoder::init(&mut smallest, &config, whole.clone(), code.clone()).unwrap();
        while plain.pull(&mut decoder, u64::MAX) {
            decoder.flush();
        }

        let mut arena = arena(MIN_ARENA + (0x1ffff >> choices.up_to(9)) + choices.up_to(63));
        let mut decoder = Decoder::init(&mut arena, &config, whole.clone(), code).unwrap();
        for (trace, slice, what) in [(&whole, u64::MAX, "cold"), (&cut, choices.budget(), "warm")] {
            let mut log = Log::default();
            decoder = decoder.restart(trace.clone());
            log.push_all(&mut decoder, slice);
            assert_same(&log.items, &plain.items, what);
        }
        let mut log = Log::default();
        decoder = decoder.restart(whole.clone());
        while log.pull(&mut decoder, u64::MAX) {
            if choices.up_to(7) == 7 {
                let first = scene.address(choices);
                decoder.invalidate(first..=first.saturating_add(choices.up_to(255) as u64));
            }
        }
        assert_same(&log.items, &plain.items, "pulled");

        if !plain.is_full() {
            check_coverage(decoder, [whole.clone(), whole, cut], &plain, choices);
        }
    });
});

fn check_coverage(decoder: Decoder, traces: [Segments; 3], plain: &Log, choices: &mut Choices) {
    let (mut edges, mut gaps) = (BTreeMap::new(), 0);
    for item in &plain.items {
        match item {
            Seen::Block { block, .. } if block.class.needs_trace() && !block.inferred => {
                block.next.inspect(|&to| *edges.entry((block.last_ip, to)).or_default() += 1);
            }
            Seen::Gap(_) => gaps += 1,
            _ => {}
        }
    }
    let mut memo = vec![0xa5a5_a5a5; (0x1fff >> choices.up_to(7)) + choices.up_to(63)];
    let mut places = vec![Edge::default(); (2 * edges.len() + 16).next_power_of_two()];
    let mut coverage = Coverage::new(decoder, EdgeTable::new(&mut places), &mut memo);
    for trace in traces {
        coverage = coverage.restart(trace);
        coverage.reset();
        finish(choices.budget(), |budget| match coverage.run(budget) {
            Progress::End => Poll::Ready(()),
            _ => Poll::Pending,
        });
        let counted = coverage.counters().edges().map(|edge| ((edge.from, edge.to), edge.hits));
        assert_eq!(counted.collect::<BTreeMap<_, _>>(), edges);
        assert_eq!(coverage.gaps(), gaps);
    }
}
