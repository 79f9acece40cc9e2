//! The flags for what a raw trace does not carry.

use std::ops::RangeInclusive;

use ptrail::buffer::bts::Layout;
use ptrail::buffer::{Format, Wrap};
use ptrail::cpu::{AddressFilters, AddressRange, Model, RangeUse};
use ptrail::flow;

use super::capture::format_name;
use super::values::{number, range, ratio};
use crate::recording::Stream;
use crate::{Error, Result};

/// The flags for what a raw trace does not carry. Each overrides what the input says.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "How it was traced")]
pub struct SetupFlags {
    /// The trace is BTS records, and not PT
    #[arg(long, value_name = "LAYOUT")]
    pub bts: Option<Bts>,
    /// The processor, for its errata, such as 6/158/10
    #[arg(long, value_name = "FAMILY/MODEL/STEPPING")]
    pub cpu: Option<Model>,
    /// The MTCFreq field of IA32_RTIT_CTL, 0 to 15
    #[arg(long, value_name = "N", value_parser = mtc_frequency, requires = "tsc_ratio")]
    pub mtc_freq: Option<u8>,
    /// TSC ticks to crystal ticks, from CPUID leaf 0x15
    #[arg(long, value_name = "EBX/EAX", value_parser = ratio, requires = "mtc_freq")]
    pub tsc_ratio: Option<(u32, u32)>,
    /// The maximum non-turbo ratio, from MSR_PLATFORM_INFO
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    pub nom_freq: Option<u8>,
    /// An address range to which tracing was limited
    #[arg(long, value_name = "FIRST-LAST", value_parser = range)]
    pub filter: Vec<RangeInclusive<u64>>,
    /// An address range that stopped tracing
    #[arg(long, value_name = "FIRST-LAST", value_parser = range)]
    pub stop_range: Vec<RangeInclusive<u64>>,
    /// Returns were not compressed (DisRETC, or perf's noretcomp)
    #[arg(long)]
    pub no_return_compression: bool,
    /// The trace is a ring buffer, whose next byte would have gone here
    #[arg(long, value_name = "OFFSET", value_parser = number::<usize>)]
    pub write_position: Option<usize>,
    /// Where decoding goes on after a gap [default: safe-point]
    #[arg(long, value_name = "WHERE")]
    pub recovery: Option<Recovery>,
}

/// The names of the values of [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bts {
    /// Records of 12 bytes, and 32-bit code
    #[value(name = "32")]
    Bits32,
    /// Records of 24 bytes, and 64-bit code
    #[value(name = "64")]
    Bits64,
    /// Records of 24 bytes, and 32-bit code below 4 GiB
    Compat,
}

impl Bts {
    /// Sets the layout of a raw trace. Of any other it can only change the mode of the code.
    fn apply(self, stream: &mut Stream) -> Result {
        let layout = match self {
            Self::Bits32 => Layout::Bits32,
            Self::Bits64 => Layout::Bits64,
            Self::Compat => Layout::Compat,
        };
        let fits = match stream.format {
            Format::Pt => stream.source.is_none() && stream.pieces.is_none(),
            Format::Bts(stated) => stated.record_size() == layout.record_size(),
        };
        if !fits {
            let stated = format_name(stream.format.into());
            return Err(Error::Usage(format!(
                "--bts does not fit the input, which holds {stated}"
            )));
        }
        stream.format = Format::Bts(layout);
        Ok(())
    }
}

/// The names of the settings of [`flow::Recovery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Recovery {
    /// At the first place from which the flow is certain
    SafePoint,
    /// At the next PSB
    NextPsb,
    /// At the next packet with an address, marking the flow as inferred
    NextIp,
}

fn mtc_frequency(text: &str) -> std::result::Result<u8, String> {
    Some(number(text)?).filter(|&field| field < 16).ok_or("the field holds 0 to 15".into())
}

impl SetupFlags {
    /// Changes what the flags name, and leaves the rest.
    pub fn apply(&self, stream: &mut Stream) -> Result {
        self.bts.map_or(Ok(()), |bts| bts.apply(stream))?;
        let config = &mut stream.config;
        config.events.errata = self.cpu.map_or(config.events.errata, Model::errata);
        let clock = &mut config.events.clock;
        clock.mtc_frequency = self.mtc_freq.unwrap_or(clock.mtc_frequency);
        clock.nominal_ratio = self.nom_freq.unwrap_or(clock.nominal_ratio);
        if let Some(ratio) = self.tsc_ratio {
            (clock.tsc_numerator, clock.tsc_denominator) = ratio;
        }
        if !(self.filter.is_empty() && self.stop_range.is_empty()) {
            config.filters = address_filters(&self.filter, &self.stop_range)?;
        }
        config.return_compression &= !self.no_return_compression;
        config.recovery = match self.recovery {
            None => config.recovery,
            Some(Recovery::SafePoint) => flow::Recovery::SafePoint,
            Some(Recovery::NextPsb) => flow::Recovery::NextPsb,
            Some(Recovery::NextIp) => flow::Recovery::NextIp,
        };
        if let Some(position) = self.write_position {
            if stream.pieces.is_some() {
                return Err(Error::Usage("--write-position is only for a raw trace".into()));
            }
            let size = stream.bytes.len();
            if position > size {
                return Err(Error::Usage(format!(
                    "--write-position {position:#x} is past the end of the trace, at {size:#x}"
                )));
            }
            if let Format::Bts(layout) = stream.format
                && !position.is_multiple_of(layout.record_size())
            {
                return Err(Error::Usage(format!(
                    "--write-position {position:#x} is not at a record: each has {} bytes",
                    layout.record_size()
                )));
            }
            (stream.write_position, stream.wrap) = (position, Wrap::Unknown);
        }
        Ok(())
    }
}

/// The ranges of `--filter` and `--stop-range`.
pub fn address_filters(
    filter: &[RangeInclusive<u64>],
    stop: &[RangeInclusive<u64>],
) -> Result<AddressFilters> {
    let mut ranges = (filter.iter().map(|range| (RangeUse::Filter, range)))
        .chain(stop.iter().map(|range| (RangeUse::Stop, range)));
    let mut filters = AddressFilters::default();
    for (slot, (purpose, range)) in filters.0.iter_mut().zip(&mut ranges) {
        *slot = AddressRange { purpose, first: *range.start(), last: *range.end() };
    }
    if ranges.next().is_some() {
        return Err(Error::Usage(
            "a processor has at most four ranges for --filter and --stop-range".into(),
        ));
    }
    Ok(filters)
}
