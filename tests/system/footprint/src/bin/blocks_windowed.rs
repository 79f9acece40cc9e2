//! From saved registers and a ToPA chain that is copied through the caller's window to blocks.

#![no_std]
#![no_main]

use ptrail::buffer::{OutputTrace, Wrap};
use ptrail::cpu::SavedState;
use ptrail_footprint::Job;

#[unsafe(no_mangle)]
extern "C" fn _start(
    job: &mut Job<'_>,
    state: &SavedState,
    wrap: &Wrap,
    window: &mut &mut [u8],
) -> bool {
    job.blocks(&mut OutputTrace::windowed(state, *wrap, job.kernel.copy, window))
}
