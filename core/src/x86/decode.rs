//! The walk over one instruction.
//!
//! Which of REX, `0F`, ModRM, SIB and an immediate come next is close to random, so those steps are
//! arithmetic on one 8-byte load. Only an [irregular](Form::IRREGULAR) byte takes a branch, to
//! general code that stays out of the caller's loop and also serves 16- and 32-bit mode.

use core::hint::select_unpredictable;

use super::cursor::Cursor;
use super::form::Form;
use super::instruction::Displacement;
use super::irregular::Map;
use super::prefixes::Prefixes;
use super::{Class, Error, Instruction, MAX_LENGTH, modrm, tables};
use crate::cpu::Mode;

/// Decodes the instruction at the start of `bytes`. What follows it has no effect on the result.
///
/// # Errors
///
/// [`Error::Truncated`] if `bytes` ends before the instruction does, and [`Error::Invalid`] if the
/// instruction does not end within [`MAX_LENGTH`] bytes.
#[inline(always)]
pub fn decode(bytes: &[u8], mode: Mode) -> Result<Instruction, Error> {
    let read = |start| Opcode::read(start, Prefixes::none(Mode::Bits64), true).0;
    let Measured { length, class, ip_size, displacement } = match Cursor::full(bytes, 0).map(read) {
        Some(opcode) if mode == Mode::Bits64 && !opcode.form.is_irregular() => opcode.finish(),
        _ => decode_any(bytes, mode),
    };
    if length <= bytes.len() && length <= MAX_LENGTH {
        Ok(Instruction { length: length as u8, class, ip_size, displacement })
    } else {
        Err(if bytes.len() < MAX_LENGTH { Error::Truncated } else { Error::Invalid })
    }
}

/// Decodes whatever is there, and leaves the length unchecked.
#[cold]
#[inline(never)]
fn decode_any(bytes: &[u8], mode: Mode) -> Measured {
    Opcode::find(bytes, mode).finish()
}

/// An instruction whose length is not yet checked. Unlike [`Instruction`], it keeps the length in
/// a word of its own, so that the caller's next load need not wait for it to be unpacked.
struct Measured {
    length: usize,
    class: Class,
    ip_size: u8,
    displacement: Displacement,
}

/// An opcode byte and what the bytes up to it have said.
struct Opcode {
    at: Cursor,
    form: Form,
    prefixes: Prefixes,
}

impl Opcode {
    /// Reads an optional REX, an optional `0F` and one more byte. Also gives the place after REX.
    #[inline(always)]
    fn read(start: Cursor, legacy: Prefixes, long: bool) -> (Self, Cursor) {
        let rex = long & is_rex(start.byte(0));
        let prefixes = legacy.with(Prefixes::WIDE, rex & (start.byte(0) & 8 != 0));
        let first = start.skip_if(rex);
        let escaped = first.byte(0) == 0x0f;
        let at = first.skip_if(escaped);
        (Self { at, form: tables::form(escaped, at.byte(0)), prefixes }, first)
    }

    /// Reads through any prefixes and escapes, and settles the form.
    #[inline]
    fn find(bytes: &[u8], mode: Mode) -> Self {
        let long = mode == Mode::Bits64;
        let mut legacy = Prefixes::none(mode);
        let mut selector = 0;
        let mut offset = 0;
        loop {
            let (opcode, first) = Self::read(Cursor::padded(bytes, offset), legacy, long);
            let byte = first.byte(0);
            if !opcode.form.is_irregular() || offset >= MAX_LENGTH {
                return opcode;
            } else if long && is_rex(byte) {
                // Only the last REX counts, and only just before the opcode.
                offset = first.offset;
            } else if matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3) {
                legacy = legacy
                    .with(Prefixes::OPERAND_SIZE, byte == 0x66)
                    .with(Prefixes::ADDRESS_SIZE, byte == 0x67);
                if matches!((byte, selector), (0xf2 | 0xf3, _) | (0x66, 0)) {
                    selector = byte;
                }
                offset = first.offset + 1;
            } else {
                return Self::settle(first, opcode.prefixes, selector, long);
            }
        }
    }

    /// Settles the form when `first`, the byte after the legacy prefixes and REX, did not.
    #[inline]
    fn settle(first: Cursor, mut prefixes: Prefixes, selector: u8, long: bool) -> Self {
        let [lead, second, third, ..] = first.ahead.to_le_bytes();
        // Outside 64-bit code, LES, LDS and BOUND keep the encodings with a memory operand.
        let vector = long || second >= 0xc0;
        let (map, at) = match lead {
            0x0f if second == 0x38 => (Map::Numbered(2), first.skip(2)),
            0x0f if second == 0x3a => (Map::Numbered(3), first.skip(2)),
            0x0f => (Map::TwoByte, first.skip(1)),
            0xc5 if vector => (Map::Numbered(1), first.skip(2)),
            0xc4 if vector => (Map::Numbered(second & 0x1f), first.skip(3)),
            0x62 if vector => {
                prefixes = prefixes
                    .with(Prefixes::WIDE, long && third & 0x80 != 0)
                    .with(Prefixes::OPERAND_SIZE, third & 3 == 1);
                (Map::Numbered(second & 7), first.skip(4))
            }
            0xd5 if long => {
                prefixes = prefixes.with(Prefixes::WIDE, second & 8 != 0);
                (if second & 0x80 == 0 { Map::OneByte } else { Map::TwoByte }, first.skip(2))
            }
            _ => (Map::OneByte, first),
        };
        Self { at, form: map.form(at.byte(0), at.byte(1), selector), prefixes }
    }

    /// Measures the operands.
    #[inline(always)]
    fn finish(self) -> Measured {
        let Self { at, form, prefixes } = self;
        let operands = at.skip(1);
        let modrm = modrm::size(operands.ahead, prefixes.has_short_addresses());
        let immediate = form.immediate_size(prefixes.immediate_sizes());
        let length = operands.offset + select_unpredictable(form.has_modrm(), modrm, 0) + immediate;
        let displacement = Displacement { bytes: operands.ahead as u32, size: immediate as u8 };
        Measured { length, class: form.class, ip_size: prefixes.ip_size(), displacement }
    }
}

#[inline]
const fn is_rex(byte: u8) -> bool {
    byte & 0xf0 == 0x40
}
