//! What a processor can do, and which of its registers exist.

use super::{Error, Registers};
use crate::cpu::{Capabilities, Control, Features, Model, OutputFeatures, SavedState, Status, msr};

/// A processor that has PT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Processor {
    /// CPUID leaves 0x14 and 0x15.
    pub capabilities: Capabilities,
    /// CPUID leaf 1.
    pub model: Model,
    /// The width of a physical address.
    pub physical_bits: u8,
    /// The width of a linear address.
    pub linear_bits: u8,
}

impl Processor {
    /// Asks CPUID, and touches no other register.
    pub fn probe(registers: &mut (impl Registers + ?Sized)) -> Result<Self, Error> {
        const WIDTHS: u32 = 0x8000_0008;
        let capabilities = Capabilities::from_cpuid(|leaf, subleaf| registers.cpuid(leaf, subleaf))
            .ok_or(Error::Absent)?;
        let [physical_bits, linear_bits, ..] = match registers.cpuid(0x8000_0000, 0)[0] {
            WIDTHS.. => registers.cpuid(WIDTHS, 0)[0].to_le_bytes(),
            _ => [36, 48, 0, 0],
        };
        let model = Model::from_signature(registers.cpuid(1, 0)[0]);
        Ok(Self { capabilities, model, physical_bits, linear_bits })
    }

    /// Whether a ring may have several regions. If not, it takes one contiguous piece of memory.
    pub const fn chains_regions(&self) -> bool {
        self.capabilities.output.contains(OutputFeatures::TOPA_MULTIPLE_ENTRIES)
    }

    /// Reads every register that exists, and writes none, as a monitor does after its guest's exit.
    /// The write position is reliable only if tracing is off. `first_table` is left zero.
    pub fn read_state(&self, registers: &mut (impl Registers + ?Sized)) -> SavedState {
        let mut state = SavedState {
            control: Control::from_bits_retain(registers.read_msr(msr::RTIT_CTL)),
            status: Status::from_bits_retain(registers.read_msr(msr::RTIT_STATUS)),
            ..self.blank_state(registers)
        };
        if self.capabilities.output.intersects(OutputFeatures::TOPA | OutputFeatures::SINGLE_RANGE)
        {
            state.output_base = registers.read_msr(msr::RTIT_OUTPUT_BASE);
            state.output_mask_ptrs = registers.read_msr(msr::RTIT_OUTPUT_MASK_PTRS);
        }
        if self.capabilities.features.contains(Features::CR3_FILTER) {
            state.cr3_match = registers.read_msr(msr::RTIT_CR3_MATCH);
        }
        let ranges = state.address_ranges.iter_mut().zip(&msr::RTIT_ADDR);
        for (range, &[first, last]) in ranges.take(self.address_ranges()) {
            *range = [registers.read_msr(first), registers.read_msr(last)];
        }
        state
    }

    /// The state without any of PT's own registers.
    pub(super) fn blank_state(&self, registers: &mut (impl Registers + ?Sized)) -> SavedState {
        SavedState {
            platform_info: registers.read_msr(msr::PLATFORM_INFO),
            cr3: registers.cr3(),
            tsc: registers.read_msr(msr::TIME_STAMP_COUNTER),
            capabilities: self.capabilities,
            model: self.model,
            ..SavedState::default()
        }
    }

    pub(super) fn address_ranges(&self) -> usize {
        let filters = self.capabilities.features.contains(Features::IP_FILTER);
        if filters { self.capabilities.address_ranges.into() } else { 0 }
    }

    /// Whether output can go to `address`. No reader takes address 0 for a buffer.
    pub(super) fn is_physical(&self, address: u64) -> bool {
        address != 0 && address.unbounded_shr(self.physical_bits.into()) == 0
    }

    pub(super) fn is_canonical(&self, address: u64) -> bool {
        matches!((address as i64).unbounded_shr(self.linear_bits.saturating_sub(1).into()), 0 | -1)
    }
}
