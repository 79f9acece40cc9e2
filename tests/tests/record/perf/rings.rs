//! Reading the rings, which here lie in a file that the test writes as the kernel would.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use ptrail::cpu::WallClock;
use ptrail::view::{Switch, Thread};
use ptrail_tools::record::perf::{Aux, Buffer, Change, News, RECORD_RING};

const PAGE: u64 = 4096;
const RECORDS: u64 = RECORD_RING as u64;
const DATA_HEAD: u64 = 1024;
const DATA_TAIL: u64 = 1032;
const AUX_HEAD: u64 = 1056;
const AUX_TAIL: u64 = 1064;
const AUX_OFFSET: u64 = 1072;
const AUX_SIZE: u64 = 1080;
const THREAD: Thread = Thread { pid: 5, tid: 6 };

struct Kernel(File);

impl Kernel {
    /// The ring of records is about to wrap.
    fn new(aux: Aux, is_bts: bool) -> (Self, Buffer) {
        let kernel = Self(tempfile::tempfile().unwrap());
        kernel.0.set_len(2 * PAGE + RECORDS).unwrap();
        kernel.set(DATA_HEAD, 3 * RECORDS - 16);
        kernel.set(DATA_TAIL, 3 * RECORDS - 16);
        let buffer = Buffer::map(kernel.0.as_fd(), aux, is_bts).unwrap();
        assert_eq!([AUX_OFFSET, AUX_SIZE].map(|word| kernel.get(word)), [PAGE + RECORDS, PAGE]);
        (kernel, buffer)
    }

    fn get(&self, offset: u64) -> u64 {
        let mut word = [0; 8];
        self.0.read_exact_at(&mut word, offset).unwrap();
        u64::from_le_bytes(word)
    }

    fn set(&self, offset: u64, word: u64) {
        self.0.write_all_at(&word.to_le_bytes(), offset).unwrap();
    }

    /// A record of [`THREAD`].
    fn record(&self, kind: u64, misc: u64, body: &[u64], time: u64) {
        let header = kind | misc << 32 | (24 + 8 * body.len() as u64) << 48;
        for &word in [header].iter().chain(body).chain(&[ids(THREAD), time]) {
            let head = self.get(DATA_HEAD);
            self.set(PAGE + head % RECORDS, word);
            self.set(DATA_HEAD, head + 8);
        }
    }

    fn trace(&self, start: u64, size: u64) -> Vec<u8> {
        let bytes: Vec<_> = (start..start + size).map(|at| (at % 251) as u8 + 1).collect();
        for (at, &byte) in (start..).zip(&bytes) {
            self.0.write_all_at(&[byte], PAGE + RECORDS + at % PAGE).unwrap();
        }
        bytes
    }

    fn stream(&self, start: u64, size: u64, flags: u64) -> Vec<u8> {
        let bytes = self.trace(start, size);
        self.record(11, 0, &[start, size, flags], 0);
        bytes
    }
}

fn ids(thread: Thread) -> u64 {
    u64::from(thread.tid) << 32 | u64::from(thread.pid)
}

fn pieces(buffer: &Buffer) -> Vec<Option<Vec<u8>>> {
    buffer.trace.iter().map(|(_, bytes)| bytes.ok().map(<[u8]>::to_vec)).collect()
}

#[test]
fn a_stream_is_joined_round_the_ring_and_broken_where_it_was_full() {
    let (kernel, mut buffer) = Kernel::new(Aux::Streaming(4096), false);
    let mut drain = || buffer.drain(&mut Vec::new());
    let first = kernel.stream(0, 3000, 0);
    assert_eq!((drain(), kernel.get(AUX_TAIL)), (false, 3000));
    let second = [kernel.stream(3000, 2000, 0), kernel.stream(5000, 2096, 1)].concat();
    assert_eq!((drain(), drain(), kernel.get(AUX_TAIL)), (true, false, 7096));
    let third = kernel.stream(7096, 4096, 0);
    kernel.record(2, 0, &[99, 3], 0);
    assert_eq!((drain(), kernel.get(DATA_TAIL)), (true, kernel.get(DATA_HEAD)));
    assert_eq!(pieces(&buffer), [Some([first, second].concat()), None, Some(third), None]);
    assert_eq!((buffer.truncations, buffer.lost_records), (1, 3));
}

