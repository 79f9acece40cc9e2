//! Compressed addresses.

/// How much of an address a packet carries. The value is the header's `IPBytes` field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(u8)]
pub enum IpForm {
    /// No address at all.
    Suppressed = 0,
    /// Bits 15:0. The rest is that of the last address.
    Low16 = 1,
    /// Bits 31:0. The rest is that of the last address.
    Low32 = 2,
    /// Bits 47:0, to be sign-extended.
    Extended48 = 3,
    /// Bits 47:0. The rest is that of the last address.
    Low48 = 4,
    /// The whole address.
    Full = 6,
}

impl IpForm {
    /// The forms that carry an address, shortest first.
    pub const WITH_ADDRESS: [Self; 5] =
        [Self::Low16, Self::Low32, Self::Extended48, Self::Low48, Self::Full];

    /// The size of the payload in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        (0x0806_6420_u32 >> (4 * self as u32)) as usize & 0xf
    }

    #[inline]
    pub(super) const fn from_header(header: u8) -> Option<Self> {
        Some(match header >> 5 {
            0 => Self::Suppressed,
            1 => Self::Low16,
            2 => Self::Low32,
            3 => Self::Extended48,
            4 => Self::Low48,
            6 => Self::Full,
            _ => return None,
        })
    }

    /// A table and not a match, because kernels are built without jump tables.
    #[inline]
    #[allow(clippy::indexing_slicing, reason = "three bits index eight entries")]
    const fn mask(self) -> u64 {
        const LOW48: u64 = 0xffff_ffff_ffff;
        const MASKS: [u64; 8] = [0, 0xffff, 0xffff_ffff, LOW48, LOW48, 0, u64::MAX, 0];
        MASKS[self as usize & 7]
    }
}

/// The payload of a TIP, TIP.PGE, TIP.PGD or FUP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ip {
    form: IpForm,
    payload: u64,
}

impl Ip {
    /// The payload that gives no address.
    pub const SUPPRESSED: Self = Self::new(IpForm::Suppressed, 0);

    /// Keeps as much of `address` as `form` carries.
    #[inline]
    pub const fn new(form: IpForm, address: u64) -> Self {
        Self { form, payload: address & form.mask() }
    }

    /// `address` in the given form, if that form can express it after `last`.
    pub fn compress(form: IpForm, address: u64, last: u64) -> Option<Self> {
        Some(Self::new(form, address)).filter(|ip| ip.expand(last) == Some(address))
    }

    /// The form.
    #[inline]
    pub const fn form(self) -> IpForm {
        self.form
    }

    /// The bits that the packet carries.
    #[inline]
    pub const fn payload(self) -> u64 {
        self.payload
    }

    /// The address, given the `last` one that a packet carried since the PSB, or zero.
    #[inline]
    pub const fn expand(self, last: u64) -> Option<u64> {
        // Forms alternate at random, so they are told apart without a branch.
        let extended = matches!(self.form, IpForm::Extended48);
        let shift = 16 * extended as u32;
        let kept = !self.form.mask() & (extended as u64).wrapping_sub(1);
        let address = last & kept | ((self.payload << shift) as i64 >> shift) as u64;
        if matches!(self.form, IpForm::Suppressed) { None } else { Some(address) }
    }
}
