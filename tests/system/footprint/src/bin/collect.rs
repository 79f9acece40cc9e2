//! Everything in the collect layer, on the real registers.

#![no_std]
#![no_main]

use core::hint::black_box;

use ptrail::collect::{
    Config, Hardware, Header, Label, Processor, Record, Region, Table, build_ring, check_chain,
};
use ptrail::cpu::Output;
use ptrail_footprint::{Kernel, place};

/// Each call gets a frame of its own, as it has in a kernel.
fn call<T>(action: impl FnOnce() -> T) {
    black_box(place(&mut core::mem::MaybeUninit::uninit(), || _ = black_box(action())));
}

#[unsafe(no_mangle)]
extern "C" fn _start(
    kernel: &Kernel,
    (header, cpu, record): &mut (&Header, Hardware, Record),
    (processor, config, output, label): &(Processor, Config, Output, Label),
    (regions, address, entries): &mut (&[Region], u64, [u64; 512]),
) {
    let mut memory = kernel.copy;
    call(|| build_ring(processor, regions.iter().copied(), [Table { address: *address, entries }]));
    call(|| check_chain(processor, *address, &mut memory));
    call(|| header.start(cpu, config, *output, *label));
    call(|| header.pause(cpu));
    call(|| header.resume(cpu));
    call(|| header.stop(cpu));
    call(|| header.read());
    call(|| record.recover(cpu, &mut memory));
    call(|| header.release(cpu));
}
