//! A QEMU plugin that records what its vCPUs run as Intel PT, in a ptrail capture.
//!
//! | Module | Job |
//! |---|---|
//! | `qemu` | the plugin API, the registers, and word of interrupts |
//! | `observe` | which instructions completed, and where control went |
//! | `trace` | that as PT packets, with the shared clock and the code |
//! | `output` | the capture, and the files of observed addresses |
//! | `arguments` | what the user asked for |
//! | `session` | the vCPUs of one run |
//! | `emulate` | for tests, in place of the session: PT's registers, which the guest drives |
//! | `callbacks` | the entry point, and what QEMU calls after it |
//!
//! `docs/recording.md` describes its use.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod arguments;
mod callbacks;
#[cfg(feature = "emulated-pt")]
mod emulate;
mod observe;
mod output;
mod qemu;
mod session;
mod trace;
