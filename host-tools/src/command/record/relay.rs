//! Passes requests to end on to the program, so that the recorder outlives it and saves the capture.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use nix::libc::{self, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// The program's process id, or zero once it has ended.
static PROGRAM: AtomicI32 = AtomicI32::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// While it lives, requests reach the program, and a second SIGINT kills it. After that they are
/// ignored, so that the capture is written.
pub struct Relay;

impl Relay {
    pub fn to(process: u32) -> Self {
        PROGRAM.store(process.cast_signed(), Relaxed);
        INTERRUPTED.store(false, Relaxed);
        let handler = SigHandler::SigAction(relay);
        let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
            // SAFETY: the handler uses only atomics and `kill`, and the old one is never called.
            unsafe {
                // What was ignored, as under `nohup`, stays so.
                if let Ok(old) = sigaction(signal, &action)
                    && matches!(old.handler(), SigHandler::SigIgn)
                {
                    let _same_as_above = sigaction(signal, &old);
                }
            }
        }
        Self
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        PROGRAM.store(0, Relaxed);
    }
}

extern "C" fn relay(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes the signal's description.
    let from_keyboard = unsafe { (*info).si_code } == libc::SI_KERNEL && signal != libc::SIGHUP;
    let signal = match signal == libc::SIGINT && INTERRUPTED.swap(true, Relaxed) {
        true => libc::SIGKILL,
        // A terminal sends it to the program too.
        false if from_keyboard => return,
        false => signal,
    };
    if let program @ 1.. = PROGRAM.load(Relaxed) {
        let errno = nix::errno::Errno::last_raw();
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(program, signal) };
        nix::errno::Errno::set_raw(errno);
    }
}
