//! The system that crashes in the UEFI and hypervisor examples.
//!
//! It records itself as a kernel would, works until its ring has wrapped, and then faults with no
//! handler. So nothing stops the recording, and someone else has to find it.

#![no_std]

use core::hint::black_box;

use ptrail::collect::{
    Config, Error, Header, Label, Processor, Region, Registers, Table, build_ring,
};

const REGION_SIZE: usize = 8 << 10;

/// Each region is aligned to its size, and the table to a page.
#[repr(C, align(8192))]
struct Ring {
    regions: [[u8; REGION_SIZE]; 2],
    table: [u64; 512],
}

static HEADER: Header = Header::new();
static mut RING: Ring = Ring { regions: [[0; _]; _], table: [0; _] };

/// Starts to record this processor.
///
/// # Safety
///
/// It may be called once only. Each of the program's variables must lie in physical memory at its
/// address less `offset`.
pub unsafe fn record(cpu: &mut impl Registers, offset: u64, label: Label) -> Result<(), Error> {
    let ring = &raw mut RING;
    // SAFETY: this is the only call.
    let Ring { regions, table } = unsafe { &mut *ring };
    let regions = regions.iter_mut().map(|region| Region {
        address: region.as_mut_ptr() as u64 - offset,
        size: REGION_SIZE as u32,
    });
    let table = Table { address: table.as_ptr() as u64 - offset, entries: table };
    let output = build_ring(&Processor::probe(cpu)?, regions, [table])?;
    HEADER.start(cpu, &Config::KERNEL, output, label)
}

/// Handles requests in an order that only the trace can tell, and then one that is fatal.
pub fn work_and_crash() -> ! {
    let handlers: [fn(u64) -> u64; 4] = black_box([scramble, walk, twice, fatal]);
    let mut state = 1;
    for _ in 0..10_000 {
        state = handlers[(state >> 40) as usize % 3](scramble(state));
    }
    loop {
        state = handlers[3](state);
    }
}

#[inline(never)]
fn scramble(state: u64) -> u64 {
    state.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

fn walk(mut state: u64) -> u64 {
    while state >> 63 != 0 {
        state = scramble(state);
    }
    state
}

fn twice(state: u64) -> u64 {
    !scramble(scramble(state))
}

fn fatal(_: u64) -> u64 {
    // SAFETY: the instruction raises an exception and does nothing else.
    unsafe { core::arch::asm!("ud2", options(noreturn, nostack)) }
}
