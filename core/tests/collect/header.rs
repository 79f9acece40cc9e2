//! The header as a reader of memory finds it.

use ptrail::collect::{Config, Error, Header, HeaderError, Label, Phase, Record};
use ptrail::cpu::{AddressFilters, AddressRange, Control, RangeUse, SavedState};
use ptrail_emulated_pt::model::Spec;

use crate::machine::{Machine, TABLES};

const LABEL: Label = Label { session: 77, cr3: 0x9000, cpu: 3 };

fn bytes(header: &Header) -> [u8; Header::SIZE] {
    // SAFETY: a header is plain integers, and nothing writes to it meanwhile.
    unsafe { std::ptr::from_ref(header).cast::<[u8; Header::SIZE]>().read() }
}

fn started(spec: Spec, place: u64, sizes: &[u32]) -> (Header, Machine) {
    let (header, mut machine) = (Header::new(), Machine::new(spec));
    let ring = machine.ring(place, sizes).unwrap();
    header.start(&mut machine, &Config::KERNEL, ring, LABEL).unwrap();
    (header, machine)
}

#[test]
fn it_holds_every_register() {
    let (header, mut machine) = (Header::new(), Machine::new(Spec::EMULATED));
    let mut filters = AddressFilters::default();
    filters.0[0] = AddressRange { purpose: RangeUse::Filter, first: 0x10, last: 0x20 };
    filters.0[1] = AddressRange { purpose: RangeUse::Stop, first: !0x40, last: !0x30 };
    let config = Config::KERNEL.with_cr3(0x7000).with_filters(&filters);
    let ring = machine.ring(0, &[4096; 3]).unwrap();
    header.start(&mut machine, &config, ring, LABEL).unwrap();
    let running = Record::parse(&bytes(&header)).unwrap();
    assert_eq!((running.phase, running.state.cr3), (Phase::Running, LABEL.cr3));

    machine.run(5000);
    machine.cpu.cr3 = 0x5000;
    header.stop(&mut machine);
    let tsc = machine.cpu.tsc;
    let read = machine.processor().read_state(&mut machine);
    let state =
        SavedState { control: read.control | Control::TRACE_EN, first_table: TABLES, tsc, ..read };
    let record = Record { state, label: LABEL, cr4: 0x20, phase: Phase::Stopped };
    assert_eq!((Record::parse(&bytes(&header)), state.filters()), (Ok(record), filters));
    assert!(bytes(&header).starts_with(b"\x89ptrail header\r\n\x01\0\0\0\x03\0\0\0\x4d"));
    assert!(bytes(&header).ends_with(b"STOP\0\0\0\0"));

    header.release(&mut machine);
    assert_eq!(bytes(&header), [0; Header::SIZE]);
}

#[test]
fn every_flipped_bit_is_noticed() {
    let (header, mut machine) = started(Spec::EMULATED, 0, &[4096]);
    header.stop(&mut machine);
    for bit in 0..Header::SIZE * 8 {
        let mut bytes = bytes(&header);
        bytes[bit / 8] ^= 1 << (bit % 8);
        let expected = match bit / 64 {
            0..2 => HeaderError::Absent,
            2..25 => HeaderError::Damaged,
            _ => HeaderError::PositionDamaged { cpu: 3 },
        };
        assert_eq!(Record::parse(&bytes), Err(expected), "bit {bit}");
    }
}

#[test]
fn a_later_version_is_named() {
    let mut bytes = bytes(&started(Spec::EMULATED, 0, &[4096]).0);
    bytes[16] = 2;
    let fnv = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(1_099_511_628_211);
    let checksum = bytes[..192].iter().fold(14_695_981_039_346_656_037, fnv);
    bytes[192..200].copy_from_slice(&checksum.to_le_bytes());
    assert_eq!(Record::parse(&bytes), Err(HeaderError::Version(2)));
}

#[test]
fn firmware_recovers_its_own_processors_ring_after_a_warm_reset() {
    let (other, _) = started(Spec::EMULATED, 1, &[4096]);
    let (header, mut machine) = started(Spec::EMULATED, 0, &[4096; 600]);
    machine.run(550 * 4096 + 17);
    machine.cpu.reset();
    let ram = &mut machine.ram.clone();
    let mut record = Record::parse(&bytes(&other)).unwrap();
    assert_eq!(record.recover(&mut machine, ram), Err(Error::OtherRecording));
    let mut record = Record::parse(&bytes(&header)).unwrap();
    record.recover(&mut machine, ram).unwrap();
    assert_eq!((record.phase, record.state.cr3), (Phase::Stopped, LABEL.cr3));
    machine.assert_holds(&record.state, 600 * 4096);
}

#[test]
fn nothing_is_recovered_where_a_reset_clears_the_registers() {
    let (header, mut machine) = started(Spec::BROADWELL, 0, &[4096]);
    machine.cpu.reset();
    let (mut record, ram) = (header.read().unwrap(), &mut machine.ram.clone());
    assert_eq!(record.recover(&mut machine, ram), Err(Error::OtherRecording));
    assert_eq!(record.phase, Phase::Running);
}
