//! What CPUID says that the processor's tracing can do.

bitflags::bitflags! {
    /// CPUID.(14H,0):EBX: what can be traced.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Features: u32 {
        /// Filtering by CR3.
        const CR3_FILTER = 1 << 0;
        /// A configurable PSB period, and CYC packets.
        const PSB_AND_CYC = 1 << 1;
        /// Address filters, TraceStop, and registers that survive a warm reset.
        const IP_FILTER = 1 << 2;
        /// MTC packets.
        const MTC = 1 << 3;
        /// The PTWRITE instruction.
        const PTWRITE = 1 << 4;
        /// Power events.
        const POWER_EVENTS = 1 << 5;
        /// A pending PSB or interrupt is kept while tracing is off.
        const PSB_PMI_PRESERVATION = 1 << 6;
        /// Event Trace.
        const EVENT_TRACE = 1 << 7;
        /// TNT packets can be switched off.
        const TNT_DISABLE = 1 << 8;
    }

    /// CPUID.(14H,0):ECX: where the trace can go, and in what form.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct OutputFeatures: u32 {
        /// ToPA tables.
        const TOPA = 1 << 0;
        /// More than one region in a ToPA table.
        const TOPA_MULTIPLE_ENTRIES = 1 << 1;
        /// A single range.
        const SINGLE_RANGE = 1 << 2;
        /// The trace transport.
        const TRACE_TRANSPORT = 1 << 3;
        /// The addresses in packets include the base of the code segment.
        const LINEAR_IP = 1 << 31;
    }
}

/// CPUID leaves 0x14 and 0x15. The default is a processor without PT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Capabilities {
    /// What can be traced.
    pub features: Features,
    /// Where the trace can go.
    pub output: OutputFeatures,
    /// How many address ranges there are.
    pub address_ranges: u16,
    /// Bit `n` is set if `MTCFreq` may be `n`.
    pub mtc_frequencies: u16,
    /// Bit `n` is set if `CycThresh` may be `n`.
    pub cycle_thresholds: u16,
    /// Bit `n` is set if `PSBFreq` may be `n`.
    pub psb_frequencies: u16,
    /// The denominator of TSC / crystal, or zero if unknown.
    pub tsc_denominator: u32,
    /// The numerator of TSC / crystal, or zero if unknown.
    pub tsc_numerator: u32,
    /// The crystal's frequency, or zero if unknown.
    pub crystal_hz: u32,
}

impl Capabilities {
    /// Asks `cpuid(leaf, subleaf)`, which returns EAX, EBX, ECX and EDX, for the leaves that the
    /// processor has. The result is `None` if it has no PT.
    pub fn from_cpuid(mut cpuid: impl FnMut(u32, u32) -> [u32; 4]) -> Option<Self> {
        const HAS_PT: u32 = 1 << 25;
        // A leaf above the highest one gives another leaf's data, not zeros.
        let [highest_leaf, ..] = cpuid(0, 0);
        if highest_leaf < 0x14 || cpuid(7, 0)[1] & HAS_PT == 0 {
            return None;
        }
        let [highest_subleaf, features, output, _] = cpuid(0x14, 0);
        let [eax, ebx, ..] = if highest_subleaf >= 1 { cpuid(0x14, 1) } else { [0; 4] };
        let [tsc_denominator, tsc_numerator, crystal_hz, _] =
            if highest_leaf >= 0x15 { cpuid(0x15, 0) } else { [0; 4] };
        Some(Self {
            features: Features::from_bits_retain(features),
            output: OutputFeatures::from_bits_retain(output),
            address_ranges: (eax & 7) as u16,
            mtc_frequencies: (eax >> 16) as u16,
            cycle_thresholds: ebx as u16,
            psb_frequencies: (ebx >> 16) as u16,
            tsc_denominator,
            tsc_numerator,
            crystal_hz,
        })
    }
}
