//! Driving a decoder: its memory, its position, its budget and its input.

use std::mem::MaybeUninit;
use std::task::Poll;

use ptrail::Budget;
use ptrail::buffer::{Ending, Ring, Wrap};
use ptrail::flow::ArenaTooSmall;
use ptrail::packet::SyncTo;

use crate::harness::*;

const CODE: [Section; 1] = [Section::new(0x1000, &[NOP; 8])];

/// A PSB+ and then one instruction at `ip`.
fn stretch(ip: u64) -> Vec<u8> {
    from(ip, &[Fup(at(ip + 1)), OFF])
}

#[test]
fn the_arena_may_have_any_alignment_and_comes_back_whole() {
    let (mut memory, trace) = (vec![MaybeUninit::uninit(); MIN_ARENA + 64], stretch(0x1000));
    let init = |arena| Decoder::init(arena, &Config::DEFAULT, &trace[..], Sections::new(&CODE));
    let mut short = vec![MaybeUninit::uninit(); MIN_ARENA - 1];
    assert_eq!(init(&mut short).err(), Some(ArenaTooSmall));
    for start in 0..64 {
        let arena = &mut memory[start..][..MIN_ARENA];
        let given = arena.as_ptr_range();
        let mut decoder =
            Decoder::init(arena, &Config::DEFAULT, &trace[..], Sections::new(&CODE)).unwrap();
        assert_eq!(History::of(&mut decoder).whole(), [0x1000]);
        assert_eq!(decoder.deinit().as_ptr_range(), given);
    }
}

#[test]
fn syncing_goes_forwards_backwards_and_to_an_offset() {
    let trace = [stretch(0x1000), vec![0; 2000], stretch(0x1002), stretch(0x1004)].concat();
    let size = stretch(0).len() as u64;
    let [first, second, third] = [0, size + 2000, 2 * size + 2000].map(Some);
    let mut arena = Box::new_uninit_slice(MIN_ARENA);
    let mut decoder =
        Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&CODE)).unwrap();
    use SyncTo::{Next, Offset, Previous};
    for (to, expected) in [
        (Previous, third),
        (Previous, second),
        (Previous, first),
        (Previous, None),
        (Next, second),
        (Next, third),
        (Next, None),
        (Offset(1), None),
        (Offset(1 << 40), None),
        (Offset(size + 2000), second),
    ] {
        let found = loop {
            if let Poll::Ready(found) = decoder.sync(to, &mut Budget(1)) {
                break found;
            }
        };
        assert_eq!(found, expected, "{to:?}");
    }
    assert_eq!(Some(decoder.offset()), second);
    assert_eq!(History::of(&mut decoder).proven, [0x1002, 0x1004]);
}

#[test]
fn the_budget_covers_padding_and_the_search_for_a_psb() {
    let padded = [stretch(0x1000), vec![0; 1 << 20]].concat();
    for trace in [vec![0; 1 << 20], vec![6; 1 << 20], [0x02, 0x82].repeat(1 << 19), padded] {
        let mut arena = Box::new_uninit_slice(MIN_ARENA);
        let mut decoder =
            Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&CODE)).unwrap();
        let mut budget = Budget(1000);
        while let Poll::Ready(item) = decoder.poll_next(&mut budget) {
            assert!(item.is_some());
        }
        assert!(budget.is_spent() && decoder.offset() < 40_000);
    }
}

#[test]
fn a_piece_that_was_not_announced_starts_afresh() {
    let (first, second) = (from(0x1000, &[]), [vec![6; 3], stretch(0x1004)].concat());
    let mut arena = Box::new_uninit_slice(MIN_ARENA);
    let mut decoder =
        Decoder::init(&mut arena, &Config::DEFAULT, &first[..], Sections::new(&CODE)).unwrap();
    assert_eq!(History::of(&mut decoder).inferred.len(), 8);
    decoder.append(&second[..]);
    let history = History::of(&mut decoder);
    assert_eq!((history.gaps[0].offset, history.gaps[0].skipped), (first.len() as u64, 3));
    assert_eq!(history.proven, [0x1004]);
}

#[test]
fn pieces_that_cannot_join_up_have_a_gap_between_them() {
    let (first, second) = (from(0x1000, &[tnt("T")]), encode(&[tnt("TN"), OFF, Pad]));
    let code = [Section::new(0x1000, &[0x74, 0xfe, 0xcf])];
    let no_sync = unreadable(packet::Error::NoSync);
    for (ending, wrap, read_first, proven, reasons) in [
        (Ending::Complete, Wrap::No, true, 4, vec![]),
        (Ending::Complete, Wrap::Yes, true, 1, vec![unreadable(packet::Error::Overwritten)]),
        (Ending::Stopped, Wrap::No, true, 1, vec![Reason::OutputStopped, no_sync]),
        (Ending::Complete, Wrap::No, false, 0, vec![no_sync]),
    ] {
        let first = Ring::new(&first, first.len() - 1, Wrap::No).unwrap().with_ending(ending);
        let mut arena = Box::new_uninit_slice(MIN_ARENA);
        let mut decoder =
            Decoder::init(&mut arena, &Config::DEFAULT, first, Sections::new(&code)).unwrap();
        decoder.expect_more(true);
        let before = if read_first { History::of(&mut decoder) } else { History::default() };
        decoder.append(Ring::new(&second, second.len() - 1, wrap).unwrap());
        decoder.expect_more(false);
        let after = History::of(&mut decoder);
        assert_eq!([before.reasons(), after.reasons()].concat(), reasons);
        assert_eq!(before.proven.len() + after.proven.len(), proven);
    }
}
