//! A debug stub: the collector over the real registers, answering LLDB.

#![no_std]
#![no_main]

use core::hint::black_box;

use ptrail::buffer::ReadMemory;
use ptrail::collect::lldb::{Errors, answer};
use ptrail::collect::{Collector, Error, Hardware, Header, Machine, RegisterBackend, Registers};
use ptrail::cpu::{Output, WallClock};
use ptrail_footprint::Kernel;

struct Monitor<'a> {
    kernel: &'a Kernel,
    cpu: Hardware,
    header: &'a Header,
    processors: u32,
    allocate: fn(u32, Option<u64>) -> Result<Output, Error>,
    free: fn(u32),
    clock: Option<WallClock>,
}

impl Machine for Monitor<'_> {
    fn processors(&self) -> u32 {
        self.processors
    }

    fn on<T>(&mut self, _: u32, act: impl FnOnce(&mut dyn Registers, &Header) -> T) -> T {
        act(&mut self.cpu, self.header)
    }

    fn allocate(&mut self, cpu: u32, size: Option<u64>) -> Result<Output, Error> {
        (self.allocate)(cpu, size)
    }

    fn free(&mut self, cpu: u32) {
        (self.free)(cpu);
    }

    fn memory(&mut self) -> impl ReadMemory {
        self.kernel.copy
    }

    fn wall_clock(&self) -> Option<WallClock> {
        self.clock
    }
}

type Reply = fn(&[u8]);

#[unsafe(no_mangle)]
extern "C" fn _start(
    collector: &mut Collector<RegisterBackend<Monitor<'_>>, 64>,
    &mut (packet, errors, ref mut send, thread): &mut (&[u8], Errors, Reply, u32),
) {
    collector.process_stopped();
    collector.thread_destroyed(thread);
    black_box(answer(collector, packet, errors, send));
    black_box((collector.thread_created(thread).is_ok(), collector.process_will_resume().is_ok()));
}
