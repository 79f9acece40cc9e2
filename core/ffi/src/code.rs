//! The code that ran, and its names.

use core::ffi::{c_char, c_void};
use core::ptr;

use ptrail::cpu::AddressSpace;
use ptrail::{capture, image};

use crate::boundary::{shared, text};
use crate::outcome::Outcome;

/// The page tables and the guest under which code ran.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Space {
    /// The address bits of CR3, or `PTRAIL_UNKNOWN`.
    pub cr3: u64,
    /// The guest's VMCS, or `PTRAIL_UNKNOWN`.
    pub vmcs: u64,
    /// Whether a guest was running.
    pub non_root: bool,
}

impl From<&AddressSpace> for Space {
    fn from(&AddressSpace { cr3, non_root, vmcs }: &AddressSpace) -> Self {
        Self { cr3: or_unknown(cr3), vmcs: or_unknown(vmcs), non_root }
    }
}

/// The value, or `PTRAIL_UNKNOWN`.
#[inline]
pub(crate) fn or_unknown(value: Option<u64>) -> u64 {
    value.unwrap_or(u64::MAX)
}

/// A function.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Symbol {
    /// Its first address.
    pub address: u64,
    /// Its size, or 0 if that is unknown.
    pub size: u64,
    /// Its name, which must last until the next lookup.
    pub name: *const c_char,
}

/// The code that ran.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Code {
    /// Copies up to `size` bytes, which lie in one 4 KiB page, and returns how many that was: 0 if
    /// they cannot be read. The address may be wild.
    pub read: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            space: *const Space,
            address: u64,
            buffer: *mut u8,
            size: usize,
        ) -> usize,
    >,
    /// Fills in the function that has `address`, and says whether there is one. It may be null.
    pub find_symbol: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            space: *const Space,
            address: u64,
            symbol: *mut Symbol,
        ) -> bool,
    >,
    /// For the callbacks.
    pub context: *mut c_void,
    /// Whether the code is the same under every CR3, as a kernel's is. It is then cached and
    /// exported once.
    pub ignore_cr3: bool,
}

impl Code {
    pub(crate) unsafe fn checked<'a>(code: *const Self) -> Result<&'a Self, Outcome> {
        let code = unsafe { shared(code) }?;
        code.read.map(|_| code).ok_or(Outcome::Null)
    }

    /// The start, size and name of the function at `address`.
    #[inline(never)]
    pub(crate) fn symbol(&self, space: &AddressSpace, address: u64) -> Option<(u64, u64, &str)> {
        let mut symbol = Symbol { address: 0, size: 0, name: ptr::null() };
        let found = unsafe { self.find_symbol?(self.context, &space.into(), address, &mut symbol) };
        found.then(|| (symbol.address, symbol.size, unsafe { text(symbol.name) }))
    }
}

impl image::Code for Code {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        let (start, size) = (buffer.as_mut_ptr(), buffer.len());
        let Some(read) = self.read else { return 0 };
        let count = unsafe { read(self.context, &space.into(), address, start, size) };
        // A negative error number must not pass for code.
        if count <= size { count } else { 0 }
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        AddressSpace { cr3: space.cr3.filter(|_| !self.ignore_cr3), ..*space }
    }
}

impl capture::Symbols for Code {
    fn find(&mut self, space: &AddressSpace, address: u64) -> Option<capture::Symbol<'_>> {
        let (address, size, name) = self.symbol(space, address)?;
        Some(capture::Symbol { address, size, name, ..capture::Symbol::default() })
    }
}
