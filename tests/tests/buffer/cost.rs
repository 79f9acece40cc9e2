//! What seeking costs, counted in table entries read.

use std::cell::Cell;

use ptrail::buffer::{Fault, InPlace, OutputTrace, Stall, Trace, Wrap};
use ptrail::cpu::{Output, SavedState, TopaEntry};
use ptrail_tests::memory::{Memory, PAGE};

use crate::{seek, size};

const SMALL: u64 = 16;
const LARGE: u64 = 16384;
const STEP: u64 = PAGE as u64;

/// A wrapped ring of one-page regions, with its entries computed and not stored.
struct Counted {
    pages: u64,
    per_table: u64,
    reads: Cell<u64>,
}

impl Counted {
    fn new(pages: u64, per_table: u64) -> Self {
        Self { pages, per_table, reads: Cell::new(0) }
    }

    /// The trace with its write position 100 bytes into region `current`.
    fn trace(&self, current: u64) -> impl Trace {
        let table = |region: u64| (1 + region % self.pages / self.per_table) << 20;
        let mut state = SavedState { first_table: table(0), ..SavedState::default() };
        let index = (current % self.per_table) as u32;
        state.set_output(Output::Topa { table: table(current), index, offset: 100 });
        let memory = move |address: u64, into: &mut [u8]| {
            if address >= 1 << 20 {
                self.reads.set(self.reads.get() + 1);
                let index = address % (1 << 20) / 8;
                let region = ((address >> 20) - 1) * self.per_table + index;
                let entry = if index == self.per_table || region == self.pages {
                    TopaEntry::link(table(region))
                } else {
                    TopaEntry::region(STEP, TopaEntry::PAGE)
                };
                into.copy_from_slice(&entry.unwrap().bits().to_le_bytes());
            }
            true
        };
        OutputTrace::windowed(&state, Wrap::Yes, memory, [0; PAGE])
    }

    fn cost(&self, work: impl FnOnce()) -> u64 {
        self.reads.set(0);
        work();
        self.reads.get()
    }
}

/// Searches back over `pages` from the end as a decoder does: in chunks, each read forwards.
fn search_back(trace: &mut impl Trace, pages: u64) {
    let end = size(trace);
    for chunk in 1..=pages * STEP / 512 {
        let start = end - chunk * 512;
        seek(trace, start).unwrap();
        seek(trace, (start + 527).min(end - 1)).unwrap();
    }
}

#[test]
fn the_tail_costs_the_same_on_a_ring_a_thousand_times_larger() {
    for (small, large) in [(1, 1), (8, 511), (16, LARGE)] {
        let cost = |pages, per_table, current| {
            let ring = Counted::new(pages, per_table);
            let mut trace = ring.trace(current % pages);
            size(&mut trace);
            ring.cost(|| search_back(&mut trace, 8))
        };
        for past_boundary in [0, 1, 2, 7] {
            let small_cost = cost(SMALL, small, small + past_boundary);
            let large_cost = cost(LARGE, large, large + past_boundary);
            println!("{large} a table, {past_boundary} past: {small_cost} and {large_cost} reads");
            assert!(large_cost <= small_cost + 2);
        }
    }
}

#[test]
fn the_tail_is_cheap_whatever_the_length_of_the_ring() {
    for pages in (10..70).chain(2040..2060).chain(4090..4110) {
        let ring = Counted::new(pages, 1);
        let mut trace = ring.trace(3);
        size(&mut trace);
        let cost = ring.cost(|| search_back(&mut trace, 8));
        assert!(cost <= 100, "{cost} reads with {pages} pages");
    }
}

#[test]
fn whole_passes_take_a_few_reads_a_region() {
    for (per_table, reads_per_step) in [(1, 2), (511, 1)] {
        let ring = Counted::new(LARGE, per_table);
        let mut trace = ring.trace(700);
        let steps =
            |work: &mut dyn FnMut()| ring.cost(work) as f64 / (LARGE * reads_per_step) as f64;
        let opening = steps(&mut || assert_eq!(size(&mut trace), LARGE * STEP));
        let backwards = steps(&mut || search_back(&mut trace, LARGE));
        let mut forwards = |look_back| {
            steps(&mut || {
                for seam in (1..LARGE).map(|page| page * STEP - 100) {
                    assert_eq!(trace.seek(seam), Ok(seam));
                    if look_back {
                        assert!(trace.seek(seam - 3).is_ok() && trace.seek(seam).is_ok());
                    }
                }
            })
        };
        let (plain, dithering) = (forwards(false), forwards(true));
        println!("{per_table} a table: {opening:.2} {backwards:.2} {plain:.2} {dithering:.2}");
        assert!(opening < 1.01 && plain < 1.01 && dithering < 3.02 && backwards < 16.0);
    }
}

#[test]
fn no_call_reads_more_than_64_entries() {
    let ring = Counted::new(LARGE, 1);
    let mut trace = ring.trace(700);
    for page in [LARGE - 1, 9000, 0, 12_000, 5] {
        let mut answer = Err(Stall::Busy);
        while answer == Err(Stall::Busy) {
            assert!(ring.cost(|| answer = trace.seek(page * STEP)) <= 64);
        }
        assert!(answer.is_ok());
    }
}

#[test]
fn a_trace_fits_a_kernel_stack() {
    let size = size_of::<OutputTrace<InPlace<&Memory>>>();
    assert!(size <= 344, "{size}");
    assert!(size_of::<Fault>() <= 16);
}
