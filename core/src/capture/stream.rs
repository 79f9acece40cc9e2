//! The records that describe a stream, and their translation from and to the decoder's types.

use serde::{Deserialize, Serialize};

use crate::buffer::bts::Layout;
use crate::buffer::{self, Ending};
use crate::cpu::{
    AddressRange, AddressSpace, Capabilities, ClockParameters, Control, Errata, Features, Model,
    OutputFeatures, RangeUse, SavedState, Status,
};
use crate::flow::{CodeSegment, Config};

/// What a stream's bytes are. Later releases may add values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Format(pub u8);

impl Format {
    /// Intel PT packets.
    pub const PT: Self = Self(0);
    /// BTS records of 12 bytes.
    pub const BTS32: Self = Self(1);
    /// BTS records of 24 bytes.
    pub const BTS64: Self = Self(2);
    /// BTS records of 24 bytes, whose code below 4 GiB is 32-bit.
    pub const BTS_COMPAT: Self = Self(3);

    /// What the decoder calls it, unless it is of a later release.
    pub const fn known(self) -> Option<buffer::Format> {
        Some(match self {
            Self::PT => buffer::Format::Pt,
            Self::BTS32 => buffer::Format::Bts(Layout::Bits32),
            Self::BTS64 => buffer::Format::Bts(Layout::Bits64),
            Self::BTS_COMPAT => buffer::Format::Bts(Layout::Compat),
            _ => return None,
        })
    }
}

impl From<buffer::Format> for Format {
    fn from(format: buffer::Format) -> Self {
        match format {
            buffer::Format::Pt => Self::PT,
            buffer::Format::Bts(Layout::Bits32) => Self::BTS32,
            buffer::Format::Bts(Layout::Bits64) => Self::BTS64,
            buffer::Format::Bts(Layout::Compat) => Self::BTS_COMPAT,
        }
    }
}

/// The trace of one CPU or thread.
///
/// An [`Export`](super::Export) fills in `size`, `wrapped`, `ending` and `changing_code`, and the
/// `format` of a trace that says that it is BTS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Stream<'a> {
    /// The number by which other records name it.
    pub id: u32,
    /// What its bytes are.
    pub format: Format,
    /// The CPU that it followed.
    pub cpu: Option<u32>,
    /// The process that it followed.
    pub pid: Option<u32>,
    /// The thread that it followed.
    pub tid: Option<u32>,
    /// The thread's name, or nothing.
    pub name: &'a str,
    /// Whether software wrote it, and no processor.
    pub emulated: bool,
    /// Whether the CPU never stopped tracing. The write position is then unknown, and the trace, if
    /// any, is the buffer in the order of memory.
    pub unflushed: bool,
    /// How many bytes the trace has, including those that were left out.
    pub size: u64,
    /// Whether older trace was overwritten.
    pub wrapped: bool,
    /// Why it ends: 0 by software, 1 at a stop, 2 by an error.
    pub ending: u8,
    /// Whether its code depends on the time.
    pub changing_code: bool,
    /// The processor's family, model and stepping, or zeros.
    pub model: (u16, u8, u8),
    /// What its decoder must be told.
    pub settings: Settings,
}

impl Stream<'_> {
    /// A PT stream that decodes with `config`.
    pub fn pt(id: u32, config: &Config) -> Self {
        Self { id, settings: config.into(), ..Self::default() }
    }

    /// The PT stream of a CPU that stopped in `state`.
    pub fn of_cpu(cpu: u32, state: &SavedState) -> Self {
        let Model { family, model, stepping } = state.model;
        let stream = Self::pt(cpu, &Config::for_state(state));
        Self { cpu: Some(cpu), model: (family, model, stepping), ..stream }
    }

    /// Why it ends.
    pub const fn ending(&self) -> Ending {
        match self.ending {
            0 => Ending::Complete,
            1 => Ending::Stopped,
            _ => Ending::Failed,
        }
    }

    /// Says why it ends.
    pub const fn set_ending(&mut self, ending: Ending) {
        self.ending = match ending {
            Ending::Complete => 0,
            Ending::Stopped => 1,
            Ending::Failed => 2,
        };
    }
}

/// The errata in the order of their bits on the wire.
static ERRATA: [Errata; 11] = [
    Errata::BDM70,
    Errata::BDM64,
    Errata::SKD007,
    Errata::SKD010,
    Errata::SKD022,
    Errata::SKL014,
    Errata::SKL168,
    Errata::SKZ84,
    Errata::APL11,
    Errata::APL12,
    Errata::FUP_WITH_NEXT_IP,
];

