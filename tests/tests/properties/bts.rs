//! BTS records decode to what ran.

use fastrand::Rng;
use ptrail::buffer::bts::{Area, AreaTrace, Bts, Layout, Record, Records, overlap};
use ptrail::buffer::{Fault, Trace, Wrap};
use ptrail::event::{self, Kind};
use ptrail::flow::{BTS_SYNC_PERIOD, Decoder, Item, MIN_ARENA, Progress, Reason};
use ptrail::packet::{self, SyncTo};
use ptrail::view::{self, Records as History, Tail, TailOptions, Unit, What};
use ptrail::{Budget, flow};
use ptrail_tests::generator::{BtsCase, Shown, seeds};

use crate::harness::{Log, ROOMY, Seen, arena, assert_same, code, decode_with, finish, gaps};

fn decode_from(case: &BtsCase, trace: impl Trace) -> Vec<Seen> {
    decode_with(ROOMY, &case.config, trace, code(&case.program))
}

fn whole(case: &BtsCase) -> Bts<&[u8]> {
    Bts::new(&case.trace[..], case.layout)
}

/// The instructions, without those that are inferred after the last record.
fn instructions(log: &[Seen]) -> Vec<(flow::Instruction, ptrail::cpu::Mode)> {
    let blocks = log.iter().filter_map(|item| match item {
        Seen::Block { block, instructions, .. } if block.taken || !block.inferred => {
            Some(instructions.iter().map(|instruction| (*instruction, block.mode)))
        }
        _ => None,
    });
    blocks.flatten().collect()
}

#[track_caller]
fn assert_flow(log: &[Seen], truth: &[Shown]) {
    let (found, mut expected) = (instructions(log), Vec::new());
    for shown in truth {
        let ptrail_tracer::Instruction { address: ip, length, class, target } = shown.instruction;
        let ran = (flow::Instruction { ip, length, class, target }, shown.context.mode);
        if !shown.optional || found.get(expected.len()) == Some(&ran) {
            expected.push(ran);
        }
    }
    assert_same(&found, &expected, "instructions");
}

/// The gaps, but for those at the address to which the programs make wild calls.
fn surprises(log: &[Seen]) -> Vec<Reason> {
    let (address, from) = (0xdead_0000, 0xdead_0000);
    let wild = [Reason::MissingCode { address }, Reason::Unreached { from }];
    gaps(log).iter().map(|gap| gap.reason).filter(|reason| !wild.contains(reason)).collect()
}

const fn trace_error(error: packet::Error) -> Reason {
    Reason::Trace(event::Error::Packet(error))
}

#[test]
fn the_decoded_flow_is_the_executed_one() {
    for seed in seeds(120) {
        let case = BtsCase::new(seed, 4000);
        let log = decode_from(&case, whole(&case));
        assert_flow(&log, case.flow_from(0));
        assert_eq!(surprises(&log), []);
    }
}

#[test]
fn the_arena_the_budget_and_pauses_change_nothing() {
    for seed in seeds(48) {
        let (case, rng) = (BtsCase::new(seed, 3000), &mut Rng::with_seed(seed));
        let expected = decode_from(&case, whole(&case));
        let mut arena = arena(if seed % 2 == 0 { ROOMY } else { MIN_ARENA + rng.usize(..3000) });
        let mut decoder =
            Decoder::init(&mut arena, &case.config, whole(&case), code(&case.program)).unwrap();
        let mut log = Log { pauses: rng.bool(), ..Log::default() };
        while decoder.run(&mut log, &mut Budget(rng.u64(1..200))) != Progress::End {
            if rng.u8(..50) == 0 {
                decoder.invalidate(0..=rng.u64(..));
            }
        }
        assert_same(&log.items, &expected, "in slices");

        decoder.rewind();
        let mut pulled = Vec::new();
        while let Some(item) = decoder.next() {
            pulled.push(match item {
                Item::Block(block) => Seen::block(&block, decoder.detail()),
                Item::Event(event) => Seen::Event(event),
                Item::Gap(gap) => Seen::Gap(gap),
            });
        }
        assert_same(&pulled, &expected, "pulled");
    }
}

#[test]
fn one_cache_serves_both_formats() {
    let case = crate::harness::eventful(2, 3000);
    let mut arena = arena(ROOMY);
    let mut decoder = crate::harness::decoder(&mut arena, &case);
    let expected = finish(&mut decoder);
    let sources = case.recording.flow.iter().filter(|ran| ran.instruction.is_taken(ran.next));
    let records: Vec<_> = sources
        .flat_map(|ran| [ran.instruction.address, ran.next, 0])
        .flat_map(u64::to_le_bytes)
        .collect();
    let bts = || Bts::new(&records[..], Layout::Bits64);
    let mut decoder = decoder.restart(bts());
    assert_same(&finish(&mut decoder), &crate::harness::decode_from(&case, bts()), "BTS");
    assert_same(&finish(&mut decoder.restart(&case.recording.trace[..])), &expected, "PT");
}

