//! The software tracer's style as flags, for each of its sources.

use std::ops::RangeInclusive;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use ptrail::cpu::AddressFilters;
use ptrail_tracer::{Habit, IpForms, Overflows, Style};

use crate::input::address_filters;
use crate::input::values::{number, range, ratio};
use crate::{Error, Result};

/// How the emulated hardware writes PT. Each flag takes a value, as a QEMU plugin's arguments must.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "How PT is written")]
pub struct StyleFlags {
    /// Keep only this many of the newest bytes of each stream
    #[arg(long, value_name = "BYTES", value_parser = ring)]
    pub ring: Option<usize>,
    /// What BTS has no part in.
    #[command(flatten)]
    pub pt: PtFlags,
}

/// The flags that mean nothing to BTS. As a group for `conflicts_with`, they are `PtFlags`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct PtFlags {
    /// Trace only this address range
    #[arg(long, value_name = "FIRST-LAST", value_parser = range)]
    filter: Vec<RangeInclusive<u64>>,
    /// Stop tracing for good on a branch into this address range
    #[arg(long, value_name = "FIRST-LAST", value_parser = range)]
    stop_range: Vec<RangeInclusive<u64>>,
    /// The bytes from one PSB to the next [default: 4096]
    #[arg(long, value_name = "BYTES", value_parser = number::<u64>)]
    psb_period: Option<u64>,
    /// Write TSC packets [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    tsc: Option<bool>,
    /// Write MTC packets [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    mtc: Option<bool>,
    /// An MTC comes every 2^N crystal ticks [default: 3]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    mtc_freq: Option<u8>,
    /// Write CYC packets, with this threshold from 0 to 15
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    cyc: Option<u8>,
    /// Write a return to its call as one bit [default: always]
    #[arg(long, value_name = "WHEN", value_parser = habit())]
    return_compression: Option<Habit>,
    /// Do so even if tracing paused between the two [default: off]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    returns_outlive_pauses: Option<bool>,
    /// Hold a TIP back until the TNT is full [default: never]
    #[arg(long, value_name = "WHEN", value_parser = habit())]
    deferred_tips: Option<Habit>,
    /// Write the long form of TNT [default: never]
    #[arg(long, value_name = "WHEN", value_parser = habit())]
    long_tnts: Option<Habit>,
    /// Write PADs before packets [default: never]
    #[arg(long, value_name = "WHEN", value_parser = habit())]
    padding: Option<Habit>,
    /// Show erratum BDM70: a PSB+ with a FUP before a TIP.PGE [default: never]
    #[arg(long, value_name = "WHEN", value_parser = habit())]
    bdm70: Option<Habit>,
    /// How addresses are compressed [default: shortest]
    #[arg(long, value_name = "FORMS", value_parser = ip_forms())]
    ip_forms: Option<IpForms>,
    /// Overflow after every so many bytes, and lose so many steps
    #[arg(long, value_name = "BYTES/STEPS", value_parser = ratio)]
    overflow: Option<(u32, u32)>,
    /// Decides what `sometimes` and `any` leave to chance [default: 0]
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    seed: Option<u64>,
}

/// What the flags ask of real hardware. What they leave open is chosen from what it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    /// Whether to write TSC packets.
    pub tsc: bool,
    /// `PSBFreq`.
    pub psb_period: Option<u8>,
    /// Whether to write MTC packets.
    pub mtc: Option<bool>,
    /// `MTCFreq`.
    pub mtc_frequency: Option<u8>,
    /// `CycThresh`, if CYC packets are to be written.
    pub cyc: Option<u8>,
    /// Whether returns are never compressed.
    pub plain_returns: bool,
    /// The address ranges.
    pub filters: AddressFilters,
}

impl StyleFlags {
    /// What they ask of real hardware, which leaves its freedoms to no one.
    pub fn wishes(&self) -> Result<Wishes> {
        let flags = &self.pt;
        let emulated = [
            ("--return-compression sometimes", flags.return_compression == Some(Habit::Sometimes)),
            ("--returns-outlive-pauses", flags.returns_outlive_pauses.is_some()),
            ("--deferred-tips", flags.deferred_tips.is_some()),
            ("--long-tnts", flags.long_tnts.is_some()),
            ("--padding", flags.padding.is_some()),
            ("--bdm70", flags.bdm70.is_some()),
            ("--ip-forms", flags.ip_forms.is_some()),
            ("--overflow", flags.overflow.is_some()),
            ("--seed", flags.seed.is_some()),
        ];
        if let Some((flag, _)) = emulated.iter().find(|(_, is_given)| *is_given) {
            return Err(Error::Usage(format!("{flag} needs --backend software")));
        }
        let period = |bytes| {
            let why =
                "the hardware takes a --psb-period that is a power of two from 2048 to 64 MiB";
            (0..16).find(|n| 2048 << n == bytes).ok_or(Error::Usage(why.into()))
        };
        Ok(Wishes {
            tsc: flags.tsc.unwrap_or(true),
            psb_period: flags.psb_period.map(period).transpose()?,
            mtc: flags.mtc,
            mtc_frequency: flags.mtc_freq,
            cyc: flags.cyc,
            plain_returns: flags.return_compression == Some(Habit::Never),
            filters: address_filters(&flags.filter, &flags.stop_range)?,
        })
    }

    /// The style, for all privilege levels and address spaces. A tracer checks it when it is made.
    pub fn style(&self) -> Result<Style> {
        let (flags, usual) = (&self.pt, Style::default());
        let mut timing = usual.timing;
        (timing.tsc, timing.mtc) = (flags.tsc.unwrap_or(true), flags.mtc.unwrap_or(true));
        timing.cyc_threshold = flags.cyc;
        timing.clock.mtc_frequency = flags.mtc_freq.unwrap_or(timing.clock.mtc_frequency);
        let overflows =
            |(bytes, steps): (u32, u32)| Overflows { period: bytes.into(), steps, skd010: false };
        Ok(Style {
            filters: address_filters(&flags.filter, &flags.stop_range)?,
            return_compression: flags.return_compression.unwrap_or(usual.return_compression),
            returns_outlive_pauses: flags.returns_outlive_pauses == Some(true),
            deferred_tips: flags.deferred_tips.unwrap_or(usual.deferred_tips),
            long_tnts: flags.long_tnts.unwrap_or(usual.long_tnts),
            ip_forms: flags.ip_forms.unwrap_or(usual.ip_forms),
            padding: flags.padding.unwrap_or(usual.padding),
            psb_period: flags.psb_period.unwrap_or(usual.psb_period),
            bdm70: flags.bdm70.unwrap_or(usual.bdm70),
            timing,
            ring: self.ring,
            overflows: flags.overflow.map(overflows),
            seed: flags.seed.unwrap_or(usual.seed),
            ..usual
        })
    }
}

pub(crate) fn ring(text: &str) -> std::result::Result<usize, String> {
    // Under 4 GiB, since one is allocated for each CPU or thread.
    number::<u32>(text).map(|size| size as usize)
}

fn habit() -> impl TypedValueParser<Value = Habit> {
    one_of([("never", Habit::Never), ("sometimes", Habit::Sometimes), ("always", Habit::Always)])
}

fn ip_forms() -> impl TypedValueParser<Value = IpForms> {
    one_of([
        ("shortest", IpForms::Shortest),
        ("short-or-full", IpForms::ShortOrFull),
        ("full", IpForms::Full),
        ("any", IpForms::Any),
    ])
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name)).map(move |chosen| {
        choices.iter().find(|(name, _)| *name == chosen).expect("clap has checked the name").1
    })
}
