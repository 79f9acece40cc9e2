//! How tracing is set up, and what the hardware makes of the freedoms that the manual leaves it.

use std::fmt;

use ptrail::cpu::{AddressFilters, ClockParameters};
use ptrail::flow::Config;

use crate::Context;

/// How often the hardware takes a liberty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// Not at all.
    Never,
    /// At about every other chance, as [`Style::seed`] has it.
    Sometimes,
    /// At every chance.
    Always,
}

/// How addresses are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpForms {
    /// The shortest form that fits.
    Shortest,
    /// Two or four bytes if they fit, or else all eight, as Ice Lake does.
    ShortOrFull,
    /// Always eight bytes.
    Full,
    /// Any form that fits, as [`Style::seed`] has it.
    Any,
}

/// The privilege levels that are traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Levels {
    /// Every level.
    All,
    /// The levels above 0. PT then says nothing of CR3.
    User,
    /// Level 0.
    Kernel,
}

impl Levels {
    pub(crate) fn include(self, context: &Context) -> bool {
        self == Self::All || context.user == (self == Self::User)
    }
}

/// The timing packets, and the clocks behind them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// Whether to write TSC packets.
    pub tsc: bool,
    /// Whether to write MTC packets, and a TMA after each TSC.
    pub mtc: bool,
    /// `CTL.CycThresh`, if CYC packets are to be written. A value `t` above 0 keeps them
    /// `2^(t-1)` cycles apart.
    pub cyc_threshold: Option<u8>,
    /// The core-to-bus ratio at the start. The core runs at `core_ratio / nominal_ratio` cycles to
    /// a TSC tick.
    pub core_ratio: u8,
    /// The ratios and the MTC frequency, which the decoder needs too.
    pub clock: ClockParameters,
}

impl Default for Timing {
    /// No timing packets, on a 2.4 GHz processor with a 24 MHz crystal.
    fn default() -> Self {
        let clock = ClockParameters {
            mtc_frequency: 3,
            tsc_numerator: 200,
            tsc_denominator: 2,
            nominal_ratio: 24,
            reference_tsc: 0,
        };
        Self { tsc: false, mtc: false, cyc_threshold: None, core_ratio: 24, clock }
    }
}

/// Overflows of the processor's internal buffer, made on purpose.
///
/// Each begins just after a branch that the trace shows, so the instructions that it costs are
/// exactly those for which [`Tracer::fate`](crate::Tracer::fate) says [`Lost`](crate::Fate::Lost).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflows {
    /// The bytes of output before the first, and from each to the next.
    pub period: u64,
    /// How many of the instructions and transfers told of each one swallows. It is at least one.
    pub steps: u32,
    /// Erratum SKD010: whether a PSB+ right after the OVF takes the place of the OVF's own FUP.
    pub skd010: bool,
}

/// Everything that shapes a PT trace, apart from the execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    /// The privilege filter.
    pub levels: Levels,
    /// The CR3 filter: the only address space to trace.
    pub cr3: Option<u64>,
    /// The address filters and the stop ranges. They are checked on taken branches.
    pub filters: AddressFilters,
    /// Whether a return to the address that its call pushed is written as one TNT bit.
    pub return_compression: Habit,
    /// Whether returns are still compressed after a far transfer has switched tracing off for a
    /// while, as a system call does in a user-only trace.
    pub returns_outlive_pauses: bool,
    /// Whether a TIP waits for the TNT in progress to fill.
    pub deferred_tips: Habit,
    /// Whether a TNT holds up to 47 outcomes and not just 6.
    pub long_tnts: Habit,
    /// How addresses are compressed.
    pub ip_forms: IpForms,
    /// Whether PADs go before a packet.
    pub padding: Habit,
    /// The bytes of output from one PSB+ to the next. Hardware offers `2^11` to `2^26`.
    pub psb_period: u64,
    /// Erratum BDM70: whether a PSB+ with a FUP comes just before a TIP.PGE.
    pub bdm70: Habit,
    /// `CTL.FUPonPTW`: whether a FUP follows each PTW.
    pub fup_on_ptwrite: bool,
    /// The timing packets.
    pub timing: Timing,
    /// The size of the ring in bytes. Without one, the output grows and keeps everything.
    pub ring: Option<usize>,
    /// Overflows.
    pub overflows: Option<Overflows>,
    /// Decides every choice that is left to chance. The same seed gives the same trace.
    pub seed: u64,
}

impl Default for Style {
    /// Everything is traced and kept, with return compression and with no timing packets.
    fn default() -> Self {
        Self {
            levels: Levels::All,
            cr3: None,
            filters: AddressFilters::default(),
            return_compression: Habit::Always,
            returns_outlive_pauses: false,
            deferred_tips: Habit::Never,
            long_tnts: Habit::Never,
            ip_forms: IpForms::Shortest,
            padding: Habit::Never,
            psb_period: 4096,
            bdm70: Habit::Never,
            fup_on_ptwrite: false,
            timing: Timing::default(),
            ring: None,
            overflows: None,
            seed: 0,
        }
    }
}

impl Style {
    /// What a decoder needs to know of a trace in this style.
    pub fn decoder_config(&self) -> Config {
        let mut config = Config::DEFAULT;
        (config.events.clock, config.filters) = (self.timing.clock, self.filters);
        config.return_compression = self.return_compression != Habit::Never;
        config
    }

    pub(crate) fn check(&self) -> Result<(), StyleError> {
        let Timing { clock, cyc_threshold, core_ratio, .. } = self.timing;
        let (ticks, crystal) = (u64::from(clock.tsc_numerator), u64::from(clock.tsc_denominator));
        let faults = [
            (self.psb_period == 0, StyleError::PsbPeriod),
            (clock.mtc_frequency > 15, StyleError::MtcFrequency),
            (cyc_threshold > Some(15), StyleError::CycThreshold),
            (crystal == 0 || ticks < crystal || ticks > 512 * crystal, StyleError::CrystalRatio),
            (core_ratio == 0 || clock.nominal_ratio == 0, StyleError::BusRatio),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// A setting that no processor could have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StyleError {
    /// The ring cannot hold one byte of PT or one record of BTS, or has 4 GiB or more.
    RingSize,
    /// This machine has no memory for the ring.
    RingMemory,
    /// The PSB period is zero.
    PsbPeriod,
    /// The MTC frequency is above 15.
    MtcFrequency,
    /// The CYC threshold is above 15.
    CycThreshold,
    /// A crystal tick is not 1 to 512 TSC ticks, which is what a TMA can express.
    CrystalRatio,
    /// The core ratio or the nominal ratio is zero.
    BusRatio,
}

impl fmt::Display for StyleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RingSize => "the ring is too small to hold anything, or not under 4 GiB",
            Self::RingMemory => "there is no memory for a ring of this size",
            Self::PsbPeriod => "the PSB period must be at least one byte",
            Self::MtcFrequency => "the MTC frequency must be 0 to 15",
            Self::CycThreshold => "the CYC threshold must be 0 to 15",
            Self::CrystalRatio => "a crystal tick must be 1 to 512 TSC ticks",
            Self::BusRatio => "the core ratio and the nominal ratio must not be zero",
        })
    }
}

impl std::error::Error for StyleError {}
