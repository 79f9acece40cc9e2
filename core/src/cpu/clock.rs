//! The facts about the clocks that a trace does not carry.

/// What it takes to turn timing packets into TSC values. Zero means unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ClockParameters {
    /// `CTL.MTCFreq`: an MTC is sent every `2^mtc_frequency` ticks of the crystal clock.
    pub mtc_frequency: u8,
    /// CPUID.15H:EBX, the numerator of TSC / crystal.
    pub tsc_numerator: u32,
    /// CPUID.15H:EAX, the denominator of TSC / crystal.
    pub tsc_denominator: u32,
    /// The maximum non-turbo ratio, bits 15:8 of `MSR_PLATFORM_INFO`.
    pub nominal_ratio: u8,
    /// Any full TSC value read near the time of the trace. It supplies the top byte, which the
    /// TSC packet lacks.
    pub reference_tsc: u64,
}
