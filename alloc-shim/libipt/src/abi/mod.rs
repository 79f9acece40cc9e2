//! libipt's structures and codes, from and to ptrail's types. A union is an array of words here.

mod config;
mod error;
mod event;
mod packet;

use core::ffi::{c_char, c_int};
use core::ptr::NonNull;

pub use config::{Config, Options};
pub use error::{Error, Result};
pub use event::{Event, EventType};
pub use packet::Packet;
use ptrail::cpu::Mode;

use crate::boundary::read_sized;

/// `enum pt_status_flag`
pub const EVENT_PENDING: c_int = 1;
pub const IP_SUPPRESSED: c_int = 2;
pub const END_OF_TRACE: c_int = 4;

/// `enum pt_exec_mode`
#[inline]
pub const fn exec_mode(mode: Mode) -> u32 {
    mode as u32 + 1
}

/// Flags as the bit-fields that they are declared as, the first one lowest.
#[inline]
fn bits<const N: usize>(flags: [bool; N]) -> u64 {
    flags.iter().rev().fold(0, |bits, flag| bits << 1 | u64::from(*flag))
}

/// `struct pt_asid`
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Asid {
    pub size: usize,
    pub cr3: u64,
    pub vmcs: u64,
}

impl Asid {
    /// Each part is unknown, and so matches any value.
    pub const ANY: Self = Self { size: size_of::<Self>(), cr3: u64::MAX, vmcs: u64::MAX };

    /// # Safety
    ///
    /// `asid` must be null, or as long as it says.
    pub unsafe fn read(asid: *mut Self) -> Self {
        let mut copy = Self::ANY;
        if let Some(asid) = NonNull::new(asid) {
            unsafe { read_sized(asid, &mut copy) };
        }
        Self { size: size_of::<Self>(), ..copy }
    }

    #[inline]
    pub fn matches(&self, other: &Self) -> bool {
        let agree = |ours, theirs| ours == theirs || ours == u64::MAX || theirs == u64::MAX;
        agree(self.cr3, other.cr3) && agree(self.vmcs, other.vmcs)
    }
}

/// `struct pt_version`
#[repr(C)]
struct Version {
    major: u8,
    minor: u8,
    patch: u16,
    build: u32,
    extension: *const c_char,
}

#[unsafe(no_mangle)]
extern "C" fn pt_library_version() -> Version {
    let extension = concat!("-ptrail-", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast();
    Version { major: 2, minor: 1, patch: 2, build: 0, extension }
}
