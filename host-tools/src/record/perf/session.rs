//! Runs a program at full speed, while a second thread empties the rings.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::epoll::EpollEvent;
use nix::sys::signal::SigSet;

use super::Perf;
use crate::record::{Recorded, Recorder, Stepper};

/// The longest wait between two looks at the rings, so that a file is read soon after its mapping.
const PATIENCE_MS: u8 = 50;

impl Recorder<Perf> {
    /// Records a program that has yet to take a step, until it ends or `leave` is true.
    pub fn run(mut self, mut stepper: Stepper, leave: impl Fn() -> bool) -> io::Result<Recorded> {
        stepper.run_freely();
        let (wakeups, is_done) = (self.source().wakeups.clone(), AtomicBool::new(false));
        let recorder = Mutex::new(self);
        let lock = || recorder.lock().expect("the other thread has not panicked");
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                // A signal is to interrupt the other thread's wait.
                let _all_can_be_blocked = SigSet::all().thread_block();
                while !is_done.load(Relaxed) {
                    let _drain_anyway = wakeups.wait(&mut [EpollEvent::empty(); 64], PATIENCE_MS);
                    lock().source().drain();
                }
            });
            let outcome = stepper.run(leave, &mut |seen| lock().observe(seen));
            is_done.store(true, Relaxed);
            outcome
        })?;
        Ok(recorder.into_inner().expect("neither thread has panicked").finish(outcome))
    }
}
