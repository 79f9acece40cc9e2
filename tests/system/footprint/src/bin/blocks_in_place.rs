//! From saved registers and a ToPA chain in mapped memory to blocks.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use ptrail::buffer::{InPlace, OutputTrace, Wrap};
use ptrail::cpu::SavedState;
use ptrail_footprint::{Job, place};

type Memory = InPlace<'static, fn(u64, usize) -> Option<&'static [u8]>>;

#[unsafe(no_mangle)]
extern "C" fn _start(
    job: &mut Job<'_>,
    state: &SavedState,
    wrap: &Wrap,
    trace: &mut MaybeUninit<OutputTrace<Memory>>,
) -> bool {
    job.blocks(place(trace, || OutputTrace::in_place(state, *wrap, job.kernel.lend)))
}
