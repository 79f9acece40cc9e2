//! When tracing starts and stops.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::observe::Run;

const NEVER: u64 = u64::MAX;

/// The stretch to trace, by the count of the instructions that all vCPUs have completed.
#[derive(Debug)]
pub struct Window {
    skip: u64,
    start_at: Option<u64>,
    count: u64,
    stop_at: Option<u64>,
    /// The counts at which the two addresses were reached.
    started: AtomicU64,
    stopped: AtomicU64,
}

impl Window {
    /// After `skip` instructions it opens, on reaching `start_at` if that is given. It closes after
    /// `count` more, or on reaching `stop_at`.
    pub fn new(skip: u64, start_at: Option<u64>, count: Option<u64>, stop_at: Option<u64>) -> Self {
        let started = AtomicU64::new(if start_at.is_some() { NEVER } else { skip });
        let count = count.unwrap_or(NEVER);
        Self { skip, start_at, count, stop_at, started, stopped: AtomicU64::new(NEVER) }
    }

    /// Which instructions of `run` to trace. `before` instructions came before it.
    #[inline]
    pub fn admit(&self, run: &Run, before: u64) -> Range<usize> {
        let watch = |address: Option<u64>, earliest: u64, mark: &AtomicU64| {
            if let Some(index) = address.and_then(|address| run.position(address))
                && before + index as u64 >= earliest
            {
                mark.fetch_min(before + index as u64, Relaxed);
            }
            mark.load(Relaxed)
        };
        let start = watch(self.start_at, self.skip, &self.started);
        let stop = watch(self.stop_at, start.saturating_add(1), &self.stopped);
        let index = |count: u64| count.saturating_sub(before).min(run.count as u64) as usize;
        index(start)..index(stop.min(start.saturating_add(self.count)))
    }
}
