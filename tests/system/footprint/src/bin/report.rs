//! Writes reports to standard output, and then the most stack that one of them used.
//!
//! A report calls through trait objects, which leaves its call graph with no bound. So this program
//! is run, on Linux, and measures the stack by painting it. Its traces give the lines with the
//! deepest calls: gaps, which go through `core::fmt`, and names.

#![no_std]
#![no_main]

use core::arch::asm;
use core::convert::Infallible;
use core::fmt;
use core::hint::black_box;
use core::mem::MaybeUninit;

use embedded_io::Write;
use ptrail::buffer::{OutputTrace, Trace, Wrap};
use ptrail::cpu::{AddressSpace, Output, SavedState};
use ptrail::flow::{Config, Decoder};
use ptrail::image::{Section, Sections};
use ptrail::view::{Record, Report, Tail, TailOptions};
use ptrail_footprint as _;

const PAINT: u8 = 0xa5;
const PAINTED: usize = 8192;

/// `call rax` at 0x1000 meets a FUP that it cannot reach. Then it goes to address 0, where it is stopped.
const TRACE: &[u8] = b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\
    \x19\x01\0\0\0\0\0\0\x02\x23\x99\x01\x31\0\x10\x3d\0\x50\x01\x31\0\x10\x2d\0\0\x3d\0\0\x01";

struct Stdout;

impl embedded_io::ErrorType for Stdout {
    type Error = Infallible;
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        // SAFETY: Linux's `write` only reads the bytes.
        unsafe {
            asm!("syscall", inout("rax") 1 => _, in("rdi") 1, in("rsi") bytes.as_ptr(),
                in("rdx") bytes.len(), out("rcx") _, out("r11") _, options(nostack));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[inline(never)]
fn report(tail: &Tail<'_>) {
    let symbol = |out: &mut dyn fmt::Write, _: &AddressSpace, _: u64| out.write_str("name");
    _ = Report::tail(tail, &symbol).write_to(&mut Stdout);
}

/// The stack that the report on `trace` uses.
#[inline(never)]
fn measure(trace: impl Trace) -> usize {
    let (mut arena, mut storage) = ([MaybeUninit::uninit(); 16 << 10], [Record::BLANK; 8]);
    let code = [Section::new(0x1000, &[0xff, 0xd0])];
    let mut tail = Tail::new(&mut storage, &TailOptions::DEFAULT);
    if let Ok(decoder) =
        &mut Decoder::init(&mut arena, &Config::DEFAULT, trace, Sections::new(&code))
    {
        tail.finish(decoder);
    }
    let bottom: *const u8;
    // SAFETY: this target has no red zone, so nothing lives below the stack pointer.
    unsafe {
        asm!("lea rdi, [rsp - {size}]", "mov {bottom}, rdi", "rep stosb", size = const PAINTED,
            bottom = out(reg) bottom, in("al") PAINT, inout("rcx") PAINTED => _, out("rdi") _);
    }
    report(black_box(&tail));
    let mut untouched = 0;
    // SAFETY: these are the bytes that were painted.
    while untouched < PAINTED && unsafe { bottom.add(untouched).read_volatile() } == PAINT {
        untouched += 1;
    }
    PAINTED - untouched
}

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    let mut state = SavedState::default();
    state.set_output(Output::Topa { table: 0x7000, index: 0, offset: 0 });
    let unreadable = OutputTrace::in_place(&state, Wrap::Yes, |_, _| None::<&[u8]>);
    let most = measure(black_box(TRACE)).max(measure(black_box(unreadable)));
    _ = Stdout
        .write(&[most / 1000, most / 100, most / 10, most].map(|part| b'0' + (part % 10) as u8));
    // SAFETY: Linux's `exit` ends the program.
    unsafe { asm!("syscall", in("rax") 60, in("rdi") 0, options(noreturn)) }
}
