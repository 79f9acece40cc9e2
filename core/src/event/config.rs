//! What the event layer needs to be told.

use crate::cpu::{ClockParameters, Errata};

/// What the event layer needs to be told. The default suits any trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Config {
    /// The processor's errata. Workarounds that are harmless everywhere, those for BDM70,
    /// APL11 and SKL168, are applied whatever this says.
    pub errata: Errata,
    /// The clocks. Without them, time moves only at TSC packets.
    pub clock: ClockParameters,
    /// Whether a PSB+ gives events for all that it states, and not only for what is news.
    pub restate: bool,
    /// Whether to report the interrupt flag, which means something only with `CTL.EventEn`.
    pub interrupt_flag: bool,
    /// Whether to keep the measured length of a cycle over an overflow, which may have hidden a
    /// change of frequency.
    pub keep_calibration_on_overflow: bool,
}

impl Config {
    /// The default, for constants.
    pub const DEFAULT: Self = Self {
        errata: Errata::empty(),
        clock: ClockParameters {
            mtc_frequency: 0,
            tsc_numerator: 0,
            tsc_denominator: 0,
            nominal_ratio: 0,
            reference_tsc: 0,
        },
        restate: false,
        interrupt_flag: false,
        keep_calibration_on_overflow: false,
    };
}
