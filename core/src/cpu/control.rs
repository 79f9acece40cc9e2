//! `RTIT_CTL` and `RTIT_STATUS`.

use super::RangeUse;

bitflags::bitflags! {
    /// `RTIT_CTL`: what is traced, and where to.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Control: u64 {
        /// Tracing is on.
        const TRACE_EN = 1 << 0;
        /// Send CYC packets.
        const CYC_EN = 1 << 1;
        /// Trace at privilege level 0.
        const OS = 1 << 2;
        /// Trace at the other privilege levels.
        const USER = 1 << 3;
        /// Send power events.
        const PWR_EVT_EN = 1 << 4;
        /// Send a FUP after each PTW.
        const FUP_ON_PTW = 1 << 5;
        /// Send the output to the trace transport and not to memory.
        const FABRIC_EN = 1 << 6;
        /// Trace only while CR3 equals `RTIT_CR3_MATCH`.
        const CR3_FILTER = 1 << 7;
        /// Write through ToPA tables and not to a single range.
        const TOPA = 1 << 8;
        /// Send MTC packets.
        const MTC_EN = 1 << 9;
        /// Send TSC packets.
        const TSC_EN = 1 << 10;
        /// Do not compress returns.
        const DIS_RETC = 1 << 11;
        /// Send PTW packets.
        const PTW_EN = 1 << 12;
        /// Send control-flow packets.
        const BRANCH_EN = 1 << 13;
        /// The bits of [`ControlField::MtcFreq`].
        const MTC_FREQ = 0xf << ControlField::MtcFreq as u32;
        /// The bits of [`ControlField::CycThresh`].
        const CYC_THRESH = 0xf << ControlField::CycThresh as u32;
        /// The bits of [`ControlField::PsbFreq`].
        const PSB_FREQ = 0xf << ControlField::PsbFreq as u32;
        /// Send Event Trace packets.
        const EVENT_EN = 1 << 31;
        /// The bits of all four [`ControlField::ADDR_CFG`].
        const ADDR_CFG = 0xffff << ControlField::Addr0Cfg as u32;
        /// Send no TNT packets, so that the code cannot be walked.
        const DIS_TNT = 1 << 55;
        /// Deliver a pending PSB or ToPA interrupt when tracing is switched on.
        const INJECT_PSB_PMI_ON_ENABLE = 1 << 56;
    }

    /// `RTIT_STATUS`: whether the processor is tracing, and why not.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Status: u64 {
        /// The address filters let the running code through. Read-only.
        const FILTER_EN = 1 << 0;
        /// The privilege and CR3 filters let the running code through. Read-only.
        const CONTEXT_EN = 1 << 1;
        /// Tracing is on, and neither stopped nor failed. Read-only.
        const TRIGGER_EN = 1 << 2;
        /// The output set-up was wrong, and tracing halted.
        const ERROR = 1 << 4;
        /// A ToPA STOP entry or a TraceStop range halted tracing.
        const STOPPED = 1 << 5;
        /// A PSB is pending.
        const PEND_PSB = 1 << 6;
        /// A ToPA interrupt is pending.
        const PEND_TOPA_PMI = 1 << 7;
        /// The counter that paces PSBs. It is no total.
        const PACKET_BYTE_CNT = 0x1_ffff << 32;
    }
}

/// A four-bit field of [`Control`]. Its discriminant is its lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ControlField {
    /// An MTC is sent every `2^n` ticks of the crystal clock.
    MtcFreq = 14,
    /// CYC packets are at least `2^(n-1)` cycles apart. Zero sets no limit.
    CycThresh = 19,
    /// A PSB is sent about every `2^(n+11)` bytes.
    PsbFreq = 24,
    /// The [`RangeUse`] of address range 0.
    Addr0Cfg = 32,
    /// The [`RangeUse`] of address range 1.
    Addr1Cfg = 36,
    /// The [`RangeUse`] of address range 2.
    Addr2Cfg = 40,
    /// The [`RangeUse`] of address range 3.
    Addr3Cfg = 44,
}

impl ControlField {
    /// The fields of the four address ranges, in order.
    pub const ADDR_CFG: [Self; 4] =
        [Self::Addr0Cfg, Self::Addr1Cfg, Self::Addr2Cfg, Self::Addr3Cfg];
}

impl Control {
    /// The value of a field.
    pub const fn field(self, field: ControlField) -> u8 {
        (self.bits() >> field as u32 & 0xf) as u8
    }

    /// This value with a field set to the low four bits of `value`.
    #[must_use]
    pub const fn with_field(self, field: ControlField, value: u8) -> Self {
        let shift = field as u32;
        Self::from_bits_retain(self.bits() & !(0xf << shift) | (value as u64 & 0xf) << shift)
    }
}

impl RangeUse {
    /// Decodes an `ADDRn_CFG` field. The processor refuses the reserved values, 3 and up.
    pub const fn from_field(value: u8) -> Self {
        match value {
            1 => Self::Filter,
            2 => Self::Stop,
            _ => Self::Unused,
        }
    }
}
