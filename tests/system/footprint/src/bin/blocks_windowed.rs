//! From saved registers and a ToPA chain that is copied through the caller's window to blocks.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use ptrail::buffer::{OutputTrace, Windowed, Wrap};
use ptrail::cpu::SavedState;
use ptrail_footprint::{Job, place};

type Memory<'a> = Windowed<fn(u64, &mut [u8]) -> bool, &'a mut [u8; 256]>;

#[unsafe(no_mangle)]
extern "C" fn _start<'a>(
    job: &mut Job<'_>,
    state: &SavedState,
    wrap: &Wrap,
    window: &'a mut [u8; 256],
    trace: &mut MaybeUninit<OutputTrace<Memory<'a>>>,
) -> bool {
    job.blocks(place(trace, || OutputTrace::windowed(state, *wrap, job.kernel.copy, window)))
}
