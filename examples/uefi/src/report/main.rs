//! Runs before the operating system's loader, and prints what was traced before a warm reset.
//!
//! It writes to no memory but its own, so the recording is still there for a dump.

#![no_std]
#![no_main]

extern crate alloc;

mod leftovers;

use alloc::boxed::Box;
use alloc::vec;
use core::error::Error;
use core::mem::MaybeUninit;

use leftovers::Leftovers;
use ptrail::buffer::{OutputTrace, ReadMemory, Wrap};
#[cfg(not(feature = "emulated-pt"))]
use ptrail::collect::Hardware as Cpu;
use ptrail::collect::{self, HeaderError};
use ptrail::flow::{Config, Decoder, arena_size};
use ptrail::image::{Callback, PageTables};
use ptrail::view::{Disassembly, Record, Report, Tail, TailOptions, Unit};
#[cfg(feature = "emulated-pt")]
use ptrail_emulated_pt::Emulated as Cpu;
use ptrail_heap::Heap;
use uefi::{Status, entry, print, println};

/// How many instructions to show for each processor.
const ENTRIES: usize = 200;

#[global_allocator]
static HEAP: Heap = Heap::new();
/// Most of it goes to the disassembler's tables.
static mut HEAP_BUFFER: [MaybeUninit<u8>; 1 << 20] = [MaybeUninit::uninit(); _];

#[entry]
fn main() -> Status {
    let buffer = &raw mut HEAP_BUFFER;
    // SAFETY: nothing else refers to the buffer.
    HEAP.init(unsafe { &mut *buffer }).expect("the buffer should be large enough");
    let memory = match Leftovers::new() {
        Ok(memory) => memory,
        Err(error) => return error.status(),
    };

    let mut found = 0;
    for (address, header) in memory.headers() {
        found += 1;
        println!("ptrail: a header at {address:#x}");
        if let Err(error) = report(header, &memory) {
            println!("ptrail: {error}");
        }
    }
    println!("ptrail: {found} found, {} bytes of heap in use", HEAP.used());
    // The check ends here. Otherwise the machine would boot and crash again.
    if cfg!(feature = "emulated-pt") && found > 0 {
        uefi::runtime::reset(uefi::runtime::ResetType::SHUTDOWN, Status::SUCCESS, None);
    }
    Status::SUCCESS
}

fn report(
    header: Result<collect::Record, HeaderError>,
    mut memory: &Leftovers,
) -> Result<(), Box<dyn Error>> {
    let mut header = header?;
    println!(
        "ptrail: CPU {}, session {}, {:?}",
        header.label.cpu, header.label.session, header.phase
    );
    // If no crash handler saved the write position, the reset has left it in the registers.
    // SAFETY: UEFI runs at privilege level 0, on one processor. Tracing is never switched on.
    header.recover(&mut unsafe { Cpu::new() }, &mut memory)?;

    let state = &header.state;
    let trace = OutputTrace::windowed(state, Wrap::Unknown, memory, [0; 512]);
    let tables = PageTables::new(state.cr3, header.cr4);
    let code = Callback::new(move |_, address, into| {
        let physical = tables.translate(&mut memory, address);
        if physical.is_some_and(|physical| memory.read(physical, into)) { into.len() } else { 0 }
    });

    let mut arena = Box::new_uninit_slice(arena_size(1000));
    let mut decoder = Decoder::init(&mut arena, &Config::for_state(state), trace, code)?;
    let mut records = vec![Record::BLANK; ENTRIES];
    let options = TailOptions { unit: Unit::Instructions, fold: false, ..TailOptions::DEFAULT };
    let mut tail = Tail::new(&mut records, &options);
    tail.finish(&mut decoder);
    print!("{}", Report::tail(&tail, &Disassembly::new(code, ())));
    Ok(())
}
