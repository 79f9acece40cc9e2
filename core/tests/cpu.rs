//! The register layouts, against raw values worked out from the manual's bit positions.

use ptrail::cpu::*;

#[test]
fn signatures_decode() {
    for (eax, text) in
        [(0x906e9, "6/158/9"), (0x506c9, "6/92/9"), (0x400f10, "19/1/0"), (0x10543, "5/4/3")]
    {
        assert_eq!(Model::from_signature(eax).to_string(), text);
        assert_eq!(text.parse(), Ok(Model::from_signature(eax)));
    }
    assert_eq!(
        Model::from_signature(u32::MAX).to_string().parse(),
        "270/0xff/0XF".parse::<Model>()
    );
}

#[test]
fn a_wrong_model_names_the_wrong_part() {
    use ParseModelError as Wrong;
    assert_eq!("6/0x9e".parse(), Ok(Model { family: 6, model: 0x9e, stepping: 0 }));
    for (text, wrong) in [
        ("", Wrong::Shape),
        ("6", Wrong::Shape),
        ("6/1/2/3", Wrong::Shape),
        ("271/1", Wrong::Family),
        ("6/9e", Wrong::Model),
        ("6/256", Wrong::Model),
        ("6/1/", Wrong::Stepping),
        ("6/1/16", Wrong::Stepping),
    ] {
        assert_eq!(text.parse::<Model>(), Err(wrong), "{text}");
    }
}

#[test]
fn errata_follow_family_and_model() {
    let errata = |text: &str| text.parse::<Model>().unwrap().errata();
    assert_eq!(errata("6/0x5c"), errata("6/0x5f") | Errata::FUP_WITH_NEXT_IP);
    assert_eq!(errata("0x13/1/7"), Errata::BDM70 | Errata::SKD022 | Errata::SKZ84);
    assert_eq!(errata("15/0x5c") | errata("6/1") | errata("0/0"), Errata::empty());
}

#[test]
fn only_leaves_that_exist_are_asked_for() {
    let ask = |highest_leaf: u32, highest_subleaf: u32, leaf_7: u32| {
        Capabilities::from_cpuid(|leaf, subleaf| match (leaf, subleaf) {
            _ if leaf > highest_leaf || subleaf > highest_subleaf => panic!("{leaf:#x}.{subleaf}"),
            (0, _) => [highest_leaf, 0, 0, 0],
            (7, _) => [0, leaf_7, 0, 0],
            (0x14, 0) => [highest_subleaf, 0xf, 7, 0],
            (0x14, _) => [0x0249_0002, 0x003f_3fff, 0, 0],
            _ => [2, 300, 24_000_000, 0],
        })
    };
    assert_eq!(ask(0xd, 1, 1 << 25), None);
    assert_eq!(ask(0x16, 1, !(1 << 25)), None);
    let old = ask(0x14, 0, 1 << 25).unwrap();
    assert_eq!((old.address_ranges, old.tsc_numerator), (0, 0));
    let new = ask(0x16, 1, 1 << 25).unwrap();
    assert!(new.features.contains(Features::MTC) && !new.features.contains(Features::PTWRITE));
    assert!(new.output.contains(OutputFeatures::SINGLE_RANGE));
    assert_eq!(
        [new.address_ranges, new.mtc_frequencies, new.cycle_thresholds, new.psb_frequencies],
        [2, 0x249, 0x3fff, 0x3f]
    );
    assert_eq!([new.tsc_denominator, new.tsc_numerator, new.crystal_hz], [2, 300, 24_000_000]);
}

#[test]
fn a_saved_state_gives_the_decoder_its_settings() {
    let mut state = SavedState {
        control: Control::from_bits_retain(0x0000_0210_0300_ef0d),
        output_base: 0x7000,
        output_mask_ptrs: 0x0000_0123_0000_02ff,
        address_ranges: [[1, 2], [0x10, 0x1f], [0x18, 0x19], [0, 0]],
        platform_info: 0x8083_8f10_2400,
        tsc: 99,
        capabilities: Capabilities { tsc_numerator: 300, tsc_denominator: 2, ..Default::default() },
        ..Default::default()
    };
    let clock = ClockParameters {
        mtc_frequency: 3,
        tsc_numerator: 300,
        tsc_denominator: 2,
        nominal_ratio: 0x24,
        reference_tsc: 99,
    };
    assert_eq!(state.clock(), clock);
    assert!(!state.return_compression());
    let filters = state.filters();
    assert!(filters.traces(0x1f) && !filters.traces(1) && filters.stops(0x18));
    let slower = state.control.with_field(ControlField::PsbFreq, 4);
    assert_eq!(slower.bits(), 0x0000_0210_0400_ef0d);

    let saved = state;
    assert_eq!(state.output(), Output::Topa { table: 0x7000, index: 5, offset: 0x123 });
    for output in
        [Output::Transport, Output::Range { base: 0x100, mask: 0xff, offset: 9 }, saved.output()]
    {
        state.set_output(output);
        assert_eq!(state.output(), output);
    }
    assert_eq!(state, saved);
}

#[test]
fn topa_entries_hold_only_what_the_hardware_allows() {
    let entry = TopaEntry::region(0x20_0000, 0x20_0000).unwrap();
    assert_eq!((entry.bits(), entry.address(), entry.size()), (0x20_0240, 0x20_0000, 0x20_0000));
    assert_eq!(TopaEntry::link(0x5000).unwrap().bits(), 0x5001);
    for (address, size) in [(0, 0), (0, 2048), (0, 0x3000), (0, 1 << 28), (0x1000, 0x2000)] {
        assert_eq!(TopaEntry::region(address, size), None);
    }
    assert_eq!(TopaEntry::link(1 << 52), None);
}
