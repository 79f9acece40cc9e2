//! Stands in for an operating system: it records itself and dies of a triple fault, which resets
//! the machine.

#![no_std]
#![no_main]

use core::arch::asm;

#[cfg(not(feature = "emulated-pt"))]
use ptrail::collect::Hardware as Cpu;
use ptrail::collect::{Label, Processor};
#[cfg(feature = "emulated-pt")]
use ptrail_emulated_pt::Emulated as Cpu;
use uefi::{Status, boot, entry, println};

/// The `disasm` feature, which is there for `report`, wants one. Nothing here allocates.
#[global_allocator]
static HEAP: ptrail_heap::Heap = ptrail_heap::Heap::new();

#[repr(C, align(4096))]
struct PageTables([[u64; 512]; 3]);

/// The next boot overwrites the firmware's page tables, so the header names these.
static mut TABLES: PageTables = PageTables([[0; _]; _]);

#[entry]
fn main() -> Status {
    // SAFETY: UEFI runs at privilege level 0, on one processor.
    let mut cpu = unsafe { Cpu::new() };
    if let Err(error) = Processor::probe(&mut cpu) {
        println!("crash: {error}");
        return Status::UNSUPPORTED;
    }
    println!("crash: recording until a triple fault");
    let tables = &raw mut TABLES;
    // SAFETY: nothing uses the firmware after this, or the tables before. UEFI maps memory one to
    // one. With an empty IDT, the first fault resets the machine.
    unsafe {
        let _map = boot::exit_boot_services(None);
        asm!("cli", "lidt [{}]", in(reg) &[0u8; 10]);
        let label = Label { cr3: map_first_gibibyte(&mut *tables), ..Label::default() };
        ptrail_victim::record(&mut cpu, 0, label).expect("the recording should start");
    }
    ptrail_victim::work_and_crash()
}

/// Maps it one to one, and returns the value for CR3.
fn map_first_gibibyte(PageTables([top, middle, directory]): &mut PageTables) -> u64 {
    const PRESENT: u64 = 1;
    const LARGE: u64 = 1 << 7;
    top[0] = middle.as_ptr() as u64 | PRESENT;
    middle[0] = directory.as_ptr() as u64 | PRESENT;
    for (entry, page) in directory.iter_mut().zip(0..) {
        *entry = page << 21 | LARGE | PRESENT;
    }
    top.as_ptr() as u64
}
