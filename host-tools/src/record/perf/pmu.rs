//! What sysfs says of `intel_pt` and `intel_bts`, and the attributes of their events.

use std::arch::x86_64::{__cpuid, __cpuid_count, _rdtsc};
use std::fs;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::{PERF_SAMPLE_TID, PERF_SAMPLE_TIME, perf_event_attr};
use ptrail::capture::{Format, Stream};
use ptrail::collect::{Settings, Target};
use ptrail::cpu::{Capabilities, ClockParameters, Model, RangeUse};
use ptrail::flow::Config;

use super::PerfError;
use crate::style::Wishes;

/// The kernel's driver for one kind of tracing hardware.
#[derive(Clone, Debug)]
pub struct Pmu {
    folder: PathBuf,
    number: u32,
    /// Whether it is BTS, and not PT.
    pub is_bts: bool,
}

/// An event that the processor takes, and what its decoder must be told.
pub struct Prepared {
    /// For `perf_event_open`.
    pub attributes: perf_event_attr,
    /// For the capture.
    pub stream: Stream<'static>,
}

impl Pmu {
    /// Looks for PT or BTS in the sysfs tree at `sysfs`, which is normally `/sys`.
    pub fn find(sysfs: &Path, is_bts: bool) -> Result<Self, PerfError> {
        let pmu = if is_bts { "intel_bts" } else { "intel_pt" };
        let folder = sysfs.join("bus/event_source/devices").join(pmu);
        if !folder.exists() {
            return Err(PerfError::Absent { pmu, why: why_absent(is_bts) });
        }
        let number = read(&folder.join("type"), |text| text.parse().ok())?;
        Ok(Self { folder, number, is_bts })
    }

    /// An older kernel lacks the files of the features that it does not know.
    fn capability(&self, name: &str) -> u32 {
        let path = self.folder.join("caps").join(name);
        read(&path, |text| u32::from_str_radix(text, 16).ok()).unwrap_or(0)
    }

    /// A bit for each value that a field takes, if the processor has its feature.
    fn choices(&self, feature: &str, list: &str) -> u16 {
        if self.capability(feature) == 0 { 0 } else { self.capability(list) as u16 }
    }

    /// A bit for each `PSBFreq` that it takes.
    pub fn psb_periods(&self) -> u16 {
        self.choices("psb_cyc", "psb_periods")
    }

    /// `value`, in the place that the driver gives the field `name`.
    fn field(&self, name: &str, value: u8) -> Result<u64, PerfError> {
        let place = |text: &str| {
            let lowest = text.strip_prefix("config:")?.split('-').next()?;
            u64::from(value).checked_shl(lowest.parse().ok()?)
        };
        if value == 0 { Ok(0) } else { read(&self.folder.join("format").join(name), place) }
    }

    /// The event that traces the user code of `target`, and reports its mappings and names.
    pub fn prepare(
        &self,
        target: Target,
        settings: &Settings,
        wishes: &Wishes,
    ) -> Result<Prepared, PerfError> {
        let (config, stream) = match self.is_bts {
            true => (0, Stream { format: Format::BTS64, ..Stream::default() }),
            false => self.configure(settings, wishes)?,
        };
        let mut attributes = quiet_event(self.number, config);
        attributes.sample_type = u64::from(PERF_SAMPLE_TID | PERF_SAMPLE_TIME);
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_context_switch(matches!(target, Target::Cpu(_)).into());
        let Model { family, model, stepping } = host_model();
        Ok(Prepared { attributes, stream: Stream { model: (family, model, stepping), ..stream } })
    }

