//! Every kind of input gives the flat bytes, survives damage, and costs what it should.

mod cost;
mod damage;
mod intact;
mod overlap;

use std::task::Poll;

use fastrand::Rng;
use ptrail::buffer::{Ending, Fault, Stall, Trace};
use ptrail_tests::memory::PAGE;

/// More "busy" answers in a row than any trace here has reason to give.
const PATIENCE: usize = 1 << 20;

fn size(trace: &mut impl Trace) -> u64 {
    let ready = |_| if let Poll::Ready(size) = trace.size() { Some(size) } else { None };
    (0..PATIENCE).find_map(ready).expect("busy for ever")
}

/// Seeks until there is an answer, and checks that answer against the contract of `Trace`.
fn seek(trace: &mut impl Trace, offset: u64) -> Result<u64, Stall> {
    let mut answers = (0..PATIENCE).map(|_| trace.seek(offset));
    let answer = answers.find(|answer| *answer != Err(Stall::Busy)).expect("busy for ever");
    let (size, length) = (size(trace), trace.segment().len() as u64);
    match answer {
        Ok(start) => assert!(start <= offset && offset < start + length && start + length <= size),
        Err(Stall::Lost { resume, .. }) => assert!(offset < resume && resume <= size),
        Err(_) => assert!(offset >= size),
    }
    answer
}

/// All of a trace: runs of bytes, with a fault between each and the next.
struct Contents {
    runs: Vec<Vec<u8>>,
    faults: Vec<Fault>,
    ending: Ending,
}

fn read(trace: &mut impl Trace) -> Contents {
    let (mut runs, mut faults, mut offset) = (vec![Vec::new()], Vec::new(), 0);
    loop {
        match seek(trace, offset) {
            Ok(start) => {
                let bytes = &trace.segment()[(offset - start) as usize..];
                runs.last_mut().unwrap().extend_from_slice(bytes);
                offset += bytes.len() as u64;
            }
            Err(Stall::Lost { fault, resume }) => {
                runs.push(Vec::new());
                faults.push(fault);
                offset = resume;
            }
            Err(Stall::End(ending)) => return Contents { runs, faults, ending },
            Err(Stall::Busy) => unreachable!(),
        }
    }
}

/// Runs `test` on each seed. A failure shows the seed as the last line of the output.
fn seeded(count: u64, test: impl Fn(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        test(&mut Rng::with_seed(seed));
    }
}

/// Random bytes, none of them zero.
fn stream(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes.iter().map(|byte| *byte.max(&1)).collect()
}

fn tables(rng: &mut Rng) -> Vec<Vec<usize>> {
    let table = |rng: &mut Rng| (0..rng.u8(1..6)).map(|_| PAGE << (rng.u8(..8) / 3)).collect();
    (0..rng.u8(1..6)).map(|_| table(rng)).collect()
}

/// A length of up to three laps, often at a page boundary or next to one.
fn length(rng: &mut Rng, capacity: usize) -> usize {
    let length = rng.usize(..3 * capacity);
    if rng.bool() { length } else { (length / PAGE * PAGE + rng.usize(..3)).saturating_sub(1) }
}