#[test]
fn trace_whose_record_had_no_room_is_a_hole_and_blocks_nothing() {
    let (kernel, mut buffer) = Kernel::new(Aux::Streaming(4096), false);
    let first = kernel.stream(0, 100, 0);
    (0..(RECORDS - 48) / 32).for_each(|_| kernel.record(77, 0, &[0], 0));
    kernel.set(AUX_HEAD, 4096);
    assert!(buffer.drain(&mut Vec::new()));
    assert_eq!((pieces(&buffer), kernel.get(AUX_TAIL)), (vec![Some(first), None], 4096));
}

#[test]
fn the_room_that_bts_skips_is_left_out() {
    let (kernel, mut buffer) = Kernel::new(Aux::Streaming(4096), true);
    let first = kernel.stream(0, 4080, 0);
    buffer.drain(&mut Vec::new());
    let second = kernel.stream(4096, 48, 0);
    buffer.drain(&mut Vec::new());
    assert_eq!(pieces(&buffer), [Some([first, second].concat())]);
}

#[test]
fn a_snapshot_has_the_newest_bytes_in_order() {
    let held = |buffer: &mut Buffer| {
        buffer.take_snapshot();
        (pieces(buffer).into_iter().flat_map(Option::unwrap).collect(), buffer.trace.wrapped)
    };
    let (kernel, mut buffer) = Kernel::new(Aux::Snapshot(4096), false);
    for size in [0, 1000, 4096, 10_000] {
        let bytes = kernel.trace(0, size);
        kernel.set(AUX_HEAD, size % PAGE);
        let newest = bytes[bytes.len().saturating_sub(4096)..].to_vec();
        assert_eq!(held(&mut buffer), (newest, size >= 4096));
    }

    // The driver of BTS uses whole records, and adds the ring's size to the position.
    let (kernel, mut buffer) = Kernel::new(Aux::Snapshot(4096), true);
    kernel.set(AUX_HEAD, PAGE + 48);
    let first = kernel.trace(0, 48);
    assert_eq!(held(&mut buffer), (first.clone(), false));
    let rest = kernel.trace(48, 4080 - 48);
    assert_eq!(held(&mut buffer), ([rest, first].concat(), true));
}

#[test]
fn records_tell_of_code_names_and_switches() {
    let (kernel, mut buffer) = Kernel::new(Aux::Streaming(4096), false);
    let (other, text) = (Thread { pid: 8, tid: 9 }, u64::from_le_bytes);
    kernel.record(
        10,
        2,
        &[ids(THREAD), 0x1000, 0x2000, 0x3000, 1, 2, 3, 5, text(*b"/bin/sh\0")],
        1,
    );
    kernel.record(3, 1 << 13, &[ids(other), text(*b"sh\0\0\0\0\0\0")], 2);
    kernel.record(77, 0, &[1, 2, 3], 3);
    kernel.record(12, 0, &[ids(THREAD)], 10);
    kernel.record(15, 1 << 13, &[0], 20);
    kernel.record(15, 0, &[0], 30);
    kernel.record(15, 1 << 13, &[ids(other)], 40);
    let mut news = Vec::new();
    assert!(!buffer.drain(&mut news));

    let mapped = Change::Mapped {
        addresses: 0x1000..0x3000,
        file_offset: 0x3000,
        path: "/bin/sh".into(),
        inode: 2,
    };
    let named = Change::Named { name: "sh".into(), by_exec: true };
    let expected = [(THREAD, 1, mapped), (other, 2, named)];
    assert_eq!(news, expected.map(|(thread, time, change)| News { thread, time, change }));
    let expected = [(10, Some(THREAD)), (20, None), (30, Some(THREAD)), (40, Some(other))];
    assert_eq!(buffer.switches, expected.map(|(time, thread)| Switch { time, thread }));

    // One that is too short for its kind is counted as lost.
    kernel.record(10, 2, &[ids(THREAD)], 50);
    assert!(buffer.drain(&mut news) && buffer.lost_records == 1);
}

#[test]
fn the_clock_is_taken_only_if_the_kernel_vouches_for_it() {
    let (kernel, buffer) = Kernel::new(Aux::Snapshot(4096), false);
    kernel.0.write_all_at(&31_u16.to_le_bytes(), 50).unwrap();
    kernel.0.write_all_at(&0xf000_0001_u32.to_le_bytes(), 52).unwrap();
    kernel.set(64, u64::MAX - 5);
    kernel.set(40, 0b0_1111);
    assert_eq!(buffer.wall_clock(), None);
    kernel.set(40, 0b1_1111);
    assert_eq!(buffer.wall_clock(), Some(WallClock::new(31, 0xf000_0001, u64::MAX - 5)));
}
