//! Passes requests to end on to the program, so that the recorder outlives it and saves the capture.
//! A process that was attached to gets none: they end the recording.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use nix::libc::{self, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::alarm;

/// The program's process id, or zero once it has ended.
static PROGRAM: AtomicI32 = AtomicI32::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static ASKED_TO_LEAVE: AtomicBool = AtomicBool::new(false);

const REQUESTS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// While it lives, requests reach the program, and a second SIGINT kills it. After that they are
/// ignored, so that the capture is written.
pub struct Relay;

impl Relay {
    pub fn to(process: u32) -> Self {
        PROGRAM.store(process.cast_signed(), Relaxed);
        INTERRUPTED.store(false, Relaxed);
        handle(REQUESTS, SigHandler::SigAction(relay), SaFlags::SA_RESTART);
        Self
    }

    /// Requests interrupt a wait, and are only noted.
    pub fn none() -> Self {
        ASKED_TO_LEAVE.store(false, Relaxed);
        handle(REQUESTS, SigHandler::Handler(leave), SaFlags::empty());
        handle([Signal::SIGALRM], SigHandler::Handler(wake), SaFlags::empty());
        Self
    }

    pub fn is_asked_to_leave(&self) -> bool {
        ASKED_TO_LEAVE.load(Relaxed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        PROGRAM.store(0, Relaxed);
        alarm::cancel();
    }
}

fn handle(signals: impl IntoIterator<Item = Signal>, handler: SigHandler, flags: SaFlags) {
    let action = SigAction::new(handler, flags, SigSet::empty());
    for signal in signals {
        // SAFETY: the handlers use only atomics, `kill` and `alarm`, and the old one is never called.
        unsafe {
            // What was ignored, as under `nohup`, stays so.
            if let Ok(old) = sigaction(signal, &action)
                && matches!(old.handler(), SigHandler::SigIgn)
            {
                let _same_as_above = sigaction(signal, &old);
            }
        }
    }
}

extern "C" fn leave(_: c_int) {
    ASKED_TO_LEAVE.store(true, Relaxed);
    // The request may have come just before a wait began.
    alarm::set(1);
}

extern "C" fn wake(_: c_int) {}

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
