//! ptrail as a freestanding static library for C. `docs/embedding-c.md` is its manual.
//!
//! It only checks arguments and translates types. `include/ptrail.h` is generated from it, so the
//! comments on public items are written for C, and its opening comment is every function's contract.

#![cfg_attr(panic = "abort", no_std)]
#![warn(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]
#![allow(
    clippy::missing_safety_doc,
    clippy::undocumented_unsafe_blocks,
    reason = "each block rests on the one contract that opens ptrail.h"
)]

pub mod batch;
mod boundary;
pub mod bts;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub mod bts_control;
pub mod code;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub mod control;
pub mod coverage;
pub mod decoder;
pub mod export;
pub mod input;
pub mod outcome;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub mod registers;
pub mod tail;

/// Nothing leads here, and the footprint check fails if the linker finds otherwise.
#[cfg(panic = "abort")]
#[panic_handler]
#[inline(never)]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::black_box(());
    }
}
