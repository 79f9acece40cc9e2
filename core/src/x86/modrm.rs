//! The size of a ModRM operand.

/// The size of the ModRM byte at the bottom of `ahead`, with its SIB byte and displacement.
#[inline]
pub(super) fn size(ahead: u64, short_addresses: bool) -> usize {
    let modrm = ahead as u8;
    if short_addresses {
        return match (modrm >> 6, modrm & 7) {
            (0, 6) | (2, _) => 3,
            (1, _) => 2,
            _ => 1,
        };
    }
    // With `mod` 0, a SIB byte whose base is 5 has a displacement in place of the base.
    let no_base = ahead & 0x07c7 == 0x0504;
    let size = SIZES.get(usize::from(modrm)).copied().unwrap_or(0);
    usize::from(size) + 4 * usize::from(no_base)
}

/// The size that each ModRM byte implies with 32- or 64-bit addresses.
#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
static SIZES: [u8; 256] = {
    let mut table = [1; _];
    let mut modrm = 0;
    while modrm < 0xc0 {
        let sib = (modrm & 7 == 4) as u8;
        let displacement = match (modrm >> 6, modrm & 7) {
            (0, 5) | (2, _) => 4,
            (1, _) => 1,
            _ => 0,
        };
        table[modrm] += sib + displacement;
        modrm += 1;
    }
    table
};
