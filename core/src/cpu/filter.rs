//! The address ranges that switch tracing on and off.

/// What an address range is for: one `ADDRn_CFG` field of `RTIT_CTL`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum RangeUse {
    /// The range has no effect.
    #[default]
    Unused,
    /// Only code inside a range of this kind is traced.
    Filter,
    /// Entering the range stops tracing for good.
    Stop,
}

/// One pair of `RTIT_ADDRn` registers. Both ends belong to the range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AddressRange {
    /// What the range is for.
    pub purpose: RangeUse,
    /// The first address.
    pub first: u64,
    /// The last address.
    pub last: u64,
}

/// The four address ranges of a processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AddressFilters(pub [AddressRange; 4]);

impl AddressFilters {
    /// Whether a branch to `address` stops tracing for good.
    pub fn stops(&self, address: u64) -> bool {
        self.covers(RangeUse::Stop, address)
    }

    /// Whether code at `address` is traced.
    pub fn traces(&self, address: u64) -> bool {
        let filtered = self.0.iter().any(|range| range.purpose == RangeUse::Filter);
        !self.stops(address) && (!filtered || self.covers(RangeUse::Filter, address))
    }

    #[inline(never)]
    fn covers(&self, purpose: RangeUse, address: u64) -> bool {
        self.0
            .iter()
            .any(|range| range.purpose == purpose && (range.first..=range.last).contains(&address))
    }
}
