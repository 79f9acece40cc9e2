//! Undamaged output equals the flat bytes, however it is laid out and read.

use fastrand::Rng;
use ptrail::buffer::{Ending, Fault, Flaw, GuestMemory, OutputTrace, Ring, Stall, Trace, Wrap};
use ptrail::cpu::{Output, Status};
use ptrail_tests::memory::{Memory, PAGE, Shape, ring};

use crate::{length, read, seeded, seek, size, stream, tables};

fn assert_flat(trace: &mut impl Trace, flat: &[u8], rng: &mut Rng) {
    assert_eq!(size(trace), flat.len() as u64);
    let mut check = |offset: u64| {
        let start = seek(trace, offset).unwrap();
        assert!(flat[start as usize..].starts_with(trace.segment()), "at {offset}");
        start
    };
    let mut end = flat.len() as u64;
    while end > 0 {
        end = check(end - 1);
    }
    for _ in 0..flat.len().min(30) {
        check(rng.u64(..flat.len() as u64));
    }
    assert!(read(trace).runs == [flat]);
    assert!(matches!(seek(trace, u64::MAX), Err(Stall::End(_))));
}

#[test]
fn every_rotation_of_a_slice_is_the_flat_stream() {
    let rng = &mut Rng::with_seed(0);
    for length in 0..300 {
        let stream = stream(rng, length);
        let (bytes, position) = ring(100, &stream);
        let wrap = if length >= 100 { Wrap::Yes } else { Wrap::No };
        let mut trace = Ring::new(&bytes, position, wrap).unwrap().with_ending(Ending::Stopped);
        assert_flat(&mut trace, &stream[length.saturating_sub(100)..], rng);
        assert_eq!((trace.wrapped(), read(&mut trace).ending), (length >= 100, Ending::Stopped));
    }
    assert_flat(&mut Ring::new(&[], 0, Wrap::Unknown).unwrap(), &[], rng);
    assert_flat(&mut Ring::new(&[1, 2], 2, Wrap::No).unwrap(), &[1, 2], rng);
    assert!(Ring::new(&[1, 2], 3, Wrap::No).is_none());
}

#[test]
fn every_shape_is_the_flat_stream() {
    seeded(600, |rng| {
        let shape = match rng.u8(..4) {
            0 => Shape::Range(128 << rng.u8(..9)),
            1 => Shape::Stop(tables(rng)),
            _ => Shape::Ring(tables(rng)),
        };
        let length = length(rng, shape.capacity());
        let mut recording = shape.record(&stream(rng, length));
        let wrapped = recording.wrap == Wrap::Yes;
        let stopped = matches!(shape, Shape::Stop(_)) && length >= shape.capacity();
        // Too few zeros after the write position are the subject of another test.
        if rng.bool() && !(1..32).contains(&shape.capacity().saturating_sub(length)) {
            recording.wrap = Wrap::Unknown;
        }
        let mut trace = recording.in_place();
        assert_flat(&mut trace, &recording.kept, rng);
        assert_eq!(trace.wrapped(), wrapped);
        let ending = if stopped { Ending::Stopped } else { Ending::Complete };
        assert_eq!(read(&mut trace).ending, ending);

        let mut trace = recording.windowed(rng.usize(1..100) * rng.usize(1..100));
        assert_flat(&mut trace, &recording.kept, rng);
        assert_eq!(trace.wrapped(), wrapped);
    });
}

#[test]
fn a_table_may_be_longer_than_a_page() {
    let rng = &mut Rng::with_seed(0);
    let shape = Shape::Ring(vec![vec![PAGE; 600], vec![PAGE; 512]]);
    let recording = shape.record(&stream(rng, shape.capacity() + 550 * PAGE + 5));
    assert_flat(&mut recording.in_place(), &recording.kept, rng);
}

#[test]
fn a_full_region_may_be_named_by_its_size_or_by_the_end_after_it() {
    seeded(200, |rng| {
        let tables = tables(rng);
        let filled = &tables[..rng.usize(1..=tables.len())];
        let shape = Shape::Ring(tables.clone());
        let length = filled.iter().flatten().sum::<usize>() + rng.usize(..2) * shape.capacity();
        let mut recording = shape.record(&stream(rng, length));
        let full = recording.regions[filled.iter().flatten().count() - 1];
        let wrap = if length > shape.capacity() { Wrap::Yes } else { Wrap::No };
        for (index, offset) in [(full.index, full.size as u32), (full.index + 1, 0)] {
            recording.state.set_output(Output::Topa { table: full.table, index, offset });
            for wrap in [wrap, Wrap::Unknown] {
                recording.wrap = wrap;
                assert_flat(&mut recording.in_place(), &recording.kept, rng);
            }
        }
    });
}

