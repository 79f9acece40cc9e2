//! What a modelled processor can do.

/// What a modelled processor can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    /// CPUID.1:EAX.
    pub signature: u32,
    /// CPUID.(7,0):EBX bit 25.
    pub has_pt: bool,
    /// CPUID.(14H,0):EBX.
    pub features: u32,
    /// CPUID.(14H,0):ECX.
    pub outputs: u32,
    /// The number of address ranges.
    pub address_ranges: u32,
    /// The values that `MTCFreq` may have, a bit for each.
    pub mtc_frequencies: u16,
    /// The values that `CycThresh` may have.
    pub cycle_thresholds: u16,
    /// The values that `PSBFreq` may have.
    pub psb_frequencies: u16,
    /// The width of a physical address.
    pub physical_bits: u32,
    /// The width of a linear address.
    pub linear_bits: u32,
    /// Bit 14 of `IA32_VMX_MISC`.
    pub traces_in_vmx: bool,
    /// Erratum BDM106: tracing cannot be enabled without `BranchEn`.
    pub needs_branches: bool,
}

impl Spec {
    /// The maximum non-turbo ratio of every modelled processor.
    pub const NOMINAL_RATIO: u8 = 24;

    /// The processor that QEMU's guests see: Skylake's PT, on a model that has no errata.
    pub const EMULATED: Self = Self {
        signature: 0x600,
        has_pt: true,
        features: 0b1111,
        outputs: 0b111,
        address_ranges: 2,
        mtc_frequencies: 0x249,
        cycle_thresholds: 0x3fff,
        psb_frequencies: 0x3f,
        physical_bits: 40,
        linear_bits: 57,
        traces_in_vmx: true,
        needs_branches: false,
    };

    /// The first processor with PT: one region, no address filter, no timing but the TSC.
    pub const BROADWELL: Self = Self {
        signature: 0x306d4,
        has_pt: true,
        features: 1,
        outputs: 1,
        address_ranges: 0,
        mtc_frequencies: 0,
        cycle_thresholds: 0,
        psb_frequencies: 0,
        physical_bits: 39,
        linear_bits: 48,
        traces_in_vmx: false,
        needs_branches: true,
    };

    /// `CPUID`, for the leaves that bear on PT.
    pub fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let pair = |high: u16, low: u32| u32::from(high) << 16 | low;
        match (leaf, subleaf) {
            (0, _) => [0x15, 0, 0, 0],
            (1, _) => [self.signature, 0, 0, 0],
            (7, 0) => [0, u32::from(self.has_pt) << 25, 0, 0],
            (0x14, 0) if self.has_pt => [1, self.features, self.outputs, 0],
            (0x14, 1) if self.has_pt => [
                pair(self.mtc_frequencies, self.address_ranges),
                pair(self.psb_frequencies, self.cycle_thresholds.into()),
                0,
                0,
            ],
            (0x15, _) => [2, 200, 24_000_000, 0],
            (0x8000_0000, _) => [0x8000_0008, 0, 0, 0],
            (0x8000_0008, _) => [self.linear_bits << 8 | self.physical_bits, 0, 0, 0],
            _ => [0; 4],
        }
    }

    pub(super) const fn has(&self, feature: u32) -> bool {
        self.features >> feature & 1 != 0
    }

    pub(super) const fn ranges(&self) -> u32 {
        if self.has(2) { self.address_ranges } else { 0 }
    }
}