    fn configure(
        &self,
        settings: &Settings,
        wishes: &Wishes,
    ) -> Result<(u64, Stream<'static>), PerfError> {
        let periods = self.choices("mtc", "mtc_periods");
        let mtc = match wishes.mtc {
            Some(false) => None,
            // An MTC means nothing without the TSC that it counts from.
            None if wishes.mtc_frequency.is_none() && (periods == 0 || !settings.tsc) => None,
            _ => Some(choose("MTC frequency", periods, wishes.mtc_frequency, 3)?),
        };
        let thresholds = self.choices("psb_cyc", "cycle_thresholds");
        let cyc =
            wishes.cyc.map(|n| choose("CYC threshold", thresholds, Some(n), 0)).transpose()?;
        // Zero is the value after a reset, which every processor takes.
        let psb = choose("PSB period", self.psb_periods() | 1, settings.psb_period, 1)?;
        let ranges = wishes.filters.0.iter().filter(|it| it.purpose != RangeUse::Unused).count();
        let most = self.capability("num_address_ranges") as usize;
        if ranges > most {
            return Err(PerfError::Unsupported(format!("the processor has {most} address ranges")));
        }

        let fields = [
            ("pt", 1),
            ("branch", 1),
            ("tsc", settings.tsc.into()),
            ("noretcomp", wishes.plain_returns.into()),
            ("mtc", mtc.is_some().into()),
            ("mtc_period", mtc.unwrap_or(0)),
            ("cyc", cyc.is_some().into()),
            ("cyc_thresh", cyc.unwrap_or(0)),
            ("psb_period", psb),
        ];
        let bits =
            fields.iter().try_fold(0, |all, &(name, value)| Ok(all | self.field(name, value)?));
        let mut config = Config::DEFAULT;
        config.events.errata = host_model().errata();
        config.events.clock = self.clock(mtc.unwrap_or(0));
        (config.filters, config.return_compression) = (wishes.filters, !wishes.plain_returns);
        Ok((bits?, Stream::pt(0, &config)))
    }

    /// A ratio that the kernel does not tell is zero, and the decoder does without it.
    fn clock(&self, mtc_frequency: u8) -> ClockParameters {
        let (tsc_numerator, tsc_denominator) = read(&self.folder.join("tsc_art_ratio"), |text| {
            let (numerator, denominator) = text.split_once(':')?;
            numerator.parse().ok().zip(denominator.parse().ok())
        })
        .unwrap_or_default();
        let ratio = read(&self.folder.join("max_nonturbo_ratio"), |text| text.parse().ok());
        // SAFETY: every x86-64 processor has the instruction.
        let (nominal_ratio, reference_tsc) = (ratio.unwrap_or(0), unsafe { _rdtsc() });
        ClockParameters {
            mtc_frequency,
            tsc_numerator,
            tsc_denominator,
            nominal_ratio,
            reference_tsc,
        }
    }
}

/// An event of user code, which is off until it is enabled.
pub(super) fn quiet_event(type_: u32, config: u64) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    let mut attributes = perf_event_attr { type_, size, config, ..Default::default() };
    attributes.set_disabled(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes
}

/// The value that was asked for, or else the listed one that is nearest to `usual`.
fn choose(what: &str, listed: u16, asked: Option<u8>, usual: u8) -> Result<u8, PerfError> {
    let values: Vec<u8> = (0..16).filter(|value| listed >> value & 1 != 0).collect();
    let fitting = values.iter().filter(|&&value| asked.is_none_or(|asked| asked == value));
    fitting.min_by_key(|value| value.abs_diff(usual)).copied().ok_or_else(|| {
        PerfError::Unsupported(format!("the processor lacks this {what}; it takes {values:?}"))
    })
}

pub(super) fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, PerfError> {
    let error = |cause: String| PerfError::Sysfs { path: path.into(), cause };
    let text = fs::read_to_string(path).map_err(|cause| error(cause.to_string()))?;
    parse(text.trim()).ok_or_else(|| error(format!("cannot make sense of {:?}", text.trim())))
}

pub(super) fn host_model() -> Model {
    Model::from_signature(__cpuid(1).eax)
}

fn why_absent(is_bts: bool) -> &'static str {
    const GENU: u32 = u32::from_le_bytes(*b"Genu");
    const HYPERVISOR: u32 = 1 << 31;
    let cpuid = |leaf, subleaf| {
        let registers = __cpuid_count(leaf, subleaf);
        [registers.eax, registers.ebx, registers.ecx, registers.edx]
    };
    if __cpuid(0).ebx != GENU {
        "the processor is not Intel's"
    } else if !is_bts && Capabilities::from_cpuid(cpuid).is_some() {
        "the processor has PT, but the kernel has no driver for it or /sys is not mounted"
    } else if __cpuid(1).ecx & HYPERVISOR != 0 {
        "this is a virtual machine, and its host does not pass the hardware on"
    } else if is_bts {
        "the processor lacks BTS, or the kernel withholds it for page-table isolation"
    } else {
        "the processor lacks PT"
    }
}
