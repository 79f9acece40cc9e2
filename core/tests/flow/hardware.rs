//! What processors write, oddities included.

use ptrail::cpu::{AddressRange, RangeUse};
use ptrail::flow::CodeSegment;
use ptrail::packet::ItemSize;

use crate::harness::*;

#[test]
fn a_kernel_address_decodes_alike_in_every_form_that_can_express_it() {
    const START: u64 = 0xffff_ffff_c05f_803c;
    let code = [0xff, 0xe0, NOP, NOP];
    for form in IpForm::WITH_ADDRESS {
        let trace =
            from(START, &[Tip(Ip::new(form, START + 2)), Fup(Ip::new(form, START + 4)), OFF]);
        let history = decode_with(&Config::DEFAULT, &trace[..], &[Section::new(START, &code)]);
        assert_eq!(history.whole(), [START, START + 2, START + 3], "{form:?}");
    }
}

#[test]
fn a_disable_without_an_address_uses_up_the_outcomes_before_it() {
    let code = [0x74, 0, 0x74, 0, 0x0f, 0x05];
    let body = [TipPge(at(0x1000)), tnt("NN"), OFF, TipPge(at(0x1002)), tnt("T"), OFF];
    let history = decode(&[encode(&[Psb, MODE_64, PsbEnd]), encode(&body)].concat(), &code);
    assert_eq!(history.whole(), [0x1000, 0x1002, 0x1004, 0x1002, 0x1004]);
    assert_eq!(history.changes()[1], (Kind::Disabled, None));
}

#[test]
fn skl014_binds_a_bare_disable_to_the_call_that_leaves_the_filter() {
    let code = [0xe8, 1, 0, 0, 0, NOP, NOP, RET];
    let mut config = for_cpu("6/0x9e");
    config.filters.0[1] = AddressRange { purpose: RangeUse::Filter, first: 0x1000, last: 0x1005 };
    let history = decode_with(&config, &from(0x1000, &[OFF])[..], &[Section::new(0x1000, &code)]);
    assert_eq!(history.whole(), [0x1000]);
}

#[test]
fn goldmont_may_name_the_instruction_after_a_transfer() {
    let (code, trace) = ([NOP, 0xcd, 0x80], from(0x1000, &[Fup(at(0x1003)), OFF]));
    let history = decode_with(&for_cpu("6/0x5c"), &trace[..], &[Section::new(0x1000, &code)]);
    assert_eq!(history.whole(), [0x1000]);
    assert_eq!(history.changes(), [(Kind::AsyncDisabled { to: None }, Some(0x1001))]);
    assert!(matches!(decode(&trace, &code).reasons()[..], [Reason::Mismatch { .. }]));
}

#[test]
fn timing_packets_and_psbs_may_come_while_tracing_is_off() {
    let pause = [Tsc(1), Cyc(3), Psb, Tsc(9), Cbr(8), PsbEnd, Cyc(900), Pad].repeat(20);
    let body = [&[OFF], &pause[..], &[TipPge(at(0x1002)), Fup(at(0x1003)), OFF]].concat();
    assert_eq!(decode(&from(0x1000, &body), &[0x0f, 0x05, NOP]).whole(), [0x1000, 0x1002]);
}

#[test]
fn a_deferred_tip_decodes_like_one_that_is_not() {
    let code = [0x74, 0, 0xff, 0xe0, 0x74, 0, 0xff, 0xd0, 0x74, 0, 0x0f, 0x05];
    let (first, second) = (Tip(at(0x1004)), Tip(at(0x1008)));
    let flow = [0x1000, 0x1002, 0x1004, 0x1006, 0x1008, 0x100a];
    for body in [
        vec![tnt("N"), first, tnt("T"), second, tnt("N"), OFF],
        vec![tnt("NTN"), first, second, OFF],
        vec![tnt("NTN"), Cyc(1), Pad, first, Cbr(9), Mnt(1), second, OFF],
        [&[tnt("NTN")], &[Cbr(9); 40][..], &[first, second, OFF]].concat(),
    ] {
        assert_eq!(decode(&from(0x1000, &body), &code).whole(), flow);
    }
}

#[test]
fn a_call_through_a_null_pointer_shows_the_caller_the_target_and_the_fault() {
    let history =
        decode(&from(0x1000, &[Tip(at(0)), Fup(at(0)), Tip(at(0x1002)), OFF]), &[0xff, 0xd0, 0xcf]);
    assert_eq!(history.whole(), [0x1000, 0x1002]);
    assert_eq!(history.changes()[0], (Kind::AsyncBranch { to: Some(0x1002) }, Some(0)));
}

