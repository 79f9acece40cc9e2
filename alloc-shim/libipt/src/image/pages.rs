//! The quick way from an address to its section.

use alloc::boxed::Box;
use core::ffi::c_int;
use core::ops::RangeInclusive;

use ptrail::x86::MAX_LENGTH;

use super::{Section, View};
use crate::abi::Result;
use crate::boundary::array;

/// With no files there are no sections.
const PAGES: usize = if cfg!(target_os = "none") { 1 } else { 1024 };

/// The addresses in a section at which the longest instruction has room.
#[derive(Clone, Copy)]
pub struct Stretch {
    start: u64,
    size: u64,
    /// Where the byte at address zero would be.
    origin: *const u8,
    pub isid: c_int,
}

impl Stretch {
    const NONE: Self = Self { start: 0, size: 0, origin: core::ptr::null(), isid: 0 };

    pub(super) fn new(section: &Section) -> Self {
        let (start, bytes) = (section.address, section.from(section.address));
        let size = bytes.len().saturating_sub(MAX_LENGTH - 1) as u64;
        Self {
            start,
            size,
            origin: bytes.as_ptr().wrapping_sub(start as usize),
            isid: section.isid,
        }
    }

    pub(super) const fn addresses(&self) -> RangeInclusive<u64> {
        self.start..=self.start.wrapping_add(self.size.saturating_sub(1))
    }

    #[inline(always)]
    const fn holds(&self, first: u64, last: u64) -> bool {
        first.wrapping_sub(self.start) < self.size && last.wrapping_sub(self.start) < self.size
    }

    /// # Safety
    ///
    /// It must hold `address`, and its view must still have the section.
    #[inline(always)]
    pub const unsafe fn code(&self, address: u64) -> &[u8; MAX_LENGTH] {
        unsafe { &*self.origin.wrapping_add(address as usize).cast() }
    }
}

/// By page, the section of one view that was last found there.
#[repr(transparent)]
pub struct Pages([Stretch; PAGES]);

impl Pages {
    pub fn new() -> Result<Box<Self>> {
        let table = Box::into_raw(array::<_, PAGES>(Stretch::NONE)?);
        // SAFETY: the type is transparent.
        Ok(unsafe { Box::from_raw(table.cast()) })
    }

    /// Must be called whenever the view comes to have other sections.
    pub fn forget(&mut self) {
        self.0.fill(Stretch::NONE);
    }

    #[inline(always)]
    #[allow(clippy::modulo_one, reason = "only without sections")]
    const fn index(address: u64) -> usize {
        (address >> 12) as usize % PAGES
    }

    /// The stretch that holds `address`, if it was found before.
    #[inline(always)]
    pub fn known(&self, address: u64) -> Option<&Stretch> {
        Some(&self.0[Self::index(address)]).filter(|stretch| stretch.holds(address, address))
    }

    /// The stretch that holds the addresses `first` and `last`, however long it takes to find.
    #[inline(always)]
    pub fn around(&mut self, view: &View, first: u64, last: u64) -> Option<&Stretch> {
        let stretch = &mut self.0[Self::index(first)];
        (stretch.holds(first, last) || replace(stretch, view, first, last)).then_some(stretch)
    }

    /// The number of the section that holds `address`, for a decoder that needs no bytes. Code
    /// that is kept counts as one, if there is no other.
    pub fn isid(&mut self, view: &View, address: u64) -> Option<c_int> {
        if view.keeps_code() && !view.has_sections() {
            self.0[Self::index(address)] = Stretch { size: u64::MAX, ..Stretch::NONE };
        }
        self.around(view, address, address).map(|stretch| stretch.isid)
    }
}

#[cold]
#[inline(never)]
fn replace(stretch: &mut Stretch, view: &View, first: u64, last: u64) -> bool {
    *stretch = view.section(first).map_or(*stretch, Stretch::new);
    stretch.holds(first, last)
}
