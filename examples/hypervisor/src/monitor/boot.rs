//! The PVH boot protocol: from its 32-bit entry point to `main`, with 4 GiB mapped one to one.

use core::arch::{asm, global_asm};
use core::slice;

global_asm!(
    r#"
    .pushsection .note.pvh, "a", @note
    .balign 4
    .long 4, 8, 18                      # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_start

    .section .data.boot, "aw"
    .balign 4096
    top_table:
    .quad middle_table + 3
    .balign 4096
    middle_table:                       # writable pages of 1 GiB
    .quad 0x83, 0x40000083, 0x80000083, 0xc0000083
    .balign 4096
    gdt:
    .quad 0, 0x00af9b000000ffff         # a 64-bit code segment
    gdt_pointer:
    .word 15
    .long gdt

    .section .bss.stack, "aw", @nobits
    .balign 16
    .skip 128 << 10
    stack_top:

    .section .text.boot, "ax"
    .code32
    .global pvh_start
    pvh_start:
    mov $top_table, %eax
    mov %eax, %cr3
    mov $0x20, %eax                     # CR4.PAE
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    rdmsr
    bts $8, %eax                        # EFER.LME
    wrmsr
    mov $0x80000011, %eax               # CR0.PG, ET and PE
    mov %eax, %cr0
    lgdt gdt_pointer
    ljmp $8, $2f
    .code64
    2: mov $stack_top, %esp
    mov %ebx, %edi
    call {main}
    .popsection
    "#,
    main = sym crate::main,
    options(att_syntax),
);

/// The beginning of `hvm_start_info`.
#[repr(C)]
pub struct StartInfo {
    _magic_version_flags: [u32; 3],
    module_count: u32,
    /// The first module's address and size.
    modules: *const [usize; 2],
}

impl StartInfo {
    /// The file that QEMU was given with `-initrd`.
    pub fn module(&self) -> Option<&'static [u8]> {
        // SAFETY: the loader has put the list and the module in RAM that nothing else uses.
        (self.module_count > 0).then(|| unsafe {
            let [address, size] = *self.modules;
            slice::from_raw_parts(address as *const u8, size)
        })
    }
}

/// Resets the machine by a triple fault. With `-no-reboot`, that ends QEMU.
pub fn reset() -> ! {
    // SAFETY: nothing runs after it.
    unsafe { asm!("lidt [{}]", "ud2", in(reg) &[0u8; 10], options(noreturn)) }
}
