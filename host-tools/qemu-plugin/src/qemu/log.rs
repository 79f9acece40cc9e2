//! Word of interrupts, faults and signals, taken from QEMU's log as it is written.
//!
//! QEMU flushes each message on the vCPU's own thread, just before it delivers the interrupt or the
//! signal. So a log stream with a write function of our own is the callback that the API lacks.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::{ptr, slice};

use libc::FILE;

/// What QEMU is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Raise an exception. The registers are not yet in order.
    Fault,
    /// Deliver an interrupt or an exception. One delivery may be announced twice.
    Interrupt,
    /// Enter system management mode.
    Smi,
    /// Call a signal handler of a user program.
    Signal,
    /// End a user program with this signal.
    Death(u32),
}

/// The log items that give the notices.
const SYSTEM_ITEMS: &CStr = c"int";
const USER_ITEMS: &CStr =
    c"int,trace:user_queue_signal,trace:user_setup_*frame,trace:user_dump_core_and_abort";

/// `LOG_TRACE`, which is set whether or not anything was asked for.
const ALWAYS_LOGGED: c_int = 1 << 15;

#[repr(C)]
struct StreamFunctions {
    read: *const c_void,
    write: extern "C" fn(*mut c_void, *const c_char, usize) -> isize,
    seek: *const c_void,
    close: *const c_void,
}

unsafe extern "C" {
    static mut stderr: *mut FILE;
    static qemu_loglevel: c_int;
    fn fopencookie(cookie: *mut c_void, mode: *const c_char, with: StreamFunctions) -> *mut FILE;
    fn qemu_str_to_log_mask(items: *const c_char) -> c_int;
    fn qemu_set_log_filename_flags(name: *const c_char, flags: c_int, error: *mut c_void) -> bool;
    fn qemu_log_separate() -> bool;
    fn qemu_log_trylock() -> *mut FILE;
    fn qemu_log_unlock(log: *mut FILE);
}

struct Tap {
    listener: fn(Notice),
    /// Where the log goes, if the user asked for one.
    onward: Option<File>,
}

/// Has `listener` called for each notice. A log that the user asked for is still written.
///
/// # Safety
///
/// QEMU must be loading the plugin, when no other thread uses the log or `stderr`.
pub unsafe fn listen(system: bool, listener: fn(Notice)) -> Result<(), String> {
    // SAFETY: the streams are QEMU's or are never closed, and the tap is never freed.
    unsafe {
        let current = || {
            let log = qemu_log_trylock();
            qemu_log_unlock(log);
            log
        };
        let (asked, old) = (qemu_loglevel & !ALWAYS_LOGGED != 0 || qemu_log_separate(), current());
        let onward = (asked && !old.is_null())
            .then(|| BorrowedFd::borrow_raw(libc::fileno(old)).try_clone_to_owned().map(File::from))
            .transpose()
            .map_err(|error| format!("cannot keep QEMU's log open: {error}"))?;
        let tap = Box::into_raw(Box::new(Tap { listener, onward }));
        let (read, seek, close) = (ptr::null(), ptr::null(), ptr::null());
        let ours =
            fopencookie(tap.cast(), c"w".as_ptr(), StreamFunctions { read, write, seek, close });

        // A log without a name goes to whatever `stderr` is at that moment. QEMU closes the log
        // that it replaces unless that is `stderr`, so the real one must be out of the way first.
        let items = if system { SYSTEM_ITEMS } else { USER_ITEMS };
        let flags = qemu_loglevel | qemu_str_to_log_mask(items.as_ptr());
        if !ours.is_null()
            && qemu_set_log_filename_flags(c"/dev/null".as_ptr(), flags, ptr::null_mut())
        {
            let real = ptr::replace(&raw mut stderr, ours);
            qemu_set_log_filename_flags(ptr::null(), flags, ptr::null_mut());
            stderr = real;
        }
        if ours.is_null() || current() != ours {
            return Err("cannot listen to QEMU's log; leave out -daemonize and -d tid".into());
        }
    }
    Ok(())
}

extern "C" fn write(tap: *mut c_void, message: *const c_char, length: usize) -> isize {
    // SAFETY: the cookie is the tap, and the C library passes `length` bytes.
    let (tap, message) =
        unsafe { (&*tap.cast::<Tap>(), slice::from_raw_parts(message.cast::<u8>(), length)) };
    if let Some(mut onward) = tap.onward.as_ref() {
        // QEMU, too, goes on when its log cannot be written.
        _ = onward.write_all(message);
    }
    if let Some(notice) = parse(message) {
        (tap.listener)(notice);
    }
    length as isize
}

fn parse(message: &[u8]) -> Option<Notice> {
    const OPENINGS: [(&str, Notice); 8] = [
        ("check_exception old:", Notice::Fault),
        ("user_queue_signal env=", Notice::Fault),
        (": v=", Notice::Interrupt),
        // In real mode there are only these two.
        ("Servicing hardware INT=", Notice::Interrupt),
        ("Servicing virtual hardware INT=", Notice::Interrupt),
        ("SMM: enter", Notice::Smi),
        ("user_setup_frame env=", Notice::Signal),
        ("user_setup_rt_frame env=", Notice::Signal),
    ];
    if let Some(rest) = message.strip_prefix(b"user_dump_core_and_abort env=") {
        // The rest is "0x5612 signal 11 (host 11)".
        return str::from_utf8(rest).ok()?.split(' ').nth(2)?.parse().ok().map(Notice::Death);
    }
    let serial_number = message.iter().take_while(|byte| matches!(byte, b' ' | b'0'..=b'9'));
    let text = &message[serial_number.count()..];
    OPENINGS.iter().find(|(opening, _)| text.starts_with(opening.as_bytes())).map(|found| found.1)
}
