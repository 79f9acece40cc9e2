//! Just enough of AMD's SVM to run a 64-bit guest until its first exit.
//!
//! The guest is trusted: it can reach every I/O port and MSR.

use core::arch::asm;

use ptrail::collect::Registers;

use crate::ram::{GUEST_CR3, IMAGE, LINEAR_BASE, Ram, STACK_TOP};

const EFER: u32 = 0xc000_0080;
const EFER_SVME: u64 = 1 << 12;
const VM_HSAVE_PA: u32 = 0xc001_0117;

/// Offsets in the VMCB.
mod vmcb {
    pub const EXIT_CODE: usize = 0x70;
    pub const CR4: usize = 0x548;
    pub const CR3: usize = 0x550;
    pub const RIP: usize = 0x578;
}

#[repr(C, align(4096))]
struct Page([u64; 512]);

/// Why the guest stopped, and where.
pub struct Exit {
    pub code: u64,
    pub rip: u64,
    pub cr3: u64,
    pub cr4: u64,
}

impl Exit {
    /// The vector, if the cause was an exception.
    pub fn exception(&self) -> Option<u64> {
        self.code.checked_sub(0x40).filter(|vector| *vector < 32)
    }
}

/// Whether the processor has SVM and nested paging.
pub fn is_present(cpu: &mut impl Registers) -> bool {
    cpu.cpuid(0x8000_0001, 0)[2] & 1 << 2 != 0 && cpu.cpuid(0x8000_000a, 0)[3] & 1 != 0
}

/// Runs the guest that was loaded into `ram`.
pub fn run(cpu: &mut impl Registers, ram: &mut Ram) -> Exit {
    let (mut control, mut host_state) = (Page([0; _]), Page([0; _]));
    for (offset, value) in [
        (0x08, 0x8100_0000_ffff_ffff), // exit at a shutdown, HLT or any exception
        (0x10, 1),                     // and at VMRUN, as is required
        (0x58, 1),                     // the ASID
        (0x90, 1),                     // nested paging is on
        (0xb0, ram.nested_cr3()),
        (0x410, 0xffff_ffff_0a9b_0008), // CS: flat, 64-bit code
        (0x420, 0xffff_ffff_0c93_0010), // SS: flat data
        (0x4d0, EFER_SVME | 0x500),     // EFER: long mode
        (vmcb::CR4, 0x20),              // PAE
        (vmcb::CR3, GUEST_CR3),
        (0x558, 0x8000_0011), // CR0: PG, ET and PE
        (0x570, 2),           // RFLAGS
        (vmcb::RIP, LINEAR_BASE + IMAGE),
        (0x5d8, LINEAR_BASE + STACK_TOP - 8), // RSP, as after a call
        (0x668, 0x0007_0406_0007_0406),       // PAT, as after a reset
    ] {
        control.0[offset / 8] = value;
    }
    let efer = cpu.read_msr(EFER);
    cpu.write_msr(EFER, efer | EFER_SVME);
    cpu.write_msr(VM_HSAVE_PA, &raw mut host_state as u64);
    // SAFETY: the guest's memory is `ram` alone. The exit restores RAX and RSP, and every other
    // register is saved or declared lost.
    unsafe {
        asm!(
            "push rbx", "push rbp", "vmrun rax", "pop rbp", "pop rbx",
            in("rax") &raw mut control,
            in("rdi") LINEAR_BASE,
            // Not for the guest: it tells the compiler that the RAM changes.
            in("rsi") ram,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    let [code, rip, cr3, cr4] =
        [vmcb::EXIT_CODE, vmcb::RIP, vmcb::CR3, vmcb::CR4].map(|offset| control.0[offset / 8]);
    Exit { code, rip, cr3, cr4 }
}
