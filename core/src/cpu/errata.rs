//! The ways in which processors depart from the manual.

bitflags::bitflags! {
    /// The errata to work around, under Intel's names.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Errata: u16 {
        /// A PSB+ just before a TIP.PGE has a FUP although tracing is still off.
        const BDM70 = 1 << 0;
        /// A transaction abort right after a branch can leave a wrong target for that branch.
        const BDM64 = 1 << 1;
        /// An OVF overwrites all but the first byte of a CYC.
        const SKD007 = 1 << 2;
        /// The FUP or TIP.PGE after an OVF is missing.
        const SKD010 = 1 << 3;
        /// A VM entry that ends tracing puts a FUP before the TIP.PGD.
        const SKD022 = 1 << 4;
        /// A direct branch out of the filter range gives a TIP.PGD without an address.
        const SKL014 = 1 << 5;
        /// A CYC, and perhaps an MTC, is dropped just before a PSB.
        const SKL168 = 1 << 6;
        /// In a guest with TSC offsetting, a TMA is corrupt and one byte too long.
        const SKZ84 = 1 << 7;
        /// An OVF is followed by a stray TIP.PGD.
        const APL11 = 1 << 8;
        /// An OVF is followed by a FUP although the address is outside the filter.
        const APL12 = 1 << 9;
        /// A FUP that should name a branch names the instruction after it.
        const FUP_WITH_NEXT_IP = 1 << 10;
    }
}
