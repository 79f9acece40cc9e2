//! Which processor wrote a trace.

use core::fmt;
use core::str::FromStr;

use super::Errata;

/// A processor's display family, model and stepping. The default is no known processor.
///
/// ```
/// use ptrail::cpu::{Errata, Model};
///
/// let kaby_lake: Model = "6/0x9e/9".parse()?;
/// assert_eq!(kaby_lake, Model::from_signature(0x906e9));
/// assert!(kaby_lake.errata().contains(Errata::SKL014));
/// # Ok::<(), ptrail::cpu::ParseModelError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Model {
    /// The family, with the extended family added.
    pub family: u16,
    /// The model, with the extended model as its upper half.
    pub model: u8,
    /// The stepping. No erratum depends on it.
    pub stepping: u8,
}

impl Model {
    /// Decodes EAX of CPUID leaf 1.
    pub const fn from_signature(eax: u32) -> Self {
        let family = (eax >> 8 & 0xf) as u16;
        let extended_family = if family == 0xf { (eax >> 20 & 0xff) as u16 } else { 0 };
        let extended_model = if matches!(family, 6 | 0xf) { eax >> 12 & 0xf0 } else { 0 };
        Self {
            family: family + extended_family,
            model: (extended_model | eax >> 4 & 0xf) as u8,
            stepping: (eax & 0xf) as u8,
        }
    }

    /// The errata of this processor. An unknown one has none.
    pub const fn errata(self) -> Errata {
        const COMMON: Errata = Errata::BDM70.union(Errata::SKD022);
        const LAKES: Errata = COMMON.union(Errata::SKL014);
        const GOLDMONT: Errata = Errata::APL11.union(Errata::APL12);
        match (self.family, self.model) {
            // Broadwell
            (6, 0x3d | 0x47 | 0x4f | 0x56) => Errata::BDM70.union(Errata::BDM64),
            // Skylake client, Kaby Lake, Comet Lake
            (6, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => {
                LAKES.union(Errata::SKD007).union(Errata::SKD010).union(Errata::SKL168)
            }
            // Skylake server, Ice Lake server
            (6, 0x55 | 0x6a | 0x6c) => LAKES.union(Errata::SKZ84),
            // Cannon, Ice, Tiger and Rocket Lake
            (6, 0x66 | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7 | 0xa8) => LAKES,
            // Sapphire Rapids and later servers
            (6, 0x8f | 0xcf | 0xad | 0xae) | (0x13, 1) => COMMON.union(Errata::SKZ84),
            // Alder Lake and later clients
            (6, 0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0xaa | 0xac)
            | (6, 0xb5 | 0xc5 | 0xc6 | 0xbd | 0xcc | 0xd5)
            | (0x12, 1 | 3) => COMMON.union(Errata::APL11),
            // Apollo Lake
            (6, 0x5c) => GOLDMONT.union(Errata::FUP_WITH_NEXT_IP),
            // Denverton
            (6, 0x5f) => GOLDMONT,
            // Goldmont Plus, Tremont, Crestmont, Darkmont
            (6, 0x7a | 0x86 | 0x96 | 0x9c | 0xaf | 0xb6 | 0xdd) => Errata::APL11,
            _ => Errata::empty(),
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.family, self.model, self.stepping)
    }
}

impl FromStr for Model {
    type Err = ParseModelError;

    /// Reads `FAMILY/MODEL[/STEPPING]`, each in decimal or `0x` hex.
    fn from_str(text: &str) -> Result<Self, ParseModelError> {
        let mut parts = text.split('/');
        match (parts.next(), parts.next(), parts.next(), parts.next()) {
            (Some(family), Some(model), stepping, None) => Ok(Self {
                family: number(family, 0x10e).ok_or(ParseModelError::Family)?,
                model: number(model, 0xff).ok_or(ParseModelError::Model)? as u8,
                stepping: number(stepping.unwrap_or("0"), 0xf).ok_or(ParseModelError::Stepping)?
                    as u8,
            }),
            _ => Err(ParseModelError::Shape),
        }
    }
}

fn number(text: &str, max: u16) -> Option<u16> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let value = hex.map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    value.ok().filter(|&value| value <= max)
}

/// Why a text names no [`Model`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ParseModelError {
    /// There are not two or three parts.
    Shape,
    /// The family is no number that CPUID can give.
    Family,
    /// The model is no number that CPUID can give.
    Model,
    /// The stepping is no number that CPUID can give.
    Stepping,
}

impl fmt::Display for ParseModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (part, max) = match self {
            Self::Shape => return f.write_str("expected FAMILY/MODEL[/STEPPING], such as 6/0x9e"),
            Self::Family => ("family", 270),
            Self::Model => ("model", 255),
            Self::Stepping => ("stepping", 15),
        };
        write!(f, "the {part} must be a number from 0 to {max}, in decimal or 0x hex")
    }
}

impl core::error::Error for ParseModelError {}
