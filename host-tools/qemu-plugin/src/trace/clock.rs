//! The time that all vCPUs share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Ticks once for each instruction that any vCPU completes, and once for each change of the code.
#[derive(Debug, Default)]
pub struct Clock {
    instructions: AtomicU64,
    changes: AtomicU64,
}

impl Clock {
    /// Adds `count` instructions, and gives the number before them.
    #[inline]
    pub fn count(&self, count: usize) -> u64 {
        self.instructions.fetch_add(count as u64, SeqCst)
    }

    /// How often the code has changed.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    /// Adds a change, and gives its time. A vCPU that calls [`count`](Self::count) and then misses
    /// the change in [`changes`](Self::changes) arrives at an earlier time.
    pub fn change(&self) -> u64 {
        self.changes.fetch_add(1, SeqCst);
        self.now()
    }

    pub fn now(&self) -> u64 {
        self.instructions.load(SeqCst) + self.changes()
    }
}
