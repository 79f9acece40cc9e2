//! Links the README's example into a program that has no allocator and no operating system.

#![no_std]
#![no_main]

use core::fmt;
use core::hint::black_box;

struct Serial;

impl fmt::Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        black_box(text);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    let _ = firmware::last_branches(black_box(&[]), 0x1000, black_box(&[]), &mut Serial);
    loop {}
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
