//! Lost and damaged trace: each loss is one gap with its own reason, and the rest is exact.

use ptrail::buffer::{Ending, Ring, Wrap};
use ptrail::flow::{Item, Recovery};

use crate::harness::*;

const PSB_AT_1002: [Packet; 4] = [Psb, MODE_64, Fup(Ip::new(IpForm::Full, 0x1002)), PsbEnd];

#[test]
fn an_overflow_is_one_gap_wherever_it_comes() {
    let end = [Fup(at(0x1003)), OFF];
    for middle in [
        vec![Ovf, Fup(at(0x1002))],
        // The last address survives it.
        vec![Ovf, Cyc(1), Fup(Ip::new(IpForm::Low16, 0x1002))],
        vec![Ovf, TipPge(at(0x1002))],
        vec![Ovf, Tma { crystal: 0, fast_counter: 0 }, Fup(at(0x1002))],
        [&[Ovf], &PSB_AT_1002[..]].concat(),
        vec![Psb, MODE_64, Ovf, Fup(at(0x1002))],
    ] {
        let history = decode(&from(0x1000, &[&middle[..], &end].concat()), &[NOP; 4]);
        assert!(matches!(history.reasons()[..], [Reason::Overflow { .. }]), "{middle:?}");
        assert_eq!((history.gaps[0].ip, &history.proven[..]), (Some(0x1000), &[0x1002][..]));
    }
    let at_the_end = decode(&from(0x1000, &[Ovf]), &[NOP; 4]);
    assert_eq!(
        (at_the_end.reasons(), at_the_end.inferred),
        (vec![Reason::Overflow { resume: None }], vec![])
    );
}

#[test]
fn overwritten_stopped_and_failed_output_are_separate_results() {
    let trace = from(0x1000, &[Fup(at(0x1001)), OFF]);
    let reasons = |wrap, ending| {
        let position = if wrap == Wrap::Yes { 0 } else { trace.len() - 1 };
        let ring = Ring::new(&trace, position, wrap).unwrap().with_ending(ending);
        let history = decode_with(&Config::DEFAULT, ring, &[Section::new(0x1000, &[NOP])]);
        assert_eq!(history.proven, [0x1000]);
        history.reasons()
    };
    assert_eq!(reasons(Wrap::No, Ending::Complete), []);
    assert_eq!(reasons(Wrap::Yes, Ending::Complete), [unreadable(packet::Error::Overwritten)]);
    assert_eq!(reasons(Wrap::No, Ending::Stopped), [Reason::OutputStopped]);
    assert_eq!(reasons(Wrap::No, Ending::Failed), [Reason::OutputFailed]);
}

#[test]
fn a_flow_packet_while_tracing_is_off_is_one_gap() {
    let body = [OFF, tnt("T"), Tip(at(0x1000)), TipPge(at(0x1001)), OFF];
    let history = decode(&from(0x1000, &body), &[0xcf, 0xcf]);
    let [gap] = history.gaps[..] else { panic!("{history:?}") };
    assert_eq!(
        (gap.reason, gap.offset, gap.skipped),
        (Reason::Trace(event::Error::TracingOff), BODY + 1, 10)
    );
    assert_eq!(history.proven, [0x1000, 0x1001]);
}

#[test]
fn each_recovery_setting_resumes_where_it_says() {
    let lost = [Tip(at(0x9000)), tnt("T"), Tip(at(0x1003)), tnt("N")];
    let safe = [Fup(at(0x1005)), Tip(at(0x1001)), Fup(at(0x1002)), OFF];
    let trace = from(
        0x1000,
        &[&lost[..], &safe, &PSB_AT_1002[..1], &[PsbEnd, TipPge(at(0x1000)), OFF]].concat(),
    );
    let code = [Section::new(0x1000, &[0xcf, NOP, NOP, 0x74, 0, NOP])];
    for (recovery, skipped, proven, inferred) in [
        (Recovery::NextIp, 1, vec![0x1000, 0x1001, 0x1000], vec![0x1003]),
        (Recovery::SafePoint, 11, vec![0x1000, 0x1001, 0x1000], vec![]),
        (Recovery::NextPsb, 39, vec![0x1000, 0x1000], vec![]),
    ] {
        let history = decode_with(&Config { recovery, ..Config::DEFAULT }, &trace[..], &code);
        let reason = Reason::MissingCode { address: 0x9000 };
        assert_eq!(
            history.gaps,
            [Gap { reason, offset: BODY + 9, ip: Some(0x9000), skipped, time: None }]
        );
        assert_eq!((history.proven, history.inferred), (proven, inferred), "{recovery:?}");
    }
}

