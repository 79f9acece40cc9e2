//! Random choices among the legal ways to write a trace.

use fastrand::Rng;
use ptrail::cpu::{AddressRange, ClockParameters, RangeUse};
use ptrail_tracer::{Habit, IpForms, Levels, Style, Timing};

use super::Program;

/// One of `choices`.
pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn habit(rng: &mut Rng) -> Habit {
    pick(rng, &[Habit::Never, Habit::Sometimes, Habit::Always])
}

pub(super) fn any(rng: &mut Rng) -> Style {
    use IpForms::*;
    Style {
        levels: pick(rng, &[Levels::All, Levels::All, Levels::All, Levels::User, Levels::Kernel]),
        return_compression: habit(rng),
        returns_outlive_pauses: rng.bool(),
        deferred_tips: habit(rng),
        long_tnts: habit(rng),
        ip_forms: pick(rng, &[Shortest, ShortOrFull, Full, Any]),
        padding: pick(rng, &[Habit::Never, Habit::Never, Habit::Sometimes]),
        psb_period: pick(rng, &[16, 128, 512, 2048]),
        bdm70: pick(rng, &[Habit::Never, Habit::Sometimes]),
        fup_on_ptwrite: rng.bool(),
        timing: timing(rng),
        seed: rng.u64(..),
        ..Style::default()
    }
}

fn timing(rng: &mut Rng) -> Timing {
    let (tsc_numerator, tsc_denominator) = pick(rng, &[(176, 2), (250, 3), (125, 2), (500, 1)]);
    let clock = ClockParameters {
        mtc_frequency: rng.u8(..16),
        tsc_numerator,
        tsc_denominator,
        nominal_ratio: rng.u8(16..40),
        reference_tsc: rng.u64(1 << 20..u64::MAX / 2),
    };
    let tsc = rng.u8(..4) != 0;
    let cyc_threshold = pick(rng, &[None, None, Some(0), Some(0), Some(3), Some(9)]);
    Timing { tsc, mtc: tsc && rng.bool(), cyc_threshold, core_ratio: rng.u8(8..50), clock }
}

/// Sets up to three ranges, and sometimes the CR3 filter.
pub(super) fn add_filters(rng: &mut Rng, program: &Program, style: &mut Style) {
    for slot in &mut style.filters.0[..rng.usize(1..=3)] {
        let ends = [function(rng, program), function(rng, program)];
        let (first, last) = (ends[0].0.min(ends[1].0), ends[0].1.max(ends[1].1));
        *slot = AddressRange { purpose: RangeUse::Filter, first, last };
    }
    if rng.u8(..3) == 0 {
        style.cr3 = Some(pick(rng, &program.spaces));
    }
}

/// Makes one function a stop range.
pub(super) fn add_stop_range(rng: &mut Rng, program: &Program, style: &mut Style) {
    let (first, last) = function(rng, program);
    style.filters.0[3] = AddressRange { purpose: RangeUse::Stop, first, last };
}

/// The first and the last address of some function.
fn function(rng: &mut Rng, program: &Program) -> (u64, u64) {
    let starts = &program.modules[rng.usize(..program.modules.len())].functions;
    let index = rng.usize(1..starts.len());
    (starts[index - 1], starts[index] - 1)
}
