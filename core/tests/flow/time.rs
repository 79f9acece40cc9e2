//! Time never steps back unannounced.

use ptrail::flow::{Item, Recovery};

use crate::harness::*;

/// The clock's events, and the time after each group of packets.
fn times(config: &Config, groups: &[&[Packet]]) -> (Vec<Kind>, Vec<u64>) {
    let body: Vec<_> =
        groups.iter().flat_map(|group| [group, &[tnt("T"), Mnt(0)][..]].concat()).collect();
    let history =
        decode_with(config, &from(0x1000, &body)[..], &[Section::new(0x1000, &[0x74, 0xfe])]);
    assert_eq!(history.whole().len(), groups.len());
    let changes = history.events.iter().filter(|event| !event.status);
    let (marks, others): (Vec<&Event>, _) =
        changes.partition(|event| event.kind == Kind::Maintenance(0));
    (others.iter().map(|it| it.kind).collect(), marks.iter().map(|it| it.time.unwrap()).collect())
}

#[test]
fn a_small_step_back_is_held_and_a_large_one_is_reported() {
    let groups: [&[Packet]; 4] =
        [&[Tsc(0x9_0000)], &[Tsc(0x8_0001)], &[Tsc(0x8_0000)], &[Tsc(0x8_0005)]];
    let step = Kind::ClockStep { from: 0x9_0000 };
    assert_eq!(
        times(&Config::DEFAULT, &groups),
        (vec![step], vec![0x9_0000, 0x9_0000, 0x8_0000, 0x8_0005])
    );
}

#[test]
fn missing_clock_parameters_are_reported_once_and_time_falls_back_to_tsc_packets() {
    let tma = Tma { crystal: 0, fast_counter: 0 };
    let groups: [&[Packet]; 3] =
        [&[Tsc(100), tma, Mtc(1)], &[Mtc(2), Cyc(5)], &[Tsc(900), tma, Mtc(9)]];
    assert_eq!(times(&Config::DEFAULT, &groups), (vec![Kind::ClockUnknown], vec![100, 100, 900]));
}

#[test]
fn the_top_byte_of_the_tsc_comes_from_the_reference() {
    let mut config = Config::DEFAULT;
    config.events.clock.reference_tsc = 0x0300_0000_0000_0010;
    let groups: [&[Packet]; 2] = [&[Tsc(0xff_ffff_ffff_fff0)], &[Tsc(0x20)]];
    assert_eq!(
        times(&config, &groups),
        (vec![], vec![0x02ff_ffff_ffff_fff0, 0x0300_0000_0000_0020])
    );
}

#[test]
fn a_step_back_is_reported_from_within_a_gap() {
    let body = [Tsc(0x90_0000), Tip(at(0x9000)), tnt("T"), Psb, Tsc(5), PsbEnd];
    for recovery in [Recovery::SafePoint, Recovery::NextPsb, Recovery::NextIp] {
        let config = Config { recovery, ..Config::DEFAULT };
        let history =
            decode_with(&config, &from(0x1000, &body)[..], &[Section::new(0x1000, &[0xcf])]);
        assert_eq!(history.changes(), [(Kind::ClockStep { from: 0x90_0000 }, None)]);
    }
}

#[test]
fn a_step_back_comes_before_the_first_block_with_the_new_time() {
    let trace = from(0x1000, &[Tsc(0x90_0000), tnt("N"), Tsc(5), Tip(at(0x1002))]);
    let (mut arena, code) =
        (Box::new_uninit_slice(MIN_ARENA), [Section::new(0x1000, &[0xff, 0xe0, 0x74, 0])]);
    let decoder = Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&code));
    let first = decoder.unwrap().find(|item| !matches!(item, Item::Event(event) if event.status));
    assert!(matches!(first, Some(Item::Event(Event { kind: Kind::ClockStep { .. }, .. }))));
}
