//! Executions from switch records, stale times, and the wall clock.

use ptrail::cpu::WallClock;
use ptrail::event::{Event, Kind, Place};
use ptrail::view::{Executions, Passage, Switch, Thread, anticipate};

const fn thread(tid: u32) -> Thread {
    Thread { pid: tid, tid }
}

fn executions(records: &[(u64, u32, bool)]) -> Executions<impl Iterator<Item = Passage>> {
    Executions::new(records.iter().map(|&(time, tid, out)| Passage {
        time,
        thread: thread(tid),
        out,
    }))
}

const IN: bool = false;
const OUT: bool = true;

/// Each way in which one record can follow another.
const RECORDS: [(u64, u32, bool); 8] = [
    (10, 1, OUT),
    (20, 2, IN),
    (30, 2, OUT),
    (40, 3, OUT),
    (50, 4, IN),
    (60, 5, OUT),
    (70, 6, IN),
    (80, 7, IN),
];

#[test]
fn unpaired_records_give_the_executions_of_lldb() {
    let found =
        executions(&RECORDS).map(|it| (it.thread.tid, it.start, it.has_start, it.end, it.has_end));
    let wanted = [
        (1, 0, false, 10, true),
        (2, 20, true, 30, true),
        (3, 31, false, 40, true),
        (4, 50, true, 59, false),
        (5, 51, false, 60, true),
        (6, 70, true, 79, false),
        (7, 80, true, u64::MAX, false),
    ];
    assert_eq!(found.collect::<Vec<_>>(), wanted);
    assert_eq!(executions(&[]).count(), 0);
}

#[test]
fn a_time_that_two_executions_claim_is_given_to_neither() {
    let switches: Vec<_> = executions(&RECORDS).switches().collect();
    assert!(switches.is_sorted_by_key(|switch| switch.time));
    let at = |time| Switch::at(&switches, time).0.map_or(0, |thread| thread.tid);
    let times = [0, 10, 11, 20, 30, 31, 41, 50, 55, 60, 61, 79, 80, u64::MAX];
    assert_eq!(times.map(at), [1, 1, 0, 2, 2, 3, 0, 4, 0, 5, 0, 6, 7, 7]);
}

#[test]
fn flow_at_a_stale_time_goes_to_the_thread_that_must_have_run_it() {
    let (on, off) = (Kind::Enabled { resumed: false }, Kind::Disabled);
    let sync = Kind::Sync { cut_short: false };
    let owner = |threads: [u32; 3], events: &[(Kind, u64)]| {
        let mut switches =
            [0, 1, 2].map(|at| Switch { time: at as u64 * 20, thread: Some(thread(threads[at])) });
        let event = |&(kind, time)| {
            let (ip, time) = (Some(0x1000), Some(time));
            Event { kind, ip, place: Place::Here, status: false, offset: 0, time }
        };
        anticipate(&mut switches, events.iter().map(event));
        Switch::at(&switches, 10).0.unwrap().tid
    };
    assert_eq!(owner([1, 2, 3], &[(on, 10), (sync, 50)]), 3);
    assert_eq!(owner([0, 2, 0], &[(on, 10), (off, 10), (on, 50)]), 2);
    // None of these is certain.
    assert_eq!(owner([0, 2, 3], &[(on, 10), (off, 10), (on, 50)]), 0);
    assert_eq!(owner([1, 2, 0], &[(on, 10), (off, 10), (on, 50)]), 1);
    assert_eq!(owner([1, 2, 3], &[(off, 10), (on, 10), (sync, 50)]), 1);
}

#[test]
fn the_wall_clock_converts_both_ways() {
    // That of LLDB's sample, whose zero is negative.
    let clock = WallClock::new(31, 1_076_264_588, 18_433_473_881_008_870_804);
    for tsc in (0..1000).map(|step| 40_450_075_477_755_094_u64 + step * 999_983) {
        let exact = (u128::from(tsc) * u128::from(clock.mult)) >> clock.shift;
        let time = clock.nanoseconds(tsc);
        assert_eq!(time, clock.zero.wrapping_add(exact as u64));
        assert!((tsc - 2..=tsc).contains(&clock.tsc(time)));
        let first = clock.first_tsc(time);
        assert!(clock.nanoseconds(first) == time && clock.nanoseconds(first - 1) < time);
    }
    let short = WallClock { cycles: 0x1_fff0, mask: 0xffff, ..WallClock::TICKS };
    assert_eq!(short.nanoseconds(0x10), 0x2_0010);
    for hostile in [WallClock::new(u16::MAX, u32::MAX, u64::MAX), WallClock::new(63, 0, 1)] {
        assert_eq!((hostile.nanoseconds(0), hostile.tsc(hostile.zero)), (hostile.zero, 0));
        hostile.first_tsc(hostile.nanoseconds(u64::MAX));
    }
}
