//! Readers that fail, and memory that changes while it is being read.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::task::Poll;
use std::thread;

use fastrand::Rng;
use ptrail::buffer::{Ending, Fault, OutputTrace, ReadMemory, Stall, Trace, Wrap};
use ptrail::cpu::AddressSpace;
use ptrail::image::{Callback, Code};
use ptrail::packet::Packet;
use ptrail::view::{Record, Tail, TailOptions, What};
use ptrail_tests::generator::{Case, Recipe, seeds};
use ptrail_tests::memory::{PAGE, Recording, Shape};
use ptrail_tracer::Levels;

use crate::consumers::{self, Consumer, History};
use crate::harness::{assert_same, code, offsets_of};

/// The short tail takes a few passes over the end, and the long one holds all.
const CONSUMERS: [Consumer; 4] =
    [Consumer::Blocks, Consumer::Tail(300), Consumer::Tail(40_000), Consumer::Export];

/// A case in which all is traced, with a PSB at least every 256 bytes.
fn case(seed: u64, steps: usize) -> Case {
    let mut recipe = Recipe { steps, filtered: false, stopped: false, ..Recipe::new(seed) };
    (recipe.style.levels, recipe.style.psb_period) = (Levels::All, 128 << (seed % 2));
    recipe.build()
}

/// A single range or a chain of two tables.
fn ring(seed: u64) -> Shape {
    match seed % 3 {
        0 => Shape::Range(PAGE),
        _ => Shape::Ring(vec![vec![PAGE], vec![PAGE]]),
    }
}

/// Which calls of which reader fail.
#[derive(Clone, Copy, Debug)]
struct Failure {
    in_code: bool,
    first: usize,
    lasting: bool,
}

/// Gives `read` a trace and code that fail in each way at each call in turn, until it needs no more.
fn fail_each_call(seed: u64, case: &Case, mut read: impl FnMut(&mut dyn Trace, &mut dyn Code)) {
    // The trace lies across a seam, and every other one wraps.
    let (shape, bytes) = (ring(seed), &case.recording.trace);
    let seam = if seed.is_multiple_of(2) { shape.capacity() } else { PAGE };
    let machine = shape.record_after(seam - bytes.len().min(PAGE) / 2, bytes);
    for (in_code, lasting) in [(false, false), (false, true), (true, false), (true, true)] {
        for first in 0.. {
            let (failure, calls) = (Failure { in_code, first, lasting }, Cell::new(0));
            let works = |in_code| {
                let call = calls.replace(calls.get() + usize::from(in_code == failure.in_code));
                in_code != failure.in_code || call < first || call > first && !lasting
            };
            let mut intact = code(&case.program);
            let mut code =
                Callback::new(
                    |space: &AddressSpace, address, into: &mut [u8]| {
                        if works(true) { intact.read(space, address, into) } else { 0 }
                    },
                );
            let (Recording { state, memory, .. }, wrap) = (&machine, Wrap::Unknown);
            let _context = Context(failure);
            if seed % 4 < 2 {
                let copy = |at, into: &mut [u8]| works(false) && { memory }.read(at, into);
                read(&mut OutputTrace::windowed(state, wrap, copy, [0; 512]), &mut code);
            } else {
                let lend = |at, size| memory.get(at, size).filter(|_| works(false));
                read(&mut OutputTrace::in_place(state, wrap, lend), &mut code);
            }
            if calls.get() <= first {
                break;
            }
        }
    }
}

/// Names the failure under which a test panics.
struct Context(Failure);

impl Drop for Context {
    fn drop(&mut self) {
        if thread::panicking() {
            let Failure { in_code, first, lasting } = self.0;
            eprintln!("call {first} failed (in code: {in_code}, lasting: {lasting})");
        }
    }
}

/// Checks that `found` is true runs in order, and that a gap stands for whatever is missing.
fn assert_only_gaps(consumer: Consumer, History(found): &History, truth: &[Option<u64>]) {
    let runs = Vec::from_iter(found.split(Option::is_none));
    let mut rest = truth;
    for run in runs.iter().filter(|run| !run.is_empty()) {
        let place = rest.windows(run.len()).position(|window| window == *run);
        rest = &rest[place.unwrap_or_else(|| panic!("{consumer:?} invents flow")) + run.len()..];
    }
    assert!(
        truth.ends_with(runs[runs.len() - 1]) && !found.is_empty(),
        "{consumer:?} loses the end"
    );
    let is_short = matches!(consumer, Consumer::Tail(size) if size < truth.len());
    let begins = truth.starts_with(runs[0]) && (runs.len() > 1 || found.len() == truth.len());
    assert!(is_short || begins, "{consumer:?} loses the beginning");
}

