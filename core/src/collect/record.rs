//! What a header says, and how that is laid out in its 32 words. `docs/collecting.md` has a table.

use core::fmt;

use crate::cpu::{Capabilities, Control, Features, Model, OutputFeatures, SavedState, Status};

/// The magic number. As bytes it reads `\x89ptrail header\r\n`.
pub(super) const MAGIC: [u64; 2] =
    [u64::from_le_bytes(*b"\x89ptrail "), u64::from_le_bytes(*b"header\r\n")];
const VERSION: u32 = 1;

/// The words that are written once, at the start. The last is their checksum.
type Setup = [u64; 25];
/// The words that are written at each pause or stop. The last is their checksum.
pub(super) type Position = [u64; 6];

/// How far a recording has come. In memory each value reads as four letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(u32)]
pub enum Phase {
    /// It has not been started, or has been released.
    Idle = 0,
    /// Tracing is on. In a dump, that is a processor that was never stopped.
    Running = 0x2e4e_5552,
    /// Tracing is off until it is resumed.
    Paused = 0x5355_4150,
    /// Tracing was stopped for a crash.
    Stopped = 0x504f_5453,
    /// Someone else reprogrammed PT, and it was left to them.
    Displaced = 0x5453_4f4c,
}

impl Phase {
    /// Whether all of the trace is in memory, and the write position is known.
    pub const fn is_flushed(self) -> bool {
        matches!(self, Self::Paused | Self::Stopped)
    }

    pub(super) fn from_word(word: u32) -> Option<Self> {
        [Self::Idle, Self::Running, Self::Paused, Self::Stopped, Self::Displaced]
            .into_iter()
            .find(|phase| *phase as u32 == word)
    }
}

/// What the caller says of a recording, for whoever finds its header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Label {
    /// The same for the processors that record together, and greater for a later recording, as the
    /// time of day is. It tells these headers from stale ones.
    pub session: u64,
    /// Page tables that map the traced code and outlive the recording, for when no stop saves a
    /// CR3. Zero stands for the CR3 at the start.
    pub cr3: u64,
    /// The processor's number.
    pub cpu: u32,
}

/// The contents of a [`Header`](super::Header).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Record {
    /// What a decoder needs. Unless the phase [is flushed](Phase::is_flushed), the write position,
    /// the status and the TSC are those of the start, and the CR3 is the label's.
    pub state: SavedState,
    /// What the caller said of it.
    pub label: Label,
    /// CR4 at the start.
    pub cr4: u64,
    /// How far it has come. It is never [`Phase::Idle`].
    pub phase: Phase,
}

/// Why some memory holds no [`Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum HeaderError {
    /// It is no header, or that of a recording that has not started.
    Absent,
    /// It is a header of this other version.
    Version(u32),
    /// The part that was written at the start has been overwritten.
    Damaged,
    /// The phase or the write position has been overwritten.
    PositionDamaged {
        /// The processor whose header it is.
        cpu: u32,
    },
}

impl Record {
    /// Reads a header from its bytes. To find headers, try each multiple of
    /// [`Header::SIZE`](super::Header::SIZE) in physical memory.
    #[inline]
    pub fn parse(bytes: &[u8; 256]) -> Result<Self, HeaderError> {
        let words = bytes.as_chunks().0;
        Self::decode(|index| words.get(index).copied().map_or(0, u64::from_le_bytes))
    }

    /// The index of the word that holds the phase.
    pub(super) const PHASE: usize = 31;

    #[inline]
    pub(super) fn decode(word: impl Fn(usize) -> u64) -> Result<Self, HeaderError> {
        if word(0) != MAGIC[0] || word(1) != MAGIC[1] {
            return Err(HeaderError::Absent);
        }
        Self::decode_fields(&word)
    }

