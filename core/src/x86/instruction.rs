//! The results of decoding.

use core::fmt;

use super::Class;

/// The most bytes that an instruction can have.
pub const MAX_LENGTH: usize = 15;

/// As much of an instruction as it takes to follow a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// The number of bytes, from 1 to [`MAX_LENGTH`].
    pub length: u8,
    /// What the instruction means to the trace.
    pub class: Class,
    /// The operand size of a near branch, in bytes: 2, 4 or 8.
    pub(super) ip_size: u8,
    /// From the next instruction to the target, or zero if there is no target.
    pub(super) displacement: i32,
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
        self.class.has_target().then_some(next.wrapping_add_signed(self.displacement.into()) & mask)
    }
}

/// Why bytes gave no instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
