//! The heap, on a target without an operating system.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::slice;

use ptrail_heap::Heap;

use crate::abi::Error;

#[global_allocator]
static HEAP: Heap = Heap::new();

#[unsafe(no_mangle)]
unsafe extern "C" fn ptrail_heap_init(buffer: *mut MaybeUninit<u8>, size: usize) -> c_int {
    let taken =
        !buffer.is_null() && HEAP.init(unsafe { slice::from_raw_parts_mut(buffer, size) }).is_ok();
    if taken { 0 } else { Error::INVALID.0 }
}

#[unsafe(no_mangle)]
extern "C" fn ptrail_heap_used() -> usize {
    HEAP.used()
}

/// Only a bug leads here: every allocation may fail.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
