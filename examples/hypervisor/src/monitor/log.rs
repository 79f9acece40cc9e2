//! Sends defmt's frames to the first serial port.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use defmt::Encoder;
use uart_16550::backend::PioBackend;
use uart_16550::{Config, Uart16550};

static BUSY: AtomicBool = AtomicBool::new(false);
static mut PORT: Option<(Encoder, Uart16550<PioBackend>)> = None;

/// Sets the port up. Until then, and if there is none, frames are dropped.
pub fn init() {
    // SAFETY: nothing else uses the port, and the monitor has one processor and no interrupts.
    unsafe {
        if let Ok(mut uart) = Uart16550::new_port(0x3f8)
            && uart.init(Config::default()).is_ok()
        {
            PORT = Some((Encoder::new(), uart));
        }
    }
}

fn encode(step: impl FnOnce(&mut Encoder, &mut dyn FnMut(&[u8]))) {
    let port = &raw mut PORT;
    // SAFETY: only the holder of `BUSY` comes here.
    if let Some((encoder, uart)) = unsafe { &mut *port } {
        step(encoder, &mut |bytes| uart.send_bytes_exact(bytes));
    }
}

#[defmt::global_logger]
struct Logger;

// SAFETY: `acquire` does not return while a frame is open.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        // That is a panic in the middle of a frame, which cannot be logged.
        if BUSY.swap(true, Acquire) {
            crate::boot::reset();
        }
        encode(|encoder, send| encoder.start_frame(send));
    }

    unsafe fn write(bytes: &[u8]) {
        encode(|encoder, send| encoder.write(bytes, send));
    }

    unsafe fn release() {
        encode(|encoder, send| encoder.end_frame(send));
        BUSY.store(false, Release);
    }

    unsafe fn flush() {}
}
