//! Time from TSC, TMA, MTC, CYC and CBR packets, in integers.

use super::Config;
use super::calibration::Calibration;
use crate::cpu::ClockParameters;
use crate::packet::Packet;

/// A TSC packet this far behind the time is a discontinuity. Over less, time holds still.
const DISCONTINUITY: u64 = 0x1_0000;

/// What a packet meant to the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Reading {
    /// Nothing out of the way.
    Normal,
    /// Time stepped back from this value.
    SteppedBack(u64),
    /// It is the first MTC, and the parameters that it needs are missing.
    NoParameters,
    /// It is a TMA with no TSC of its own.
    StrayTma,
}

/// What the next MTC is measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Crystal {
    /// Nothing: it will only set the phase.
    Unknown,
    /// A TSC whose TMA is still to come.
    AwaitingTma,
    /// The 16 bits of a TMA.
    Tma(u16),
    /// The payload of an MTC.
    Mtc(u8),
}

/// Follows the timing packets. Its time never steps back, but at a reported discontinuity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clock {
    parameters: ClockParameters,

    keep_calibration_on_overflow: bool,
    calibration: Calibration,
    has_tsc: bool,
    in_psb: bool,
    reported_no_parameters: bool,
    crystal: Crystal,
    /// The time of the crystal edge that `crystal_ticks` counts from.
    origin: u64,
    /// The total is converted each time, so that rounding does not pile up.
    crystal_ticks: u64,
    /// The time of the last TSC or MTC, plus the estimate for the cycles since.
    estimate: u64,
    /// The cycle count at the last MTC.
    cycles_at_mtc: u64,
    /// The ticks in whole MTC periods that had no CYC. The next CYC counts them too.
    uncounted: u64,
    /// The time does not fall below this.
    floor: u64,
    /// `floor` as it was at the last PSB+.
    floor_at_psb: u64,
}

impl Clock {
    /// A clock at zero that has seen no packet.
    pub const fn new(config: &Config) -> Self {
        Self {
            parameters: config.clock,

            keep_calibration_on_overflow: config.keep_calibration_on_overflow,
            calibration: Calibration::NONE,
            has_tsc: false,
            in_psb: false,
            reported_no_parameters: false,
            crystal: Crystal::Unknown,
            origin: 0,
            crystal_ticks: 0,
            estimate: 0,
            cycles_at_mtc: 0,
            uncounted: 0,
            floor: 0,
            floor_at_psb: 0,
        }
    }

    /// The TSC, once a TSC packet has been seen.
    #[inline]
    pub fn time(&self) -> Option<u64> {
        self.has_tsc.then_some(self.ticks())
    }

    /// The time, or before the first TSC packet the ticks since the start.
    #[inline]
    pub fn ticks(&self) -> u64 {
        self.estimate.max(self.floor)
    }

    /// Forgets all that has no bearing on [`time`](Self::time), so that two clocks which began at
    /// different places compare equal once they keep the same time.
    pub fn normalize(&mut self) {
        let cycles = self.calibration.rebase();
        let is_used = matches!(self.crystal, Crystal::Mtc(_));
        self.cycles_at_mtc = if is_used { self.cycles_at_mtc.wrapping_sub(cycles) } else { 0 };
        if !self.has_tsc {
            (self.origin, self.crystal_ticks, self.uncounted) = (0, 0, 0);
            (self.estimate, self.floor) = (0, 0);
        }
    }

    /// Takes from an `earlier` clock what is reported only once.
    pub const fn assume(&mut self, earlier: &Self) {
        self.reported_no_parameters = earlier.reported_no_parameters;
    }

    /// Takes the next packet of the trace, of any kind.
    #[inline]
    pub fn update(&mut self, packet: &Packet) -> Reading {
        match *packet {
            Packet::Cbr(ratio) => self.core_ratio(ratio),
            Packet::Psb => self.psb(),
            Packet::PsbEnd => self.end_psb(),
            Packet::Ovf => self.overflow(),
            _ => return self.read(packet),
        }
        Reading::Normal
    }

    /// Takes a packet that tells the time.
    #[inline]
    pub(super) fn read(&mut self, packet: &Packet) -> Reading {
        match *packet {
            Packet::Tsc(tsc) => return self.tsc(tsc),
            Packet::Tma { crystal, fast_counter } => return self.tma(crystal, fast_counter),
            Packet::Mtc(_) if self.is_surprised_by_mtc() => {
                self.reported_no_parameters = true;
                self.calibration.unusable_mtc();
                return Reading::NoParameters;
            }
            Packet::Mtc(mtc) => self.mtc(mtc),
            Packet::Cyc(cycles) => self.cycles(cycles),
            _ => {}
        }
        Reading::Normal
    }

    #[inline(never)]
    pub(super) fn core_ratio(&mut self, ratio: u8) {
        self.calibration.core_ratio(ratio, self.parameters.nominal_ratio, !self.in_psb);
    }

