//! Damage is named, costs only what depends on it, and never joins bytes that were apart.

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use ptrail::buffer::{Fault, Flaw, OutputTrace, ReadMemory, Stall, Trace, Wrap};
use ptrail::cpu::{Output, TopaEntry};
use ptrail_tests::memory::{Memory, PAGE, Recording, Region, Shape};

use crate::{Contents, length, read, seeded, seek, size, stream, tables};

/// Five tables of three pages, wrapped, with the write position 100 bytes into region 7.
fn fifteen_pages() -> Recording {
    Shape::Ring(vec![vec![PAGE; 3]; 5]).record(&stream(&mut Rng::with_seed(0), 22 * PAGE + 100))
}

/// The bytes of some regions of `fifteen_pages`. Region 7 is its older part, and 15 its newer.
fn bytes(recording: &Recording, regions: &[usize]) -> Vec<u8> {
    let intact = fifteen_pages().memory;
    let page = |number: usize| intact.get(recording.regions[number].address, PAGE).unwrap();
    let part = |&number: &usize| match number {
        7 => &page(7)[100..],
        15 => &page(7)[..100],
        _ => page(number),
    };
    regions.iter().flat_map(part).copied().collect()
}

/// Reads forwards, after checking that going backwards gives the same answers.
fn read_both_ways(recording: &Recording) -> Contents {
    let mut trace = recording.in_place();
    let offsets = (0..size(&mut trace)).step_by(1500);
    let mut answer = |offset| seek(&mut trace, offset).map(|at| (at, trace.segment().to_vec()));
    let offsets: Vec<u64> = offsets.collect();
    let backwards: Vec<_> = offsets.iter().rev().copied().map(&mut answer).collect();
    assert!(offsets.into_iter().map(answer).eq(backwards.into_iter().rev()));
    read(&mut trace)
}

#[track_caller]
fn assert_runs(recording: &Recording, runs: &[&[usize]], faults: &[Fault]) {
    let contents = read_both_ways(recording);
    assert_eq!(contents.faults, faults);
    assert!(contents.runs.into_iter().eq(runs.iter().map(|run| bytes(recording, run))));
}

/// Overwrites the entry of a region, and gives the fault that should name it.
fn spoil(recording: &mut Recording, region: usize, bits: u64, flaw: Flaw) -> Fault {
    let Region { table, index, .. } = recording.regions[region];
    recording.memory.set_entry(table, index, TopaEntry::from_bits_retain(bits));
    Fault::Entry { table, index, flaw }
}

/// Makes table `from` link to table `to`.
fn relink(recording: &mut Recording, from: usize, to: usize, flaw: Flaw) -> Fault {
    let [table, target] = [from, to].map(|number| recording.regions[3 * number].table);
    recording.memory.set_entry(table, 3, TopaEntry::link(target).unwrap());
    Fault::Entry { table, index: 3, flaw }
}

#[test]
fn each_flaw_is_named_and_the_rest_is_kept() {
    for (bits, flaw) in [
        (0, Flaw::Null),
        (0x1002, Flaw::ReservedBits),
        (1 << 52 | 0x1000, Flaw::ReservedBits),
        (0x1005, Flaw::ReservedBits),
        (0x1011, Flaw::ReservedBits),
        (0x1040, Flaw::Misaligned),
    ] {
        let check = |region, runs: &[&[usize]]| {
            let mut recording = fifteen_pages();
            let fault = spoil(&mut recording, region, bits, flaw);
            assert_runs(&recording, runs, &vec![fault; runs.len() - 1]);
        };
        check(10, &[&[7, 8, 9], &[0, 1, 2, 3, 4, 5, 6, 15]]);
        check(1, &[&[7, 8, 9, 10, 11, 12, 13, 14, 0], &[6, 15]]);
        check(6, &[&[7, 8, 9, 10, 11, 12, 13, 14, 0, 1, 2, 3, 4, 5], &[15]]);
        check(7, &[&[], &[0, 1, 2, 3, 4, 5, 6], &[]]);
    }
}

#[test]
fn damage_on_every_leg_is_reported() {
    let mut recording = fifteen_pages();
    let faults = [(9, 0x1001, Flaw::MisplacedEnd), (4, 0, Flaw::Null), (6, 2, Flaw::ReservedBits)]
        .map(|(region, bits, flaw)| spoil(&mut recording, region, bits, flaw));
    assert_runs(&recording, &[&[7, 8], &[0, 1, 2, 3], &[], &[15]], &faults);
}

#[test]
fn an_end_before_the_write_position_is_not_followed() {
    let mut recording = Shape::Ring(vec![vec![PAGE; 4]]).record(&[1; 3 * PAGE + 9]);
    let link = recording.state.output_base | 1;
    let fault = spoil(&mut recording, 1, link, Flaw::MisplacedEnd);
    let contents = read_both_ways(&recording);
    assert_eq!(contents.faults, [fault]);
    assert!(contents.runs == [vec![1; PAGE], vec![1; PAGE + 9]]);
}

