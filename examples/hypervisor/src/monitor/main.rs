//! A monitor with no allocator. It runs one guest until that faults, and logs how it got there.

#![no_std]
#![no_main]

mod boot;
mod history;
mod log;
mod ram;
mod svm;

use ptrail::collect::{Hardware, Processor};
use ptrail::image::PageTables;
use ram::Ram;

static mut RAM: Ram = Ram::EMPTY;

extern "C" fn main(start: &boot::StartInfo) -> ! {
    log::init();
    let ram = &raw mut RAM;
    // SAFETY: nothing else refers to the RAM.
    if let Err(message) = supervise(start, unsafe { &mut *ram }) {
        defmt::error!("{=str}", message);
    }
    boot::reset()
}

fn supervise(start: &boot::StartInfo, ram: &mut Ram) -> Result<(), &'static str> {
    ram.load(start.module().ok_or("there is no guest: give its image with -initrd")?)?;
    // SAFETY: the monitor runs at privilege level 0, on one processor.
    let cpu = &mut unsafe { Hardware::new() };
    if !svm::is_present(cpu) {
        return Err("the processor has no SVM with nested paging");
    }

    #[cfg(not(feature = "emulated-pt"))]
    // SAFETY: as above.
    let pt = &mut unsafe { Hardware::new() };
    #[cfg(feature = "emulated-pt")]
    // SAFETY: as above.
    let pt = &mut unsafe { ptrail_emulated_pt::Emulated::new() };
    // Under VMX, this is the work of the VMCS's controls for PT.
    #[cfg(feature = "emulated-pt")]
    pt.give_to_guest(ram.nested_cr3());
    let processor = Processor::probe(pt).map_err(|_| "the processor has no Intel PT")?;

    let exit = svm::run(cpu, ram);
    match exit.exception() {
        Some(vector) => defmt::println!("guest: exception {=u64} at {=u64:#x}", vector, exit.rip),
        None => defmt::println!("guest: exit {=u64:#x} at {=u64:#x}", exit.code, exit.rip),
    }
    // The exit has stopped the tracing, so the write position is final.
    let state = processor.read_state(pt);
    history::log(ram, &state, PageTables::new(exit.cr3, exit.cr4), exit.rip);
    Ok(())
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(info));
    boot::reset()
}
