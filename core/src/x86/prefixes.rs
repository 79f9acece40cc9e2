//! The mode and the prefixes, and the sizes that follow from them.

use core::hint::select_unpredictable;

use super::form::Immediate;
use crate::cpu::Mode;

/// The mode and the prefixes that change a size, as an index into [`IMMEDIATE_SIZES`].
#[derive(Clone, Copy)]
pub(super) struct Prefixes(u8);

impl Prefixes {
    /// `66`.
    pub const OPERAND_SIZE: u8 = 1;
    /// `67`.
    pub const ADDRESS_SIZE: u8 = 2;
    /// The W bit of REX, REX2 or EVEX.
    pub const WIDE: u8 = 4;
    const MODE_SHIFT: u8 = 3;

    #[inline]
    pub const fn none(mode: Mode) -> Self {
        Self((mode as u8) << Self::MODE_SHIFT)
    }

    #[inline]
    pub const fn with(self, prefix: u8, present: bool) -> Self {
        Self(self.0 | if present { prefix } else { 0 })
    }

    #[inline]
    pub const fn has(self, prefix: u8) -> bool {
        self.0 & prefix != 0
    }

    #[inline]
    const fn is_in(self, mode: Mode) -> bool {
        self.0 >> Self::MODE_SHIFT == mode as u8
    }

    /// Whether the ModRM byte has its 16-bit meaning.
    #[inline]
    pub const fn has_short_addresses(self) -> bool {
        self.address_size() == 2
    }

    /// The operand size of a near branch, in bytes.
    #[inline]
    pub const fn ip_size(self) -> u8 {
        if self.is_in(Mode::Bits64) { 8 } else { self.operand_size() }
    }

    /// The size of each kind of [`Immediate`], four bits apiece.
    #[inline]
    pub fn immediate_sizes(self) -> u64 {
        // Two lookups become two constants where the mode and the legacy prefixes are known.
        let sizes = |index: u8| IMMEDIATE_SIZES.get(usize::from(index)).copied().unwrap_or(0);
        select_unpredictable(
            self.has(Self::WIDE),
            sizes(self.0 | Self::WIDE),
            sizes(self.0 & !Self::WIDE),
        )
    }

    #[inline]
    const fn operand_size(self) -> u8 {
        match (self.has(Self::WIDE), self.is_in(Mode::Bits16) != self.has(Self::OPERAND_SIZE)) {
            (true, _) => 8,
            (false, true) => 2,
            (false, false) => 4,
        }
    }

    #[inline]
    const fn address_size(self) -> u8 {
        let default = 2 << (self.0 >> Self::MODE_SHIFT);
        match (self.has(Self::ADDRESS_SIZE), default) {
            (false, _) => default,
            (true, 4) => 2,
            (true, _) => 4,
        }
    }

    const fn pack_immediate_sizes(self) -> u64 {
        const fn field(kind: Immediate, size: u8) -> u64 {
            (size as u64) << (kind as u8 * 4)
        }
        const fn at_most_4(size: u8) -> u8 {
            if size < 4 { size } else { 4 }
        }
        field(Immediate::Byte, 1)
            | field(Immediate::Word, 2)
            | field(Immediate::WordAndByte, 3)
            | field(Immediate::Dword, 4)
            | field(Immediate::Operand, at_most_4(self.operand_size()))
            | field(Immediate::WideOperand, self.operand_size())
            | field(Immediate::Address, self.address_size())
            | field(Immediate::Relative, at_most_4(self.ip_size()))
            | field(Immediate::FarPointer, self.operand_size() + 2)
    }
}

#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
const IMMEDIATE_SIZES: [u64; 3 << Prefixes::MODE_SHIFT] = {
    let mut table = [0; _];
    let mut index = 0;
    while index < table.len() {
        table[index] = Prefixes(index as u8).pack_immediate_sizes();
        index += 1;
    }
    table
};
