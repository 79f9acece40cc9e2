//! What the software back end emulates.

use std::num::NonZeroU32;

use ptrail::collect::Settings;
use ptrail_tracer::{BtsStyle, Style, StyleError};

use super::stream::Hardware;
use crate::record::MOST_BUFFERS;

/// The hardware to emulate. Only user code is traced, whatever levels the style names.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for a whole recording")]
pub enum Technique {
    /// Intel PT.
    Pt(Style),
    /// The Branch Trace Store.
    Bts(BtsStyle),
}

/// How to record.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub(super) technique: Technique,
    /// Whether to keep the address of each traced instruction too.
    pub truth: bool,
    cpus: u32,
}

impl Setup {
    /// Checks that hardware could trace in this way.
    pub fn new(technique: Technique) -> Result<Self, StyleError> {
        Hardware::new(technique).map(|_| Self { technique, truth: false, cpus: 0 })
    }

    /// Gives a stream to each of so many simulated CPUs, and none to the threads. It is `None` for
    /// more than [`MOST_BUFFERS`], and for a technique with no time to tell which thread ran when.
    pub fn per_cpu(self, cpus: NonZeroU32) -> Option<Self> {
        (self.has_time() && cpus.get() as usize <= MOST_BUFFERS)
            .then_some(Self { cpus: cpus.get(), ..self })
    }

    /// How many CPUs are simulated, if there is a stream for each.
    pub fn cpus(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.cpus)
    }

    /// Whether the trace tells the time, without which changed code cannot be told apart.
    pub(crate) fn has_time(&self) -> bool {
        matches!(self.technique, Technique::Pt(style) if style.timing.tsc)
    }

    /// The same, with what a request to the collector says.
    pub(super) fn with(mut self, settings: &Settings) -> Result<Self, StyleError> {
        let size = settings.size.map(|size| u32::try_from(size).map_err(|_| StyleError::RingSize));
        let size = size.transpose()?.map(|size| size as usize);
        match &mut self.technique {
            Technique::Pt(style) => {
                (style.ring, style.timing.tsc) = (size.or(style.ring), settings.tsc);
                style.psb_period = settings.psb_period.map_or(style.psb_period, |n| 2048 << n);
            }
            Technique::Bts(style) => style.ring = size.or(style.ring),
        }
        Ok(self)
    }
}
