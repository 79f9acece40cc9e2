//! Compressed returns.

use std::ops::RangeInclusive;

use ptrail::cpu::AddressSpace;
use ptrail::flow::{Found, Item};
use ptrail::image::Code;

use crate::harness::*;

/// `call 0x1007; syscall;` and then `body` at 0x1007.
fn calling(body: &[u8]) -> Vec<u8> {
    [&[0xe8, 2, 0, 0, 0, 0x0f, 0x05], body].concat()
}

#[test]
fn a_call_to_the_next_instruction_is_not_returned_to() {
    let history = decode(&from(0x1000, &[tnt("T"), OFF]), &calling(&[0xe8, 0, 0, 0, 0, 0x58, RET]));
    assert_eq!(history.whole(), [0x1000, 0x1007, 0x100c, 0x100d, 0x1005]);
}

#[test]
fn a_call_that_is_passed_over_is_still_returned_to() {
    let (trace, code) = (from(0x1000, &[tnt("T"), OFF]), calling(&[NOP, RET]));
    let (mut arena, code) = (Box::new_uninit_slice(MIN_ARENA), [Section::new(0x1000, &code)]);
    let mut decoder =
        Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&code)).unwrap();
    decoder.find(|item| matches!(item, Item::Event(Event { kind: Kind::Mode(_), .. }))).unwrap();
    decoder.pass_over(2);
    assert_eq!(History::of(&mut decoder).whole(), [0x1008, 0x1005]);
}

#[test]
fn a_block_ends_where_its_span_does() {
    struct Apart<'a>(Sections<'a>);
    impl Code for Apart<'_> {
        fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
            self.0.read(space, address, buffer)
        }

        fn span(&self, address: u64) -> RangeInclusive<u64> {
            if address < 0x1007 { 0x1000..=0x1006 } else { 0x1007..=0x1fff }
        }
    }
    let (trace, code) = (from(0x1000, &[tnt("T"), OFF]), calling(&[NOP, RET]));
    let (mut arena, code) = (Box::new_uninit_slice(MIN_ARENA), [Section::new(0x1000, &code)]);
    let decoder =
        Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Apart(Sections::new(&code)));
    let blocks = decoder.unwrap().filter_map(|item| match item {
        Item::Block(block) => Some((block.ip, block.count)),
        _ => None,
    });
    assert_eq!(blocks.collect::<Vec<_>>(), [(0x1000, 1), (0x1007, 2), (0x1005, 1)]);
}

#[test]
fn the_next_flow_packet_tells_whether_a_return_is_compressed() {
    for packet in [tnt("T"), Tip(at(0x1005))] {
        let history = decode(&from(0x1000, &[Cyc(1), packet, OFF]), &calling(&[RET]));
        assert_eq!(history.whole(), [0x1000, 0x1007, 0x1005]);
    }
}

#[test]
fn a_return_that_is_not_taken_is_an_error_of_its_own() {
    let history = decode(&from(0x1000, &[Pad, tnt("N"), OFF]), &calling(&[RET]));
    let [gap] = history.gaps[..] else { panic!("{history:?}") };
    assert_eq!((gap.reason, gap.ip, gap.offset), (Reason::ReturnNotTaken, Some(0x1007), BODY + 1));
}

#[test]
fn no_return_is_compressed_across_a_psb() {
    let body = [Psb, MODE_64, Fup(at(0x1007)), PsbEnd, tnt("T"), OFF];
    assert_eq!(
        decode(&from(0x1000, &body), &calling(&[RET])).reasons(),
        [Reason::ReturnWithoutCall]
    );
}

