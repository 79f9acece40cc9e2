//! How long a core cycle takes.

/// A rate counts TSC ticks per cycle in units of `2^-FRACTION`.
const FRACTION: u32 = 8;

/// The cycle count and a clock's value at one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mark<T> {
    cycles: u64,
    clock: T,
}

/// Measures the length of a cycle against MTC packets, or else against TSC packets.
///
/// A rate outlives a PSB only if it came from the period that ends there, so a decode that starts
/// one PSB earlier has the same rate as a decode of everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Calibration {
    /// All cycles so far.
    pub cycles: u64,
    /// Zero if unknown.
    rate: u64,
    /// The rate by the last CBR packet, or zero.
    nominal: u64,
    /// Whether `rate` rests only on packets since the last PSB.
    local: bool,

    mtc: Option<Mark<u8>>,
    tsc: Option<Mark<u64>>,
}

impl Calibration {
    pub const NONE: Self =
        Self { cycles: 0, rate: 0, nominal: 0, local: false, mtc: None, tsc: None };

    #[inline]
    pub const fn ticks(&self, cycles: u64) -> u64 {
        cycles.wrapping_mul(self.rate) >> FRACTION
    }

    pub fn cycles_in(&self, ticks: u64) -> u64 {
        (ticks << FRACTION).checked_div(self.rate).unwrap_or(0)
    }

    /// Counts the cycles from here on, and gives the count so far. Only differences matter.
    pub fn rebase(&mut self) -> u64 {
        let cycles = core::mem::take(&mut self.cycles);
        let marks = [
            self.mtc.as_mut().map(|it| &mut it.cycles),
            self.tsc.as_mut().map(|it| &mut it.cycles),
        ];
        marks.into_iter().flatten().for_each(|mark| *mark = mark.wrapping_sub(cycles));
        cycles
    }

    pub const fn psb(&mut self) {
        if !self.local {
            self.rate = 0;
        }
        // No MTC interval is measured across a PSB. That is also the workaround for SKL168, which
        // drops a CYC or an MTC just before one.
        (self.local, self.mtc) = (false, None);
    }

    pub fn core_ratio(&mut self, ratio: u8, nominal_ratio: u8, changed: bool) {
        let nominal = u64::from(nominal_ratio) << FRACTION;
        self.nominal = nominal.checked_div(ratio.into()).unwrap_or(0);
        if changed {
            self.interrupt(false);
        } else if self.nominal != 0 {
            (self.rate, self.local) = (self.nominal, true);
        }
    }

    /// Forgets the intervals under way, because cycles are missing from them.
    pub const fn interrupt(&mut self, keep_rate: bool) {
        (self.mtc, self.tsc) = (None, None);
        if !keep_rate {
            (self.rate, self.local) = (self.nominal, true);
        }
    }

    /// Outside a PSB+, a TSC means that the clocks were stopped.
    pub fn tsc(&mut self, tsc: u64, in_psb: bool) {
        match self.tsc.replace(Mark { cycles: self.cycles, clock: tsc }) {
            Some(mark) if in_psb && tsc > mark.clock => {
                self.measure(tsc - mark.clock, mark.cycles, false);
            }
            _ if !in_psb => self.mtc = None,
            _ => {}
        }
    }

    /// An MTC that cannot be used still shows that TSC packets are too far apart to measure by.
    pub const fn unusable_mtc(&mut self) {
        self.tsc = None;
    }

    /// `span` gives the TSC ticks in a number of MTC periods.
    pub fn mtc(&mut self, mtc: u8, span: impl Fn(u8) -> u64) {
        self.tsc = None;
        if let Some(mark) = self.mtc {
            if self.cycles == mark.cycles {
                // The next CYC covers this period too.
                return;
            }
            self.measure(span(mtc.wrapping_sub(mark.clock)), mark.cycles, true);
        }
        self.mtc = Some(Mark { cycles: self.cycles, clock: mtc });
    }

    fn measure(&mut self, ticks: u64, since: u64, local: bool) {
        if let Some(rate) = (ticks << FRACTION).checked_div(self.cycles.wrapping_sub(since)) {
            (self.rate, self.local) = (rate, local);
        }
    }
}
