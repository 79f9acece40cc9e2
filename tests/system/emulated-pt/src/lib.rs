//! PT's registers for tests, since no emulator has them. `README.md` describes the protocol.
//!
//! [`model::Cpu`] holds the hardware's rules. The core's tests drive one directly. The QEMU plugin
//! keeps one for each vCPU, which the guest reaches through [`Emulated`].

#![no_std]

#[cfg(target_arch = "x86_64")]
mod guest;
pub mod model;
pub mod protocol;

#[cfg(target_arch = "x86_64")]
pub use guest::Emulated;