    pub(super) const fn psb(&mut self) {
        self.in_psb = true;
        self.calibration.psb();
    }

    pub(super) const fn end_psb(&mut self) {
        self.in_psb = false;
    }

    pub(super) const fn overflow(&mut self) {
        self.end_psb();
        self.calibration.interrupt(self.keep_calibration_on_overflow);
    }

    /// Notes that packets were skipped.
    pub(super) const fn skip(&mut self) {
        self.calibration.interrupt(false);
        self.crystal = Crystal::Unknown;
    }

    #[inline]
    const fn has_ratio(&self) -> bool {
        self.parameters.tsc_numerator != 0 && self.parameters.tsc_denominator != 0
    }

    /// Whether an MTC has to go through [`update`](Self::update), to be reported.
    #[inline]
    pub(crate) const fn is_surprised_by_mtc(&self) -> bool {
        !self.reported_no_parameters && !self.has_ratio()
    }

    #[inline]
    pub(crate) fn cycles(&mut self, mut cycles: u64) {
        self.calibration.cycles = self.calibration.cycles.wrapping_add(cycles);
        if self.uncounted != 0 {
            cycles = self.less_uncounted(cycles);
        }
        self.estimate = self.estimate.saturating_add(self.calibration.ticks(cycles));
    }

    #[cold]
    #[inline(never)]
    fn less_uncounted(&mut self, cycles: u64) -> u64 {
        cycles.saturating_sub(self.calibration.cycles_in(core::mem::take(&mut self.uncounted)))
    }

    fn tsc(&mut self, low_56: u64) -> Reading {
        let tsc = match self.parameters.reference_tsc {
            0 => low_56,
            near => near.wrapping_add_signed((low_56.wrapping_sub(near) << 8) as i64 >> 8),
        };
        let now = self.time().unwrap_or(0);
        // A hold ends with the PSB period after the one that caused it.
        let held_too_long = self.in_psb && now == self.floor_at_psb && now > self.estimate;
        let stepped_back = now > tsc && (now - tsc >= DISCONTINUITY || held_too_long);
        self.floor = if stepped_back { 0 } else { now };
        if self.in_psb {
            self.floor_at_psb = self.floor;
        }
        self.calibration.tsc(tsc, self.in_psb);
        (self.has_tsc, self.crystal) = (true, Crystal::AwaitingTma);
        (self.origin, self.estimate, self.crystal_ticks, self.uncounted) = (tsc, tsc, 0, 0);
        if stepped_back { Reading::SteppedBack(now) } else { Reading::Normal }
    }

    fn tma(&mut self, crystal: u16, fast_counter: u16) -> Reading {
        if self.crystal != Crystal::AwaitingTma {
            return Reading::StrayTma;
        }
        self.crystal = Crystal::Tma(crystal);
        self.origin = self.origin.saturating_sub(fast_counter.into());
        Reading::Normal
    }

    #[inline(never)]
    pub(crate) fn mtc(&mut self, mtc: u8) {
        if !self.has_ratio() {
            return self.calibration.unusable_mtc();
        }
        let parameters = self.parameters;
        let shift = u32::from(parameters.mtc_frequency & 15);
        self.calibration.mtc(mtc, |periods| tsc_ticks(&parameters, u64::from(periods) << shift));
        let crystal_ticks = match self.crystal {
            Crystal::AwaitingTma => return,
            Crystal::Unknown => {
                (self.origin, self.crystal_ticks) = (self.estimate, 0);
                0
            }
            // Only the bits that both packets have can be compared.
            Crystal::Tma(last) => {
                let shared = (0x100 << shift.min(8)) - 1;
                (u64::from(mtc) << shift).wrapping_sub(last.into()) & shared
            }
            Crystal::Mtc(last) => u64::from(mtc.wrapping_sub(last)) << shift,
        };
        self.crystal_ticks = self.crystal_ticks.wrapping_add(crystal_ticks);
        let time = self.origin.saturating_add(tsc_ticks(&parameters, self.crystal_ticks));

        let cycles = core::mem::replace(&mut self.cycles_at_mtc, self.calibration.cycles);
        let silent = cycles == self.calibration.cycles && matches!(self.crystal, Crystal::Mtc(_));
        let passed = time.saturating_sub(self.estimate);
        self.uncounted = if silent { self.uncounted.saturating_add(passed) } else { 0 };
        (self.floor, self.estimate, self.crystal) = (self.ticks(), time, Crystal::Mtc(mtc));
    }
}

/// Converts crystal ticks without leaving 64 bits.
#[inline(never)]
fn tsc_ticks(parameters: &ClockParameters, crystal_ticks: u64) -> u64 {
    let numerator = u64::from(parameters.tsc_numerator);
    let denominator = u64::from(parameters.tsc_denominator).max(1);
    let (whole, rest) = (crystal_ticks / denominator, crystal_ticks % denominator);
    whole.wrapping_mul(numerator).wrapping_add(rest * numerator / denominator)
}
