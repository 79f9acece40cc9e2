//! Code bytes by address space and address, from sections or from a callback, and their changes.

mod paging;
mod patches;
mod sections;

use core::ops::{Range, RangeInclusive};

pub use paging::PageTables;
pub use patches::{Patch, PatchLog, Patched};
pub use sections::{Scope, Section, Sections};

use crate::cpu::AddressSpace;

/// No request for code crosses a multiple of this.
pub(crate) const PAGE: u64 = 4096;

/// Where the decoder gets code. What it reads is cached until it is told of a change.
pub trait Code {
    /// Copies the code at `address` into `buffer` and says how many bytes that was: fewer if the
    /// code ends, and none if it cannot be read. A request never crosses a 4 KiB boundary.
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize;

    /// One address space that stands for all those with the same code, so that they share a cache.
    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        *space
    }

    /// The addresses that belong with `address`, such as its section. A block that begins there
    /// follows no direct branch out of them, and ends where it would have to read code outside them.
    fn span(&self, address: u64) -> RangeInclusive<u64> {
        let _ = address;
        0..=u64::MAX
    }

    /// For code that changed while it was traced: moves one change closer to how it was at `time`.
    /// On arrival it is asked again for its [`canonical`](Self::canonical) space, so code that
    /// follows a processor from one process to another can keep what is cached of each.
    fn travel(&mut self, time: u64) -> Travel {
        let _ = time;
        Travel::Arrived(0..u64::MAX)
    }

    /// For code that travels by patches: the one with this `index` of those that hold in `space`.
    /// An export stores them with the code.
    fn patch(&self, space: &AddressSpace, index: usize) -> Option<&Patch> {
        let _ = (space, index);
        None
    }
}

/// The code at `address`, as far as there is any and `buffer` has room.
pub(crate) fn read_across_pages<'b>(
    code: &mut impl Code,
    space: &AddressSpace,
    address: u64,
    buffer: &'b mut [u8],
) -> &'b [u8] {
    let mut filled = 0;
    while filled < buffer.len() {
        let next = address.wrapping_add(filled as u64);
        let end = buffer.len().min(filled + (PAGE - next % PAGE) as usize);
        match code.read(space, next, buffer.get_mut(filled..end).unwrap_or_default()) {
            0 => break,
            count => filled = end.min(filled.saturating_add(count)),
        }
    }
    buffer.get(..filled).unwrap_or_default()
}

/// What [`Code::travel`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Travel {
    /// It changed the code at these addresses, and may have more to do.
    Changed(RangeInclusive<u64>),
    /// Nothing: the code is right for these times, which include the one asked for.
    Arrived(Range<u64>),
}

impl<C: Code + ?Sized> Code for &mut C {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        (**self).read(space, address, buffer)
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        (**self).canonical(space)
    }

    fn span(&self, address: u64) -> RangeInclusive<u64> {
        (**self).span(address)
    }

    fn travel(&mut self, time: u64) -> Travel {
        (**self).travel(time)
    }

    fn patch(&self, space: &AddressSpace, index: usize) -> Option<&Patch> {
        (**self).patch(space, index)
    }
}

/// Code from a function with the signature of [`Code::read`].
#[derive(Clone, Copy, Debug)]
pub struct Callback<F>(F);

impl<F: FnMut(&AddressSpace, u64, &mut [u8]) -> usize> Callback<F> {
    /// Code that `read` supplies.
    pub const fn new(read: F) -> Self {
        Self(read)
    }
}

impl<F: FnMut(&AddressSpace, u64, &mut [u8]) -> usize> Code for Callback<F> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        (self.0)(space, address, buffer)
    }
}