#[test]
fn an_offset_past_the_region_is_refused() {
    let mut recording = fifteen_pages();
    let Region { table, index, .. } = recording.regions[7];
    recording.state.set_output(Output::Topa { table, index, offset: PAGE as u32 + 1 });
    let fault = Fault::Entry { table, index, flaw: Flaw::TooSmall };
    assert_runs(&recording, &[&[], &[0, 1, 2, 3, 4, 5, 6], &[]], &[fault; 2]);
}

#[test]
fn a_wrong_link_repeats_no_region() {
    let check = |from, to, flaw, runs: &[&[usize]]| {
        let mut recording = fifteen_pages();
        let fault = relink(&mut recording, from, to, flaw);
        assert_runs(&recording, runs, &[fault]);
    };
    check(3, 3, Flaw::Loop, &[&[7, 8, 9, 10, 11], &[0, 1, 2, 3, 4, 5, 6, 15]]);
    check(4, 3, Flaw::Loop, &[&[7, 8, 9, 10, 11, 12, 13, 14], &[0, 1, 2, 3, 4, 5, 6, 15]]);
    check(0, 4, Flaw::Loop, &[&[7, 8, 9, 10, 11, 12, 13, 14, 0, 1, 2], &[6, 15]]);
    check(3, 2, Flaw::SkipsFirstTable, &[&[7, 8, 9, 10, 11], &[6, 15]]);
}

#[test]
fn a_loop_of_any_shape_is_cut_at_its_link() {
    seeded(200, |rng| {
        let tables = [tables(rng), tables(rng), vec![vec![PAGE]]].concat();
        let shape = Shape::Ring(tables.clone());
        let mut recording = shape.record(&stream(rng, shape.capacity() - 9));
        let starts: Vec<_> = recording.regions.iter().filter(|region| region.index == 0).collect();
        let from = rng.usize(..tables.len() - 1);
        let (table, index) = (starts[from].table, tables[from].len() as u32);
        let link = TopaEntry::link(starts[rng.usize(..=from)].table).unwrap();
        recording.memory.set_entry(table, index, link);

        let contents = read_both_ways(&recording);
        assert_eq!(contents.faults, [Fault::Entry { table, index, flaw: Flaw::Loop }]);
        let before = tables[..=from].iter().flatten().sum();
        let newest = shape.capacity() - PAGE;
        assert!(contents.runs == [&recording.kept[..before], &recording.kept[newest..]]);
    });
}

#[test]
fn an_endless_table_is_given_up() {
    let recording = fifteen_pages();
    let (endless, largest) = (recording.regions[9].table, TopaEntry::LARGEST_REGION);
    let entry = TopaEntry::region(largest.into(), largest).unwrap().bits().to_le_bytes();
    let memory = |address, size| match address {
        _ if (endless..endless + PAGE as u64).contains(&address) => Some(&entry[..]),
        _ => recording.memory.get(address, size),
    };
    let mut trace = OutputTrace::in_place(&recording.state, Wrap::Yes, memory);
    let end = size(&mut trace);
    let fault = Fault::Entry { table: endless, index: 128, flaw: Flaw::TooLong };
    let offset = (16 << 30) + 2 * PAGE as u64 - 100;
    assert_eq!(seek(&mut trace, offset), Err(Stall::Lost { fault, resume: offset + PAGE as u64 }));
    seek(&mut trace, end - 1).unwrap();
    assert_eq!(trace.segment(), bytes(&recording, &[15]));
}

#[test]
fn unreadable_memory_costs_only_itself() {
    let mut recording = fifteen_pages();
    let (address, table) = (recording.regions[2].address, recording.regions[12].table);
    recording.memory.pages.retain(|page, _| ![address, table].contains(page));
    let entry = Fault::Entry { table, index: 0, flaw: Flaw::Unreadable };
    let runs: &[&[usize]] = &[&[7, 8, 9, 10, 11], &[0, 1], &[3, 4, 5, 6, 15]];
    assert_runs(&recording, runs, &[entry, Fault::Unreadable { address }]);
    let halves = [address, address + 2048].map(|address| Fault::Unreadable { address });
    assert_eq!(read(&mut recording.windowed(2048)).faults[1..], halves);
}

#[test]
fn memory_that_cannot_be_checked_for_zeros_may_have_wrapped() {
    let mut recording = Shape::Ring(vec![vec![PAGE; 3]]).record(&[1; 100]);
    recording.memory.pages.remove(&recording.regions[1].address);
    recording.wrap = Wrap::Unknown;
    let mut trace = recording.in_place();
    assert!(read(&mut trace).runs[1].ends_with(&[1; 100]) && trace.wrapped());
}

