//! The checkers and the builder of rings.

use fastrand::Rng;
use ptrail::buffer::{Fault, Flaw};
use ptrail::collect::{
    Chain, Config, Error, Header, Label, Phase, Region, Table, build_ring, check_chain,
};
use ptrail::cpu::{Control, ControlField, Output, Status, msr};
use ptrail_emulated_pt::model::{Cpu, Spec};

use crate::machine::{Machine, REGIONS, TABLES, any_spec};

const RING: Output = Output::Topa { table: TABLES, index: 0, offset: 0 };

/// Whether the model faults when it is simply given the values.
fn faults(spec: Spec, config: &Config, base: u64, topa: bool) -> bool {
    let mut control = config.control | Control::TRACE_EN;
    control.set(Control::TOPA, topa);
    let mut writes = vec![(msr::RTIT_OUTPUT_BASE, base)];
    if control.contains(Control::CR3_FILTER) {
        writes.push((msr::RTIT_CR3_MATCH, config.cr3_match));
    }
    for range in (0..4).filter(|&range| control.field(ControlField::ADDR_CFG[range]) != 0) {
        writes.extend(msr::RTIT_ADDR[range].into_iter().zip(config.address_ranges[range]));
    }
    writes.push((msr::RTIT_CTL, control.bits()));
    let mut cpu = Cpu::new(spec);
    writes.into_iter().any(|(msr, value)| cpu.write(msr, value).is_err())
}

#[test]
fn a_configuration_is_refused_exactly_when_it_would_fault() {
    let mut accepted = 0;
    for seed in 0..50_000 {
        let random = &mut Rng::with_seed(seed);
        let spec = any_spec(random);
        // Leaves alone what is refused although it would not fault: no level, and the transport.
        let flips = (0..random.u8(..4)).fold(0, |bits, _| bits ^ 1 << random.u8(..64)) & !0x44;
        let first = 1 << random.u8(44..58);
        let config = Config {
            control: Control::from_bits_retain(Config::KERNEL.control.bits() ^ flips),
            cr3_match: 1 << random.u8(..16),
            address_ranges: [[first, !0]; 4],
        };
        let (base, topa) = (1 << random.u8(30..42), random.bool());
        let output = match topa {
            true => Output::Topa { table: base, index: 0, offset: 0 },
            false => Output::Range { base, mask: 0xfff, offset: 0 },
        };
        let (header, mut machine) = (Header::new(), Machine::new(spec));
        let started = header.start(&mut machine, &config, output, Label::default());
        assert_eq!(started.is_err(), faults(spec, &config, base, topa), "seed {seed}: {started:?}");
        assert_eq!(
            (machine.writes > 0, machine.cpu.is_enabled()),
            (started.is_ok(), started.is_ok())
        );
        accepted += usize::from(started.is_ok());
    }
    assert!((5_000..45_000).contains(&accepted), "{accepted}");
}

#[test]
fn a_refusal_names_its_cause() {
    let processor = Machine::new(Spec::EMULATED).processor();
    let check = |config: Config, output| config.check(&processor, output).unwrap_err();
    let with = |control| Config { control, ..Config::KERNEL };
    let kernel = Config::KERNEL.control;
    let range = |base, mask| Output::Range { base, mask, offset: 0 };
    assert_eq!(check(with(kernel | Control::PTW_EN), RING), Error::Control(Control::PTW_EN));
    let odd_mtc = kernel.with_field(ControlField::MtcFreq, 1);
    assert_eq!(check(with(odd_mtc), RING), Error::Control(Control::MTC_FREQ));
    assert_eq!(check(with(Control::BRANCH_EN), RING), Error::NoLevel);
    let filtered = with(kernel.with_field(ControlField::Addr1Cfg, 1));
    assert_eq!(
        check(Config { address_ranges: [[2, 1]; 4], ..filtered }, RING),
        Error::AddressRange(1)
    );
    assert_eq!(check(Config::KERNEL, Output::Transport), Error::OutputKind);
    for output in
        [range(0x1000, 0x1fff), range(0x3000, 0x2ff), range(0x1000, 0x3f), range(0, 0xfff)]
    {
        assert_eq!(check(Config::KERNEL, output), Error::Output);
    }
}

#[test]
fn the_helpers_give_what_the_processor_takes() {
    for spec in [Spec::EMULATED, Spec::BROADWELL] {
        let processor = Machine::new(spec).processor();
        let config = Config::KERNEL.with_cr3(1 << 63 | 0x12_3000 | 0x81f).with_mtc(&processor);
        assert_eq!((config.cr3_match, config.check(&processor, RING)), (0x12_3000, Ok(())));
        let frequency = if spec == Spec::EMULATED { 9 } else { 0 };
        assert_eq!(config.control.field(ControlField::MtcFreq), frequency);
    }
}

