//! Timing, and the check that the work was done.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// What a consumer that reads every item has seen.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    addresses: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, ip: u64, count: u32) {
        self.count += u64::from(count);
        self.addresses ^= ip;
    }
}

/// The best time of at least five runs, and of as many as fit in a fifth of a second. What
/// `prepare` makes for each is neither made nor dropped in that time.
pub fn best_with<S, T>(
    mut prepare: impl FnMut() -> S,
    mut run: impl FnMut(&mut S) -> T,
) -> Duration {
    let (start, mut best, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < if best.as_secs() > 0 { 2 } else { 5 } || start.elapsed().as_millis() < 200 {
        let mut state = prepare();
        let begin = Instant::now();
        let _result = black_box(run(&mut state));
        (best, runs) = (best.min(begin.elapsed()), runs + 1);
    }
    best
}

/// The best time of work that has to arrive at the `expected` count.
pub fn best(expected: u64, mut run: impl FnMut() -> Tally) -> Duration {
    best_with(|| (), |()| assert_eq!(black_box(run()).count, expected))
}
