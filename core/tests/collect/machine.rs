//! A modelled processor with its memory. Any fault fails the test.

use std::collections::HashMap;

use fastrand::Rng;
use ptrail::buffer::{OutputTrace, ReadMemory, Trace, Wrap};
use ptrail::collect::{Error, Processor, Region, Registers, Table, build_ring, tables_needed};
use ptrail::cpu::{Output, SavedState};
use ptrail_emulated_pt::model::{Cpu, Memory, Spec};

pub const TABLES: u64 = 0x10_0000;
pub const REGIONS: u64 = 0x1000_0000;

/// All of physical memory, zero until it is written.
#[derive(Clone, Default)]
pub struct Ram(HashMap<u64, [u8; 4096]>);

impl ReadMemory for Ram {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        let page = self.0.get(&(address / 4096)).unwrap_or(&[0; 4096]);
        into.copy_from_slice(&page[address as usize % 4096..][..into.len()]);
        true
    }
}

impl Memory for Ram {
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        let page = self.0.entry(address / 4096).or_insert([0; 4096]);
        page[address as usize % 4096..][..bytes.len()].copy_from_slice(bytes);
        true
    }
}

pub struct Machine {
    pub cpu: Cpu,
    pub ram: Ram,
    /// Every byte that was traced.
    pub traced: Vec<u8>,
    pub writes: usize,
}

impl Machine {
    pub fn new(spec: Spec) -> Self {
        Self { cpu: Cpu::new(spec), ram: Ram::default(), traced: vec![], writes: 0 }
    }

    pub fn processor(&mut self) -> Processor {
        Processor::probe(self).unwrap()
    }

    /// A ring of regions of these sizes, at falling addresses. Each `place` has its own memory.
    pub fn ring(&mut self, place: u64, sizes: &[u32]) -> Result<Output, Error> {
        let address = |index: u64| (place << 32) + REGIONS - index * 0x1_0000;
        let regions =
            (0..).zip(sizes).map(|(index, &size)| Region { address: address(index), size });
        let mut pages = vec![[!0; 512]; tables_needed(sizes.len())];
        let addresses = || (0u64..).map(|index| (place << 32) + TABLES + index * 0x2000);
        let tables =
            addresses().zip(&mut pages).map(|(address, entries)| Table { address, entries });
        let ring = build_ring(&self.processor(), regions, tables)?;
        addresses().zip(&pages).for_each(|(address, page)| self.set_table(address, page));
        Ok(ring)
    }

    pub fn set_table(&mut self, address: u64, entries: &[u64]) {
        let bytes: Vec<_> = entries.iter().flat_map(|entry| entry.to_le_bytes()).collect();
        self.ram.write(address, &bytes);
    }

    /// Runs code that makes `count` bytes of trace if tracing is on. None of them is zero.
    pub fn run(&mut self, count: usize) {
        self.cpu.tsc += 1;
        if self.cpu.is_tracing() {
            let mut random = Rng::with_seed(self.cpu.tsc);
            let bytes: Vec<_> = (0..count).map(|_| random.u8(1..)).collect();
            self.cpu.emit(&bytes, &mut self.ram);
            self.traced.extend(bytes);
        }
    }

    /// Checks that `state` leads a reader to the newest `capacity` bytes that were traced.
    #[track_caller]
    pub fn assert_holds(&mut self, state: &SavedState, capacity: usize) {
        let memory = |address, into: &mut [u8]| self.ram.read(address, into);
        let mut trace = OutputTrace::windowed(state, Wrap::Unknown, memory, [0; 4096]);
        while trace.size().is_pending() {}
        let mut bytes: Vec<u8> = Vec::new();
        while std::task::Poll::Ready(bytes.len() as u64) != trace.size() {
            match trace.seek(bytes.len() as u64) {
                Ok(_) => bytes.extend(trace.segment()),
                Err(stall) => assert_eq!(stall, ptrail::buffer::Stall::Busy),
            }
        }
        // A ring that is nearly full is read as wrapped, with its last few zeros in front.
        let padding = bytes.iter().take_while(|&&byte| byte == 0).count();
        assert!(bytes[padding..] == self.traced[self.traced.len().saturating_sub(capacity)..]);
    }
}

impl Registers for Machine {
    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        self.cpu.cpuid(leaf, subleaf)
    }

    fn read_msr(&mut self, msr: u32) -> u64 {
        self.run(3);
        self.cpu.read_msr(msr)
    }

    fn write_msr(&mut self, msr: u32, value: u64) {
        self.writes += 1;
        self.cpu.write_msr(msr, value);
        self.run(3);
    }

    fn cr3(&mut self) -> u64 {
        self.cpu.cr3()
    }

    fn cr4(&mut self) -> u64 {
        self.cpu.cr4()
    }
}

/// A processor with any mix of features.
pub fn any_spec(random: &mut Rng) -> Spec {
    Spec {
        features: random.u32(..512),
        outputs: random.u32(..16),
        address_ranges: random.u32(..=4),
        mtc_frequencies: random.u16(..),
        cycle_thresholds: random.u16(..),
        psb_frequencies: random.u16(..),
        linear_bits: if random.bool() { 48 } else { 57 },
        ..if random.bool() { Spec::EMULATED } else { Spec::BROADWELL }
    }
}