    fn decode_fields(word: &dyn Fn(usize) -> u64) -> Result<Self, HeaderError> {
        // The phase is written last, so it is read first.
        let phase = u32::try_from(word(Self::PHASE)).ok().and_then(Phase::from_word);
        let [version, cpu] = halves(word(2));
        if phase == Some(Phase::Idle) {
            return Err(HeaderError::Absent);
        } else if checksum((0..24).map(word)) != word(24) {
            return Err(HeaderError::Damaged);
        } else if version != VERSION {
            return Err(HeaderError::Version(version));
        }
        let phase = phase.ok_or(HeaderError::PositionDamaged { cpu })?;
        let [status, output_base, output_mask_ptrs, cr3, tsc, _] = match phase.is_flushed() {
            true => position(word).ok_or(HeaderError::PositionDamaged { cpu })?,
            false => [0, word(5), word(6), word(21), word(22), 0],
        };
        let [features, output] = halves(word(17));
        let [tsc_denominator, tsc_numerator] = halves(word(19));
        let [crystal_hz, model] = halves(word(20));
        let control = Control::from_bits_retain(word(4));
        let state = SavedState {
            control,
            status: Status::from_bits_retain(status),
            output_base,
            output_mask_ptrs,
            first_table: if control.contains(Control::TOPA) { word(5) } else { 0 },
            cr3_match: word(7),
            address_ranges: [8, 10, 12, 14].map(|index| [word(index), word(index + 1)]),
            platform_info: word(16),
            capabilities: Capabilities {
                features: Features::from_bits_retain(features),
                output: OutputFeatures::from_bits_retain(output),
                address_ranges: word(18) as u16,
                mtc_frequencies: (word(18) >> 16) as u16,
                cycle_thresholds: (word(18) >> 32) as u16,
                psb_frequencies: (word(18) >> 48) as u16,
                tsc_denominator,
                tsc_numerator,
                crystal_hz,
            },
            model: Model {
                family: model as u16,
                model: (model >> 16) as u8,
                stepping: (model >> 24) as u8,
            },
            cr3,
            tsc,
        };
        let label = Label { session: word(3), cr3: word(21), cpu };
        Ok(Self { state, label, cr4: word(23), phase })
    }

    pub(super) fn encode(state: &SavedState, label: Label, cr4: u64) -> Setup {
        let SavedState { capabilities: can, model, address_ranges: [a, b, c, d], .. } = state;
        let quarters = |low: u16, high: u16| u32::from(high) << 16 | u32::from(low);
        let model = quarters(model.family, u16::from_le_bytes([model.model, model.stepping]));
        #[rustfmt::skip]
        let mut words = [
            MAGIC[0], MAGIC[1], join(VERSION, label.cpu), label.session,
            state.control.bits(), state.output_base, state.output_mask_ptrs, state.cr3_match,
            a[0], a[1], b[0], b[1], c[0], c[1], d[0], d[1],
            state.platform_info,
            join(can.features.bits(), can.output.bits()),
            join(
                quarters(can.address_ranges, can.mtc_frequencies),
                quarters(can.cycle_thresholds, can.psb_frequencies),
            ),
            join(can.tsc_denominator, can.tsc_numerator),
            join(can.crystal_hz, model),
            if label.cr3 == 0 { state.cr3 } else { label.cr3 }, state.tsc, cr4, 0,
        ];
        let [fields @ .., sum] = &mut words;
        *sum = checksum(fields.iter().copied());
        words
    }
}

/// The position in a header, if its checksum holds. That also covers the set-up's checksum, so a
/// position left from an earlier recording does not pass.
pub(super) fn position(word: &dyn Fn(usize) -> u64) -> Option<Position> {
    let position = [word(25), word(26), word(27), word(28), word(29), word(30)];
    (position[5] == seal(word(24), position)[5]).then_some(position)
}

/// `position` with its checksum.
pub(super) fn seal(setup_checksum: u64, mut position: Position) -> Position {
    let [fields @ .., sum] = &mut position;
    *sum = checksum([setup_checksum].iter().chain(&*fields).copied());
    position
}

/// 64-bit FNV-1a of the words' bytes. It needs no table, and no dependency.
fn checksum(words: impl Iterator<Item = u64>) -> u64 {
    #[inline(never)]
    fn mix(hash: u64, word: u64) -> u64 {
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        word.to_le_bytes().into_iter().fold(hash, step)
    }
    words.fold(0xcbf2_9ce4_8422_2325, mix)
}

pub(super) const fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

pub(super) const fn join(low: u32, high: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

impl fmt::Display for HeaderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("no recording has started"),
            Self::Version(version) => write!(f, "the header has version {version}, not {VERSION}"),
            Self::Damaged => f.write_str("the header fails its checksum"),
            Self::PositionDamaged { cpu } => {
                write!(f, "the write position of CPU {cpu} was overwritten")
            }
        }
    }
}

impl core::error::Error for HeaderError {}
