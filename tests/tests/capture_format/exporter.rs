//! What an export holds, whatever its memory, budget and limit.

use std::collections::HashSet;
use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::capture::{
    Digest, FlowDigest, Form, LONGEST_LINE, Live, MIN_ARENA, Options, Stream, Symbol,
};
use ptrail::event::{Event, Kind};
use ptrail::flow::{Block, Config, Decoder, Detail, Gap, Sink};
use ptrail_capture::{Loaded, Log};
use ptrail_tests::generator::{Case, Recipe, Reloaded, seeds};
use ptrail_tests::memory::Shape;
use ptrail_tracer::Style;

use crate::support::*;

fn whole(case: &Case, size: usize, slice: u64) -> Vec<u8> {
    export(case, &mut &case.recording.trace[..], size, Options::default(), slice).0
}

fn plain(steps: usize) -> Case {
    let style = Style { psb_period: 128, ..Style::default() };
    Recipe { style, steps, filtered: false, stopped: false, ..Recipe::new(5) }.build()
}

#[test]
fn a_capture_alone_gives_the_flow_that_the_target_saw() {
    for seed in seeds(60) {
        let case = case(seed);
        let expected = decode(&case, &case.recording.trace[..]);
        assert_eq!(replayed(&whole(&case, MIN_ARENA, u64::MAX)), expected, "seed {seed}");
        let mut from_memory = Vec::new();
        case.capture().write(&mut from_memory, Options::default()).unwrap();
        assert_eq!(replayed(&from_memory), expected, "seed {seed}");
    }
}

#[test]
fn the_budget_changes_no_byte_and_the_arena_no_digest() {
    for seed in seeds(12) {
        let case = case(seed);
        let file = whole(&case, ROOMY, u64::MAX);
        assert_eq!(whole(&case, ROOMY, 1), file, "seed {seed}");
        let cramped = whole(&case, MIN_ARENA, 777);
        assert_eq!(Loaded::read(&cramped).unwrap().digests, Loaded::read(&file).unwrap().digests);
    }
}

/// Digests each stretch in one pass over a whole trace.
struct Consecutive<'a> {
    expected: &'a [Digest],
    open: Option<FlowDigest>,
    found: Vec<Digest>,
}

impl Sink for Consecutive<'_> {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.open.as_mut().map_or(ControlFlow::Continue(()), |open| open.block(block, detail))
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        let _ = self.open.as_mut().map(|open| open.event(event));
        if let Kind::Sync { .. } = event.kind {
            self.found.extend(self.open.take().map(|open| open.record(0)));
            self.open = Some(FlowDigest::new(event.offset..self.expected[self.found.len()].end));
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.open.as_mut().map_or(ControlFlow::Continue(()), |open| open.gap(gap))
    }
}

#[test]
fn a_stretch_has_the_same_digest_within_the_whole_and_with_other_blocks() {
    for seed in seeds(60) {
        let case = case(seed);
        let file = whole(&case, ROOMY, u64::MAX);
        let expected = &Loaded::read(&file).unwrap().digests;
        for short in [false, true] {
            let config = Config { end_on_call: short, end_on_jump: short, ..case.config() };
            let (mut sink, mut arena) =
                (Consecutive { expected, open: None, found: Vec::new() }, arena(ROOMY));
            let mut decoder =
                Decoder::init(&mut arena, &config, &case.recording.trace[..], code(&case)).unwrap();
            decoder.run(&mut sink, &mut Budget::unlimited());
            sink.found.extend(sink.open.map(|open| open.record(0)));
            assert_eq!(&sink.found, expected, "seed {seed}");
        }
    }
}

#[test]
fn digests_are_those_of_the_specification() {
    let case = plain(4000);
    let (file, truth) = (whole(&case, ROOMY, u64::MAX), case.recording.addresses());
    let mut rest = &truth[..];
    for digest in Loaded::read(&file).unwrap().digests {
        let addresses = rest.split_off(..digest.instructions as usize).unwrap();
        let hash = addresses.iter().fold(0x7074_7261_696c_0001_u64, |hash, address| {
            let product = (hash ^ address).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ product >> 32
        });
        assert_eq!((digest.hash, digest.gaps), (hash, 0));
    }
    assert!(rest.is_empty());
}