#[test]
fn impossible_registers_are_named() {
    let mut recording = fifteen_pages();
    for (output, base, mask) in [
        (Output::Range { base: 0, mask: 0x7f, offset: 0 }, 0, 0x7f),
        (Output::Range { base: 0x1000, mask: 0x1fff, offset: 0 }, 0x1000, 0x1fff),
        (Output::Range { base: 0x1000, mask: 0x17f, offset: 0 }, 0x1000, 0x17f),
        (Output::Topa { table: 0x1080, index: 0, offset: 0 }, 0x1080, 0x7f),
        (Output::Topa { table: 0x1000, index: 1 << 22, offset: 0 }, 0x1000, 0x2000_007f),
    ] {
        recording.state.set_output(output);
        assert_runs(&recording, &[&[], &[]], &[Fault::Registers { base, mask }]);
    }
    recording.state.set_output(Output::Transport);
    assert_runs(&recording, &[&[], &[]], &[Fault::Transport]);
}

#[test]
fn a_fault_reads_as_a_sentence() {
    let fault = Fault::Entry { table: 0x7000, index: 3, flaw: Flaw::ReservedBits };
    assert_eq!(fault.to_string(), "entry 3 of the ToPA table at 0x7000 has reserved bits set");
}

fn random_recording(rng: &mut Rng) -> Recording {
    let shape = Shape::Ring(tables(rng));
    let length = length(rng, shape.capacity());
    shape.record(&stream(rng, length))
}

#[test]
fn a_reader_that_fails_at_random_gives_true_runs_in_order() {
    seeded(1000, |rng| {
        let recording = random_recording(rng);
        let (mut luck, odds) = (rng.fork(), rng.u32(2..40));
        let memory =
            |address, size| recording.memory.get(address, size).filter(|_| luck.u32(..odds) != 0);
        let contents = read(&mut OutputTrace::in_place(&recording.state, recording.wrap, memory));
        // A shorter run could match by chance.
        let mut rest = &recording.kept[..];
        for run in contents.runs.iter().filter(|run| run.len() >= 8) {
            let start = rest.windows(8).position(|window| window == &run[..8]).unwrap();
            rest = rest[start..].strip_prefix(&run[..]).unwrap();
        }
    });
}

fn scribble(memory: &mut Memory, regions: &[Region], rng: &mut Rng) {
    let [victim, other] = [(); 2].map(|()| *rng.choice(regions).unwrap());
    let bits = match rng.u8(..5) {
        0 => other.table | 1,
        1 => other.address | rng.u64(..3) << 6,
        2 => other.address ^ 1 << rng.u8(..64),
        3 => other.address | 0x10,
        _ => 0,
    };
    memory.set_entry(victim.table, victim.index + rng.u32(..2), TopaEntry::from_bits_retain(bits));
}

#[test]
fn tables_that_keep_changing_never_break_the_contract() {
    seeded(1000, |rng| {
        let Recording { memory, mut state, regions, .. } = random_recording(rng);
        if rng.u8(..4) == 0 {
            state.output_mask_ptrs ^=
                1 << rng.choice((7..13).chain(32..64).collect::<Vec<_>>()).unwrap();
        }
        state.first_table = *rng.choice(&[state.first_table, state.output_base, 0]).unwrap();
        let (memory, reads) = (RefCell::new(memory), Cell::new(0));
        let (mut vandal, odds) = (rng.fork(), rng.u32(2..30));
        let reader = |address, into: &mut [u8]| {
            reads.set(reads.get() + 1);
            if vandal.u32(..odds) == 0 {
                scribble(&mut memory.borrow_mut(), &regions, &mut vandal);
            }
            (&*memory.borrow()).read(address, into)
        };
        let wrap = rng.choice([Wrap::Yes, Wrap::No, Wrap::Unknown]).unwrap();
        let mut trace = OutputTrace::windowed(&state, wrap, reader, [0; PAGE]);
        let end = size(&mut trace);
        for _ in 0..30 {
            let _ = seek(&mut trace, rng.u64(..=end));
        }
        read(&mut trace);
        assert_eq!(size(&mut trace), end);
        assert!(reads.get() < 10_000);
    });
}

#[test]
fn a_region_that_grew_after_opening_is_lost() {
    let recording = fifteen_pages();
    let memory = RefCell::new(recording.memory.clone());
    let reader = |address, into: &mut [u8]| (&*memory.borrow()).read(address, into);
    let mut trace = OutputTrace::windowed(&recording.state, Wrap::Yes, reader, [0; 256]);
    size(&mut trace);
    let Region { table, index, .. } = recording.regions[6];
    memory.borrow_mut().set_entry(table, index, TopaEntry::region(0x2000, 0x2000).unwrap());
    let contents = read(&mut trace);
    assert_eq!(contents.faults, [Fault::Entry { table, index, flaw: Flaw::Changed }]);
    assert_eq!(contents.runs[1], bytes(&recording, &[15]));
}
