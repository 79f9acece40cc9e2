//! The results of decoding.

use core::fmt;

use super::Class;

/// The most bytes that an instruction can have.
pub const MAX_LENGTH: usize = 15;

/// As much of an instruction as it takes to follow a trace.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Instruction {
    /// The number of bytes, from 1 to [`MAX_LENGTH`].
    pub length: u8,
    /// What the instruction means to the trace.
    pub class: Class,
    /// The operand size of a near branch, in bytes: 2, 4 or 8.
    pub(super) ip_size: u8,
    /// Means something only if the class has a target.
    pub(super) displacement: Displacement,
}

impl Instruction {
    /// Where the instruction branches to, if its class [has a target](Class::has_target).
    ///
    /// `ip` is the instruction's own address and the result is the target's, both as offsets in the
    /// code segment. The result wraps at the operand size, as it does in the processor.
    #[inline]
    pub fn target(&self, ip: u64) -> Option<u64> {
        let next = ip.wrapping_add(self.length.into());
        let mask = u64::MAX >> (64 - 8 * self.ip_size);
        self.class
            .has_target()
            .then_some(next.wrapping_add_signed(self.displacement.value()) & mask)
    }
}

impl PartialEq for Instruction {
    fn eq(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.length, it.class, it.target(0).map(|to| (to, it.ip_size)));
        key(self) == key(other)
    }
}

/// The distance from the next instruction to the target. It stays raw, as few instructions need it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Displacement {
    /// The four bytes after the opcode.
    pub bytes: u32,
    /// How many of them count.
    pub size: u8,
}

impl Displacement {
    #[inline]
    fn value(self) -> i64 {
        let unused = 32u32.wrapping_sub(8 * u32::from(self.size));
        (self.bytes as i32).wrapping_shl(unused).wrapping_shr(unused).into()
    }
}

/// Why bytes gave no instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// More bytes are needed. Never the answer to [`MAX_LENGTH`] bytes or more.
    Truncated,
    /// The instruction would be longer than [`MAX_LENGTH`].
    Invalid,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncated => "the code ends in the middle of an instruction",
            Self::Invalid => "the instruction is longer than 15 bytes",
        })
    }
}

impl core::error::Error for Error {}