#[test]
fn a_return_with_a_deferred_tip_is_an_error_unless_compression_is_off() {
    let code = calling(&[RET, 0x74, 0, 0xcf]);
    let trace = from(0x1000, &[tnt("T"), Tip(at(0x1008)), OFF]);
    // The return takes the bit, the system call the TIP, and nothing fits after that.
    let trace_on = from(0x1000, &[tnt("T"), Tip(at(0x1008)), Tip(at(0x1005)), OFF]);
    let found = |reason| matches!(reason, Reason::Mismatch { found: Found::Target(0x1005), .. });
    assert!(decode(&trace_on, &code).reasons().into_iter().any(found));

    let config = Config { return_compression: false, ..Config::DEFAULT };
    let history = decode_with(&config, &trace[..], &[Section::new(0x1000, &code)]);
    assert_eq!(history.whole(), [0x1000, 0x1007, 0x1008, 0x100a]);
}

#[test]
fn a_return_by_tip_pops_too_so_one_ring_serves_across_a_switch_of_stacks() {
    // A retpoline, or a switch of stacks: the inner return goes elsewhere.
    let code = calling(&[0xe8, 1, 0, 0, 0, 0xcc, RET, RET]);
    let history = decode(&from(0x1000, &[Tip(at(0x100e)), tnt("T"), OFF]), &code);
    assert_eq!(history.whole(), [0x1000, 0x1007, 0x100d, 0x100e, 0x1005]);
}

#[test]
fn calls_and_returns_through_untraced_code_keep_the_ring_right() {
    // A call out of the filter, which calls back to 0x100a and then returns.
    let code = calling(&[0xff, 0xd0, RET, RET]);
    let away = TipPgd(at(0x9000));
    let body = [away, TipPge(at(0x100a)), away, TipPge(at(0x1009)), tnt("T"), OFF];
    assert_eq!(
        decode(&from(0x1000, &body), &code).whole(),
        [0x1000, 0x1007, 0x100a, 0x1009, 0x1005]
    );
    // A call out of the filter, which jumps back in.
    let body = [away, TipPge(at(0x100a)), tnt("TT"), OFF];
    assert_eq!(
        decode(&from(0x1000, &body), &code).whole(),
        [0x1000, 0x1007, 0x100a, 0x1009, 0x1005]
    );
}

#[test]
fn a_return_in_a_narrower_mode_drops_the_upper_bits() {
    const HIGH: u64 = 0x7_0000_1000;
    let (high, low) = (calling(&[0xcb]), calling(&[RET]));
    let narrow = ModeExec { long: false, default_32: true, interrupts: false };
    let trace = from(HIGH, &[narrow, Tip(at(0x1007)), tnt("T"), OFF]);
    let sections = [Section::new(0x1000, &low), Section::new(HIGH, &high)];
    let history = decode_with(&Config::DEFAULT, &trace[..], &sections);
    assert_eq!(history.whole(), [HIGH, HIGH + 7, 0x1007, 0x1005]);
}

#[test]
fn a_traced_interrupt_of_untraced_code_keeps_the_ring_right() {
    let code = calling(&[0xff, 0xd0, RET, 0xcf]);
    let (away, handler) = (TipPgd(at(0x9000)), TipPge(at(0x100a)));
    for nested in [&[][..], &[Fup(at(0x100a)), OFF, handler]] {
        let body = [&[away, handler], nested, &[away, TipPge(at(0x1009)), tnt("T"), OFF]].concat();
        let history = decode(&from(0x1000, &body), &code);
        assert_eq!(history.whole(), [0x1000, 0x1007, 0x100a, 0x1009, 0x1005]);
    }
}

#[test]
fn an_interrupt_at_a_return_address_is_no_return_even_if_its_handler_is_partly_traced() {
    // `call rax; ret; iret`. The call goes out of the filter, and then to its own return address.
    let code = calling(&[0xff, 0xd0, RET, 0xcf]);
    let filtered = [TipPgd(at(0x9000)), TipPge(at(0x1009)), Tip(at(0x1000)), Tip(at(0x1009))];
    let interrupt = [Fup(at(0x1009)), OFF, TipPge(at(0x100a)), OFF, TipPge(at(0x1009))];
    let body = [&filtered[..], &interrupt, &[tnt("TT"), OFF]].concat();
    let history = decode(&from(0x1000, &body), &code);
    assert_eq!(history.whole()[5..], [0x100a, 0x1009, 0x1009, 0x1005]);
}
