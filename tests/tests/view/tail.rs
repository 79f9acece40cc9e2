//! The tail against a full decode.

use std::cell::Cell;
use std::task::Poll;

use ptrail::Budget;
use ptrail::buffer::{Ring, Stall, Trace, Wrap};
use ptrail::cpu::AddressSpace;
use ptrail::flow::Decoder;
use ptrail::image::{Callback, Code};
use ptrail::view::{Beginning, Record, Records, Site, Tail, TailOptions, Unit, What};
use ptrail_tests::generator::{Case, Recipe};
use ptrail_tests::memory::{self, Shape};
use ptrail_tracer::{Overflows, Style};

use crate::machine::{BASE, Cpu, Text, config, decoding};

const UNITS: [Unit; 3] = [Unit::Branches, Unit::Blocks, Unit::Instructions];
const UNFOLDED: TailOptions = TailOptions { fold: false, ..TailOptions::DEFAULT };

pub fn code(case: &Case) -> impl Code {
    Callback::new(|space: &AddressSpace, address, buffer: &mut [u8]| {
        std::io::Read::read(&mut case.program.bytes_at(space.cr3, address), buffer).unwrap()
    })
}

fn case(seed: u64) -> Case {
    let mut recipe = Recipe::new(seed);
    recipe.style.overflows =
        seed.is_multiple_of(4).then_some(Overflows { period: 700, steps: 9, skd010: false });
    recipe.build()
}

/// The tail, without what a stream of records does not tell.
fn tail<T: Trace, C: Code>(
    decoder: &mut Decoder<'_, T, C>,
    size: usize,
    options: &TailOptions<'_>,
    slice: u64,
) -> Vec<Record> {
    let mut storage = vec![Record::BLANK; size];
    let mut tail = Tail::new(&mut storage, options);
    while tail.poll(decoder, &mut Budget(slice)).is_pending() {
        assert_eq!(tail.records(), []);
    }
    let mut records = tail.records().to_vec();
    for record in &mut records {
        if let What::Interrupt { site, .. } = &mut record.what {
            *site = Site::Plain;
        }
    }
    records
}

fn check(case: &Case, trace: impl Trace, unit: Unit, sizes: &[usize], slice: u64) {
    decoding(&config(&case.recipe.style), trace, code(case), |decoder| {
        let all: Vec<_> = Records::new(decoder, unit, &[]).collect();
        for &size in sizes {
            let tail = tail(decoder, size, &TailOptions { unit, ..UNFOLDED }, slice);
            let (end, seed) = (&all[all.len().saturating_sub(size)..], case.recipe.seed);
            assert_eq!(tail.len(), end.len(), "seed {seed}, size {size}");
            for (got, wanted) in tail.iter().zip(end) {
                assert_eq!(got, wanted, "seed {seed}, size {size}");
            }
        }
    });
}

#[test]
fn it_is_the_end_of_a_full_decode_with_the_same_times() {
    for case in (0..150).map(case) {
        let unit = UNITS[case.recipe.seed as usize % 3];
        check(&case, &case.recording.trace[..], unit, &[0, 1, 2, 17, 256, 700, 5000], u64::MAX);
    }
}

#[test]
fn its_instructions_are_those_that_ran() {
    for case in (0..40).map(|seed| Recipe { stopped: false, ..Recipe::new(seed) }.build()) {
        let options = TailOptions { unit: Unit::Instructions, ..UNFOLDED };
        let (config, trace) = (config(&case.recipe.style), &case.recording.trace[..]);
        let records = decoding(&config, trace, code(&case), |d| tail(d, 300, &options, u64::MAX));
        let ips = records.iter().filter_map(|record| match record.what {
            What::Instruction { instruction, .. } => Some(instruction.ip),
            _ => None,
        });
        let (ips, truth) = (ips.collect::<Vec<_>>(), case.recording.addresses());
        assert!(truth.ends_with(&ips) && ips.is_empty() == truth.is_empty());
    }
}

#[test]
fn every_size_and_every_rotation_of_a_ring_give_that() {
    let style = Style { psb_period: 64, ..crate::machine::timed() };
    let case = Recipe { style, filtered: false, stopped: false, ..Recipe::new(1) }.build();
    let trace = &case.recording.trace;
    check(&case, &trace[..], Unit::Branches, &Vec::from_iter(0..400), u64::MAX);
    for rotation in 0..512 {
        let (bytes, position) = memory::ring(512, &[&vec![0; rotation], &trace[..]].concat());
        let ring = Ring::new(&bytes, position, Wrap::Yes).unwrap();
        check(&case, ring, Unit::Branches, &[1, 30, 1000], u64::MAX);
    }
    let chain = Shape::Ring(vec![vec![4096], vec![4096, 4096]]);
    for padding in (0..3 * 4096).step_by(389) {
        let recording = chain.record_after(padding + 3 * 4096, trace);
        check(&case, recording.windowed(64), Unit::Branches, &[256, 5000], u64::MAX);
    }
}

