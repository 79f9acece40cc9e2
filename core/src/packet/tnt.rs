//! Branch outcomes.

/// Up to 63 branch outcomes, oldest first. `true` means taken.
///
/// They sit at the top of one register, followed by a stop bit, so that taking one is a shift.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tnt(u64);

impl Tnt {
    /// No outcomes.
    pub const EMPTY: Self = Self(1 << 63);
    /// The most outcomes in a short TNT packet.
    pub const SHORT_CAPACITY: u32 = 6;
    /// The most outcomes in a long TNT packet.
    pub const LONG_CAPACITY: u32 = 47;

    /// Reads a packet's payload: the outcomes below the highest set bit.
    #[inline]
    pub const fn from_payload(payload: u64) -> Self {
        Self((payload << 1 | 1) << (payload | 1).leading_zeros())
    }

    /// Reads a short TNT packet. A table is quicker than a search for the highest bit.
    #[inline(always)]
    #[allow(clippy::indexing_slicing, reason = "seven bits index 128 entries")]
    pub(super) const fn from_short(packet: u8) -> Self {
        const TOP_BYTES: [u8; 128] = {
            let (mut table, mut payload) = ([0; 128], 0);
            while payload < table.len() {
                table[payload] = (Tnt::from_payload(payload as u64).0 >> 56) as u8;
                payload += 1;
            }
            table
        };
        Self((TOP_BYTES[packet as usize >> 1] as u64) << 56)
    }

    /// The payload of a packet with these outcomes.
    pub const fn payload(self) -> u64 {
        (self.0 >> 1 | 1 << 63) >> self.0.trailing_zeros()
    }

    /// How many outcomes there are.
    pub const fn len(self) -> u32 {
        63 - self.0.trailing_zeros()
    }

    /// Whether there are none.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 << 1 == 0
    }

    /// Adds the newest outcome. There must be room for it.
    pub const fn push(&mut self, taken: bool) {
        *self = Self::from_payload(self.payload() << 1 | taken as u64);
    }

    /// The oldest outcome and the others. There must be one.
    #[inline]
    pub(crate) const fn split(self) -> (bool, Self) {
        (self.0 >> 63 != 0, Self(self.0 << 1))
    }

    /// The outcomes, oldest first.
    pub fn outcomes(self) -> impl Iterator<Item = bool> {
        (0..self.len()).map(move |index| Self(self.0 << index).split().0)
    }
}

impl Default for Tnt {
    fn default() -> Self {
        Self::EMPTY
    }
}
