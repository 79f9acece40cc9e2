//! The guest: it records itself, with guest-physical addresses in its ToPA table, and faults.

#![no_std]
#![no_main]

#[cfg(not(feature = "emulated-pt"))]
use ptrail::collect::Hardware as Cpu;
use ptrail::collect::Label;
#[cfg(feature = "emulated-pt")]
use ptrail_emulated_pt::Emulated as Cpu;

/// The monitor passes the linear address at which it has mapped the guest's RAM.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.start")]
extern "C" fn _start(linear_base: u64) -> ! {
    // SAFETY: this is the only call, at privilege level 0 on the only processor.
    let started = unsafe { ptrail_victim::record(&mut Cpu::new(), linear_base, Label::default()) };
    started.expect("the recording should start");
    ptrail_victim::work_and_crash()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        // SAFETY: it only exits to the monitor.
        unsafe { core::arch::asm!("hlt") };
    }
}
