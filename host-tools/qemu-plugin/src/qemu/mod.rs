//! Everything that is asked of QEMU.
//!
//! Version 1 of the plugin API tells which instructions begin, and no more. An exact trace also
//! takes the registers and word of each interrupt. Those come from a few functions outside the API,
//! which QEMU exports when it is built with modules, as Debian's is.

pub mod api;
pub mod log;
mod registers;

pub use registers::Cpu;
