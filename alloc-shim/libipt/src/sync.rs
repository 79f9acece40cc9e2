//! Which PSB each of the three ways to synchronise means.

use ptrail::Budget;
use ptrail::cpu::Errata;
use ptrail::packet::{Decoder, SyncTo};

use crate::abi::{Error, Result};

/// How much of a PSB lies beyond its first byte.
const REST_OF_PSB: u64 = 15;

#[derive(Clone, Copy)]
pub enum Seek {
    Forward,
    Backward,
    At(u64),
}

/// The PSBs that a decoder has been at.
#[derive(Clone, Copy, Default)]
pub struct Psbs {
    /// The one that it was synchronised to.
    pub chosen: Option<u64>,
    /// The last one that the caller has been told of.
    pub passed: Option<u64>,
}

impl Psbs {
    pub fn sync_offset(&self) -> Result<u64> {
        self.chosen.ok_or(Error::NO_SYNC)
    }

    pub const fn choose(&mut self, offset: u64) {
        (self.chosen, self.passed) = (Some(offset), Some(offset));
    }

    /// Lets a decoder that is at `position` `start` at the PSB that it seeks.
    pub fn seek(
        &mut self,
        trace: &[u8],
        seek: Seek,
        position: Option<u64>,
        mut start: impl FnMut(u64) -> Result,
    ) -> Result {
        let mut position = position;
        loop {
            let psb = match seek {
                Seek::Forward => {
                    // Noise may have swallowed the start of one.
                    let from = position.unwrap_or(0).saturating_sub(REST_OF_PSB);
                    let from = from.max(self.passed.map_or(0, |passed| passed + 1));
                    from + find(trace.get(from as usize..).unwrap_or_default(), SyncTo::Next)?
                }
                Seek::Backward => {
                    let before = position.and_then(|at| trace.get(..(at + REST_OF_PSB) as usize));
                    find(before.unwrap_or(trace), SyncTo::Previous)?
                }
                Seek::At(offset) => {
                    let rest = trace.get(offset as usize..).unwrap_or_default();
                    let pads = rest.iter().position(|byte| *byte != 0).ok_or(Error::END)? as u64;
                    offset + find(rest, SyncTo::Offset(pads)).map_err(|_| Error::NO_SYNC)?
                }
            };
            self.choose(psb);
            match (start(psb), seek) {
                // The trace ends within this PSB+.
                (Err(Error::END), Seek::Backward) => position = Some(psb),
                (status, _) => return status,
            }
        }
    }
}

fn find(bytes: &[u8], to: SyncTo) -> Result<u64> {
    let mut decoder = Decoder::new(bytes, Errata::empty());
    Budget::finish(|budget| decoder.sync(to, budget)).ok_or(Error::END)
}
