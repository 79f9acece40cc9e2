//! How the tracing unit was set up: `AUXTRACE_INFO`, and the event that it points to.

use bytes::{Buf, Bytes};
use linux_perf_event_reader::AttrFlags;
use ptrail::buffer::Format;
use ptrail::buffer::bts::Layout;
use ptrail::cpu::{ClockParameters, Control, WallClock};

use super::events::Events;
use super::text;

/// The places of the words of `AUXTRACE_INFO`. Older files end sooner, and BTS has the first six.
mod word {
    pub const UNIT: usize = 0;
    pub const SHIFT: usize = 1;
    pub const MULTIPLIER: usize = 2;
    pub const ZERO: usize = 3;
    pub const HAS_TIME: usize = 4;
    pub const BTS_SNAPSHOTS: usize = 5;
    pub const TSC_MASK: usize = 5;
    pub const NO_RETURN_COMPRESSION_MASK: usize = 6;
    pub const SWITCHES: usize = 7;
    pub const SNAPSHOTS: usize = 8;
    pub const MTC_FREQUENCY_MASK: usize = 11;
    pub const TSC_NUMERATOR: usize = 12;
    pub const TSC_DENOMINATOR: usize = 13;
    pub const NOMINAL_RATIO: usize = 15;
    pub const FILTER_LENGTH: usize = 16;
    pub const FILTER: usize = 17;
}

/// The bit of `config` without which the driver turns branch tracing on by itself.
const PASS_THROUGH: u64 = 1;

/// How the tracing unit was set up.
#[derive(Debug, Default)]
pub struct Unit {
    pub format: Format,
    pub snapshots: bool,
    pub traces_user: bool,
    pub traces_kernel: bool,
    /// What perf puts after the names of the samples that it makes.
    pub modifiers: String,
    /// Whether the trace has what it takes to follow the code.
    pub traces_branches: bool,
    pub return_compression: bool,
    /// Whether the trace has TSC packets.
    pub has_tsc: bool,
    /// Whether each switch of a CPU has a record, and not only those of the traced threads.
    pub sees_every_switch: bool,
    pub clock: ClockParameters,
    pub wall_clock: Option<WallClock>,
    /// The address filters, as the kernel takes them.
    pub filter: String,
}

/// A letter for each level and machine that was traced, unless those are the usual ones.
fn modifiers(flags: AttrFlags) -> String {
    use AttrFlags as F;
    let levels = [('k', F::EXCLUDE_KERNEL), ('u', F::EXCLUDE_USER), ('h', F::EXCLUDE_HV)];
    let names_levels = levels.iter().any(|(_, flag)| flags.contains(*flag));
    let names_machines =
        flags.contains(F::EXCLUDE_HOST) || flags.contains(F::EXCLUDE_GUEST) == names_levels;
    let machines = [('H', F::EXCLUDE_HOST), ('G', F::EXCLUDE_GUEST)];
    let named = (levels.into_iter().filter(|_| names_levels))
        .chain(machines.into_iter().filter(|_| names_machines));
    let letters: String = named.filter(|(_, flag)| !flags.contains(*flag)).map(|it| it.0).collect();
    if letters.is_empty() { letters } else { format!(":{letters}") }
}

impl Unit {
    pub fn parse(mut info: Bytes, events: &Events) -> Result<Self, String> {
        let is_bts = match info.try_get_u64_le().unwrap_or(0) as u32 {
            1 => false,
            2 => true,
            other => {
                let name = match other {
                    3 => "Arm CoreSight",
                    4 => "Arm SPE",
                    5 => "s390's sampling facility",
                    _ => "an unknown unit",
                };
                return Err(format!("its trace is from {name}, and is not Intel PT or BTS"));
            }
        };
        let (words, _) = info.as_chunks();
        if words.len() <= if is_bts { word::BTS_SNAPSHOTS } else { word::SNAPSHOTS } {
            return Err("its description of the trace is cut short".into());
        }
        let word = |index: usize| words.get(index).map_or(0, |word| u64::from_le_bytes(*word));
        let (event, config) =
            events.of_unit(word(word::UNIT)).ok_or("it has no event for its trace")?;
        let (shift, mult) = (word(word::SHIFT), word(word::MULTIPLIER));
        let is_valid = word(word::HAS_TIME) != 0 && shift < 64 && (1..1 << 32).contains(&mult);
        let wall_clock =
            is_valid.then(|| WallClock::new(shift as u16, mult as u32, word(word::ZERO)));
        let common = Self {
            format: if is_bts { Format::Bts(Layout::Bits64) } else { Format::Pt },
            traces_user: !event.attribute.flags.contains(AttrFlags::EXCLUDE_USER),
            traces_kernel: !event.attribute.flags.contains(AttrFlags::EXCLUDE_KERNEL),
            modifiers: modifiers(event.attribute.flags),
            wall_clock,
            ..Self::default()
        };
        if is_bts {
            return Ok(Self {
                snapshots: word(word::BTS_SNAPSHOTS) != 0,
                traces_branches: true,
                ..common
            });
        }

        let field = |index| (config & word(index)).unbounded_shr(word(index).trailing_zeros());
        // The nominal frequency is the TSC's, in steps of 100 MHz.
        let from_clock = |_| ((10u128 << shift) + u128::from(mult / 2)) / u128::from(mult);
        let nominal_ratio = match word(word::NOMINAL_RATIO) {
            0 => wall_clock.map_or(0, from_clock),
            stated => stated.into(),
        };
        let control = Control::from_bits_retain(config);
        let filter = info.get(8 * word::FILTER..).filter(|_| word(word::FILTER_LENGTH) > 0);
        Ok(Self {
            snapshots: word(word::SNAPSHOTS) != 0,
            traces_branches: (config & PASS_THROUGH == 0 || control.contains(Control::BRANCH_EN))
                && !control.contains(Control::DIS_TNT),
            return_compression: field(word::NO_RETURN_COMPRESSION_MASK) == 0,
            has_tsc: field(word::TSC_MASK) != 0,
            // 1 is the tracepoint, 2 is `SWITCH` and 3 is `SWITCH_CPU_WIDE`.
            sees_every_switch: matches!(word(word::SWITCHES), 1 | 3),
            clock: ClockParameters {
                mtc_frequency: field(word::MTC_FREQUENCY_MASK) as u8 & 0xf,
                tsc_numerator: word(word::TSC_NUMERATOR) as u32,
                tsc_denominator: word(word::TSC_DENOMINATOR) as u32,
                nominal_ratio: nominal_ratio.try_into().unwrap_or(0),
                reference_tsc: 0,
            },
            filter: filter.map(text).unwrap_or_default(),
            ..common
        })
    }
}
