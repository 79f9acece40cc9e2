//! A window on the bytes of an instruction.

use core::hint::select_unpredictable;

/// A place in the instruction and the next few bytes.
///
/// One load of eight bytes reaches from the last legacy prefix to the SIB byte, or to the end of a
/// branch displacement.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// How many bytes of the instruction lie behind.
    pub offset: usize,
    /// The bytes from here on, lowest first.
    pub ahead: u64,
}

impl Cursor {
    /// The cursor at `offset`, if `bytes` has eight bytes there.
    #[inline]
    pub fn full(bytes: &[u8], offset: usize) -> Option<Self> {
        Some(Self { offset, ahead: u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) })
    }

    /// The cursor at `offset`, with zeros past the end. If one is used, the length shows it.
    #[inline]
    pub fn padded(bytes: &[u8], offset: usize) -> Self {
        Self::full(bytes, offset).unwrap_or_else(|| {
            let rest = bytes.get(offset..).unwrap_or_default();
            Self { offset, ahead: rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)) }
        })
    }

    #[inline]
    pub fn byte(self, index: usize) -> u8 {
        (self.ahead >> (8 * index)) as u8
    }

    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self { offset: self.offset + count, ahead: self.ahead >> (8 * count) }
    }

    /// Skips one byte or none, without a branch.
    #[inline]
    pub fn skip_if(self, condition: bool) -> Self {
        let ahead = select_unpredictable(condition, self.ahead >> 8, self.ahead);
        Self { offset: self.offset + usize::from(condition), ahead }
    }
}