#[test]
fn a_reader_that_fails_at_any_call_gives_gaps_and_true_flow() {
    for seed in seeds(6) {
        let case = case(seed, 500);
        let truth = Vec::from_iter(case.recording.addresses().into_iter().map(Some));
        for consumer in
            [Consumer::Blocks, Consumer::Tail(100), Consumer::Tail(2000), Consumer::Export]
        {
            let mut gaps = 0;
            fail_each_call(seed, &case, |trace, code| {
                let history = consumer.history(&case.config(), trace, code);
                assert_only_gaps(consumer, &history, &truth);
                gaps += usize::from(history.0.contains(&None));
            });
            assert!(gaps > 0);
        }
    }
}

#[test]
fn a_tail_claims_to_end_at_the_fault_only_if_it_does_whichever_read_fails() {
    for seed in seeds(6) {
        let case = case(seed, 500);
        let Some(&(fault, _)) = case.recording.transfers.last() else { continue };
        let options = TailOptions { fault: Some(fault), ..TailOptions::DEFAULT };
        fail_each_call(seed, &case, |trace, code| {
            let mut storage = [Record::BLANK; 20];
            let mut tail = Tail::new(&mut storage, &options);
            consumers::tail(&case.config(), trace, code, &mut tail);
            let last = tail.records().last().map(|record| record.what);
            let at_fault = matches!(last, Some(What::Interrupt { at, .. }) if at == fault);
            assert!(at_fault || tail.fault_offset().is_none(), "{last:x?}");
        });
    }
}

/// A ring whose registers were saved, and whose processor goes on to overwrite the older half.
struct Overrun {
    case: Case,
    machine: Recording,
    /// The address and the value of each byte that it goes on to write.
    writes: Vec<(u64, u8)>,
    /// The flow from the first PSB of the newer half on.
    spared: Vec<Option<u64>>,
}

impl Overrun {
    fn new(seed: u64) -> Self {
        let (shape, case) = (ring(seed), case(seed, 30_000));
        let (recording, half) = (&case.recording, shape.capacity() / 2);
        let psbs = offsets_of(Packet::Psb, &recording.trace);
        // The registers are saved just after a PSB+, which proves all before it.
        let ends = offsets_of(Packet::PsbEnd, &recording.trace);
        let end = ends[ends.partition_point(|end| *end < 2 * half as u64)] + 2;
        let first = psbs[psbs.partition_point(|psb| *psb < end - half as u64)];
        let last = psbs[psbs.partition_point(|psb| *psb < end) - 1];
        let spared =
            &recording.addresses()[recording.count_before(first)..recording.count_before(last)];

        let (saved, later) = recording.trace.split_at(end as usize);
        let machine = shape.record(saved);
        let places = machine.regions.iter().flat_map(|at| at.address..at.address + at.size as u64);
        let places = places.cycle().skip(saved.len());
        let writes = places.zip(later.iter().copied().cycle()).take(half).collect();
        Self { spared: spared.iter().copied().map(Some).collect(), case, machine, writes }
    }

    /// Reads the ring by copying through `memory`, and checks the newer half.
    fn assert_spared(&self, consumer: Consumer, memory: impl ReadMemory) {
        let mut trace = OutputTrace::windowed(&self.machine.state, Wrap::Yes, memory, [0; 64]);
        let (config, mut code) = (self.case.config(), code(&self.case.program));
        let History(found) = consumer.history(&config, &mut trace, &mut code);
        let count = if consumer == Consumer::Tail(300) { 100 } else { self.spared.len() };
        let end = |all: &[Option<u64>]| all[all.len().saturating_sub(count)..].to_vec();
        assert_same(&end(&found), &end(&self.spared), consumer);
    }
}

#[test]
fn a_processor_that_is_still_writing_costs_only_what_it_overwrites() {
    for seed in seeds(12) {
        let overrun = Overrun::new(seed);
        for (consumer, pace) in
            CONSUMERS.into_iter().flat_map(|it| [3, 50, 90].map(|pace| (it, pace)))
        {
            let (mut memory, mut writes) = (overrun.machine.memory.clone(), overrun.writes.iter());
            overrun.assert_spared(consumer, |address, into: &mut [u8]| {
                writes.by_ref().take(pace).for_each(|&(at, byte)| memory.write(at, &[byte]));
                (&memory).read(address, into)
            });
        }
    }
}

