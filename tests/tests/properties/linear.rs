//! Work grows in proportion to the trace, whatever that holds. It is counted, and never timed.

use std::cell::Cell;
use std::task::{Poll, ready};

use fastrand::Rng;
use ptrail::buffer::{OutputTrace, ReadMemory, Trace};
use ptrail::cpu::{AddressSpace, Errata};
use ptrail::flow::{Config, Decoder};
use ptrail::image::{Callback, Code, Patch, Patched, Section, Sections};
use ptrail::packet::{self, Ip, IpForm, Packet, Packet::*};
use ptrail::view::{Calls, Frame, Record, Tail, TailOptions};
use ptrail::{Budget, event};
use ptrail_tests::encode;
use ptrail_tests::memory::{PAGE, Recording, Shape};

use crate::consumers::{self, History, metered};
use crate::harness::ROOMY;

/// `jmp .`, `jz .`, `call rax`, `ret`, and a call of itself.
const CODE: [u8; 12] = [0xeb, 0xfe, 0x74, 0xfe, 0xff, 0xd0, 0xc3, 0xe8, 0xfb, 0xff, 0xff, 0xff];
const SPIN: u64 = 0x1000;
const BRANCH: u64 = 0x1002;
const CALL: u64 = 0x1004;
const RETURN: u64 = 0x1006;
const RECURSION: u64 = 0x1007;
/// Where a loop of direct jumps is.
const JUMPS: u64 = 0x10_0000;
const TAKEN: Packet = Tnt({
    let mut tnt = packet::Tnt::EMPTY;
    tnt.push(true);
    tnt
});

type Layer = fn(&mut dyn Trace, &mut dyn Code) -> u64;

/// Each reads a whole trace, and gives the budget that took.
const LAYERS: [(&str, Layer); 6] = [
    ("packets", |trace, _| {
        let mut decoder = packet::Decoder::new(trace, Errata::empty());
        drain(|budget| decoder.poll_next(budget))
    }),
    ("events", |trace, _| {
        let mut decoder = event::Decoder::new(trace, &event::Config::DEFAULT);
        drain(|budget| decoder.poll_next(budget))
    }),
    ("blocks", |trace, code| {
        consumers::blocks(&Config::DEFAULT, trace, code, &mut History::default())
    }),
    ("the tail", |trace, code| {
        // The search for a fault that is not there goes all the way back.
        let options = TailOptions { fault: Some(1), limit: u64::MAX, ..TailOptions::DEFAULT };
        let storage = &mut [Record::BLANK; 8];
        consumers::tail(&Config::DEFAULT, trace, code, &mut Tail::new(storage, &options))
    }),
    ("calls", |trace, code| {
        let (mut arena, mut frames) = (Box::new_uninit_slice(ROOMY), [Frame::BLANK; 64]);
        let mut decoder = Decoder::init(&mut arena, &Config::DEFAULT, trace, code).unwrap();
        metered(|budget| Calls::new(&mut frames, None).poll(&mut decoder, budget, &mut |_| {})).1
    }),
    ("the exporter", |trace, code| consumers::export(&Config::DEFAULT, trace, code).1),
];

fn drain<T>(mut next: impl FnMut(&mut Budget) -> Poll<Option<T>>) -> u64 {
    let all = |budget: &mut Budget| {
        while ready!(next(budget)).is_some() {}
        Poll::Ready(())
    };
    metered(all).1
}

fn at(address: u64) -> Ip {
    Ip::new(IpForm::Full, address)
}

/// A PSB+ at `ip`, and then `body`.
fn from(ip: u64, body: &[Packet]) -> Vec<u8> {
    let mode = ModeExec { long: true, default_32: false, interrupts: false };
    [encode(&[Psb, mode, Fup(at(ip)), PsbEnd]), encode(body)].concat()
}

/// `start`, and then as many parts as fill `size` bytes, in a chain with a table for each page.
fn filled(size: usize, start: &[u8], part: impl FnMut(u64) -> Vec<u8>) -> Recording {
    let bytes = start.iter().copied().chain((0..).flat_map(part));
    Shape::Ring(vec![vec![PAGE]; size / PAGE]).record(&Vec::from_iter(bytes.take(size - 1)))
}

/// The budget spent and the reads made, with a loop of so many `jumps` in the code.
fn work(layer: Layer, machine: &Recording, jumps: usize) -> [u64; 2] {
    let back = (-2 * jumps as i32 - 5).to_le_bytes();
    let ring = [&[0xeb, 0].repeat(jumps)[..], &[0xe9], &back].concat();
    let sections = [Section::new(SPIN, &CODE), Section::new(JUMPS, &ring)];
    let patch = |time: u64| Patch::split(time << 20, BRANCH, &[0x74], &[0x74]).unwrap();
    let patches = Vec::from_iter((1..4).flat_map(patch));

    let reads = Cell::new(0);
    let code = Callback::new(|space: &AddressSpace, address, into: &mut [u8]| {
        reads.set(reads.get() + 1);
        Sections::new(&sections).read(space, address, into)
    });
    let memory = |address, into: &mut [u8]| {
        reads.set(reads.get() + 1);
        (&machine.memory).read(address, into)
    };
    let mut trace = OutputTrace::windowed(&machine.state, machine.wrap, memory, [0; 256]);
    [layer(&mut trace, &mut Patched::new(code, &patches).unwrap()), reads.get()]
}

