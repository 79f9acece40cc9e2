//! Traces itself with the emulated registers, in the way that the byte at [`SCENE`] asks for.

#![no_std]
#![no_main]

mod svm;

use core::arch::{asm, global_asm};
use core::hint::black_box;

use ptrail::collect::{
    Config, Header, Label, Phase, Processor, Region, Registers, Table, build_ring,
};
use ptrail::cpu::{AddressFilters, AddressRange, Control, RangeUse, msr};
use ptrail_emulated_pt::Emulated;

global_asm!(include_str!("boot.s"), options(att_syntax));

/// These lie outside the program, which a reset loads again.
const SCENE: u64 = 0x50_0000;
const HEADER: u64 = 0x50_1000;
const TABLE: u64 = 0x50_2000;
const RING: [u64; 3] = [0x60_5000, 0x60_1000, 0x60_3000];

/// The memory at `address`.
fn at<T>(address: u64) -> &'static mut T {
    // SAFETY: memory is mapped to itself, and each caller has an address of its own.
    unsafe { &mut *(address as *mut T) }
}

fn header() -> &'static Header {
    // SAFETY: any bytes are a header.
    unsafe { &*(HEADER as *const Header) }
}

fn registers() -> Emulated {
    // SAFETY: there is one CPU, at privilege level 0.
    unsafe { Emulated::new() }
}

fn start(config: Config) {
    let processor = Processor::probe(&mut registers()).unwrap();
    let regions = RING.map(|address| Region { address, size: 4096 });
    let ring = build_ring(&processor, regions, [Table { address: TABLE, entries: at(TABLE) }]);
    let config = config.with_mtc(&processor);
    header().start(&mut registers(), &config, ring.unwrap(), Label::default()).unwrap();
}

#[inline(never)]
fn odd(number: u64) -> u64 {
    3 * number + 1
}

/// Takes enough branches of each kind to fill the ring several times.
#[inline(never)]
fn work(from: u64) {
    for mut number in from..from + 500 {
        while number != 1 {
            number =
                if number % 2 == 0 { number / 2 } else { black_box(odd as fn(_) -> _)(number) };
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    let (header, cpu) = (header(), &mut registers());
    match *at::<u8>(SCENE) {
        b'p' => {
            start(Config { control: Config::KERNEL.control | Control::CYC_EN, ..Config::KERNEL });
            work(1);
            header.pause(cpu);
            work(2);
            header.resume(cpu).unwrap();
            black_box(odd(black_box(1)));
        }
        b'f' => {
            let (mut filters, first) = (AddressFilters::default(), odd as *const () as u64);
            filters.0[1] = AddressRange { purpose: RangeUse::Filter, first, last: first + 15 };
            start(Config::KERNEL.with_filters(&filters));
            work(1);
        }
        b'r' if header.phase() == Phase::Running => {}
        b'r' => {
            start(Config::KERNEL);
            work(1);
            // SAFETY: with no interrupt table this is a triple fault.
            unsafe { asm!("lidt [{}]", "ud2", in(reg) &[0u16; 5], options(noreturn)) }
        }
        b'u' => {
            start(Config::KERNEL);
            work(1);
            finish(b'.');
        }
        b's' => svm::run(crashing_guest),
        _ => {
            start(Config::KERNEL);
            cpu.write_msr(msr::RTIT_STATUS, 0);
        }
    }
    finish(if header.stop(cpu) == Phase::Stopped { b'.' } else { b'!' })
}

/// Exits once on purpose, and then calls an address that is not mapped.
extern "C" fn crashing_guest() -> ! {
    start(Config::KERNEL);
    work(1);
    // SAFETY: both exit to the monitor.
    unsafe { asm!("vmmcall", "call {}", in(reg) 0xdead_0000u64, options(noreturn)) }
}

/// Tells the check, which then dumps the memory.
fn finish(result: u8) -> ! {
    // SAFETY: the port is QEMU's debug console.
    unsafe { asm!("out 0xe9, al", "2: hlt", "jmp 2b", in("al") result, options(noreturn)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    finish(b'!')
}
