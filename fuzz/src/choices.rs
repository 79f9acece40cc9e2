//! Decisions that the fuzzer makes.

use arbitrary::{Arbitrary, Unstructured};
use ptrail::buffer::Wrap;
use ptrail::packet::SyncTo;

/// Bytes of the input, read as sizes, options and calls. Once they run out, each choice is the first.
pub struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    /// The choices that `bytes` stand for.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// Whether any bytes are left.
    pub fn remain(&self) -> bool {
        !self.0.is_empty()
    }

    /// Any value of a plain type.
    pub fn any<T: Arbitrary<'a>>(&mut self) -> T {
        self.0.arbitrary().unwrap()
    }

    /// A number from zero to `most`.
    pub fn up_to(&mut self, most: usize) -> usize {
        self.0.int_in_range(0..=most).unwrap()
    }

    /// One of `options`.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.up_to(options.len() - 1)]
    }

    /// The budget for one call.
    pub fn budget(&mut self) -> u64 {
        self.pick(&[u64::MAX, 1, 17, 100, 1000])
    }

    /// What is known of a ring.
    pub fn wrap(&mut self) -> Wrap {
        self.pick(&[Wrap::Unknown, Wrap::Yes, Wrap::No])
    }

    /// An offset in a trace of `size` bytes, or past it.
    pub fn offset(&mut self, size: u64) -> u64 {
        let within = self.any::<u32>() as u64 % size.saturating_add(2);
        self.pick(&[within, within, within, 0, size, u64::MAX - within])
    }

    /// A PSB to go to, in a trace of `size` bytes.
    pub fn sync_to(&mut self, size: u64) -> SyncTo {
        let offset = self.offset(size);
        self.pick(&[SyncTo::Next, SyncTo::Previous, SyncTo::Offset(offset)])
    }
}
