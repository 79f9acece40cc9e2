//! The host's time in a trace that includes guests.

use crate::cpu::AddressSpace;

/// A virtual processor whose TSC differs from the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Guest {
    /// The address of its VMCS.
    pub vmcs: u64,
    /// What the processor adds to the host's TSC while it runs, modulo 2^64.
    pub tsc_offset: u64,
}

/// Takes the guests' offsets out of the decoder's times.
///
/// A time includes the offset of whoever ran when the last TSC packet was written, and not of
/// whoever runs now.
#[derive(Clone, Debug)]
pub(super) struct HostClock<'a> {
    guests: &'a [Guest],
    offset: u64,
    last: u64,
}

impl<'a> HostClock<'a> {
    pub const fn new(guests: &'a [Guest]) -> Self {
        Self { guests, offset: 0, last: 0 }
    }

    /// The last time given.
    pub const fn last(&self) -> u64 {
        self.last
    }

    /// The host's time at `time`, which is known to come from a TSC packet written in `space` if
    /// it is `stated`.
    ///
    /// Other TSC packets have no event, and the blocks just before a PSB+ already have its time.
    /// These show by the jump: the offset changes if that makes the step from the last time smaller.
    pub fn convert(&mut self, time: u64, space: &AddressSpace, stated: bool) -> u64 {
        let guest = self.guests.iter().find(|guest| space.vmcs == Some(guest.vmcs));
        let offset = guest.map_or(0, |guest| guest.tsc_offset);
        let step = |offset| time.wrapping_sub(offset).abs_diff(self.last);
        if stated || step(offset) < step(self.offset) {
            self.offset = offset;
        }
        self.last = time.wrapping_sub(self.offset);
        self.last
    }
}
