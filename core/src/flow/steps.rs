//! The instructions of a node, as the cache records them.
//!
//! Each takes one byte, with its class above its length. A direct branch adds its target.

use crate::x86::Class;

/// The most bytes that one instruction takes.
pub(super) const LONGEST_STEP: usize = 9;

/// One instruction that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instruction {
    /// Its address.
    pub ip: u64,
    /// Its length in bytes.
    pub length: u8,
    /// Its class.
    pub class: Class,
    /// The target that it holds, if it is a direct or conditional branch.
    pub target: Option<u64>,
}

impl Instruction {
    /// The address just past it.
    #[inline]
    pub const fn end(&self) -> u64 {
        self.ip.wrapping_add(self.length as u64)
    }

    /// Where it goes if the trace has no say.
    #[inline]
    pub(super) fn successor(&self) -> u64 {
        self.target.unwrap_or(self.end())
    }

    /// Whether the processor notes its end as a return address. A call to the next instruction
    /// only fetches the address, and is not noted.
    #[inline]
    pub(super) fn pushes(&self) -> bool {
        matches!(self.class, Class::Call | Class::IndirectCall) && self.target != Some(self.end())
    }

    /// The first byte of its step.
    #[inline]
    pub(super) const fn header(&self) -> u8 {
        (self.class as u8) << 4 | self.length
    }
}

/// The instructions of a block, in the order in which they ran.
#[derive(Clone, Debug)]
pub struct Instructions<'a> {
    steps: &'a [u8],
    ip: u64,
    left: u32,
}

impl<'a> Instructions<'a> {
    pub(super) const NONE: Self = Self::new(&[], 0, 0);

    #[inline]
    pub(super) const fn new(steps: &'a [u8], ip: u64, count: u32) -> Self {
        Self { steps, ip, left: count }
    }

    /// Whether all have been read.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// Keeps at most the first `count`.
    #[inline]
    pub fn truncate(&mut self, count: u32) {
        self.left = self.left.min(count);
    }

    /// How far along they are, without the borrow.
    #[inline]
    pub(crate) const fn bookmark(&self) -> Bookmark {
        Bookmark { unread: self.steps.len(), ip: self.ip, left: self.left }
    }

    /// Skips to where a copy of them was bookmarked.
    #[inline]
    pub(crate) fn resume(self, mark: Bookmark) -> Self {
        let steps = self.steps.get(self.steps.len().wrapping_sub(mark.unread)..);
        Self::new(steps.unwrap_or_default(), mark.ip, mark.left)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bookmark {
    unread: usize,
    ip: u64,
    left: u32,
}

impl Bookmark {
    #[inline]
    pub(crate) const fn is_at_end(&self) -> bool {
        self.left == 0
    }
}

impl Iterator for Instructions<'_> {
    type Item = Instruction;

    #[inline(always)]
    fn next(&mut self) -> Option<Instruction> {
        self.left = self.left.checked_sub(1)?;
        let (step, mut rest) = self.steps.split_first()?;
        let class = Class::from_nibble(step >> 4);
        let mut instruction = Instruction { ip: self.ip, length: step & 0xf, class, target: None };
        if (Class::Jump as u8..=Class::Conditional as u8).contains(&(step >> 4)) {
            let target;
            (target, rest) = rest.split_first_chunk()?;
            instruction.target = Some(u64::from_le_bytes(*target));
        }
        (self.steps, self.ip) = (rest, instruction.successor());
        Some(instruction)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.left as usize))
    }
}
