//! A second decoder, in a signal handler that interrupts the first, as an NMI does in a kernel.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{io, mem, slice};

use ptrail::Budget;
use ptrail::flow::{Block, Decoder, Detail, Gap, MIN_ARENA, Progress, Sink};
use ptrail::view::{Record, Tail, TailOptions, Unit, What};
use ptrail_tests::generator::{Case, Executed, Recipe};
use ptrail_tracer::Style;

use crate::harness::{ROOMY, arena, code};

/// Compares the flow with the truth, and allocates nothing.
struct Follower<'a>(slice::Iter<'a, Executed>);

impl Sink for Follower<'_> {
    fn block(&mut self, _: &Block, mut detail: Detail<'_>) -> ControlFlow<()> {
        let mut next = || self.0.next().map(|ran| ran.instruction.address);
        let is_true = detail.instructions.all(|instruction| next() == Some(instruction.ip));
        if is_true { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        ControlFlow::Break(())
    }
}

/// Whether the blocks and the tail are what ran.
fn decodes_truly(case: &Case, arena: &mut [MaybeUninit<u8>]) -> bool {
    let (trace, truth) = (&case.recording.trace[..], &case.recording.flow);
    let Ok(mut decoder) = Decoder::init(arena, &case.config(), trace, code(&case.program)) else {
        return false;
    };
    let mut follower = Follower(truth.iter());
    let ended = decoder.run(&mut follower, &mut Budget::unlimited()) == Progress::End;

    let options = TailOptions { unit: Unit::Instructions, fold: false, ..TailOptions::DEFAULT };
    let mut storage = [Record::BLANK; 64];
    let mut tail = Tail::new(&mut storage, &options);
    let newest = tail.finish(&mut decoder).iter().rev().filter_map(|record| match record.what {
        What::Instruction { instruction, .. } => Some(instruction.ip),
        _ => None,
    });
    let truth = truth.iter().rev().map(|ran| ran.instruction.address);
    ended && follower.0.len() == 0 && newest.take(20).eq(truth.take(20))
}

/// What the handler works with.
struct Interrupter {
    case: Case,
    arena: Vec<MaybeUninit<u8>>,
    timer: libc::timer_t,
}

thread_local!(static INTERRUPTER: Cell<*mut Interrupter> = const { Cell::new(null_mut()) });
static FIRST_IS_DECODING: AtomicBool = AtomicBool::new(false);
static INTERRUPTIONS: AtomicU32 = AtomicU32::new(0);
static WRONG_RESULTS: AtomicU32 = AtomicU32::new(0);

/// Asks for one signal soon. A steady period could leave the first decoder no time at all.
fn arm(timer: libc::timer_t) {
    // SAFETY: zeros are a valid setting, and the timer exists until the handler is out of use.
    unsafe {
        let mut setting: libc::itimerspec = mem::zeroed();
        setting.it_value.tv_nsec = 100_000;
        libc::timer_settime(timer, 0, &setting, null_mut());
    }
}

extern "C" fn handler(_: libc::c_int) {
    // SAFETY: while the pointer is set, only this handler uses it, and the handler does not nest.
    let Some(it) = (unsafe { INTERRUPTER.get().as_mut() }) else { return };
    WRONG_RESULTS.fetch_add(u32::from(!decodes_truly(&it.case, &mut it.arena)), SeqCst);
    INTERRUPTIONS.fetch_add(FIRST_IS_DECODING.load(SeqCst).into(), SeqCst);
    arm(it.timer);
}

/// Installs the handler, and makes a timer whose signal goes to this thread alone.
fn timer() -> libc::timer_t {
    // SAFETY: zeros are valid for both structures, and the handler has the right signature.
    unsafe {
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = mem::zeroed();
        action.sa_sigaction = handler as *const () as usize;
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGUSR1);
        event.sigev_notify_thread_id = libc::gettid();
        let mut timer = null_mut();
        let made = libc::sigaction(libc::SIGUSR1, &action, null_mut()) == 0
            && libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0;
        assert!(made, "{}", io::Error::last_os_error());
        timer
    }
}

#[test]
fn a_decoder_in_a_signal_handler_and_the_one_it_interrupts_are_both_right() {
    // One program, so that any state that they shared would hold the same addresses.
    let case = |steps, psb_period| {
        let style = Style { psb_period, ..Style::default() };
        Recipe { steps, style, filtered: false, stopped: false, ..Recipe::new(7) }.build()
    };
    let first = case(20_000, 2048);
    let mut second = Interrupter { case: case(300, 64), arena: arena(16 << 10), timer: timer() };
    let (timer, mut arenas) = (second.timer, [arena(ROOMY), arena(MIN_ARENA)]);

    INTERRUPTER.set(&raw mut second);
    arm(timer);
    while INTERRUPTIONS.load(SeqCst) < 3000 {
        for arena in &mut arenas {
            FIRST_IS_DECODING.store(true, SeqCst);
            let is_true = decodes_truly(&first, arena);
            FIRST_IS_DECODING.store(false, SeqCst);
            WRONG_RESULTS.fetch_add(u32::from(!is_true), SeqCst);
        }
    }
    INTERRUPTER.set(null_mut());
    // SAFETY: the timer exists, and the handler no longer uses it.
    unsafe { libc::timer_delete(timer) };
    assert_eq!(WRONG_RESULTS.load(SeqCst), 0);
}
