//! With a ring as its output, a tracer allocates nothing after it is built.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ptrail::x86::Class;
use ptrail_tracer::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: all the work is the system allocator's.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in_a_run(mut tracer: impl Tracer) -> usize {
    let before = ALLOCATIONS.get();
    tracer.start(0x1000, Context::KERNEL);
    for step in 0..100_000 {
        // One outcome, and then more TIPs than can wait for it.
        let class = if step % 1000 == 0 { Class::Conditional } else { Class::IndirectCall };
        let branch = Instruction { address: 0x1000, length: 2, class, target: Some(0x1000) };
        tracer.advance_to(step);
        tracer.execute(&branch, 0x1000).unwrap();
    }
    tracer.stop(0x1000);
    assert!(tracer.output().wrapped());
    ALLOCATIONS.get() - before
}

#[test]
fn tracing_into_a_ring_allocates_nothing() {
    let ring = Some(4096);
    let timing = Timing { tsc: true, mtc: true, cyc_threshold: Some(0), ..Timing::default() };
    let overflows = Some(Overflows { period: 10_000, steps: 5, skd010: false });
    let style = Style { ring, timing, overflows, deferred_tips: Habit::Always, ..Style::default() };
    assert_eq!(allocations_in_a_run(PtTracer::new(style).unwrap()), 0);
    let bts = BtsStyle { ring, ..BtsStyle::default() };
    assert_eq!(allocations_in_a_run(BtsTracer::new(bts).unwrap()), 0);
}
