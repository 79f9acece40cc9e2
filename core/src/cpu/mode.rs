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

impl AddressSpace {
    /// A name for this space in the process `pid`, for a trace that does not tell processes apart.
    /// It is no real space, and serves only as a [canonical](crate::image::Code::canonical) one.
    #[must_use]
    #[inline]
    pub fn in_process(self, pid: Option<u32>) -> Self {
        // No VMCS has any of its low or high twelve bits set, and Linux's numbers have 22 bits.
        let mark = |pid: u32| (u64::from(pid) + 1).rotate_right(12);
        Self { vmcs: pid.map(|pid| self.vmcs.unwrap_or(0) ^ mark(pid)).or(self.vmcs), ..self }
    }
}
