//! The guest's side.

use core::arch::asm;

use ptrail::collect::{Hardware, Registers};

use crate::protocol::{CPUID, GIVE_TO_GUEST, READ_MSR, WRITE_MSR};

/// The emulated registers of the vCPU that runs this code. Without the plugin it has no PT.
#[derive(Debug)]
pub struct Emulated(Hardware);

impl Emulated {
    /// # Safety
    ///
    /// As for [`Hardware::new`].
    pub const unsafe fn new() -> Self {
        // SAFETY: the caller has promised the same.
        Self(unsafe { Hardware::new() })
    }

    /// Gives PT to the SVM guest whose four-level nested page tables are at `nested_cr3`, as VMX's
    /// controls would: only the guest is traced, and output addresses are guest-physical.
    pub fn give_to_guest(&mut self, nested_cr3: u64) {
        call(GIVE_TO_GUEST, 0, nested_cr3);
    }
}

#[inline]
fn call(operation: u64, number: u32, value: u64) -> (u64, u64) {
    let (rax, rdx);
    // SAFETY: the plugin changes RAX and RDX, and memory that was given to it as output.
    unsafe {
        // The jump puts the marker at the start of a block, where QEMU's registers are up to date.
        asm!(
            "jmp 2f",
            "2: nop dword ptr [rax + 0x4c525450]",
            in("rdi") operation,
            in("rcx") u64::from(number),
            inout("rax") value => rax,
            inout("rdx") 0u64 => rdx,
            options(nostack),
        );
    }
    (rax, rdx)
}

impl Registers for Emulated {
    #[inline]
    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let (rax, rdx) = call(CPUID, leaf, subleaf.into());
        [rax as u32, (rax >> 32) as u32, rdx as u32, (rdx >> 32) as u32]
    }

    #[inline]
    fn read_msr(&mut self, msr: u32) -> u64 {
        call(READ_MSR, msr, 0).0
    }

    #[inline]
    fn write_msr(&mut self, msr: u32, value: u64) {
        call(WRITE_MSR, msr, value);
    }

    #[inline]
    fn cr3(&mut self) -> u64 {
        self.0.cr3()
    }

    #[inline]
    fn cr4(&mut self) -> u64 {
        self.0.cr4()
    }
}