#[test]
fn one_byte_anywhere_after_the_write_position_means_wrapped() {
    let shape = Shape::Ring(vec![vec![PAGE, 2 * PAGE], vec![PAGE]]);
    for position in [100, PAGE - 1, PAGE, 3 * PAGE, 4 * PAGE - 1] {
        let mut stream = vec![0; 4 * PAGE + 100];
        stream[position] = 1;
        let mut recording = shape.record(&stream);
        recording.wrap = Wrap::Unknown;
        let (bytes, position) = ring(4 * PAGE, &stream);
        let mut slice = Ring::new(&bytes, position, Wrap::Unknown).unwrap();
        for mut trace in [&mut recording.in_place() as &mut dyn Trace, &mut slice] {
            assert_eq!((size(&mut trace), trace.wrapped()), (4 * PAGE as u64, true));
        }
    }
}

#[test]
fn a_few_zeros_do_not_prove_that_a_ring_is_fresh() {
    for (zeros, wrapped) in [(0, true), (31, true), (32, false), (9000, false)] {
        let bytes = [vec![1; 50], vec![0; zeros]].concat();
        let mut trace = Ring::new(&bytes, 50, Wrap::Unknown).unwrap();
        let kept = if wrapped { 50 + zeros as u64 } else { 50 };
        assert_eq!((size(&mut trace), trace.wrapped()), (kept, wrapped));
    }
}

#[test]
fn stale_bytes_before_a_stop_are_no_history() {
    let rng = &mut Rng::with_seed(0);
    let mut recording = Shape::Stop(vec![vec![PAGE; 2]; 2]).record(&stream(rng, 5000));
    recording.memory.write(recording.regions[2].address, &[9; 100]);
    recording.wrap = Wrap::Unknown;
    assert_flat(&mut recording.in_place(), &recording.kept, rng);
}

#[test]
fn the_first_table_is_needed_only_where_it_cannot_be_found() {
    let rng = &mut Rng::with_seed(0);
    let mut record = |tables, length, wrap| {
        let mut recording = Shape::Ring(tables).record(&stream(rng, length));
        (recording.state.first_table, recording.wrap) = (0, wrap);
        (read(&mut recording.in_place()), recording)
    };
    for (tables, length) in [(vec![vec![PAGE; 3]], 5000), (vec![vec![PAGE]; 3], 20_000)] {
        let (contents, recording) = record(tables, length, Wrap::Unknown);
        assert!(contents.runs == [recording.kept]);
    }
    let (contents, recording) = record(vec![vec![PAGE]; 3], 5000, Wrap::No);
    let table = recording.state.output_base;
    assert_eq!(contents.faults, [Fault::Entry { table, index: 0, flaw: Flaw::NoFirstTable }]);
    assert!(contents.runs == [&[], &recording.kept[PAGE..]]);
}

#[test]
fn an_error_outranks_a_stop() {
    let mut recording = Shape::Range(128).record(&[1]);
    recording.state.status = Status::ERROR | Status::STOPPED;
    assert_eq!(read(&mut recording.in_place()).ending, Ending::Failed);
}

#[test]
fn guest_pages_may_be_scattered() {
    seeded(30, |rng| {
        let shape = Shape::Ring(tables(rng));
        let length = length(rng, shape.capacity());
        let guest = shape.record(&stream(rng, length));
        let translate = |page: u64| Some(page ^ 0x5_5000);
        let pages = guest.memory.pages.into_iter();
        let pages = pages.map(|(page, bytes)| (translate(page).unwrap(), bytes)).collect();
        let host = Memory { pages };
        let memory = GuestMemory::new(&host, translate);
        let mut window = [0; 256];
        let mut copied = OutputTrace::windowed(&guest.state, guest.wrap, memory, &mut window[..]);
        assert_flat(&mut copied, &guest.kept, rng);
        assert_flat(&mut OutputTrace::in_place(&guest.state, guest.wrap, memory), &guest.kept, rng);
    });
}
