//! The walk over one instruction.
//!
//! Which of REX, `0F`, ModRM, SIB and an immediate come next is close to random, so those steps are
//! arithmetic on one 8-byte load. Only an [irregular](Form::IRREGULAR) byte takes a branch.

use core::hint::select_unpredictable;

use super::form::{Form, Immediate};
use super::prefixes::Prefixes;
use super::{Class, Error, Instruction, MAX_LENGTH, irregular, tables};
use crate::cpu::Mode;

/// Decodes the instruction at the start of `bytes`. What follows it has no effect on the result.
///
/// # Errors
///
/// [`Error::Truncated`] if `bytes` ends before the instruction does, and [`Error::Invalid`] if the
/// instruction does not end within [`MAX_LENGTH`] bytes.
#[inline]
pub fn decode(bytes: &[u8], mode: Mode) -> Result<Instruction, Error> {
    let Opcode { form, prefixes, rest } = find_opcode(bytes, mode);
    let modrm = modrm_size(rest.ahead, prefixes.has_short_addresses());
    let immediate = form.immediate_size(prefixes.immediate_sizes());
    let length = rest.offset + select_unpredictable(form.has_modrm(), modrm, 0) + immediate;
    if length > bytes.len().min(MAX_LENGTH) {
        return Err(if bytes.len() < MAX_LENGTH { Error::Truncated } else { Error::Invalid });
    }
    let displacement = match immediate {
        _ if !form.class.has_target() => 0,
        size => sign_extend(rest.ahead as i32, size),
    };
    let ip_size = prefixes.ip_size();
    Ok(Instruction { length: length as u8, class: form.class, ip_size, displacement })
}

/// A place in the instruction and the next few bytes, lowest first.
///
/// Eight bytes reach from the last legacy prefix to the SIB byte or over a branch displacement.
#[derive(Clone, Copy)]
struct Cursor {
    offset: usize,
    ahead: u64,
}

impl Cursor {
    /// Bytes past the end read as zero. If one is used, the length shows it.
    #[inline]
    fn at(bytes: &[u8], offset: usize) -> Self {
        let rest = bytes.get(offset..).unwrap_or_default();
        let ahead = rest.first_chunk().map_or_else(|| short_word(rest), |b| u64::from_le_bytes(*b));
        Self { offset, ahead }
    }

    #[inline]
    fn byte(self, index: usize) -> u8 {
        (self.ahead >> (8 * index)) as u8
    }

    #[inline]
    fn skip(self, count: usize) -> Self {
        Self { offset: self.offset + count, ahead: self.ahead >> (8 * count) }
    }

    #[inline]
    fn skip_if(self, condition: bool) -> Self {
        let ahead = select_unpredictable(condition, self.ahead >> 8, self.ahead);
        Self { offset: self.offset + usize::from(condition), ahead }
    }
}

#[cold]
fn short_word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// All that is known once the opcode is read.
struct Opcode {
    form: Form,
    prefixes: Prefixes,
    /// Just after the opcode.
    rest: Cursor,
}

#[inline]
fn find_opcode(bytes: &[u8], mode: Mode) -> Opcode {
    let long = mode == Mode::Bits64;
    let mut legacy = Prefixes::none(mode);
    let mut selector = 0;
    let mut offset = 0;
    loop {
        let start = Cursor::at(bytes, offset);
        let rex = long & (start.byte(0) & 0xf0 == 0x40);
        let mut prefixes = legacy.with(Prefixes::WIDE, rex & (start.byte(0) & 8 != 0));
        let first = start.skip_if(rex);
        let escaped = first.byte(0) == 0x0f;
        let opcode = first.skip_if(escaped);
        let form = tables::form(escaped, opcode.byte(0));
        if !form.is_irregular() {
            return Opcode { form, prefixes, rest: opcode.skip(1) };
        }

        // Outside 64-bit code, LES, LDS and BOUND keep the encodings with a memory operand.
        let vector = long || first.byte(1) >= 0xc0;
        let (form, opcode) = match first.byte(0) {
            0x0f => match opcode.byte(0) {
                0x38 => in_map(2, opcode.skip(1)),
                0x3a => in_map(3, opcode.skip(1)),
                byte => (irregular::two_byte(byte, opcode.byte(1), selector), opcode),
            },
            0xc5 if vector => in_map(1, first.skip(2)),
            0xc4 if vector => in_map(first.byte(1) & 0x1f, first.skip(3)),
            0x62 if vector => {
                prefixes = prefixes
                    .with(Prefixes::WIDE, long && first.byte(2) & 0x80 != 0)
                    .with(Prefixes::OPERAND_SIZE, first.byte(2) & 3 == 1);
                in_map(first.byte(1) & 7, first.skip(4))
            }
            0xd5 if long => {
                prefixes = prefixes.with(Prefixes::WIDE, first.byte(1) & 8 != 0);
                let opcode = first.skip(2);
                (after_rex2(first.byte(1) & 0x80 != 0, opcode, selector), opcode)
            }
            byte if is_prefix(byte, long) && offset < MAX_LENGTH => {
                legacy = legacy
                    .with(Prefixes::OPERAND_SIZE, byte == 0x66)
                    .with(Prefixes::ADDRESS_SIZE, byte == 0x67);
                if matches!((byte, selector), (0xf2 | 0xf3, _) | (0x66, 0)) {
                    selector = byte;
                }
                // A REX counts only just before the opcode, so go round again from the second.
                offset = first.offset + usize::from(byte & 0xf0 != 0x40);
                continue;
            }
            byte => (irregular::one_byte(byte, first.byte(1)), first),
        };
        return Opcode { form, prefixes, rest: opcode.skip(1) };
    }
}

#[inline]
fn is_prefix(byte: u8, long: bool) -> bool {
    match byte {
        0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3 => true,
        0x40..=0x4f => long,
        _ => false,
    }
}

#[inline]
fn in_map(map: u8, opcode: Cursor) -> (Form, Cursor) {
    (irregular::in_map(map, opcode.byte(0), opcode.byte(1)), opcode)
}

#[inline]
fn after_rex2(escaped: bool, opcode: Cursor, selector: u8) -> Form {
    let (opcode, modrm) = (opcode.byte(0), opcode.byte(1));
    match (tables::form(escaped, opcode), escaped) {
        // JMPABS holds its target, but the trace gives a TIP for it.
        (_, false) if opcode == 0xa1 => Form::bare(Immediate::Address, Class::IndirectJump),
        (form, _) if !form.is_irregular() => form,
        (_, false) => irregular::one_byte(opcode, modrm),
        (_, true) => irregular::two_byte(opcode, modrm, selector),
    }
}

/// The size of the ModRM byte at the bottom of `ahead`, with its SIB byte and displacement.
#[inline]
fn modrm_size(ahead: u64, short_addresses: bool) -> usize {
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
    let size = MODRM_SIZES.get(usize::from(modrm)).copied().unwrap_or(0);
    usize::from(size) + 4 * usize::from(no_base)
}

/// The size that each ModRM byte implies with 32- or 64-bit addresses.
#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
static MODRM_SIZES: [u8; 256] = {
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

/// The low `size` bytes of `value`, for a `size` from 1 to 4.
#[inline]
fn sign_extend(value: i32, size: usize) -> i32 {
    let unused = 32u32.wrapping_sub(8 * size as u32);
    value.wrapping_shl(unused).wrapping_shr(unused)
}
