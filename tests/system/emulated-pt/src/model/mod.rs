//! One processor's PT registers, which fault where the manual says that the hardware does.
//!
//! The rules are in the manual's bit numbers and share nothing with `ptrail::collect`, which they
//! are there to test.

mod output;
mod spec;

pub use output::Memory;
use ptrail::collect::Registers;
pub use spec::Spec;

const TRACE_EN: u64 = 1;
const TOPA: u64 = 1 << 8;
const ERROR: u64 = 1 << 4;
const STOPPED: u64 = 1 << 5;

/// A general-protection fault, with its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault(pub &'static str);

/// The registers of one processor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// What it can do.
    pub spec: Spec,
    /// The time stamp counter, which its owner moves.
    pub tsc: u64,
    /// CR3.
    pub cr3: u64,
    /// CR4, but for the bit that enables VMX.
    pub cr4: u64,
    in_vmx: bool,
    control: u64,
    status: u64,
    base: u64,
    mask_ptrs: u64,
    cr3_match: u64,
    addresses: [u64; 8],
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(Fault(otherwise)) }
}

impl Cpu {
    /// A processor that has just been powered on.
    pub const fn new(spec: Spec) -> Self {
        Self {
            spec,
            tsc: 0,
            cr3: 0,
            cr4: 0x20,
            in_vmx: false,
            control: 0,
            status: 0,
            base: 0,
            mask_ptrs: 0x7f,
            cr3_match: 0,
            addresses: [0; 8],
        }
    }

    /// Whether `TraceEn` is set.
    pub const fn is_enabled(&self) -> bool {
        self.control & TRACE_EN != 0
    }

    /// Whether packets are made: `TraceEn` is set, and there has been no stop and no error.
    pub const fn is_tracing(&self) -> bool {
        self.is_enabled() && self.status & (ERROR | STOPPED) == 0
    }

    /// `VMXON` or `VMXOFF`.
    pub const fn set_vmx(&mut self, on: bool) {
        self.in_vmx = on;
        if on && !self.spec.traces_in_vmx {
            self.control &= !TRACE_EN;
        }
    }

    /// A warm reset.
    pub const fn reset(&mut self) {
        if self.spec.has(2) {
            (self.control, self.in_vmx) = (self.control & !TRACE_EN, false);
        } else {
            *self = Self::new(self.spec);
        }
    }

    /// Execution has entered a TraceStop range.
    pub const fn trace_stop(&mut self) {
        self.status |= STOPPED;
    }

    /// `RDMSR`.
    pub fn read(&self, msr: u32) -> Result<u64, Fault> {
        let spec = &self.spec;
        require(spec.has_pt || msr < 0x560, "there is no PT")?;
        Ok(match msr {
            0x10 => self.tsc,
            0xce => u64::from(Spec::NOMINAL_RATIO) << 8,
            0x485 => u64::from(spec.traces_in_vmx) << 14,
            0x560 if spec.outputs & 0b101 != 0 => self.base,
            0x561 if spec.outputs & 0b101 != 0 => self.mask_ptrs,
            0x570 => self.control,
            0x571 => self.status | u64::from(self.is_tracing()) << 2,
            0x572 if spec.has(0) => self.cr3_match,
            0x580..0x588 if (msr - 0x580) / 2 < spec.ranges() => {
                self.addresses[msr as usize - 0x580]
            }
            _ => return Err(Fault("there is no such register")),
        })
    }

    /// `WRMSR`. After a fault nothing has changed.
    pub fn write(&mut self, msr: u32, value: u64) -> Result<(), Fault> {
        self.read(msr)?;
        require(msr >= 0x560, "the register is read-only")?;
        require(msr == 0x570 || !self.is_enabled(), "TraceEn is set")?;
        let only = |allowed: u64| require(value & !allowed == 0, "a reserved bit is set");
        match msr {
            0x560 => {
                only((1 << self.spec.physical_bits) - 0x80)?;
                self.base = value;
            }
            0x561 => self.mask_ptrs = value | 0x7f,
            0x570 => {
                self.check_control(value)?;
                self.control = value;
            }
            0x571 => {
                let count = if self.spec.has(1) { 0x1_ffff << 32 } else { 0 };
                only(0x37 | count | if self.spec.has(6) { 0xc0 } else { 0 })?;
                self.status = value & !7;
            }
            0x572 => {
                only(!0x1f)?;
                self.cr3_match = value;
            }
            _ => {
                let unused = 64 - self.spec.linear_bits;
                let extended = ((value << unused) as i64 >> unused) as u64;
                require(extended == value, "the address is not canonical")?;
                self.addresses[msr as usize - 0x580] = value;
            }
        }
        Ok(())
    }

    fn check_control(&self, value: u64) -> Result<(), Fault> {
        let spec = &self.spec;
        let bit = |number: u32| value >> number & 1 != 0;
        let field = |lowest: u32| value >> lowest & 0xf;
        require(!self.in_vmx || spec.traces_in_vmx, "PT does not work in VMX operation")?;
        require(!self.is_enabled() || !bit(0) || value == self.control, "TraceEn is set")?;
        for number in (0..64).filter(|&number| bit(number)) {
            let exists = match number {
                0 | 2 | 3 | 10 | 11 | 13 => true,
                1 | 19..=22 | 24..=27 => spec.has(1),
                4 => spec.has(5),
                5 | 12 => spec.has(4),
                6 => spec.outputs & 8 != 0,
                7 => spec.has(0),
                8 => spec.outputs & 1 != 0,
                9 | 14..=17 => spec.has(3),
                31 => spec.has(7),
                32..=47 => (number - 32) / 4 < spec.ranges() && field(number & !3) <= 2,
                55 => spec.has(8),
                56 => spec.has(6),
                _ => false,
            };
            require(exists, "a reserved bit is set")?;
        }
        for (number, listed, in_use) in [
            (field(14), spec.mtc_frequencies, bit(9)),
            (field(19), spec.cycle_thresholds, bit(1)),
            (field(24), spec.psb_frequencies, false),
        ] {
            require(
                listed >> number & 1 != 0 || (number == 0 && !in_use),
                "CPUID lists no such value",
            )?;
        }
        let single_range = bit(0) && !bit(6) && !bit(8);
        require(!single_range || spec.outputs & 4 != 0, "there is no single-range output")?;
        require(!bit(0) || bit(13) || !spec.needs_branches, "BranchEn is clear (BDM106)")
    }
}

/// A fault is a panic.
impl Registers for Cpu {
    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        self.spec.cpuid(leaf, subleaf)
    }

    fn read_msr(&mut self, msr: u32) -> u64 {
        self.read(msr).unwrap_or_else(|fault| panic!("RDMSR {msr:#x}: {fault:?}"))
    }

    fn write_msr(&mut self, msr: u32, value: u64) {
        let written = self.write(msr, value);
        written.unwrap_or_else(|fault| panic!("WRMSR {msr:#x}, {value:#x}: {fault:?}"));
    }

    fn cr3(&mut self) -> u64 {
        self.cr3
    }

    fn cr4(&mut self) -> u64 {
        self.cr4 | u64::from(self.in_vmx) << 13
    }
}