#[test]
fn pebs_items_are_not_taken_for_outcomes() {
    let item = |id, size| Bip { id, value: 7, size };
    let (four, eight) = (ItemSize::Four, ItemSize::Eight);
    let record = [
        Bbp { kind: 4, size: eight },
        item(0, eight),
        Cyc(2),
        Bbp { kind: 1, size: four },
        item(1, four),
    ];
    // The header of this TNT is also that of an item.
    let body = [&record[..], &[Bep { has_ip: true }, Fup(at(0x1001)), tnt("N"), OFF]].concat();
    let history = decode(&from(0x1000, &body), &[NOP, 0x74, 0, 0xcf]);
    assert_eq!(history.whole(), [0x1000, 0x1001, 0x1003]);
    let item = |block, id| (Kind::PebsItem { block, id, value: 7 }, None);
    assert_eq!(history.changes()[..3], [item(4, 0), item(1, 1), (Kind::PebsEnd, Some(0x1001))]);
}

#[test]
fn a_ptw_with_no_instruction_is_a_note_that_leaves_the_flow_alone() {
    let note = |payload| Ptw { payload, size: ItemSize::Eight, has_ip: false };
    let body = [tnt("N"), note(1), tnt("T"), note(2), Fup(at(0x1005)), OFF];
    let history = decode(&from(0x1000, &body), &[0x74, 0, 0x74, 0, NOP, NOP]);
    assert_eq!(history.whole(), [0x1000, 0x1002, 0x1004]);
    let note = |payload| (Kind::Ptwrite { payload, size: ItemSize::Eight }, None);
    assert_eq!(history.changes()[..2], [note(1), note(2)]);
}

#[test]
fn a_long_silence_with_many_psbs_is_no_error() {
    let psb = [Psb, Tsc(1), MODE_64, Fup(at(0x1000)), Cbr(3), Mnt(0), PsbEnd];
    let begin = [ModeTsx { inside: true, aborted: false }, Fup(at(0x1001)), Fup(at(0x1002)), OFF];
    for count in 1..12 {
        let history = decode(&encode(&[&psb.repeat(count)[..], &begin].concat()), &[NOP; 3]);
        assert_eq!(history.whole(), [0x1000, 0x1001]);
    }
}

#[test]
fn real_mode_code_is_read_and_wraps_by_its_segment() {
    // At offset 0xfff0, a jump that wraps round to offset 2.
    let sections =
        [Section::new(0xf_0000, &[0, 0, NOP, NOP]), Section::new(0xf_fff0, &[0xe9, 0x0f, 0])];
    for (in_addresses, shown) in [(false, 0), (true, 0xf_0000)] {
        let mode = ModeExec { long: false, default_32: false, interrupts: false };
        let trace = encode(&[Psb, mode, Fup(at(shown + 0xfff0)), PsbEnd, Fup(at(shown + 3)), OFF]);
        let config =
            Config { segment: CodeSegment { base: 0xf_0000, in_addresses }, ..Config::DEFAULT };
        assert_eq!(
            decode_with(&config, &trace[..], &sections).whole(),
            [shown + 0xfff0, shown + 2]
        );
    }
}

#[test]
fn bdm70_is_seen_past_a_full_psb_and_other_events() {
    let (pip, tsx) =
        (Pip { cr3: 0x5000, non_root: true }, ModeTsx { inside: false, aborted: false });
    let psb = [Psb, Tsc(1), Cbr(8), pip, Vmcs(0x7000), tsx, MODE_64, Fup(at(0x1000)), PsbEnd];
    let rest = [Mtc(1), Cbr(9), pip, MODE_64, TipPge(at(0x1000)), OFF];
    assert_eq!(decode(&encode(&[&psb[..], &rest].concat()), &[0xcf]).whole(), [0x1000]);
}

#[test]
fn bdm64_does_not_hide_missing_code() {
    let abort = [ModeTsx { inside: false, aborted: true }, Fup(at(0x9010)), Tip(at(0x1000)), OFF];
    let trace = from(0x1000, &[&[Tip(at(0x9000))], &abort[..]].concat());
    let history = decode_with(&for_cpu("6/0x3d"), &trace[..], &[Section::new(0x1000, &[0xcf])]);
    assert_eq!(history.reasons(), [Reason::MissingCode { address: 0x9000 }]);
}
