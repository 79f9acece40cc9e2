//! The guest's memory, through functions that only the system emulator exports.

use std::ffi::c_void;

use ptrail::buffer::ReadMemory;
use ptrail::image::PageTables;
use ptrail_emulated_pt::model::Memory;

unsafe extern "C" {
    pub fn qemu_register_reset(handler: extern "C" fn(*mut c_void), data: *mut c_void);
    fn cpu_physical_memory_is_io(address: u64) -> bool;
    fn cpu_physical_memory_rw(address: u64, bytes: *mut u8, length: u64, write: bool);
}

/// The machine's RAM, as seen directly or through an SVM guest's nested tables.
#[derive(Clone, Copy)]
pub struct Ram(pub Option<PageTables>);

impl Ram {
    pub const DIRECT: Self = Self(None);

    fn locate(self, address: u64) -> Option<u64> {
        let mut direct = Self::DIRECT;
        let address =
            self.0.map_or(Some(address), |nested| nested.translate(&mut direct, address))?;
        // SAFETY: it takes any address.
        (!unsafe { cpu_physical_memory_is_io(address) }).then_some(address)
    }
}

impl ReadMemory for Ram {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        let Some(address) = self.locate(address) else { return false };
        // SAFETY: the length is the buffer's.
        unsafe { cpu_physical_memory_rw(address, into.as_mut_ptr(), into.len() as u64, false) };
        true
    }
}

impl Memory for Ram {
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        let Some(address) = self.locate(address) else { return false };
        // SAFETY: the length is the buffer's, which is only read.
        unsafe {
            cpu_physical_memory_rw(address, bytes.as_ptr().cast_mut(), bytes.len() as u64, true)
        };
        true
    }
}
