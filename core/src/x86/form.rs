//! What follows an opcode: the entries of the opcode tables.

use super::Class;

/// The bytes that end an instruction.
#[derive(Clone, Copy)]
pub(super) enum Immediate {
    None,
    /// One byte. Also the ModRM byte of a move to or from a control or debug register, which names
    /// a register whatever its `mod` field says.
    Byte,
    /// Two bytes.
    Word,
    /// Three bytes, for `ENTER`.
    WordAndByte,
    /// Four bytes.
    Dword,
    /// The operand size, but at most four bytes.
    Operand,
    /// The operand size, up to eight bytes.
    WideOperand,
    /// The address size.
    Address,
    /// The displacement of a near branch: as `Operand`, but always four bytes in 64-bit code.
    Relative,
    /// An offset of the operand size and a selector.
    FarPointer,
}

/// An opcode's class and the layout of the bytes after it.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub class: Class,
    /// Four times the [`Immediate`], ready for use as a shift count, and the two flags.
    layout: u8,
}

impl Form {
    const MODRM: u8 = 0x40;
    const NEEDS_MORE: u8 = 0x80;

    /// The byte alone does not settle the form: it is a prefix or an escape in some mode, or its
    /// meaning depends on the ModRM byte or a prefix.
    pub const IRREGULAR: Self = Self { class: Class::Other, layout: Self::NEEDS_MORE };

    /// An opcode that the immediate follows directly.
    pub const fn bare(immediate: Immediate, class: Class) -> Self {
        Self { class, layout: immediate as u8 * 4 }
    }

    /// An opcode with a ModRM byte.
    pub const fn modrm(immediate: Immediate, class: Class) -> Self {
        Self { class, layout: Self::bare(immediate, class).layout | Self::MODRM }
    }

    /// The same layout with no meaning to the trace.
    pub const fn without_class(self) -> Self {
        Self { class: Class::Other, ..self }
    }

    #[inline]
    pub const fn is_irregular(self) -> bool {
        self.layout & Self::NEEDS_MORE != 0
    }

    #[inline]
    pub const fn has_modrm(self) -> bool {
        self.layout & Self::MODRM != 0
    }

    /// Picks this form's size out of `sizes`, which has four bits for each kind of [`Immediate`].
    #[inline]
    pub const fn immediate_size(self, sizes: u64) -> usize {
        (sizes >> (self.layout % Self::MODRM)) as usize & 0xf
    }
}
