//! The record of one processor's tracing, taken when it is stopped.

use super::{
    AddressFilters, AddressRange, Capabilities, ClockParameters, Control, ControlField, Errata,
    Model, Output, RangeUse, Status,
};

/// All that a decoder needs besides memory. The registers are reliable only if they were read
/// after `TraceEn` was cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct SavedState {
    /// `RTIT_CTL`, as it was before the stop.
    pub control: Control,
    /// `RTIT_STATUS`.
    pub status: Status,
    /// `RTIT_OUTPUT_BASE`.
    pub output_base: u64,
    /// `RTIT_OUTPUT_MASK_PTRS`.
    pub output_mask_ptrs: u64,
    /// `RTIT_CR3_MATCH`.
    pub cr3_match: u64,
    /// `RTIT_ADDRn_A` and `RTIT_ADDRn_B`.
    pub address_ranges: [[u64; 2]; 4],
    /// The ToPA table at whose first entry output began, or zero if unknown. No register keeps
    /// it, and a chain that ends in STOP has no link back to it.
    pub first_table: u64,
    /// `MSR_PLATFORM_INFO`.
    pub platform_info: u64,
    /// CR3 at the stop.
    pub cr3: u64,
    /// The TSC at the stop.
    pub tsc: u64,
    /// CPUID leaves 0x14 and 0x15.
    pub capabilities: Capabilities,
    /// CPUID leaf 1.
    pub model: Model,
}

impl SavedState {
    /// The errata of the processor.
    pub const fn errata(&self) -> Errata {
        self.model.errata()
    }

    /// What turns the timing packets into TSC values.
    pub const fn clock(&self) -> ClockParameters {
        ClockParameters {
            mtc_frequency: self.control.field(ControlField::MtcFreq),
            tsc_numerator: self.capabilities.tsc_numerator,
            tsc_denominator: self.capabilities.tsc_denominator,
            nominal_ratio: (self.platform_info >> 8) as u8,
            reference_tsc: self.tsc,
        }
    }

    /// The address ranges and their uses.
    pub fn filters(&self) -> AddressFilters {
        let mut filters = AddressFilters::default();
        let registers = ControlField::ADDR_CFG.iter().zip(&self.address_ranges);
        for (range, (&field, &[first, last])) in filters.0.iter_mut().zip(registers) {
            let purpose = RangeUse::from_field(self.control.field(field));
            *range = AddressRange { purpose, first, last };
        }
        filters
    }

    /// Whether a return may be a single TNT bit.
    pub const fn return_compression(&self) -> bool {
        !self.control.contains(Control::DIS_RETC)
    }

    /// Where the next byte would have gone.
    pub const fn output(&self) -> Output {
        let low = self.output_mask_ptrs as u32 | 0x7f;
        let offset = (self.output_mask_ptrs >> 32) as u32;
        if self.control.contains(Control::FABRIC_EN) {
            Output::Transport
        } else if self.control.contains(Control::TOPA) {
            Output::Topa { table: self.output_base, index: low >> 7, offset }
        } else {
            Output::Range { base: self.output_base, mask: low, offset: offset & low }
        }
    }

    /// Sets the registers from which [`output`](Self::output) gives `output`.
    pub fn set_output(&mut self, output: Output) {
        let (base, low, offset) = match output {
            Output::Range { base, mask, offset } => (base, mask, offset),
            Output::Topa { table, index, offset } => (table, index << 7, offset),
            Output::Transport => (0, 0, 0),
        };
        self.control.set(Control::FABRIC_EN, output == Output::Transport);
        self.control.set(Control::TOPA, matches!(output, Output::Topa { .. }));
        self.output_base = base;
        self.output_mask_ptrs = u64::from(offset) << 32 | u64::from(low | 0x7f);
    }
}