#[test]
fn pieces_join_anywhere() {
    for seed in seeds(24) {
        let (case, rng) = (BtsCase::new(seed, 2000), &mut Rng::with_seed(seed));
        let (mut arena, mut log) = (arena(ROOMY), Log::default());
        let piece = |bytes| Bts::new(bytes, case.layout);
        let mut decoder =
            Decoder::init(&mut arena, &case.config, piece(&[][..]), code(&case.program)).unwrap();
        decoder.expect_more(true);
        for bytes in case.trace.chunks(rng.usize(1..100)) {
            assert_eq!(decoder.run(&mut log, &mut Budget::unlimited()), Progress::NeedsInput);
            decoder.append(piece(bytes));
        }
        decoder.expect_more(false);
        log.items.extend(finish(&mut decoder));
        assert_same(&log.items, &decode_from(&case, whole(&case)), "in pieces");
    }
}

/// Memory that holds a ring at an odd address, into which the trace has been written.
struct Machine {
    ram: Vec<u8>,
    area: Area,
    /// How many records were overwritten.
    lost: usize,
}

impl Machine {
    fn new(case: &BtsCase, rng: &mut Rng) -> Self {
        let size = case.layout.record_size();
        let (records, base) = (case.trace.len() / size, 4 * rng.usize(1..3000));
        let slots = rng.usize(1..2 * records + 2);
        let mut ram = vec![0; base + slots * size];
        for (number, record) in case.trace.chunks(size).enumerate() {
            ram[base + number % slots * size..][..size].copy_from_slice(record);
        }
        let [base, index, maximum] = [0, records % slots * size, slots * size + rng.usize(..size)]
            .map(|at| (base + at) as u64);
        Self { ram, area: Area { base, index, maximum }, lost: records.saturating_sub(slots) }
    }

    fn lend(&self, address: u64, size: usize) -> Option<&[u8]> {
        assert!(address as usize % 4096 + size <= 4096, "a read crosses a page");
        self.ram.get(address as usize..)?.get(..size)
    }
}

