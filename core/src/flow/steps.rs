//! The instructions of a node, as the cache records them.
//!
//! Each takes one byte, with its class above its length. A direct branch adds its target. The byte
//! before the first says where the last begins.

use core::marker::PhantomData;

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
///
/// `for_each` and `fold` are faster than a `for` loop.
#[derive(Clone, Debug)]
pub struct Instructions<'a> {
    /// The next of `left` whole steps. Checking each read would take longer than the rest of the work.
    step: *const u8,
    ip: u64,
    left: u32,
    cache: PhantomData<&'a [u8]>,
}

// SAFETY: the pointer stands for a shared borrow of bytes.
unsafe impl Send for Instructions<'_> {}
// SAFETY: as above.
unsafe impl Sync for Instructions<'_> {}

impl Instructions<'_> {
    /// No instructions.
    // SAFETY: there are no steps.
    pub const NONE: Self = unsafe { Self::new(core::ptr::null(), 0, 0) };

    /// # Safety
    ///
    /// `count` whole steps must begin at `step`, and stay for as long as they are borrowed.
    #[inline(always)]
    pub(super) const unsafe fn new(step: *const u8, ip: u64, count: u32) -> Self {
        Self { step, ip, left: count, cache: PhantomData }
    }

    /// Whether all have been read.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// The address of the next, if there is one.
    #[inline]
    pub const fn ip(&self) -> u64 {
        self.ip
    }

    /// Keeps at most the first `count`.
    #[inline]
    pub fn truncate(&mut self, count: u32) {
        self.left = self.left.min(count);
    }

    /// The same, without the borrow of the decoder.
    ///
    /// # Safety
    ///
    /// They must not be read once the decoder has run again, been flushed or gone.
    #[inline(always)]
    pub(crate) const unsafe fn detach<'b>(self) -> Instructions<'b> {
        // SAFETY: the steps stay until then.
        unsafe { Instructions::new(self.step, self.ip, self.left) }
    }

    /// Reads a step, which is not counted off.
    ///
    /// # Safety
    ///
    /// There must be one.
    #[inline(always)]
    pub(super) const unsafe fn read(&mut self) -> Instruction {
        // SAFETY: a whole step has its header, and a target if the header says so.
        unsafe {
            let (header, ip) = (self.step.read(), self.ip);
            self.step = self.step.add(1);
            if header >> 4 == Class::Other as u8 {
                self.ip = ip.wrapping_add(header as u64);
                return Instruction { ip, length: header, class: Class::Other, target: None };
            }
            let (length, class) = (header & 0xf, Class::from_nibble(header >> 4));
            self.ip = ip.wrapping_add(length as u64);
            if !class.has_target() {
                return Instruction { ip, length, class, target: None };
            }
            self.ip = u64::from_le_bytes(self.step.cast::<[u8; 8]>().read());
            self.step = self.step.add(8);
            Instruction { ip, length, class, target: Some(self.ip) }
        }
    }
}

impl Iterator for Instructions<'_> {
    type Item = Instruction;

    #[inline(always)]
    fn next(&mut self) -> Option<Instruction> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: one was left.
        Some(unsafe { self.read() })
    }

    /// The last instruction is nearly always a branch and the others nearly never. With the last one
    /// outside the loop, only the loop's end is hard to predict.
    #[inline(always)]
    fn fold<B, F: FnMut(B, Instruction) -> B>(mut self, mut value: B, mut step: F) -> B {
        if self.is_empty() {
            return value;
        }
        // SAFETY: this reads the `left` steps.
        unsafe {
            for _ in 1..self.left {
                value = step(value, self.read());
            }
            step(value, self.read())
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}
