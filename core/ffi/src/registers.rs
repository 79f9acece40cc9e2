//! The real registers, or the caller's.

use core::ffi::c_void;

use ptrail::collect::{self, Hardware};

use crate::boundary::optional;
use crate::outcome::Outcome;

/// Another way to the registers, for paravirtual guests and for tests. Where a function takes null
/// in its place, or a member is null, the real instruction runs, which needs privilege level 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registers {
    /// `CPUID`. It fills `out` with EAX, EBX, ECX and EDX.
    pub cpuid:
        Option<unsafe extern "C" fn(context: *mut c_void, leaf: u32, subleaf: u32, out: *mut u32)>,
    /// `RDMSR`.
    pub read_msr: Option<unsafe extern "C" fn(context: *mut c_void, msr: u32) -> u64>,
    /// `WRMSR`.
    pub write_msr: Option<unsafe extern "C" fn(context: *mut c_void, msr: u32, value: u64)>,
    /// Reads CR3.
    pub cr3: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Reads CR4.
    pub cr4: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// For the callbacks.
    pub context: *mut c_void,
}

impl Registers {
    pub(crate) unsafe fn given(registers: *const Self) -> Result<Self, Outcome> {
        Ok(unsafe { optional(registers) }?.copied().unwrap_or_default())
    }
}

impl collect::Registers for Registers {
    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let Some(cpuid) = self.cpuid else {
            return unsafe { Hardware::new() }.cpuid(leaf, subleaf);
        };
        let mut out = [0; 4];
        unsafe { cpuid(self.context, leaf, subleaf, out.as_mut_ptr()) };
        out
    }

    fn read_msr(&mut self, msr: u32) -> u64 {
        match self.read_msr {
            Some(read) => unsafe { read(self.context, msr) },
            None => unsafe { Hardware::new() }.read_msr(msr),
        }
    }

    fn write_msr(&mut self, msr: u32, value: u64) {
        match self.write_msr {
            Some(write) => unsafe { write(self.context, msr, value) },
            None => unsafe { Hardware::new() }.write_msr(msr, value),
        }
    }

    fn cr3(&mut self) -> u64 {
        unsafe { self.cr3.map_or_else(|| Hardware::new().cr3(), |read| read(self.context)) }
    }

    fn cr4(&mut self) -> u64 {
        unsafe { self.cr4.map_or_else(|| Hardware::new().cr4(), |read| read(self.context)) }
    }
}
