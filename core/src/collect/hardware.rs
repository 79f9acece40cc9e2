//! The real instructions.

use core::arch::asm;
#[cfg(target_arch = "x86")]
use core::arch::x86::__cpuid_count;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::__cpuid_count;
use core::marker::PhantomData;

use super::Registers;

/// The registers of the processor that is running this code.
#[derive(Debug)]
pub struct Hardware(PhantomData<*const ()>);

impl Hardware {
    /// # Safety
    ///
    /// For as long as the value is used, the code must run at privilege level 0 and stay on one
    /// processor. The caller answers for each register written through it. In particular the
    /// processor writes to any output that it is given, until tracing is stopped.
    pub const unsafe fn new() -> Self {
        Self(PhantomData)
    }
}

impl Registers for Hardware {
    #[inline]
    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let result = __cpuid_count(leaf, subleaf);
        [result.eax, result.ebx, result.ecx, result.edx]
    }

    #[inline]
    fn read_msr(&mut self, msr: u32) -> u64 {
        let (low, high): (u32, u32);
        // SAFETY: the privilege level is 0.
        unsafe { asm!("rdmsr", in("ecx") msr, out("eax") low, out("edx") high, options(nostack)) };
        u64::from(high) << 32 | u64::from(low)
    }

    #[inline]
    fn write_msr(&mut self, msr: u32, value: u64) {
        let (low, high) = (value as u32, (value >> 32) as u32);
        // SAFETY: the privilege level is 0, and the caller of `new` answers for the effect.
        unsafe { asm!("wrmsr", in("ecx") msr, in("eax") low, in("edx") high, options(nostack)) };
    }

    #[inline]
    fn cr3(&mut self) -> u64 {
        let value: usize;
        // SAFETY: the privilege level is 0.
        unsafe { asm!("mov {}, cr3", out(reg) value, options(nostack)) };
        value as u64
    }

    #[inline]
    fn cr4(&mut self) -> u64 {
        let value: usize;
        // SAFETY: the privilege level is 0.
        unsafe { asm!("mov {}, cr4", out(reg) value, options(nostack)) };
        value as u64
    }
}
