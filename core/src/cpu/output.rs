//! Where the trace goes: the output registers and the entries of a ToPA table.

/// The write position that `RTIT_OUTPUT_BASE` and `RTIT_OUTPUT_MASK_PTRS` hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Output {
    /// One range that always wraps.
    Range {
        /// The physical address of the range.
        base: u64,
        /// The size less one. A valid size is a power of two, and divides `base`.
        mask: u32,
        /// Where in the range the next byte goes.
        offset: u32,
    },
    /// A chain of ToPA tables.
    Topa {
        /// The physical address of the current table, which need not be the first.
        table: u64,
        /// The current entry of that table.
        index: u32,
        /// Where in that entry's region the next byte goes. After a STOP it is the region's size.
        offset: u32,
    },
    /// The trace transport. Nothing is written to memory.
    Transport,
}

bitflags::bitflags! {
    /// One eight-byte entry of a ToPA table: an output region, or a link to the next table.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct TopaEntry: u64 {
        /// The address is that of the next table.
        const END = 1 << 0;
        /// Raise an interrupt when the region is full.
        const INT = 1 << 2;
        /// Stop when the region is full.
        const STOP = 1 << 4;
        /// The region has `4096 << n` bytes.
        const SIZE = 0xf << 6;
        /// The physical address, at the widest that the architecture allows.
        const ADDRESS = 0x000f_ffff_ffff_f000;
    }
}

impl TopaEntry {
    /// The alignment of a table, and the size of the smallest region.
    pub const PAGE: u32 = 4096;
    /// The size of the largest region.
    pub const LARGEST_REGION: u32 = Self::PAGE << 15;
    /// The highest index that `RTIT_OUTPUT_MASK_PTRS` can hold.
    pub const LAST_INDEX: u32 = u32::MAX >> 7;

    /// The entry for a region, if the hardware allows its size and address.
    pub const fn region(address: u64, size: u32) -> Option<Self> {
        if !size.is_power_of_two() || size < Self::PAGE || size > Self::LARGEST_REGION {
            return None;
        }
        if address & (!Self::ADDRESS.bits() | (size as u64 - 1)) != 0 {
            return None;
        }
        Some(Self::from_bits_retain(address | ((size / Self::PAGE).trailing_zeros() as u64) << 6))
    }

    /// The END entry that links to `table`, if the hardware allows that address.
    pub const fn link(table: u64) -> Option<Self> {
        match Self::region(table, Self::PAGE) {
            Some(entry) => Some(entry.union(Self::END)),
            None => None,
        }
    }

    /// The address of the region, or with END of the next table.
    pub const fn address(self) -> u64 {
        self.bits() & Self::ADDRESS.bits()
    }

    /// The size of the region. It means nothing with END.
    pub const fn size(self) -> u32 {
        Self::PAGE << (self.bits() >> 6 & 0xf)
    }
}
