//! The quick way from an address to its section.

use alloc::boxed::Box;
use core::ffi::c_int;

use ptrail::x86::MAX_LENGTH;

use super::View;
use crate::abi::Result;
use crate::boundary::array;

/// With no files there are no sections.
const PAGES: usize = if cfg!(target_os = "none") { 1 } else { 1024 };

/// The addresses in a section at which the longest instruction has room.
#[derive(Clone, Copy)]
pub struct Stretch {
    address: u64,
    size: u64,
    bytes: *const u8,
    pub isid: c_int,
}

impl Stretch {
    const NONE: Self = Self { address: 0, size: 0, bytes: core::ptr::null(), isid: 0 };

    #[inline(always)]
    pub const fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }

    #[inline(always)]
    pub fn code(&self, address: u64) -> Option<&[u8; MAX_LENGTH]> {
        let place = self.bytes.wrapping_add(address.wrapping_sub(self.address) as usize);
        // SAFETY: the view holds the section until the pages are told to forget it.
        self.holds(address).then(|| unsafe { &*place.cast() })
    }
}

/// By page, the section of one view that was last found there.
pub struct Pages(Box<[Stretch; PAGES]>);

impl Pages {
    pub fn new() -> Result<Self> {
        array(Stretch::NONE).map(Self)
    }

    /// Must be called whenever the view comes to have other sections.
    pub fn forget(&mut self) {
        self.0.fill(Stretch::NONE);
    }

    /// A stretch that is likely to hold `address`.
    #[inline(always)]
    pub fn guess(&self, address: u64) -> &Stretch {
        &self.0[Self::index(address)]
    }

    /// The stretch that holds `address`, if there is one.
    #[inline(always)]
    pub fn find(&mut self, view: &View, address: u64) -> Option<&Stretch> {
        let stretch = &mut self.0[Self::index(address)];
        if !stretch.holds(address) {
            let section = view.section(address)?;
            let (address, isid, bytes) =
                (section.address, section.isid, section.from(section.address));
            let size = bytes.len().saturating_sub(MAX_LENGTH - 1) as u64;
            *stretch = Stretch { address, size, bytes: bytes.as_ptr(), isid };
        }
        Some(&*stretch).filter(|stretch| stretch.holds(address))
    }

    #[inline(always)]
    #[allow(clippy::modulo_one, reason = "only without sections")]
    const fn index(address: u64) -> usize {
        (address >> 12) as usize % PAGES
    }
}