#[test]
fn a_guess_that_fails_at_once_is_not_tried_for_ever() {
    let note = Ptw { payload: 1, size: packet::ItemSize::Four, has_ip: true };
    let trace = from(0x1000, &[note, Fup(at(0x1000))]);
    let history =
        decode_with(&Config { recovery: Recovery::NextIp, ..Config::DEFAULT }, &trace[..], &[]);
    assert_eq!((history.gaps.len(), history.changes().len()), (2, 1));
}

#[test]
fn a_damaged_psb_is_one_gap_and_later_ones_still_decode() {
    for damage in [vec![], vec![tnt("T"), TipPge(at(0x1000)), OFF]] {
        let packets =
            [&[Psb, MODE_64], &damage[..], &PSB_AT_1002, &[Fup(at(0x1003)), OFF]].concat();
        let history = decode(&encode(&packets), &[NOP; 4]);
        let [gap] = history.gaps[..] else { panic!("{history:?}") };
        assert_eq!((gap.reason, gap.offset), (Reason::Trace(event::Error::DamagedPsb), 18));
        assert_eq!(history.proven, [0x1002]);
    }
}

#[test]
fn bytes_before_the_first_psb_are_counted_and_no_psb_is_not_empty() {
    let skipped = |trace: &[u8]| {
        let gaps = decode(trace, &[]).gaps;
        assert!(gaps.iter().all(|gap| gap.reason == unreadable(packet::Error::NoSync)));
        gaps.iter().map(|gap| gap.skipped).collect::<Vec<_>>()
    };
    assert_eq!(skipped(&[]), []);
    assert_eq!(skipped(&[0; 5000]), []);
    assert_eq!(skipped(&[6; 5000]), [5000]);
    // A payload that ends like a PSB is not a part of it.
    assert_eq!(skipped(&[&[6, 6, 0x02, 0x82], &encode(&[Psb, PsbEnd])[..]].concat()), [4]);
}

#[test]
fn a_lost_enable_or_disable_is_a_gap() {
    let contradiction = [Reason::Trace(event::Error::Contradiction)];
    for body in [
        &[Tip(at(0x1000)), TipPge(at(0x1000))][..],
        &[Psb, PsbEnd],
        &[&[OFF], &PSB_AT_1002[..], &[OFF]].concat(),
    ] {
        assert_eq!(decode(&from(0x1000, body), &[0xcf; 3]).reasons(), contradiction, "{body:?}");
    }
}

#[test]
fn instructions_past_the_last_packet_are_inferred_and_missing_code_there_is_no_gap() {
    let history = decode(&from(0x1000, &[tnt("N")]), &[0x74, 0, NOP, NOP]);
    assert_eq!((history.whole(), &history.inferred[..]), (&[0x1000][..], &[0x1002, 0x1003][..]));
}

#[test]
fn an_overflow_after_the_psb_of_bdm70_is_one_gap() {
    let body = [&[OFF], &PSB_AT_1002[..], &[Ovf, Fup(at(0x1000)), OFF]].concat();
    assert_eq!(
        decode(&from(0x1000, &body), &[0xcf]).reasons(),
        [Reason::Overflow { resume: Some(0x1000) }]
    );
}

#[test]
fn nothing_is_inferred_past_an_instruction_that_always_faults() {
    for trap in [&[0x0f, 0x0b][..], &[0x0f, 0xff, 0xc0], &[0x67, 0x0f, 0xb9, 0x40, 0x02]] {
        let history = decode(&from(0x1000, &[]), &[&[NOP], trap, &[NOP, RET]].concat());
        assert_eq!(history.inferred, [0x1000, 0x1001], "{trap:x?}");
    }
}

#[test]
fn a_psb_that_contradicts_the_mode_is_a_gap_and_costs_no_flow_after_it() {
    let narrow = ModeExec { long: false, default_32: true, interrupts: false };
    let body = [&[narrow, Tip(at(0x1002))], &PSB_AT_1002[..], &[Fup(at(0x1004)), OFF]].concat();
    let history = decode(&from(0x1000, &body), &[0xcf, NOP, 0x40, NOP]);
    assert_eq!(history.reasons(), [Reason::Trace(event::Error::Contradiction)]);
    assert_eq!(history.proven, [0x1000, 0x1002]);
}

