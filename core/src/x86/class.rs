//! What an instruction means to the trace.

/// What an instruction means to the trace. The values fit in four bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(u8)]
pub enum Class {
    /// Runs on into the next instruction and leaves no mark.
    Other,
    /// `MOV CR3, reg`: gives a PIP, and can switch tracing off.
    MovCr3,
    /// `VMPTRLD`: gives a VMCS packet.
    Vmptrld,
    /// `PTWRITE`: gives a PTW packet.
    Ptwrite,
    /// A near jump with its target in the instruction.
    Jump,
    /// A near call with its target in the instruction.
    Call,
    /// `Jcc`, `LOOPcc` and `JrCXZ`: gives one TNT bit.
    Conditional,
    /// A near return: gives a TNT bit or a TIP.
    Return,
    /// A near jump through a register or memory, or `JMPABS`.
    IndirectJump,
    /// A near call through a register or memory.
    IndirectCall,
    /// A far jump.
    FarJump,
    /// A far call, `SYSCALL`, `SYSENTER` or `VMCALL`.
    FarCall,
    /// `INT n`, `INT3` or `INT1`. The trace shows it as an interrupt at its own address.
    Interrupt,
    /// A far return, `IRET`, `SYSRET`, `SYSEXIT`, `ERETS`, `ERETU` or `UIRET`.
    FarReturn,
    /// `VMLAUNCH` or `VMRESUME`.
    VmEntry,
    /// `UD0`, `UD1` or `UD2`. It always faults, so nothing can be inferred past it.
    Undefined,
}

impl Class {
    /// The class whose value is in the low four bits.
    #[inline]
    pub const fn from_nibble(bits: u8) -> Self {
        const { assert!(Self::Undefined as u8 == 0xf) };
        // SAFETY: the classes are numbered from zero, and there are sixteen.
        unsafe { core::mem::transmute(bits & 0xf) }
    }

    /// Whether the instruction can go anywhere but to the next one.
    #[inline]
    pub const fn is_branch(self) -> bool {
        self as u8 >= Self::Jump as u8
    }

    /// Whether the instruction holds its target as a displacement.
    #[inline]
    pub const fn has_target(self) -> bool {
        matches!(self, Self::Jump | Self::Call | Self::Conditional)
    }

    /// Whether only the trace can tell where the instruction went.
    #[inline]
    pub const fn needs_trace(self) -> bool {
        self as u8 >= Self::Conditional as u8
    }

    /// Whether the instruction can change the code segment, the privilege level or the guest.
    #[inline]
    pub const fn is_far(self) -> bool {
        self as u8 >= Self::FarJump as u8
    }
}
