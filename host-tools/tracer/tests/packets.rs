//! The tracer's output for small executions, against byte sequences worked out from the manual.

use ptrail::buffer::Ending;
use ptrail::cpu::{AddressRange, ClockParameters, Mode, RangeUse};
use ptrail::packet::ItemSize;
use ptrail::x86::Class::{self, *};
use ptrail_tracer::*;

const KERNEL: Context = Context::KERNEL;

fn at(address: u64, class: Class, target: u64) -> Instruction {
    Instruction { address, length: 2, class, target: class.has_target().then_some(target) }
}

/// Runs two-byte instructions: the address, the class and where control went.
fn run(tracer: &mut impl Tracer, steps: &[(u64, Class, u64)]) {
    for &(address, class, next) in steps {
        tracer.execute(&at(address, class, next), next).unwrap();
    }
}

/// A tracer that has started at 0x1000, with the packets of the start put aside.
fn started(style: Style, context: Context) -> PtTracer {
    let mut tracer = PtTracer::new(style).unwrap();
    tracer.start(0x1000, context);
    tracer.output().clear();
    tracer
}

/// The bytes since the last call, in hex.
fn news(tracer: &mut PtTracer) -> String {
    tracer.flush();
    let bytes = tracer.output().to_vec();
    tracer.output().clear();
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn expect(tracer: &mut PtTracer, packets: &str) {
    assert_eq!(news(tracer), packets.replace("PSB", &"0282".repeat(8)).replace(' ', ""));
}

fn ranged(purpose: RangeUse, first: u64, last: u64) -> Style {
    let mut style = Style::default();
    style.filters.0[0] = AddressRange { purpose, first, last };
    style
}

#[test]
fn a_start_states_the_situation_and_a_stop_names_its_place() {
    let mut tracer = PtTracer::new(Style::default()).unwrap();
    tracer.start(0x1000, Context { cr3: 0x3000, ..KERNEL });
    expect(&mut tracer, "PSB 02031800 0243000300000000 9920 0223 9901 310010");
    tracer.stop(0x1004);
    expect(&mut tracer, "3d0410 01");
}

#[test]
fn losing_track_is_an_overflow_between_two_known_places() {
    let mut tracer = started(Style { levels: Levels::User, ..Style::default() }, Context::USER);
    run(&mut tracer, &[(0x1000, Other, 0x1002)]);
    tracer.lose_track(0x2000, Context { mode: Mode::Bits32, ..Context::USER });
    let (before, after) =
        ("PSB 02031800 9920 9901 3d0210 0223", "PSB 02031800 9920 9902 3d0020 0223");
    expect(&mut tracer, &format!("{before} 02f3 3d0020 {after}"));
}

#[test]
fn bdm70_puts_a_fup_in_the_psb_before_the_enabling() {
    let style = Style { bdm70: Habit::Always, levels: Levels::User, ..Style::default() };
    let mut tracer = started(style, KERNEL);
    tracer.transfer(0x1000, 0x2000, Context::USER);
    expect(&mut tracer, "PSB 02031800 9920 9901 3d0020 0223 9901 310020");
}

#[test]
fn tips_wait_for_the_tnt_only_if_deferred() {
    let steps = [
        (0x1000, Conditional, 0x1002),
        (0x1002, IndirectJump, 0x2000),
        (0x2000, Conditional, 0x2010),
        (0x2010, IndirectCall, 0x3000),
        (0x3000, Conditional, 0x3002),
        // The TIP of a return forces everything out.
        (0x3002, Return, 0x4000),
        (0x4000, Conditional, 0x4010),
    ];
    for (deferred_tips, packets) in [
        (Habit::Never, "04 2d0020 06 2d0030 04 2d0040 06"),
        (Habit::Always, "14 2d0020 2d0030 2d0040 06"),
    ] {
        let mut tracer = started(Style { deferred_tips, ..Style::default() }, KERNEL);
        run(&mut tracer, &steps);
        expect(&mut tracer, packets);
    }
}

#[test]
fn only_the_64_youngest_calls_are_remembered() {
    let mut tracer = started(Style { long_tnts: Habit::Always, ..Style::default() }, KERNEL);
    run(&mut tracer, &[(0x1000, Call, 0x1000); 65]);
    run(&mut tracer, &[(0x1002, Return, 0x1002); 65]);
    expect(&mut tracer, "02a3ffffffffffff 02a3ffff03000000 2d0210");
}

#[test]
fn every_return_pops_and_a_zero_length_call_does_not_push() {
    let mut tracer = started(Style::default(), KERNEL);
    run(&mut tracer, &[(0x1000, Call, 0x2000), (0x2000, Call, 0x2010), (0x2010, Return, 0x3000)]);
    run(&mut tracer, &[(0x3000, Call, 0x3002), (0x3002, Return, 0x1002)]);
    expect(&mut tracer, "2d0030 06");
}

#[test]
fn no_return_is_compressed_across_a_psb() {
    let mut tracer = started(Style::default(), KERNEL);
    run(&mut tracer, &[(0x1000, Call, 0x2000)]);
    tracer.psb();
    run(&mut tracer, &[(0x2000, Return, 0x1002)]);
    expect(&mut tracer, "PSB 02031800 0243000000000000 9920 9901 3d0020 0223 2d0210");
}

#[test]
fn state_packets_go_between_the_fup_and_the_tip() {
    let mut tracer = started(Style::default(), KERNEL);
    let host = Context { vmcs: Some(0x5000), ..KERNEL };
    let guest = Context { mode: Mode::Bits32, cr3: 0x2000, non_root: true, ..host };
    tracer.execute_into(&at(0x1000, Vmptrld, 0), 0x1002, host).unwrap();
    tracer.execute_into(&at(0x1002, VmEntry, 0), 0x7000, guest).unwrap();
    expect(&mut tracer, "02c80500000000 0243010200000000 9902 2d0070");
    tracer.transfer(0x7004, 0x1100, host);
    expect(&mut tracer, "3d0470 0243000000000000 9901 2d0011");
}

#[test]
fn leaving_a_filter_range_tells_the_target_unless_the_branch_is_conditional() {
    let mut tracer = started(ranged(RangeUse::Filter, 0x1000, 0x1fff), KERNEL);
    run(&mut tracer, &[(0x1000, Call, 0x2000), (0x2000, Conditional, 0x2002)]);
    assert_eq!(tracer.fate(), Fate::Untraced);
    run(&mut tracer, &[(0x2002, Return, 0x1002), (0x1002, Conditional, 0x2000)]);
    expect(&mut tracer, "210020 310210 01");
}

#[test]
fn a_stop_range_ends_the_trace() {
    let mut tracer = started(ranged(RangeUse::Stop, 0x2000, 0x2fff), KERNEL);
    run(&mut tracer, &[(0x1000, Jump, 0x2000), (0x2000, IndirectJump, 0x1000)]);
    expect(&mut tracer, "210020 0283");
    assert_eq!(tracer.ending(), Ending::Stopped);
}

#[test]
fn transactions_and_ptwrite_name_their_instructions() {
    let mut tracer = started(Style { fup_on_ptwrite: true, ..Style::default() }, KERNEL);
    tracer.begin_transaction(&at(0x1000, Other, 0));
    tracer.ptwrite(&at(0x1002, Ptwrite, 0), 0x1_0000_0007, ItemSize::Four);
    tracer.abort_transaction(0x1004, 0x1010);
    expect(&mut tracer, "9921 3d0010 029207000000 3d0210 9922 3d0410 2d1010");
}

#[test]
fn timing_packets_follow_the_clock() {
    let clock = ClockParameters { tsc_numerator: 176, ..Timing::default().clock };
    let timing = Timing { tsc: true, mtc: true, cyc_threshold: Some(0), core_ratio: 48, clock };
    let mut tracer = started(Style { timing, ..Style::default() }, KERNEL);
    tracer.sleep_until(0x1235 * 88 + 20);
    expect(&mut tracer, "194c420600000000 02733512001400 02033000");
    // A TNT is dated by its first branch: 5 ticks, or 10 cycles, later.
    for tsc in [0x1235 * 88 + 25, 0x1235 * 88 + 30] {
        tracer.advance_to(tsc);
        run(&mut tracer, &[(0x1000, Conditional, 0x1000)]);
    }
    // The MTC comes 478 cycles after that.
    tracer.advance_to(0x1238 * 88);
    expect(&mut tracer, "53 0e f71c 5947");
}

#[test]
fn an_overflow_keeps_the_last_address_that_got_out() {
    let overflows = Some(Overflows { period: 1, steps: 2, skd010: false });
    let mut tracer = started(Style { overflows, seed: 1 << 63, ..Style::default() }, KERNEL);
    run(&mut tracer, &[(0x1000, IndirectJump, 0x2000), (0x2000, IndirectJump, 0x7_0000)]);
    assert_eq!(tracer.fate(), Fate::Lost);
    run(&mut tracer, &[(0x7_0000, Jump, 0x3000)]);
    assert_eq!(tracer.fate(), Fate::Traced);
    expect(&mut tracer, "2d0020 02f3 3d0030");
}

#[test]
fn an_impossible_step_or_setting_is_refused() {
    let mut tracer = started(Style::default(), KERNEL);
    let stray = tracer.execute(&at(0x1000, Conditional, 0x1010), 0x2000);
    assert_eq!(stray, Err(Stray { from: 0x1000, to: 0x2000 }));
    expect(&mut tracer, "");
    let no_ring = PtTracer::new(Style { ring: Some(0), ..Style::default() });
    assert_eq!(no_ring.err(), Some(StyleError::RingSize));
    let timing = Timing { clock: ClockParameters::default(), ..Timing::default() };
    let no_clock = PtTracer::new(Style { timing, ..Style::default() });
    assert_eq!(no_clock.err(), Some(StyleError::CrystalRatio));
}

#[test]
fn a_ring_holds_the_newest_bytes() {
    let trace = |ring| {
        let mut tracer = PtTracer::new(Style { ring, ..Style::default() }).unwrap();
        tracer.start(0x1000, KERNEL);
        run(&mut tracer, &[(0x1000, IndirectJump, 0x1000); 20]);
        tracer.output().clone()
    };
    let whole = trace(None).to_vec();
    for size in 1..whole.len() + 2 {
        let ring = trace(Some(size));
        assert_eq!(ring.to_vec(), whole[whole.len().saturating_sub(size)..]);
        assert_eq!((ring.position(), ring.wrapped()), (whole.len() % size, size <= whole.len()));
    }
}

#[test]
fn bts_records_taken_branches_and_interrupts() {
    let style = BtsStyle { levels: Levels::User, wide: false, ring: Some(40) };
    let mut tracer = BtsTracer::new(style).unwrap();
    tracer.start(0x10, Context::USER);
    run(&mut tracer, &[(0x10, Jump, 0x20), (0x20, Conditional, 0x22), (0x22, Call, 0x30)]);
    tracer.transfer(0x34, 0x80, KERNEL);
    run(&mut tracer, &[(0x80, Jump, 0x90)]);
    tracer.execute_into(&at(0x90, FarReturn, 0), 0x34, Context::USER).unwrap();
    let words = [0x90, 0x34, 0, 0x22, 0x30, 0, 0x34, 0x80, 0];
    assert_eq!(tracer.output().memory(), words.map(u32::to_le_bytes).concat());
    assert_eq!(tracer.output().position(), 12);
}
