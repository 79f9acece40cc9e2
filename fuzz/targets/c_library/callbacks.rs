//! What a C caller hands to the library. Each callback checks the promises that it is given.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::slice;

use ptrail_ffi::code::{Code, Space, Symbol};
use ptrail_ffi::export::Output;
use ptrail_ffi::input::Memory;
use ptrail_fuzz::Scene;

/// A machine whose memory has the scene's trace at address 0.
pub struct World<'a> {
    pub scene: &'a Scene<'a>,
    cpus: Cell<u32>,
    written: Cell<usize>,
}

impl<'a> World<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        Self { scene, cpus: Cell::new(0), written: Cell::new(0) }
    }

    /// A number that no stream has yet.
    pub fn next_cpu(&self) -> u32 {
        self.cpus.replace(self.cpus.get() + 1)
    }

    pub fn memory(&self, is_used: bool) -> Memory {
        Memory { read: is_used.then_some(read_memory), context: self.context() }
    }

    pub fn code(&self, ignore_cr3: bool) -> Code {
        let (read, find_symbol) = (Some(read_code as _), Some(find_symbol as _));
        Code { read, find_symbol, context: self.context(), ignore_cr3 }
    }

    pub fn output(&self, limit: u64, console: bool) -> Output {
        Output { write: Some(write), context: self.context(), limit, dump: 1, console }
    }

    fn context(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

unsafe fn parts<'a>(
    world: *mut c_void,
    address: u64,
    buffer: *mut u8,
    size: usize,
) -> (&'a Scene<'a>, &'a mut [u8]) {
    assert!(address as usize % 4096 + size <= 4096, "{size} bytes at {address:#x} cross a page");
    unsafe { ((*world.cast::<World>()).scene, slice::from_raw_parts_mut(buffer, size)) }
}

unsafe extern "C" fn read_memory(
    world: *mut c_void,
    address: u64,
    buffer: *mut u8,
    size: usize,
) -> bool {
    let (scene, buffer) = unsafe { parts(world, address, buffer, size) };
    buffer.fill(0);
    scene.trace.get(address as usize..).map(|rest| ptrail_fuzz::copy(rest, buffer)).is_some()
}

unsafe extern "C" fn read_code(
    world: *mut c_void,
    _: *const Space,
    address: u64,
    buffer: *mut u8,
    size: usize,
) -> usize {
    let (scene, buffer) = unsafe { parts(world, address, buffer, size) };
    ptrail_fuzz::copy(scene.code_at(address), buffer)
}

unsafe extern "C" fn find_symbol(
    _: *mut c_void,
    _: *const Space,
    address: u64,
    symbol: *mut Symbol,
) -> bool {
    let name = c"caf\u{e9}\x1b\n".as_ptr();
    unsafe { symbol.write(Symbol { address: address & !0x3f, size: address & 0x40, name }) };
    address & 0x80 == 0
}

/// An output that fails after 8 KiB.
unsafe extern "C" fn write(world: *mut c_void, bytes: *const u8, size: usize) -> bool {
    let written = unsafe { &(*world.cast::<World>()).written };
    std::hint::black_box(unsafe { slice::from_raw_parts(bytes, size) }.to_vec());
    written.replace(written.get() + size) < 8192
}

pub unsafe extern "C" fn print(_: *mut c_void, line: *const c_char) {
    let line = unsafe { CStr::from_ptr(line) }.to_bytes();
    assert!(line.len() < 512 && !line.contains(&b'\n'));
}
