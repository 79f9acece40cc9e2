//! What to trace, checked before the write that would fault.

use super::{Error, Processor};
use crate::cpu::{
    AddressFilters, Control, ControlField, Errata, Features, Output, OutputFeatures, RangeUse,
    TopaEntry,
};

/// The bits that every processor with PT takes.
const BASIC: Control = Control::TRACE_EN
    .union(Control::OS)
    .union(Control::USER)
    .union(Control::TSC_EN)
    .union(Control::DIS_RETC)
    .union(Control::BRANCH_EN)
    .union(Control::TOPA);

/// The bits that each feature adds. The numbers in the fields are checked apart.
const OPTIONAL: [(Features, Control); 8] = [
    (Features::CR3_FILTER, Control::CR3_FILTER),
    (Features::PSB_AND_CYC, Control::CYC_EN.union(Control::CYC_THRESH).union(Control::PSB_FREQ)),
    (Features::MTC, Control::MTC_EN.union(Control::MTC_FREQ)),
    (Features::PTWRITE, Control::PTW_EN.union(Control::FUP_ON_PTW)),
    (Features::POWER_EVENTS, Control::PWR_EVT_EN),
    (Features::PSB_PMI_PRESERVATION, Control::INJECT_PSB_PMI_ON_ENABLE),
    (Features::EVENT_TRACE, Control::EVENT_EN),
    (Features::TNT_DISABLE, Control::DIS_TNT),
];

/// What to trace, as the registers take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Config {
    /// `RTIT_CTL`. `TraceEn` and `ToPA` are set as needed, whatever they are here.
    pub control: Control,
    /// `RTIT_CR3_MATCH`, if `control` has the CR3 filter.
    pub cr3_match: u64,
    /// The first and the last address of each range that `control` uses.
    pub address_ranges: [[u64; 2]; 4],
}

impl Config {
    /// All branches at privilege level 0, with a TSC in each PSB+. Every processor with PT takes it.
    pub const KERNEL: Self = Self {
        control: Control::OS.union(Control::BRANCH_EN).union(Control::TSC_EN),
        cr3_match: 0,
        address_ranges: [[0; 2]; 4],
    };

    /// Traces one address space only. The PCID and the flags in `cr3` are left out.
    ///
    /// Under page-table isolation a process has one CR3 in the kernel and another outside it, and
    /// the hardware matches only one.
    #[must_use]
    pub const fn with_cr3(self, cr3: u64) -> Self {
        let control = self.control.union(Control::CR3_FILTER);
        Self { control, cr3_match: cr3 & TopaEntry::ADDRESS.bits(), ..self }
    }

    /// Uses these address ranges in place of any others.
    #[must_use]
    pub fn with_filters(mut self, filters: &AddressFilters) -> Self {
        let registers = self.address_ranges.iter_mut().zip(&ControlField::ADDR_CFG);
        for ((ends, &field), range) in registers.zip(&filters.0) {
            *ends = [range.first, range.last];
            self.control = self.control.with_field(field, range.purpose as u8);
        }
        self
    }

    /// Adds MTC packets, which order the branches of different processors, if `processor` has them.
    /// Its longest period up to 512 crystal ticks is taken, since they cost room in the ring.
    #[must_use]
    pub const fn with_mtc(mut self, processor: &Processor) -> Self {
        let capabilities = &processor.capabilities;
        if let Some(frequency) = (capabilities.mtc_frequencies & 0x3ff).checked_ilog2()
            && capabilities.features.contains(Features::MTC)
        {
            let control = self.control.union(Control::MTC_EN);
            self.control = control.with_field(ControlField::MtcFreq, frequency as u8);
        }
        self
    }

    /// Whether `processor` would take this configuration and `output`.
    ///
    /// The entries of a ToPA chain are for [`check_chain`](super::check_chain).
    pub fn check(&self, processor: &Processor, output: Output) -> Result<(), Error> {
        let control = self.control;
        let refused = refused_bits(control, processor);
        if !refused.is_empty() {
            return Err(Error::Control(refused));
        }
        // Erratum BDM106, on the same Broadwell models as BDM64.
        if !control.contains(Control::BRANCH_EN) && processor.model.errata().contains(Errata::BDM64)
        {
            return Err(Error::BranchesRequired);
        }
        if !control.intersects(Control::OS | Control::USER) {
            return Err(Error::NoLevel);
        }
        if control.contains(Control::CR3_FILTER) && self.cr3_match & 0x1f != 0 {
            return Err(Error::Cr3Match);
        }
        let ranges = ControlField::ADDR_CFG.iter().zip(&self.address_ranges);
        for (number, (&field, &[first, last])) in ranges.enumerate() {
            let sound =
                first <= last && processor.is_canonical(first) && processor.is_canonical(last);
            if control.field(field) != 0 && !sound {
                return Err(Error::AddressRange(number as u8));
            }
        }
        check_output(processor, output)
    }
}

fn refused_bits(control: Control, processor: &Processor) -> Control {
    let capabilities = &processor.capabilities;
    let present = OPTIONAL.iter().filter(|(feature, _)| capabilities.features.contains(*feature));
    let mut allowed = present.fold(BASIC, |allowed, (_, bits)| allowed.union(*bits));
    for &field in ControlField::ADDR_CFG.iter().take(processor.address_ranges()) {
        if RangeUse::from_field(control.field(field)) != RangeUse::Unused {
            allowed = allowed.with_field(field, 0xf);
        }
    }
    let mut refused = Control::from_bits_retain(control.bits() & !allowed.bits());
    // Zero is the value after a reset. It need be listed only if its packets are switched on.
    for (field, listed, switch) in [
        (ControlField::MtcFreq, capabilities.mtc_frequencies, Control::MTC_EN),
        (ControlField::CycThresh, capabilities.cycle_thresholds, Control::CYC_EN),
        (ControlField::PsbFreq, capabilities.psb_frequencies, Control::empty()),
    ] {
        let value = control.field(field);
        if listed >> value & 1 == 0 && (value != 0 || control.intersects(switch)) {
            refused = refused.with_field(field, 0xf);
        }
    }
    refused
}

fn check_output(processor: &Processor, output: Output) -> Result<(), Error> {
    let (kind, base, sound) = match output {
        Output::Range { base, mask, offset } => {
            let size = u64::from(mask) + 1;
            let aligned = size.is_power_of_two() && size >= 128 && base & u64::from(mask) == 0;
            (OutputFeatures::SINGLE_RANGE, base, aligned && offset <= mask)
        }
        Output::Topa { table, index, .. } => {
            let last = if processor.chains_regions() { TopaEntry::LAST_INDEX } else { 0 };
            (OutputFeatures::TOPA, table, TopaEntry::link(table).is_some() && index <= last)
        }
        // There would be nothing in memory for the header to describe.
        Output::Transport => return Err(Error::OutputKind),
    };
    if !processor.capabilities.output.contains(kind) {
        return Err(Error::OutputKind);
    }
    if sound && processor.is_physical(base) { Ok(()) } else { Err(Error::Output) }
}