#[test]
fn without_pt_no_register_is_touched() {
    let (header, mut machine) =
        (Header::new(), Machine::new(Spec { has_pt: false, ..Spec::EMULATED }));
    assert_eq!(
        header.start(&mut machine, &Config::KERNEL, RING, Label::default()),
        Err(Error::Absent)
    );
    assert_eq!((header.pause(&mut machine), header.stop(&mut machine)), (Phase::Idle, Phase::Idle));
    assert_eq!(header.resume(&mut machine), Err(Error::NotPaused));
}

#[test]
fn a_ring_of_any_length_wraps_in_order() {
    for count in [1, 2, 510, 511, 512, 1022, 1023] {
        let mut machine = Machine::new(Spec::EMULATED);
        let sizes: Vec<u32> = (0..count).map(|index| 4096 << u32::from(index % 64 == 1)).collect();
        let capacity = sizes.iter().sum::<u32>().into();
        let ring = machine.ring(0, &sizes).unwrap();
        let chain = check_chain(&machine.processor(), TABLES, &mut machine.ram);
        assert_eq!(chain, Ok(Chain { capacity, regions: count, stops: false, interrupts: false }));
        let header = Header::new();
        header.start(&mut machine, &Config::KERNEL, ring, Label::default()).unwrap();
        machine.run(capacity as usize + 2000);
        header.stop(&mut machine);
        machine.assert_holds(&header.read().unwrap().state, capacity as usize);
    }
}

#[test]
fn a_ring_that_cannot_be_built_is_refused() {
    let mut machine = Machine::new(Spec::EMULATED);
    assert_eq!(machine.ring(0, &[]), Err(Error::NoRegions));
    assert_eq!(machine.ring(0, &[4096, 6000]), Err(Error::Region(1)));
    assert_eq!(machine.ring(0, &[4096, 1 << 17]), Err(Error::Region(1)));
    assert_eq!(machine.ring(1 << 8, &[4096]), Err(Error::Table(0)));
    let (regions, entries) = ([Region { address: REGIONS, size: 4096 }; 512], &mut [0; 512]);
    let built = build_ring(&machine.processor(), regions, [Table { address: TABLES, entries }]);
    assert_eq!(built, Err(Error::TooFewTables));
    assert_eq!(Machine::new(Spec::BROADWELL).ring(0, &[4096; 2]), Err(Error::OneRegionOnly));
}

#[test]
fn a_chain_is_refused_exactly_when_the_hardware_would_halt() {
    let mut refused = 0;
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let single = random.u8(..4) == 0;
        let mut machine = Machine::new(if single { Spec::BROADWELL } else { Spec::EMULATED });
        let mut entries = vec![REGIONS | 1 << 6, REGIONS + 0x5000, REGIONS + 0x7000, TABLES | 1];
        entries.drain(1..if single { 3 } else { 1 });
        // The address bits that exist stay, so that the chain leads to no blank table.
        let (index, bit) = (random.usize(..entries.len()), random.u8(..36));
        entries[index] ^= 1 << if bit < 8 { bit } else { bit + 28 };
        machine.set_table(TABLES, &entries);
        let checked = check_chain(&machine.processor(), TABLES, &mut machine.ram);
        let header = Header::new();
        header.start(&mut machine, &Config::KERNEL, RING, Label::default()).unwrap();
        machine.run(0x10000);
        header.stop(&mut machine);
        let status = header.read().unwrap().state.status;
        // The hardware does write to address 0, which a reader takes for a wiped entry.
        if !matches!(checked, Err(Error::Chain(Fault::Entry { flaw: Flaw::Null, .. }))) {
            assert_eq!(
                checked.is_err(),
                status.contains(Status::ERROR),
                "seed {seed}: {checked:?}"
            );
        }
        if let Ok(chain) = checked {
            assert_eq!(chain.stops, status.contains(Status::STOPPED), "seed {seed}");
        }
        refused += usize::from(checked.is_err());
    }
    assert!((300..2700).contains(&refused), "{refused}");
}

#[test]
fn a_ring_that_leaves_its_first_table_out_is_refused() {
    for back_to in 1..6 {
        let mut machine = Machine::new(Spec::EMULATED);
        let table = |number: u64| TABLES + number * 4096;
        for number in 0..6 {
            let next = if number == 5 { back_to } else { number + 1 };
            machine.set_table(table(number), &[REGIONS, table(next) | 1]);
        }
        let checked = check_chain(&machine.processor(), TABLES, &mut machine.ram);
        assert!(matches!(
            checked,
            Err(Error::Chain(Fault::Entry { flaw: Flaw::SkipsFirstTable, .. }))
        ));
    }
}