#[test]
fn a_ring_gives_its_newest_history() {
    for seed in seeds(90) {
        let (case, rng) = (BtsCase::new(seed, 4000), &mut Rng::with_seed(seed));
        let (machine, layout) = (Machine::new(&case, rng), case.layout);
        let Area { base, index, .. } = machine.area;
        let lend = |address, size| machine.lend(address, size);
        let log =
            decode_from(&case, AreaTrace::in_place(&machine.area, layout, Wrap::Unknown, lend));
        assert_flow(&log, case.flow_from(machine.lost));
        let (found, overwritten) = (surprises(&log), [trace_error(packet::Error::Overwritten)]);
        assert!(found == overwritten || found.is_empty() && machine.lost == 0, "{found:?}");

        let read = |address, into: &mut [u8]| {
            machine.lend(address, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
        };
        let window = vec![0; rng.usize(1..300)];
        let windowed = AreaTrace::windowed(&machine.area, layout, Wrap::Unknown, read, window);
        assert_same(&decode_from(&case, windowed), &log, "through a window");
        let (bytes, position) = (&machine.ram[base as usize..], (index - base) as usize);
        let flat = Bts::ring(bytes, position, Wrap::Unknown, layout).unwrap();
        assert_same(&decode_from(&case, flat), &log, "as a slice");
    }
}

#[test]
fn padding_is_passed_over() {
    for seed in seeds(24) {
        let (case, rng) = (BtsCase::new(seed, 3000), &mut Rng::with_seed(seed));
        let (size, mut padded) = (case.layout.record_size(), Vec::new());
        for record in case.trace.chunks(size) {
            let zeros = if rng.u8(..20) == 0 { size * rng.usize(1..40) } else { 0 };
            padded.extend(std::iter::repeat_n(0, zeros).chain(record.iter().copied()));
        }
        padded.extend([0; 4]);
        let log = decode_from(&case, Bts::new(&padded[..], case.layout));
        assert_flow(&log, case.flow_from(0));
        let list =
            |trace| Records::new(trace).map(|at| at.record.unwrap()).collect::<Vec<Record>>();
        assert_eq!(list(Bts::new(&padded[..], case.layout)), list(whole(&case)));
        assert_eq!(list(whole(&case)).len(), case.trace.len() / size);
    }
}

#[test]
fn an_unreadable_page_costs_only_its_records() {
    for seed in seeds(24) {
        let case = BtsCase::new(4 * seed, 12_000);
        let (size, end) = (case.layout.record_size(), case.trace.len() as u64);
        let lend = |address: u64, _| (address / 4096 != 1).then(|| &case.trace[address as usize..]);
        let area = Area { base: 0, index: end, maximum: end };
        let log = decode_from(&case, AreaTrace::in_place(&area, case.layout, Wrap::No, lend));
        let before = case.flow_from(0).iter().take_while(|shown| shown.record < 4096 / size);
        let after = case.flow_from(8192_usize.div_ceil(size));
        assert!(!after.is_empty());
        assert_flow(&log, &before.chain(after).copied().collect::<Vec<_>>());
        let fault = Fault::Unreadable { address: 4096 };
        assert_eq!(surprises(&log), [trace_error(packet::Error::Buffer(fault))]);
    }
}

#[test]
fn damage_gives_gaps_and_spares_the_rest() {
    for seed in seeds(60) {
        let (case, rng) = (BtsCase::new(4 * seed, 3000), &mut Rng::with_seed(seed));
        let size = case.layout.record_size();
        let first = rng.usize(1..case.trace.len() / size - 20);
        let mut damaged = case.trace.clone();
        rng.fill(&mut damaged[first * size..][..10 * size]);
        let log = decode_from(&case, Bts::new(&damaged[..], case.layout));
        assert!(!surprises(&log).is_empty());
        let before = case.flow_from(0).iter().take_while(|shown| shown.record < first);
        assert_flow(&log, &before.chain(case.flow_from(first + 10)).copied().collect::<Vec<_>>());

        // Records that are cut out leave no mark but the code between their neighbours.
        damaged.drain(first * size..(first + 10) * size);
        let log = decode_from(&case, Bts::new(&damaged[..], case.layout));
        let [to, from] = [first - 1, first].map(|at| case.layout.parse(&damaged[at * size..]));
        let (to, from) = (to.unwrap().to, from.unwrap().from);
        assert!(to <= from || !gaps(&log).is_empty());
    }
}

#[test]
fn a_sync_goes_on_as_the_whole_decode_does() {
    let is_sync =
        |item: &Seen| matches!(item, Seen::Event(it) if matches!(it.kind, Kind::Sync { .. }));
    for seed in seeds(24) {
        let case = BtsCase::new(seed, 8000);
        let mut arena = arena(ROOMY);
        let mut decoder =
            Decoder::init(&mut arena, &case.config, whole(&case), code(&case.program)).unwrap();
        let all = finish(&mut decoder);
        let starts: Vec<_> = (0..all.len()).filter(|&index| is_sync(&all[index])).collect();
        assert_eq!(starts.len(), case.trace.len().div_ceil(BTS_SYNC_PERIOD as usize));
        for (number, &start) in starts.iter().enumerate().skip(1).rev() {
            let found = Budget::finish(|budget| decoder.sync(SyncTo::Previous, budget));
            assert_eq!(found, Some(number as u64 * BTS_SYNC_PERIOD));
            let rest = finish(&mut decoder);
            assert_eq!(rest[0], all[start]);
            assert_same(&instructions(&rest), &instructions(&all[start..]), number);
        }
    }
}

#[test]
fn the_tail_is_the_end_of_the_history() {
    for seed in seeds(24) {
        let case = BtsCase::new(seed, 12_000);
        let mut arena = arena(ROOMY);
        let mut decoder =
            Decoder::init(&mut arena, &case.config, whole(&case), code(&case.program)).unwrap();
        let branches = |records: &mut dyn Iterator<Item = view::Record>| -> Vec<_> {
            records.filter(|record| matches!(record.what, What::Branch(_))).collect()
        };
        let all = branches(&mut History::new(&mut decoder, Unit::Branches, &[]));
        let mut storage = [view::Record::BLANK; 100];
        let mut tail =
            Tail::new(&mut storage, &TailOptions { fold: false, ..TailOptions::DEFAULT });
        let last = branches(&mut tail.finish(&mut decoder).iter().copied());
        assert!(last.len() > 20);
        assert_same(&last, &all[all.len() - last.len()..], "branches");
    }
}

#[test]
fn the_overlap_is_the_longest_tail_that_is_a_head() {
    for seed in seeds(20_000) {
        let rng = &mut Rng::with_seed(seed);
        // Repeats within repeats are what a search can get wrong.
        let mut text = vec![rng.u8(1..4)];
        while text.len() < 100 {
            let part = rng.usize(..text.len())..text.len();
            if rng.u8(..3) == 0 { text.push(rng.u8(1..4)) } else { text.extend_from_within(part) }
        }
        let (older, newer) = (&text[rng.usize(..20)..rng.usize(20..100)], &text[rng.usize(..60)..]);
        let longest = (0..=older.len().min(newer.len())).rfind(|&n| older.ends_with(&newer[..n]));
        let layout = if rng.bool() { Layout::Bits32 } else { Layout::Bits64 };
        let size = layout.record_size();
        let bytes = |text: &[u8]| text.iter().flat_map(|&it| vec![it; size]).collect::<Vec<_>>();
        assert_eq!(overlap(&bytes(older), &bytes(newer), layout), longest.unwrap() * size);
    }
}

/// The simple search would make a hundred billion comparisons here.
#[test]
fn a_long_loop_does_not_slow_the_search_for_the_overlap() {
    let lap = vec![1; 12 * 500_000];
    let (older, newer) = ([&lap[..], &[2; 12], &lap[..36]].concat(), [&lap[..], &lap].concat());
    assert_eq!(overlap(&older, &newer, Layout::Bits32), 36);
}
