//! What the flow layer needs to be told.

use crate::cpu::{AddressFilters, AddressRange, AddressSpace, Mode, RangeUse, SavedState};
use crate::event;

/// Where decoding goes on after a gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Recovery {
    /// At the first place from which the flow is certain: a PSB+, a TIP.PGE, the end of an overflow
    /// or an asynchronous transfer.
    #[default]
    SafePoint,
    /// At the next PSB.
    NextPsb,
    /// At the next packet with an address. Outcomes of later branches may have come before that
    /// packet, so the flow is marked as inferred until the next safe point.
    NextIp,
}

/// The code segment of 16- and 32-bit code, which the trace never gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct CodeSegment {
    /// Its base.
    pub base: u64,
    /// Whether the addresses in packets include the base: CPUID.14H.0:ECX bit 31. The decoder
    /// reports addresses the way the packets have them, and asks for code by linear address.
    pub in_addresses: bool,
}

/// What the flow layer needs to be told. The default suits any trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Config {
    /// The errata, the clocks, and which events to report.
    pub events: event::Config,
    /// The address ranges, which the workaround for SKL014 needs.
    pub filters: AddressFilters,
    /// Whether returns may be compressed. Clear it if `CTL.DisRETC` was set.
    pub return_compression: bool,
    /// Where decoding goes on after a gap.
    pub recovery: Recovery,
    /// Whether each direct call ends a block.
    pub end_on_call: bool,
    /// Whether each direct jump ends a block.
    pub end_on_jump: bool,
    /// Whether a [`Tick`](event::Kind::Tick) follows the first branch after time has moved.
    pub ticks: bool,
    /// Whether code that changes between two packets does so after the branch of the later one, as
    /// perf and libipt have it, and not before the instructions that lead there.
    pub late_changes: bool,
    /// The address space until the trace states one. A user-only trace never does. Its CR3 has no PCID.
    pub space: AddressSpace,
    /// The code segment outside 64-bit mode.
    pub segment: CodeSegment,
}

impl Config {
    /// The default, for constants.
    pub const DEFAULT: Self = Self {
        events: event::Config::DEFAULT,
        filters: AddressFilters([AddressRange { purpose: RangeUse::Unused, first: 0, last: 0 }; 4]),
        return_compression: true,
        recovery: Recovery::SafePoint,
        end_on_call: false,
        end_on_jump: false,
        ticks: false,
        late_changes: false,
        space: AddressSpace { cr3: None, non_root: false, vmcs: None },
        segment: CodeSegment { base: 0, in_addresses: false },
    };

    /// The configuration for the trace that ended in `state`.
    pub fn for_state(state: &SavedState) -> Self {
        let mut config = Self::DEFAULT;
        (config.events.errata, config.events.clock) = (state.errata(), state.clock());
        (config.filters, config.return_compression) = (state.filters(), state.return_compression());
        config
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl CodeSegment {
    /// What to add to an address in a packet to get the linear one.
    pub(crate) const fn hidden_base(self, mode: Mode) -> u64 {
        if self.in_addresses || matches!(mode, Mode::Bits64) { 0 } else { self.base }
    }

    /// The address in a packet of the start of the segment.
    ///
    /// A 16-bit address that lies too far from it shows that the base was not given. Then it is
    /// taken to be 32 KiB back, so that a branch wraps nowhere.
    pub(crate) const fn origin(self, mode: Mode, ip: u64) -> u64 {
        let origin = if self.in_addresses { self.base } else { 0 };
        match mode {
            Mode::Bits64 => 0,
            Mode::Bits16 if ip.wrapping_sub(origin) > 0xffff => ip.wrapping_sub(0x8000),
            _ => origin,
        }
    }
}