#[test]
fn a_damaged_psb_may_swallow_the_start_of_the_next() {
    let sound = encode(&[&PSB_AT_1002[..], &[Fup(at(0x1003)), OFF]].concat());
    for packet in [Tsc(1), Tip(at(1))] {
        let damaged = encode(&[Psb, packet]);
        for cut in 17..damaged.len() {
            assert_eq!(decode(&[&damaged[..cut], &sound].concat(), &[NOP; 4]).proven, [0x1002]);
        }
    }
}

#[test]
fn a_false_pip_or_transaction_holds_only_until_a_psb_omits_it() {
    let begin = [ModeTsx { inside: true, aborted: false }, Fup(at(0x1000))];
    let noise = [&begin[..], &[Pip { cr3: 0x5000, non_root: true }, Tip(at(0x1002))]].concat();
    let trace = from(0x1000, &[&noise[..], &PSB_AT_1002, &[Fup(at(0x1003)), OFF]].concat());
    let (mut arena, code) =
        (Box::new_uninit_slice(MIN_ARENA), [Section::new(0x1000, &[0xcf, 0, NOP])]);
    let mut decoder =
        Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&code)).unwrap();
    let last = decoder.find(|item| matches!(item, Item::Block(block) if block.ip == 0x1002));
    assert!(matches!(last, Some(Item::Block(block)) if !block.speculative), "{last:?}");
    assert_eq!(*decoder.detail().space, Config::DEFAULT.space);
}

#[test]
fn two_psbs_with_an_address_outweigh_a_lost_enable() {
    let later = [Psb, MODE_64, Fup(at(0x1003)), PsbEnd];
    let body = [&[OFF], &PSB_AT_1002[..], &later, &[Ovf]].concat();
    let history = decode(&from(0x1000, &body), &[0xcf, NOP, NOP, NOP]);
    assert_eq!(history.reasons()[0], Reason::Trace(event::Error::Contradiction));
    assert_eq!(history.proven, [0x1000, 0x1002]);
}

#[test]
fn an_event_that_damage_releases_keeps_its_offset_over_padding() {
    let interrupt = from(0x1000, &[Fup(at(0x1001)), Vmcs(0x5000)]);
    // How much follows decides whether the PADs are skipped at once or read one by one.
    for rest in [0, 64] {
        let trace = [&interrupt[..], &[0, 0, 0x02, 0x00], &vec![0; rest]].concat();
        let mut events = event::Decoder::new(&trace[..], &event::Config::DEFAULT);
        let vmcs = events.find(|event| event.kind == Kind::Vmcs(0x5000)).unwrap();
        assert_eq!(vmcs.offset, BODY + 9);
    }
}

#[test]
fn a_sync_past_the_end_does_not_move_the_next_piece() {
    let (trace, code) = (from(0x1000, &[OFF]), [Section::new(0x1000, &[RET])]);
    let (mut arena, code) = (Box::new_uninit_slice(MIN_ARENA), Sections::new(&code));
    let mut decoder = Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], code).unwrap();
    let to = packet::SyncTo::Offset(u64::MAX - 4);
    assert_eq!(ptrail::Budget::finish(|budget| decoder.sync(to, budget)), None);
    assert_eq!(decoder.offset(), trace.len() as u64);
    decoder.append(&trace[..]);
    assert_eq!(History::of(&mut decoder).proven, [0x1000]);
    assert_eq!(decoder.offset(), 2 * trace.len() as u64);
}

#[test]
fn flow_that_is_abandoned_between_two_pulls_gives_no_more_blocks() {
    let trace = from(0x1000, &[tnt("TTTTTT"), tnt("TTTTTT"), tnt("TTTTTT")]);
    let (mut arena, code) =
        (Box::new_uninit_slice(MIN_ARENA), [Section::new(0x1000, &[0x75, 0xfe])]);
    let mut decoder =
        Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&code)).unwrap();
    decoder.nth(8).unwrap();
    decoder.abandon_flow();
    let history = History::of(&mut decoder);
    assert_eq!((history.proven.len(), history.gaps.len()), (0, 1));
}