#[test]
fn code_and_symbols_are_written_once() {
    let case = plain(20_000);
    let mut bases: Vec<_> = case.program.modules.iter().map(|module| module.base).collect();
    bases.sort_unstable();
    bases.dedup();
    let starts = bases.iter().flat_map(|base| (0..100).map(move |index| base + index * 150));
    let mut symbols: Vec<_> = starts
        .map(|address| Symbol { address, size: 150, name: "f", ..Symbol::default() })
        .collect();
    symbols.sort_by_key(|symbol| symbol.address);

    let (mut out, mut trace) = (vec![0; 1 << 20], &case.recording.trace[..]);
    let source =
        (Stream::pt(0, &case.config()), &mut trace as _, Live::new(code(&case), &symbols[..]));
    let (size, _) = export_into(&mut out, &mut arena(ROOMY), source, Options::default(), u64::MAX);
    let capture = Loaded::read(&out[..size]).unwrap().capture;
    let cells: HashSet<_> = capture.code.iter().map(|code| (code.scope, code.address)).collect();
    let named: HashSet<_> =
        capture.symbols.iter().map(|symbol| (symbol.scope, symbol.address)).collect();
    assert_eq!((cells.len(), named.len()), (capture.code.len(), capture.symbols.len()));
    let has_name = |ip: &u64| named.iter().any(|(_, start)| (*start..start + 150).contains(ip));
    assert!(case.recording.addresses().iter().all(has_name));
}

#[test]
fn a_limit_is_kept_and_costs_the_oldest_stretches() {
    let case = plain(8000);
    let (trace, truth) = (&case.recording.trace[..], case.recording.addresses());
    for form in [Form::File, Form::Console { dump: 9 }] {
        let full =
            export(&case, &mut { trace }, ROOMY, Options { form, limit: u64::MAX }, u64::MAX)
                .0
                .len();
        let mut kept_from = HashSet::new();
        for limit in (300..full).step_by(full / 40) {
            let (out, kept) = export(
                &case,
                &mut { trace },
                ROOMY,
                Options { form, limit: limit as u64 },
                u64::MAX,
            );
            assert!(out.len() <= limit);
            let file = if form == Form::File {
                out
            } else {
                assert!(
                    out.split_inclusive(|byte| *byte == b'\n')
                        .all(|line| line.len() <= LONGEST_LINE)
                );
                Log::scan(&out).dumps[0].to_file()
            };
            let loaded = Loaded::read(&file).unwrap();
            assert!(loaded.limited && loaded.losses.is_empty(), "{:?}", loaded.losses);
            let newest = &truth[case.recording.count_before(kept.from)..];
            assert!(
                kept.from == kept.size || replayed(&file).addresses.ends_with(newest),
                "limit {limit}"
            );
            kept_from.insert(kept.from);
        }
        assert!(kept_from.len() > 3, "{kept_from:?}");
    }
}

#[test]
fn a_wrapped_ring_with_an_unreadable_page_keeps_its_gaps() {
    let case = plain(120_000);
    let mut machine = Shape::Ring(vec![vec![4096; 2], vec![4096; 2]]).record(&case.recording.trace);
    let lost = machine.regions[(machine.current + 2) % 4].address;
    machine.memory.pages.remove(&lost).unwrap();
    let expected = decode(&case, machine.in_place());
    assert_eq!(expected.gaps.len(), 2);
    let (file, _) = export(&case, &mut machine.windowed(256), MIN_ARENA, Options::default(), 50);
    let found = replayed(&file);
    assert_eq!(found.addresses, expected.addresses);
    let (file, _) = export(&case, &mut machine.in_place(), MIN_ARENA, Options::default(), 50);
    assert_eq!(replayed(&file), expected);
}

#[test]
fn code_is_that_of_its_time() {
    let (thread, mut file) = (Reloaded::new(500), Vec::new());
    thread.capture().write(&mut file, Options::default()).unwrap();
    assert_eq!(replayed(&file), Flow { addresses: thread.addresses, ..Flow::default() });
}