#[test]
fn any_slicing_of_the_budget_gives_that() {
    for (case, slice) in (0..24).map(case).zip([1, 17, 300].into_iter().cycle()) {
        check(&case, &case.recording.trace[..], Unit::Branches, &[40, 5000], slice);
    }
}

#[test]
fn a_damaged_or_cut_trace_keeps_its_gaps() {
    for mut case in (0..60).map(case) {
        let rng = &mut fastrand::Rng::with_seed(case.recipe.seed);
        let mut trace = std::mem::take(&mut case.recording.trace);
        trace.truncate(rng.usize(trace.len() / 2..=trace.len()));
        for _ in 0..trace.len() / 300 {
            let at = rng.usize(..trace.len());
            trace[at] = rng.u8(..);
        }
        decoding(&config(&case.recipe.style), &trace[..], code(&case), |decoder| {
            let gaps = |records: Vec<Record>| {
                Vec::from_iter(records.into_iter().filter(|r| matches!(r.what, What::Gap(_))))
            };
            let all = gaps(Records::new(decoder, Unit::Branches, &[]).collect());
            assert_eq!(gaps(tail(decoder, 20_000, &TailOptions::DEFAULT, u64::MAX)), all);
        });
    }
}

/// What folded records stand for.
fn unfold(records: &[Record]) -> Vec<What> {
    let (mut all, mut starts) = (Vec::new(), Vec::new());
    for (index, record) in records.iter().enumerate() {
        starts.push(all.len());
        match record.what {
            What::Repeat { records, times } => {
                let round = all[starts[index - records]..].to_vec();
                all.extend(round.repeat(times as usize - 1));
            }
            what => all.push(what),
        }
    }
    all
}

#[test]
fn folding_loses_nothing() {
    let mut folds = 0;
    for case in (0..90).map(case) {
        let (unit, trace) = (UNITS[case.recipe.seed as usize % 3], &case.recording.trace[..]);
        decoding(&config(&case.recipe.style), trace, code(&case), |decoder| {
            let all: Vec<_> = Records::new(decoder, unit, &[]).map(|record| record.what).collect();
            for size in [1, 3, 4, 9, 64, 5000] {
                let options = TailOptions { unit, ..TailOptions::DEFAULT };
                let records = tail(decoder, size, &options, u64::MAX);
                folds += records.iter().filter(|r| matches!(r.what, What::Repeat { .. })).count();
                let unfolded = unfold(&records);
                assert!(all.ends_with(&unfolded), "seed {}, size {size}", case.recipe.seed);
                assert_eq!(unfolded.is_empty(), all.is_empty());
                assert!(size < 5000 || unfolded == all);
            }
        });
    }
    assert!(folds > 100, "only {folds} loops");
}

/// Lends a trace in pieces of 64 bytes, and counts them.
struct Metered<'a> {
    bytes: &'a [u8],
    segment: &'a [u8],
    pieces: &'a Cell<usize>,
}

impl Trace for Metered<'_> {
    fn size(&mut self) -> Poll<u64> {
        self.bytes.size()
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        self.bytes.seek(offset)?;
        self.pieces.set(self.pieces.get() + 1);
        self.segment = self.bytes.chunks(64).nth(offset as usize / 64).unwrap();
        Ok(offset & !63)
    }

    fn segment(&self) -> &[u8] {
        self.segment
    }
}

/// How many pieces a tail reads of a trace with so many rounds of one loop.
fn cost(rounds: usize, options: &TailOptions<'_>) -> (usize, Beginning) {
    let (text, style) =
        (Text::new().jnz(BASE, BASE), Style { psb_period: 1024, ..Style::default() });
    let trace = Cpu::new(&text, style).go(&vec![BASE; rounds]).stop();
    let (pieces, mut storage) = (Cell::new(0), [Record::BLANK; 256]);
    let mut tail = Tail::new(&mut storage, options);
    let metered = Metered { bytes: &trace, segment: &[], pieces: &pieces };
    decoding(&config(&style), metered, &text, |decoder| _ = tail.finish(decoder));
    (pieces.get(), tail.beginning())
}

#[test]
fn the_work_is_constant_or_at_worst_linear() {
    let (short, long) = (50_000, 800_000);
    let (pieces, beginning) = cost(long, &UNFOLDED);
    assert!(pieces <= 2 * cost(short, &UNFOLDED).0 && beginning == Beginning::Full);

    // One loop folds into two records, so the search goes all the way.
    let (pieces, beginning) = cost(long, &TailOptions::DEFAULT);
    assert!(pieces <= 6 * long / 6 / 64 && beginning == Beginning::Trace, "{pieces}");

    let limited = TailOptions { limit: 4096, ..TailOptions::DEFAULT };
    assert!(matches!(cost(long, &limited), (..500, Beginning::Limit)));
}
