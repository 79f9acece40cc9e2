//! What the measured programs share.
//!
//! A program's `_start` is the call that is measured. It gets all of its inputs as arguments and
//! gives its results to callbacks, so the optimiser can assume nothing and drop nothing.

#![no_std]

use core::hint::black_box;
use core::mem::MaybeUninit;
use core::ops::ControlFlow;
use core::panic::PanicInfo;

use ptrail::Budget;
use ptrail::buffer::Trace;
use ptrail::cpu::AddressSpace;
use ptrail::event::Event;
use ptrail::flow::{Block, Config, Decoder, Detail, Gap, Progress, Sink};
use ptrail::image::{Code, Travel};
use ptrail::view::Tail;

/// The services of the kernel around the decoder.
pub struct Kernel {
    /// Lends physical memory.
    pub lend: fn(u64, usize) -> Option<&'static [u8]>,
    /// Copies physical memory.
    pub copy: fn(u64, &mut [u8]) -> bool,
    read_code: fn(&AddressSpace, u64, &mut [u8]) -> usize,
    canonical: fn(&AddressSpace) -> AddressSpace,
    travel: fn(u64) -> Travel,
    block: fn(&Block) -> ControlFlow<()>,
    event: fn(&Event) -> ControlFlow<()>,
    gap: fn(&Gap) -> ControlFlow<()>,
}

impl Code for &Kernel {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        (self.read_code)(space, address, buffer)
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        (self.canonical)(space)
    }

    fn travel(&mut self, time: u64) -> Travel {
        (self.travel)(time)
    }
}

impl Sink for &Kernel {
    #[inline]
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        (self.block)(block)
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        (self.event)(event)
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        (self.gap)(gap)
    }
}

/// Makes a value in the caller's memory, as a kernel does with anything large.
#[inline(never)]
pub fn place<T>(memory: &mut MaybeUninit<T>, make: impl FnOnce() -> T) -> &mut T {
    memory.write(make())
}

/// What every decode is given.
pub struct Job<'a> {
    /// The services.
    pub kernel: &'a Kernel,
    arena: &'a mut [MaybeUninit<u8>],
    config: Config,
    budget: Budget,
}

impl Job<'_> {
    /// Works on the tail of `trace`, and says whether it is done.
    #[inline]
    pub fn tail(&mut self, trace: impl Trace, tail: &mut Tail<'_>) -> bool {
        match &mut Decoder::init(self.arena, &self.config, trace, self.kernel) {
            Ok(decoder) => tail.poll(decoder, &mut self.budget).is_ready(),
            Err(_) => false,
        }
    }

    /// Gives the blocks of `trace` to the kernel, and says whether they all came.
    #[inline]
    pub fn blocks(&mut self, trace: impl Trace) -> bool {
        let mut kernel = self.kernel;
        match &mut Decoder::init(self.arena, &self.config, trace, kernel) {
            Ok(decoder) => decoder.run(&mut kernel, &mut self.budget) == Progress::End,
            Err(_) => false,
        }
    }
}

/// Never inlined and never empty, so that any way to a panic leaves a symbol behind.
#[panic_handler]
#[inline(never)]
fn panic(_: &PanicInfo<'_>) -> ! {
    loop {
        black_box(());
    }
}
