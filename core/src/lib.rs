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

pub mod buffer;
pub mod cpu;
pub mod packet;
pub mod x86;
