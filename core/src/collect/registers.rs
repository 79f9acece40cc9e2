//! The way to one processor's registers.

/// The privileged instructions that collecting takes, on one processor.
///
/// This layer makes no access that the manual says would fault, so no method can fail. Any of them
/// but `cpuid` and `cr4` may be called from a crash handler, in NMI context.
pub trait Registers {
    /// `CPUID`: EAX, EBX, ECX and EDX.
    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4];
    /// `RDMSR`.
    fn read_msr(&mut self, msr: u32) -> u64;
    /// `WRMSR`.
    fn write_msr(&mut self, msr: u32, value: u64);
    /// CR3, which leads a reader of a dump to the code.
    fn cr3(&mut self) -> u64;
    /// CR4, which tells of five-level paging and of VMX.
    fn cr4(&mut self) -> u64;
}
