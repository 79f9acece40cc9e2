//! From saved registers and a ToPA chain in mapped memory to blocks.

#![no_std]
#![no_main]

use ptrail::buffer::{OutputTrace, Wrap};
use ptrail::cpu::SavedState;
use ptrail_footprint::Job;

#[unsafe(no_mangle)]
extern "C" fn _start(job: &mut Job<'_>, state: &SavedState, wrap: &Wrap) -> bool {
    job.blocks(&mut OutputTrace::in_place(state, *wrap, job.kernel.lend))
}
