//! BTS, against a model of its registers that writes records as the processor does.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use ptrail::buffer::bts::{Area, AreaTrace, Layout, Records};
use ptrail::buffer::{Fault, Wrap};
use ptrail::collect::Registers;
use ptrail::collect::bts::{Error, Levels, Saved, Store, Support};

const MISC_ENABLE: u32 = 0x1a0;
const DEBUGCTL: u32 = 0x1d9;
const DS_AREA: u32 = 0x600;
const EFER: u32 = 0xc000_0080;
const BUFFER: u64 = 0x1000;

/// A register that is not in the map faults.
#[derive(Clone, Debug, PartialEq)]
struct Cpu {
    ecx: u32,
    edx: u32,
    msrs: HashMap<u32, u64>,
    ram: Vec<u8>,
}

impl Cpu {
    fn new(layout: Layout) -> Self {
        // The LBR bit of DEBUGCTL is someone else's.
        let mut msrs = HashMap::from([(MISC_ENABLE, 0), (DEBUGCTL, 1), (DS_AREA, 0)]);
        msrs.extend((layout == Layout::Bits64).then_some((EFER, 0x500)));
        let ecx = 1 << 4 | u32::from(layout == Layout::Compat) << 2;
        Self { ecx, edx: 1 << 21, msrs, ram: vec![0; 0x2000] }
    }

    fn branch(&mut self, from: u64, to: u64) {
        if self.msrs[&DEBUGCTL] & 0xc0 != 0xc0 {
            return;
        }
        let halves = if self.msrs.contains_key(&EFER) || self.ecx & 4 != 0 { 2 } else { 1 };
        let address = std::ptr::with_exposed_provenance(self.msrs[&DS_AREA] as usize);
        // SAFETY: the register holds the address of a store, which begins with such words.
        let area: &[AtomicU32; 8] = unsafe { &*address };
        let field = |number: usize| {
            let words = area[number * halves..][..halves].iter().rev();
            words.fold(0, |value, word| value << 32 | word.load(SeqCst) as usize)
        };
        for (number, word) in [from, to, 0].into_iter().enumerate() {
            let bytes = &word.to_le_bytes()[..4 * halves];
            self.ram[field(1) + number * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        }
        let next = field(1) + 12 * halves;
        assert!(next < field(3) && self.msrs[&DEBUGCTL] & 1 << 8 == 0, "an interrupt");
        area[halves]
            .store(if next + 12 * halves > field(2) { field(0) } else { next } as u32, SeqCst);
    }

    fn sources(&self, Saved { area, layout }: Saved) -> Vec<Result<u64, Fault>> {
        let memory = |address: u64, _| self.ram.get(address as usize..);
        let trace = AreaTrace::in_place(&area, layout, Wrap::Unknown, memory);
        Records::new(trace).map(|at| at.record.map(|record| record.from)).collect()
    }
}

impl Registers for Cpu {
    fn cpuid(&mut self, leaf: u32, _: u32) -> [u32; 4] {
        match leaf {
            1 => [0, 0, self.ecx, self.edx],
            0x8000_0000 => [0x8000_0008, 0, 0, 0],
            _ => [0, 0, 0, u32::from(self.msrs.contains_key(&EFER)) << 29],
        }
    }

    fn read_msr(&mut self, msr: u32) -> u64 {
        self.msrs[&msr]
    }

    fn write_msr(&mut self, msr: u32, value: u64) {
        assert!(msr != DEBUGCTL || self.ecx & 1 << 4 != 0 || value & 0x600 == 0, "a fault");
        *self.msrs.get_mut(&msr).unwrap() = value;
    }

    fn cr3(&mut self) -> u64 {
        0
    }

    fn cr4(&mut self) -> u64 {
        0
    }
}

#[test]
fn the_ring_keeps_the_newest_branches_before_the_stop() {
    for layout in [Layout::Bits32, Layout::Bits64, Layout::Compat] {
        for branches in 0..25 {
            let (mut cpu, store) = (Cpu::new(layout), Store::new());
            let idle = cpu.msrs.clone();
            assert_eq!(Support::probe(&mut cpu), Ok(Support { layout, filters_levels: true }));
            let size = 10 * layout.record_size() as u64 + 7;
            store.start(&mut cpu, BUFFER, size, Levels::Kernel).unwrap();
            assert_eq!(cpu.msrs[&DEBUGCTL], 0x4c1);
            (1..=branches).for_each(|from| cpu.branch(from, 99));
            for _ in 0..2 {
                store.stop(&mut cpu).unwrap();
                cpu.branch(98, 99);
            }
            let newest: Vec<_> = (branches.max(10) - 9..=branches).map(Ok).collect();
            assert_eq!(cpu.sources(store.read().unwrap()), newest);
            store.release(&mut cpu).unwrap();
            assert_eq!((&cpu.msrs, store.read()), (&idle, None));
        }
    }
}

#[test]
fn a_refusal_writes_nothing() {
    let refusal = |change: fn(&mut Cpu), buffer, size| {
        let (mut cpu, store) = (Cpu::new(Layout::Bits32), Store::new());
        change(&mut cpu);
        let before = cpu.clone();
        let error = store.start(&mut cpu, buffer, size, Levels::User).unwrap_err();
        assert_eq!(store.stop(&mut cpu), Err(Error::NotStarted));
        assert_eq!(cpu, before);
        error
    };
    assert_eq!(refusal(|cpu| (cpu.edx, _) = (0, cpu.msrs.drain()), BUFFER, 120), Error::Absent);
    assert_eq!(refusal(|cpu| cpu.write_msr(MISC_ENABLE, 1 << 11), BUFFER, 120), Error::Absent);
    assert_eq!(refusal(|cpu| cpu.ecx = 0, BUFFER, 120), Error::Levels);
    assert_eq!(refusal(|cpu| cpu.write_msr(DEBUGCTL, 0xc0), BUFFER, 120), Error::InUse);
    assert_eq!(refusal(|cpu| cpu.write_msr(DS_AREA, 0x8000), BUFFER, 120), Error::InUse);
    for (buffer, size) in [(BUFFER + 2, 120), (BUFFER, 11), (0xffff_ff00, 0x100), (4, u64::MAX)] {
        assert_eq!(refusal(|_| {}, buffer, size), Error::Buffer);
    }
}

#[test]
fn another_processor_does_not_stop_the_store() {
    let (mut cpu, store) = (Cpu::new(Layout::Bits64), Store::new());
    store.start(&mut cpu, BUFFER, 240, Levels::All).unwrap();
    assert_eq!(store.stop(&mut Cpu::new(Layout::Bits64)), Err(Error::NotStarted));
}

#[test]
fn a_damaged_area_is_a_fault() {
    let (cpu, layout) = (Cpu::new(Layout::Bits64), Layout::Bits64);
    for (base, index, maximum) in [(8, 0, 248), (8, 12, 248), (8, 272, 248), (8, 8, 0), (8, 8, !0)]
    {
        let area = Area { base, index, maximum };
        assert_eq!(cpu.sources(Saved { area, layout }), [Err(Fault::Area { base })]);
    }
}
