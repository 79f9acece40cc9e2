//! The cost of the last 256 branches of a small ring and of a large one.
//!
//! Every ring is a ToPA chain of 4 KiB regions that has wrapped, and ends with the same trace.
//! Every run gets a new decoder in a 16 KiB arena.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::cpu::AddressSpace;
use ptrail::flow::{Config, Decoder};
use ptrail::image::Callback;
use ptrail::view::{Beginning, Record, Tail, TailOptions};
use ptrail_tests::generator::{Case, Recipe};
use ptrail_tests::memory::{PAGE, Recording, Shape};
use ptrail_tracer::Style;

const RUNS: usize = 300;

/// A full ring whose write position is `past` bytes into its last table.
fn ring(case: &Case, tables: usize, regions: usize, past: usize) -> Recording {
    let shape = Shape::Ring(vec![vec![PAGE; regions]; tables]);
    let (trace, size) = (&case.recording.trace, 2 * shape.capacity() - regions * PAGE + past);
    let stream = trace.repeat(size.div_ceil(trace.len()));
    shape.record(&stream[stream.len() - size..])
}

/// The times to open the ring and to find its tail, and the tail.
fn run(case: &Case, ring: &Recording) -> (Duration, Duration, Vec<Record>) {
    let (mut arena, mut storage) = ([MaybeUninit::uninit(); 16 << 10], [Record::BLANK; 256]);
    let code = Callback::new(|space: &AddressSpace, address, buffer: &mut [u8]| {
        std::io::Read::read(&mut case.program.bytes_at(space.cr3, address), buffer).unwrap()
    });
    let start = Instant::now();
    let mut trace = ring.in_place();
    black_box(Budget::finish(|_| trace.size()));
    let opened = Instant::now();
    let mut decoder = Decoder::init(&mut arena, &Config::DEFAULT, trace, code).unwrap();
    let mut tail = Tail::new(&mut storage, &TailOptions { fold: false, ..TailOptions::DEFAULT });
    tail.finish(&mut decoder);
    let finished = Instant::now();
    assert_eq!(tail.beginning(), Beginning::Full);
    (opened - start, finished - opened, tail.records().to_vec())
}

fn main() {
    let style = Style::default();
    let case = Recipe { style, steps: 200_000, filtered: false, stopped: false, ..Recipe::new(1) };
    let case = case.build();
    println!("Microseconds, best of {RUNS} runs.\n");
    println!("write position        ring     opening     tail   against 64 KiB");
    for (place, past) in [("within a table", 6 * PAGE + 1234), ("just past a boundary", 16)] {
        let rings = [("64 KiB", ring(&case, 2, 8, past)), ("64 MiB", ring(&case, 64, 256, past))];
        let mut best = [(Duration::MAX, Duration::MAX); 2];
        for _ in 0..RUNS {
            let results = rings.each_ref().map(|(_, ring)| run(&case, ring));
            assert_eq!(results[0].2, results[1].2);
            for (best, (opening, tail, _)) in best.iter_mut().zip(results) {
                *best = (best.0.min(opening), best.1.min(tail));
            }
        }
        for ((size, _), (opening, tail)) in rings.iter().zip(best) {
            let ratio = tail.div_duration_f64(best[0].1);
            let [opening, tail] = [opening, tail].map(|time| time.as_secs_f64() * 1e6);
            println!("{place:21} {size} {opening:9.1} {tail:8.1} {ratio:15.2}x");
        }
    }
}
