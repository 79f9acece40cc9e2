//! Which instructions are samples.

use ptrail::cpu::WallClock;

use super::Period;

/// Counts off the instructions of one stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    period: u64,
    /// Whether the period is in ticks. It is then a power of two, and each instruction counts as a
    /// tick until the next timing packet.
    by_time: bool,
    /// How many instructions had run at the last sample.
    sampled: u64,
    /// The start of the last period that has had its sample.
    served: u64,
    /// Whether tracing has been on since a period began.
    unbroken: bool,
}

impl Pace {
    pub fn new(period: Period, clock: &WallClock) -> Self {
        let (period, by_time) = match period {
            Period::Instructions(count) => (count, false),
            Period::Ticks(ticks) => (ticks, true),
            Period::Nanoseconds(time) => (WallClock { zero: 0, ..*clock }.tsc(time), true),
        };
        let by_time = by_time && period > 0;
        let period = if by_time { 1 << period.ilog2() } else { period.max(1) };
        Self { period, by_time, sampled: 0, served: 0, unbroken: false }
    }

    /// How many instructions on the next sample is, when `count` have run and the time is `now`.
    #[inline]
    pub fn distance(&mut self, count: u64, now: u64) -> u64 {
        if !self.by_time {
            return self.period - (count - self.sampled);
        }
        let now = now.wrapping_add((!self.unbroken).into());
        let start = now & !(self.period - 1);
        if start > self.served {
            if self.unbroken {
                return 1;
            }
            (self.served, self.unbroken) = (start, true);
        }
        if start < self.served { self.period } else { self.period - (now - start) }
    }

    /// Takes a sample, and gives the number of instructions that it stands for.
    #[inline]
    pub fn take(&mut self, count: u64, now: u64) -> u64 {
        if self.by_time {
            let start = now & !(self.period - 1);
            self.served =
                if start > self.served { start } else { self.served.wrapping_add(self.period) };
        }
        count - std::mem::replace(&mut self.sampled, count)
    }

    /// Tracing has gone off, so the periods that pass meanwhile get no sample.
    pub const fn pause(&mut self) {
        self.unbroken = false;
    }
}
