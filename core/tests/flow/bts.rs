//! What single BTS records stand for.

use std::mem::MaybeUninit;

use ptrail::buffer::bts::{Bts, Layout};
use ptrail::cpu::{AddressRange, RangeUse};
use ptrail::event::Kind;
use ptrail::flow::{Config, Decoder, Item};
use ptrail::image::{Section, Sections};

const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// At 0x1000: `nop; je 0x1003; je 0x1000; call rax; syscall; jmp 0x1000; ret`.
const USER: &[u8] = b"\x90\x74\x00\x74\xfb\xff\xd0\x0f\x05\xeb\xf5\xc3";
/// At [`KERNEL`]: `nop; iretq`.
const HANDLER: &[u8] = b"\x90\x48\xcf";

/// The history in short. A block is its first and last address, `!` if it ends with a taken branch,
/// and `?` if it is inferred. A flush before each item must not change it, even right after a gap.
fn history_with(config: &Config, records: &[(u64, u64)]) -> String {
    let words = records.iter().flat_map(|&(from, to)| [from, to, 0]);
    let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    let code = [Section::new(0x1000, USER), Section::new(KERNEL, HANDLER)];
    let (mut arena, trace) =
        ([MaybeUninit::uninit(); 16 << 10], Bts::new(&bytes[..], Layout::Bits64));
    let mut decoder = Decoder::init(&mut arena, config, trace, Sections::new(&code)).unwrap();
    let items: Vec<_> = decoder.by_ref().collect();
    decoder.rewind();
    for item in &items {
        decoder.flush();
        assert_eq!(decoder.next().as_ref(), Some(item), "a flush changes the history");
    }
    let name = |address: u64| match address.checked_sub(KERNEL) {
        Some(offset) => format!("K{offset}"),
        None => format!("{address:x}"),
    };
    let words = items.into_iter().filter_map(|item| match item {
        Item::Block(block) => {
            let marks = "!".repeat(block.taken.into()) + &"?".repeat(block.inferred.into());
            Some(format!("{}-{}{marks}", name(block.ip), name(block.last_ip)))
        }
        Item::Event(event) => Some(match event.kind {
            Kind::Enabled { resumed: false } => format!("on@{}", name(event.ip?)),
            Kind::Enabled { resumed: true } => format!("resume@{}", name(event.ip?)),
            Kind::Disabled => "off".into(),
            Kind::AsyncDisabled { .. } => format!("off@{}", name(event.ip?)),
            Kind::AsyncBranch { to } => format!("interrupt@{}>{}", name(event.ip?), name(to?)),
            _ => return None,
        }),
        Item::Gap(gap) => Some(format!("[{}]", gap.reason)),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn history(records: &[(u64, u64)]) -> String {
    history_with(&Config::DEFAULT, records)
}

fn traced(first: u64, last: u64) -> Config {
    let mut config = Config::DEFAULT;
    config.filters.0[0] = AddressRange { purpose: RangeUse::Filter, first, last };
    config
}

#[test]
fn the_first_and_the_last_record_both_count() {
    assert_eq!(history(&[(0x1009, 0x1000)]), "1009-1009! 1000-1001?");
}

#[test]
fn a_branch_to_the_next_instruction_is_taken_only_with_a_record() {
    let (start, stop) = ((0, 0x1000), (0x1005, 0x100b));
    assert_eq!(history(&[start, stop]), "on@1000 1000-1001 1003-1003 1005-1005! 100b-100b?");
    assert_eq!(
        history(&[start, (0x1001, 0x1003), stop]),
        "on@1000 1000-1001! 1003-1003 1005-1005! 100b-100b?"
    );
}

#[test]
fn zeros_stand_for_the_start_and_the_end() {
    assert_eq!(
        history(&[(0, 0x1000), (0x1003, 0), (0, 0x1003), (0x1003, 0)]),
        "on@1000 1000-1001 off@1003 resume@1003 off@1003"
    );
    assert_eq!(history(&[(0, 0x1007), (0x1007, 0)]), "on@1007 1007-1007! off");
}

#[test]
fn a_call_through_null_is_no_end_and_its_fault_no_start() {
    assert_eq!(
        history(&[(0x1005, 0), (0, KERNEL), (KERNEL + 1, KERNEL)]),
        "1005-1005! interrupt@0>K0 K0-K1! K0-K1?"
    );
    assert_eq!(history(&[(0x1005, 0), (0, KERNEL)]), "1005-1005! off@0");
}

#[test]
fn a_branch_that_cannot_reach_the_target_was_interrupted() {
    let all = traced(0, u64::MAX);
    for at in [0x1003, 0x1005, 0x1009, 0x100b] {
        assert_eq!(
            history_with(&all, &[(0, at), (at, KERNEL), (KERNEL + 1, at), (at + 0x9000, 0)]),
            history_with(&all, &[(0, at), (at + 0x9000, 0)]).replacen(
                ' ',
                &format!(" interrupt@{at:x}>K0 K0-K1! "),
                1
            )
        );
    }
}

#[test]
fn a_kernel_without_records_is_not_followed_although_its_code_is_there() {
    let records = [(0, 0x1007), (0x1007, KERNEL), (KERNEL + 1, 0x1009)];
    for config in [Config::DEFAULT, traced(0, u64::MAX >> 1)] {
        assert_eq!(
            history_with(&config, &records),
            "on@1007 1007-1007! off resume@1009 1009-1009?"
        );
    }
    assert_eq!(history_with(&traced(KERNEL, u64::MAX), &records), "on@K0 K0-K1! off");
}

#[test]
fn a_system_call_that_is_gone_back_to_may_not_have_run() {
    assert_eq!(
        history(&[(0, 0x1007), (0x1007, KERNEL), (KERNEL + 1, 0x1007), (0x1007, KERNEL)]),
        "on@1007 1007-1007!? off on@1007 1007-1007! off"
    );
}

#[test]
fn no_instruction_is_shown_on_a_way_that_misses_the_next_record() {
    assert_eq!(
        history(&[(0, 0x1000), (0x1009, 0x1000), (0x1001, 0)]),
        "on@1000 [the code does not lead to the next record, at 0x1009] 1009-1009! 1000-1000 off@1001"
    );
}

#[test]
fn a_stay_in_missing_code_is_one_gap() {
    assert_eq!(
        history(&[
            (0x1005, 0x5000),
            (0x5010, 0x6000),
            (0x6000, 0x5020),
            (0x5030, 0x1007),
            (0x1007, 0)
        ]),
        "1005-1005! [no code at 0x5000] 1007-1007! off"
    );
}
