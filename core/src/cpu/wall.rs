//! The TSC as the operating system's time.

/// How Linux turns a TSC into the nanoseconds of perf's clock: the `time_*` fields of a
/// `perf_event_mmap_page`. All arithmetic wraps, since `zero` is often a negative number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "capture", derive(serde::Serialize, serde::Deserialize))]
pub struct WallClock {
    /// The binary places of `mult`. Only its low six bits count.
    pub shift: u16,
    /// The nanoseconds in `2^shift` ticks.
    pub mult: u32,
    /// The time at which the TSC was zero.
    pub zero: u64,
    /// For a counter of fewer than 64 bits: a full value from shortly before the trace. Else zero.
    pub cycles: u64,
    /// The bits that the counter has.
    pub mask: u64,
}

impl WallClock {
    /// A tick for each nanosecond.
    pub const TICKS: Self = Self::new(0, 1, 0);

    /// The clock of a counter with all 64 bits.
    pub const fn new(shift: u16, mult: u32, zero: u64) -> Self {
        Self { shift, mult, zero, cycles: 0, mask: u64::MAX }
    }

    /// The time at `tsc`.
    #[inline]
    pub const fn nanoseconds(&self, tsc: u64) -> u64 {
        let (shift, mult) = (self.shift % 64, self.mult as u64);
        let tsc = self.cycles.wrapping_add(tsc.wrapping_sub(self.cycles) & self.mask);
        let (whole, part) = (tsc >> shift, tsc & !(u64::MAX << shift));
        let elapsed = whole.wrapping_mul(mult).wrapping_add(part.wrapping_mul(mult) >> shift);
        self.zero.wrapping_add(elapsed)
    }

    /// The TSC at a time, rounded down as perf and LLDB do. It is zero if `mult` is.
    pub const fn tsc(&self, nanoseconds: u64) -> u64 {
        let (shift, mult) = (self.shift % 64, self.mult as u64);
        if mult == 0 {
            return 0;
        }
        let elapsed = nanoseconds.wrapping_sub(self.zero);
        ((elapsed / mult) << shift).wrapping_add(((elapsed % mult) << shift) / mult)
    }

    /// The first TSC whose time is `nanoseconds` or later, in the 292 years after `zero`.
    pub fn first_tsc(&self, nanoseconds: u64) -> u64 {
        // Rounding loses less than a nanosecond, which has fewer ticks than this.
        const MOST_LOST: u64 = 1 << 10;
        if (nanoseconds.wrapping_sub(self.zero) as i64) < 0 {
            return 0;
        }
        let near = self.tsc(nanoseconds);
        let has_come = |tsc: &u64| self.nanoseconds(*tsc).wrapping_sub(nanoseconds) as i64 >= 0;
        (near..near.saturating_add(MOST_LOST)).find(has_come).unwrap_or(near)
    }
}
