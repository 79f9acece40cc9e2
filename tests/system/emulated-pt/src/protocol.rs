//! What the guest and the plugin agree on. `emulated_pt.h` says the same in C.

/// `nop dword ptr [rax + 0x4c525450]`, whose displacement reads `PTRL`.
pub const MARKER: [u8; 7] = [0x0f, 0x1f, 0x80, b'P', b'T', b'R', b'L'];

/// RAX and RDX get CPUID leaf RCX, subleaf RAX, as EBX:EAX and EDX:ECX.
pub const CPUID: u64 = 1;
/// RAX gets the MSR whose number is in RCX.
pub const READ_MSR: u64 = 2;
/// The MSR whose number is in RCX gets RAX.
pub const WRITE_MSR: u64 = 3;
/// PT now belongs to the SVM guest whose nested page tables are at RAX. Zero takes it back.
pub const GIVE_TO_GUEST: u64 = 4;