#[test]
fn a_thread_that_is_still_writing_costs_only_what_it_overwrites() {
    for seed in seeds(3) {
        let overrun = Overrun::new(seed);
        let share = |(page, bytes): (&u64, &Vec<u8>)| {
            (*page, Vec::from_iter(bytes.iter().copied().map(AtomicU8::new)))
        };
        let pages: HashMap<_, _> = overrun.machine.memory.pages.iter().map(share).collect();
        let from = |at: u64| &pages[&(at & !(PAGE as u64 - 1))][at as usize % PAGE..];
        let written = AtomicUsize::new(0);
        let read = || {
            for consumer in CONSUMERS {
                // A round counts if the writer ran in between two of its reads.
                let mut raced = 0;
                while raced < 5 {
                    let (mut first, mut last) = (None, None);
                    overrun.assert_spared(consumer, |address, into: &mut [u8]| {
                        last = Some(written.load(Relaxed));
                        first = first.or(last);
                        into.iter_mut()
                            .zip(from(address))
                            .for_each(|(to, it)| *to = it.load(Relaxed));
                        true
                    });
                    raced += u32::from(first != last);
                }
            }
        };
        thread::scope(|scope| {
            let reader = scope.spawn(read);
            // Each lap puts the same trace one byte further on.
            let mut values = overrun.writes.iter().skip(1).map(|(_, value)| *value).cycle();
            while !reader.is_finished() {
                for ((at, _), value) in overrun.writes.iter().zip(&mut values) {
                    from(*at)[0].store(value, Relaxed);
                    written.fetch_add(1, Relaxed);
                }
            }
        });
    }
}

/// Checks what is left to promise when no byte can be trusted: an end, and no flow outside the code.
fn assert_survives(consumer: Consumer, case: &Case, trace: &mut dyn Trace, code: &mut dyn Code) {
    let History(found) = consumer.history(&case.config(), trace, code);
    let program = &case.program;
    let is_code =
        |ip| program.spaces.iter().any(|cr3| !program.bytes_at(Some(*cr3), ip).is_empty());
    assert_eq!(found.into_iter().flatten().find(|ip| !is_code(*ip)), None, "{consumer:?}");
}

#[test]
fn trace_tables_and_code_that_differ_at_each_read_are_survived() {
    for seed in seeds(60) {
        let (case, rng) = (case(seed, 6000), RefCell::new(Rng::with_seed(seed)));
        let machine = Shape::Ring(vec![vec![PAGE], vec![PAGE; 2]]).record(&case.recording.trace);
        let odds = 2 << (seed % 5);
        let garble = |bytes: &mut [u8]| {
            let rng = &mut rng.borrow_mut();
            if rng.u32(..odds) == 0 && !bytes.is_empty() {
                bytes[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
            }
        };
        for consumer in CONSUMERS {
            let memory = |address, into: &mut [u8]| {
                let read = (&machine.memory).read(address, into);
                garble(into);
                read
            };
            let mut intact = code(&case.program);
            let mut code = Callback::new(|space: &AddressSpace, address, into: &mut [u8]| {
                let count = intact.read(space, address, into);
                garble(&mut into[..count]);
                count
            });
            let mut trace = OutputTrace::windowed(&machine.state, Wrap::Unknown, memory, [0; 256]);
            assert_survives(consumer, &case, &mut trace, &mut code);
        }
    }
}

/// A trace that now and then gives any answer to any call, whatever it said before.
struct Fickle<'a> {
    bytes: &'a [u8],
    segment: &'a [u8],
    rng: RefCell<Rng>,
    odds: u32,
}

impl Fickle<'_> {
    /// `truth`, or at times any offset.
    fn tell(&self, truth: usize) -> usize {
        let rng = &mut self.rng.borrow_mut();
        if rng.u32(..self.odds) == 0 { rng.usize(..=self.bytes.len()) } else { truth }
    }
}

impl Trace for Fickle<'_> {
    fn size(&mut self) -> Poll<u64> {
        Poll::Ready(self.tell(self.bytes.len()) as u64)
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        self.bytes.seek(offset)?;
        let (start, fault) = (offset as usize & !63, Fault::Unreadable { address: 0 });
        let rest = &self.bytes[self.tell(start)..];
        self.segment = &rest[..self.tell(64).min(rest.len())];
        match self.tell(0) % 8 {
            1 | 2 => Err(Stall::Busy),
            3 | 4 => Err(Stall::Lost { fault, resume: self.tell(start) as u64 }),
            5 => Err(Stall::Lost { fault, resume: u64::MAX }),
            6 => Err(Stall::End(Ending::Complete)),
            7 => Ok(u64::MAX),
            _ => Ok(self.tell(start) as u64),
        }
    }

    fn segment(&self) -> &[u8] {
        self.segment.get(self.tell(0) % 80..).unwrap_or_default()
    }

    fn wrapped(&self) -> bool {
        self.tell(0) != 0
    }
}

#[test]
fn a_trace_that_breaks_its_contract_is_survived() {
    for seed in seeds(200) {
        let case = case(seed, 2000);
        for consumer in CONSUMERS {
            let (bytes, rng) = (&case.recording.trace[..], Rng::with_seed(seed).into());
            let mut trace = Fickle { bytes, segment: &[], rng, odds: 4 << (seed % 8) };
            assert_survives(consumer, &case, &mut trace, &mut code(&case.program));
        }
    }
}
