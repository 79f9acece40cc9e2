//! From a ToPA chain in mapped memory to the tail. The trace and the tail are the caller's.

#![no_std]
#![no_main]

use ptrail::buffer::{InPlace, OutputTrace};
use ptrail::view::Tail;
use ptrail_footprint::Job;

type Lend = fn(u64, usize) -> Option<&'static [u8]>;

#[unsafe(no_mangle)]
extern "C" fn _start(
    job: &mut Job<'_>,
    trace: &mut OutputTrace<InPlace<'static, Lend>>,
    tail: &mut Tail<'_>,
) -> bool {
    job.tail(trace, tail)
}
