//! Runs a function as an SVM guest, whose ring is not where it believes.

use core::arch::asm;

use ptrail::collect::Registers;

use crate::{RING, at, registers};

const VMCB: u64 = 0x51_0000;
const HOST_STATE: u64 = 0x51_1000;
const NESTED: u64 = 0x51_2000;
/// How far the guest's 2 MiB page with the ring lies from its guest-physical address.
const SHIFT: u64 = 0x20_0000;

pub fn run(guest: extern "C" fn() -> !) {
    let [top, pointers, directory]: &mut [[u64; 512]; 3] = at(NESTED);
    (top[0], pointers[0]) = (NESTED + 0x1007, NESTED + 0x2007);
    (0..).zip(&mut *directory).for_each(|(index, entry)| *entry = index << 21 | 0x87);
    directory[RING[0] as usize >> 21] += SHIFT;

    let field = |offset: u64| at::<u64>(VMCB + offset);
    for (offset, value) in [
        (0x008, 0xffff_ffff), // every exception exits
        (0x010, 3),           // and so do VMRUN and VMMCALL
        (0x058, 1),           // ASID
        (0x090, 1),           // nested paging
        (0x0b0, NESTED),
        (0x410, 0xffff_ffff_0a9b_0008), // CS
        (0x420, 0xffff_ffff_0c93_0010), // SS
        (0x4d0, 0x1500),                // EFER
        (0x548, 0x20),                  // CR4
        (0x550, registers().cr3()),
        (0x558, 0x8000_0011), // CR0
        (0x570, 2),           // RFLAGS
        (0x578, guest as *const () as u64),
        (0x5d8, 0x30_0008), // RSP
    ] {
        *field(offset) = value;
    }
    registers().give_to_guest(NESTED);
    // SAFETY: the VMCB is complete. The guest's registers are still there for its second entry, and
    // those that the compiler keeps for itself are saved.
    unsafe {
        asm!("wrmsr", in("ecx") 0xc001_0117u32, in("eax") HOST_STATE, in("edx") 0);
        asm!(
            "push rbx", "push rbp",
            "vmrun rax", "add qword ptr [rax + 0x578], 3", "vmrun rax",
            "pop rbp", "pop rbx",
            in("rax") VMCB, out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    // A reader of the dump takes the ring's addresses for physical ones.
    RING.iter().for_each(|&page| *at::<[u8; 4096]>(page) = *at(page + SHIFT));
}
