//! The crystal clock and the core clock, both derived from the time stamp counter.

use ptrail::packet::Packet;

use crate::Timing;

pub(super) struct Clock {
    timing: Timing,
    /// The time stamp counter.
    pub now: u64,
    /// When the core clock last changed its pace.
    paced_at: u64,
    /// The core cycles up to then.
    cycles_before: u64,
    /// The core cycles that CYC packets have told of.
    cycles_told: u64,
}

impl Clock {
    pub fn new(timing: Timing) -> Self {
        Self { timing, now: 0, paced_at: 0, cycles_before: 0, cycles_told: 0 }
    }

    /// When the first MTC after now is due.
    pub fn next_mtc(&self) -> Option<u64> {
        let shift = self.timing.clock.mtc_frequency;
        let crystal = ((self.crystal() >> shift) + 1) << shift;
        self.timing.mtc.then(|| self.edge(crystal).try_into().ok())?
    }

    pub fn mtc(&self) -> Packet {
        Packet::Mtc((self.crystal() >> self.timing.clock.mtc_frequency) as u8)
    }

    /// The TSC, TMA and CBR packets, as far as they are switched on.
    pub fn statement(&self) -> impl Iterator<Item = Packet> + use<> {
        let crystal = self.crystal();
        let fast_counter = (u128::from(self.now) - self.edge(crystal)) as u16;
        let tma = Packet::Tma { crystal: crystal as u16, fast_counter };
        let Timing { tsc, mtc, core_ratio, .. } = self.timing;
        let stamp = Packet::Tsc(self.now % (1 << 56));
        [tsc.then_some(stamp), (tsc && mtc).then_some(tma), Some(Packet::Cbr(core_ratio))]
            .into_iter()
            .flatten()
    }

    /// The count of a CYC for a packet of time `tsc`, if one is due.
    #[inline]
    pub fn take_cycles(&mut self, tsc: u64) -> Option<u64> {
        let least = 1 << self.timing.cyc_threshold?.saturating_sub(1);
        let cycles = self.cycles_at(tsc).wrapping_sub(self.cycles_told);
        (cycles >= least).then(|| {
            self.cycles_told = self.cycles_told.wrapping_add(cycles);
            cycles
        })
    }

    /// Starts the count of cycles afresh.
    pub fn reset_cycles(&mut self) {
        self.cycles_told = self.cycles_at(self.now);
    }

    pub fn set_core_ratio(&mut self, ratio: u8) {
        self.stand_still_until(self.now);
        self.timing.core_ratio = ratio;
    }

    /// Lets time pass with no core cycles.
    pub fn stand_still_until(&mut self, tsc: u64) {
        self.cycles_before = self.cycles_at(self.now);
        self.now = self.now.max(tsc);
        self.paced_at = self.now;
    }

    fn cycles_at(&self, tsc: u64) -> u64 {
        let scaled = u128::from(tsc - self.paced_at) * u128::from(self.timing.core_ratio);
        let cycles = scaled / u128::from(self.timing.clock.nominal_ratio);
        self.cycles_before.wrapping_add(cycles as u64)
    }

    fn crystal(&self) -> u128 {
        let clock = &self.timing.clock;
        u128::from(self.now) * u128::from(clock.tsc_denominator) / u128::from(clock.tsc_numerator)
    }

    /// The first TSC value at which the crystal clock shows `crystal`.
    fn edge(&self, crystal: u128) -> u128 {
        let clock = &self.timing.clock;
        (crystal * u128::from(clock.tsc_numerator)).div_ceil(clock.tsc_denominator.into())
    }
}
