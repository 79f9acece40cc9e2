//! A decoder for Intel Processor Trace that needs no allocator and no operating system.

#![no_std]
#![cfg_attr(
    not(test),
    warn(
        clippy::expect_used,
        clippy::float_arithmetic,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

mod budget;

pub use budget::Budget;

pub mod buffer;
#[cfg(feature = "capture")]
pub mod capture;
#[cfg(target_has_atomic = "32")]
pub mod collect;
pub mod cpu;
pub mod event;
pub mod flow;
pub mod image;
pub mod packet;
pub mod view;
pub mod x86;

/// Copies as many bytes as both slices have, and says how many that was.
#[inline]
fn copy_prefix(to: &mut [u8], from: &[u8]) -> usize {
    let count = to.len().min(from.len());
    if let (Some(to), Some(from)) = (to.get_mut(..count), from.get(..count)) {
        to.copy_from_slice(from);
    }
    count
}