/// Checks the work for a size and for 16 times that. Quadratic work would grow 256 times. The tail
/// doubles its reach, so its work may grow twice as much as its input.
#[track_caller]
fn assert_linear(mut input: impl FnMut(usize) -> (Recording, usize)) {
    let inputs = [input(2 * PAGE), input(32 * PAGE)];
    for (name, layer) in LAYERS {
        let [small, large] = inputs.each_ref().map(|(machine, jumps)| work(layer, machine, *jumps));
        let is_linear = small.iter().zip(large).all(|(small, large)| large <= 40 * small);
        assert!(is_linear, "{name}: budget and reads grow from {small:?} to {large:?}");
    }
}

#[track_caller]
fn assert_linear_in(start: &[u8], part: impl Fn(u64) -> Vec<u8>) {
    assert_linear(|size| (filled(size, start, &part), 20));
}

#[test]
fn padding_takes_linear_work() {
    assert_linear_in(&[], |_| vec![0]);
    assert_linear_in(&from(BRANCH, &[]), |_| vec![0]);
    assert_linear_in(&encode(&[Psb]), |_| vec![0]);
}

#[test]
fn psbs_take_linear_work() {
    assert_linear_in(&[], |_| encode(&[Psb]));
    assert_linear_in(&encode(&[Psb, PsbEnd]), |_| encode(&[Psb]));
    assert_linear_in(&[], |_| encode(&[Psb, Pad]));
    assert_linear_in(&[], |_| encode(&[Psb, PsbEnd]));
    assert_linear_in(&[], |_| from(BRANCH, &[]));
    // Just too short to be one.
    assert_linear_in(&[], |_| [&encode(&[Psb])[1..], &[0]].concat());
}

#[test]
fn endless_loops_of_direct_jumps_take_linear_work() {
    for ip in [SPIN, RECURSION, JUMPS] {
        assert_linear_in(&from(ip, &[]), |_| encode(&[TAKEN]));
        assert_linear_in(&[], |_| from(ip, &[TAKEN]));
    }
    assert_linear_in(&from(SPIN, &[]), |_| encode(&[Fup(at(CALL)), Tip(at(SPIN))]));
    assert_linear(|jumps| (filled(PAGE, &from(JUMPS, &[TAKEN]), |_| vec![0]), jumps));
}

#[test]
fn errors_take_linear_work() {
    assert_linear_in(&[], |_| encode(&[TAKEN]));
    assert_linear_in(&from(BRANCH, &[]), |_| encode(&[Ovf]));
    assert_linear_in(&from(BRANCH, &[]), |_| vec![0xff]);
    assert_linear_in(&from(BRANCH, &[]), |index| encode(&[TipPge(at(index)), TAKEN]));
    assert_linear_in(&[], |_| [from(BRANCH, &[TAKEN]), vec![0x02, 0x02]].concat());
    assert_linear_in(&[], |index| {
        let rng = &mut Rng::with_seed(index);
        [from(BRANCH, &[]), Vec::from_iter((0..40).map(|_| rng.u8(..)))].concat()
    });
}

#[test]
fn unreadable_pages_take_linear_work() {
    for spared in [2, usize::MAX] {
        assert_linear(|size| {
            let mut machine = filled(size, &[], |_| from(BRANCH, &[TAKEN; 100]));
            for (_, lost) in (0..).zip(&machine.regions).filter(|(index, _)| index % spared != 0) {
                machine.memory.pages.remove(&lost.address);
            }
            (machine, 1)
        });
    }
}

#[test]
fn calls_and_returns_that_never_match_take_linear_work() {
    assert_linear_in(&from(CALL, &[]), |_| encode(&[Tip(at(CALL))]));
    assert_linear_in(&from(RETURN, &[]), |_| encode(&[Tip(at(RETURN))]));
    assert_linear_in(&from(SPIN, &[]), |_| encode(&[Fup(at(SPIN)), Tip(at(SPIN))]));
}

#[test]
fn ever_new_address_spaces_and_a_clock_that_swings_over_patches_take_linear_work() {
    let switch = |cr3| [Fup(at(BRANCH)), Pip { cr3, non_root: false }, Tip(at(BRANCH)), TAKEN];
    assert_linear_in(&from(BRANCH, &[]), |index| encode(&switch(index << 12)));
    assert_linear_in(&from(BRANCH, &[]), |index| encode(&[Tsc((index % 2) << 30), TAKEN]));
}
