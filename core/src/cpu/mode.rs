//! The context in which an address means something.

/// The default operand and address size of the running code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Mode {
    /// Real mode, virtual-8086 mode, or a 16-bit code segment.
    Bits16,
    /// Protected or compatibility mode with a 32-bit code segment.
    Bits32,
    /// 64-bit mode.
    #[default]
    Bits64,
}

impl Mode {
    /// 16, 32 or 64.
    pub const fn bits(self) -> u32 {
        16 << self as u32
    }
}

/// The page tables and the guest under which code runs, as far as the trace has said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AddressSpace {
    /// The address bits of CR3.
    pub cr3: Option<u64>,
    /// Whether the processor is in VMX non-root operation, running a guest.
    pub non_root: bool,
    /// The address of the guest's VMCS. Always `None` outside a guest.
    pub vmcs: Option<u64>,
}