/// The part of a [`Config`] that is a fact of the trace, and no choice of its reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Settings {
    errata: u32,
    no_return_compression: bool,
    event_trace: bool,
    mtc_frequency: u8,
    tsc_numerator: u32,
    tsc_denominator: u32,
    nominal_ratio: u8,
    reference_tsc: u64,
    /// The use, the first address and the last.
    ranges: [(u8, u64, u64); 4],
    cr3: Option<u64>,
    non_root: bool,
    vmcs: Option<u64>,
    segment_base: u64,
    segment_in_addresses: bool,
}

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        let (clock, errata) = (&config.events.clock, config.events.errata);
        let bit = |bits, erratum: &Errata| bits << 1 | u32::from(errata.contains(*erratum));
        Self {
            errata: ERRATA.iter().rev().fold(0, bit),
            no_return_compression: !config.return_compression,
            event_trace: config.events.interrupt_flag,
            mtc_frequency: clock.mtc_frequency,
            tsc_numerator: clock.tsc_numerator,
            tsc_denominator: clock.tsc_denominator,
            nominal_ratio: clock.nominal_ratio,
            reference_tsc: clock.reference_tsc,
            ranges: config.filters.0.map(|range| match range.purpose {
                RangeUse::Unused => (0, 0, 0),
                RangeUse::Filter => (1, range.first, range.last),
                RangeUse::Stop => (2, range.first, range.last),
            }),
            cr3: config.space.cr3,
            non_root: config.space.non_root,
            vmcs: config.space.vmcs,
            segment_base: config.segment.base,
            segment_in_addresses: config.segment.in_addresses,
        }
    }
}

impl Settings {
    /// The configuration under which the stream's digests were made.
    pub fn config(&self) -> Config {
        let mut config = Config::DEFAULT;
        for (bit, erratum) in ERRATA.iter().enumerate() {
            config.events.errata.set(*erratum, self.errata >> bit & 1 != 0);
        }
        config.return_compression = !self.no_return_compression;
        config.events.interrupt_flag = self.event_trace;
        config.events.clock = ClockParameters {
            mtc_frequency: self.mtc_frequency & 0xf,
            tsc_numerator: self.tsc_numerator,
            tsc_denominator: self.tsc_denominator,
            nominal_ratio: self.nominal_ratio,
            reference_tsc: self.reference_tsc,
        };
        for (range, &(purpose, first, last)) in config.filters.0.iter_mut().zip(&self.ranges) {
            let purpose = match purpose {
                1 => RangeUse::Filter,
                2 => RangeUse::Stop,
                _ => RangeUse::Unused,
            };
            *range = AddressRange { purpose, first, last };
        }
        config.space = AddressSpace { cr3: self.cr3, non_root: self.non_root, vmcs: self.vmcs };
        config.segment =
            CodeSegment { base: self.segment_base, in_addresses: self.segment_in_addresses };
        config
    }
}

/// The registers that a stream's CPU had at the stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Registers {
    /// The stream.
    pub stream: u32,
    control: u64,
    status: u64,
    output_base: u64,
    output_mask_ptrs: u64,
    cr3_match: u64,
    address_ranges: [[u64; 2]; 4],
    first_table: u64,
    platform_info: u64,
    cr3: u64,
    tsc: u64,
    /// The fields of CPUID leaves 0x14 and 0x15.
    features: [u32; 2],
    limits: [u16; 4],
    crystal: [u32; 3],
    model: (u16, u8, u8),
}

impl Registers {
    /// The record of `state`.
    pub const fn new(stream: u32, state: &SavedState) -> Self {
        let can = &state.capabilities;
        Self {
            stream,
            control: state.control.bits(),
            status: state.status.bits(),
            output_base: state.output_base,
            output_mask_ptrs: state.output_mask_ptrs,
            cr3_match: state.cr3_match,
            address_ranges: state.address_ranges,
            first_table: state.first_table,
            platform_info: state.platform_info,
            cr3: state.cr3,
            tsc: state.tsc,
            features: [can.features.bits(), can.output.bits()],
            limits: [
                can.address_ranges,
                can.mtc_frequencies,
                can.cycle_thresholds,
                can.psb_frequencies,
            ],
            crystal: [can.tsc_denominator, can.tsc_numerator, can.crystal_hz],
            model: (state.model.family, state.model.model, state.model.stepping),
        }
    }

    /// The state that was recorded.
    pub const fn state(&self) -> SavedState {
        let [address_ranges, mtc_frequencies, cycle_thresholds, psb_frequencies] = self.limits;
        let [tsc_denominator, tsc_numerator, crystal_hz] = self.crystal;
        let (family, model, stepping) = self.model;
        SavedState {
            control: Control::from_bits_retain(self.control),
            status: Status::from_bits_retain(self.status),
            output_base: self.output_base,
            output_mask_ptrs: self.output_mask_ptrs,
            cr3_match: self.cr3_match,
            address_ranges: self.address_ranges,
            first_table: self.first_table,
            platform_info: self.platform_info,
            cr3: self.cr3,
            tsc: self.tsc,
            capabilities: Capabilities {
                features: Features::from_bits_retain(self.features[0]),
                output: OutputFeatures::from_bits_retain(self.features[1]),
                address_ranges,
                mtc_frequencies,
                cycle_thresholds,
                psb_frequencies,
                tsc_denominator,
                tsc_numerator,
                crystal_hz,
            },
            model: Model { family, model, stepping },
        }
    }
}
