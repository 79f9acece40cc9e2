//! The form of each opcode. Generated from iced-x86; do not edit. To regenerate:
//!
//! ```text
//! PTRAIL_REGENERATE=1 cargo test -p ptrail-tests --test x86 tables
//! ```

use super::Class;
use super::form::{Form, Immediate};

const A: Form = Form::bare(Immediate::Address, Class::Other);
const B: Form = Form::bare(Immediate::Byte, Class::Other);
const CALL_R: Form = Form::bare(Immediate::Relative, Class::Call);
const FCALL: Form = Form::bare(Immediate::None, Class::FarCall);
const FCALL_P: Form = Form::bare(Immediate::FarPointer, Class::FarCall);
const FJMP_P: Form = Form::bare(Immediate::FarPointer, Class::FarJump);
const FRET: Form = Form::bare(Immediate::None, Class::FarReturn);
const FRET_W: Form = Form::bare(Immediate::Word, Class::FarReturn);
const INT: Form = Form::bare(Immediate::None, Class::Interrupt);
const INT_B: Form = Form::bare(Immediate::Byte, Class::Interrupt);
const IRREGULAR: Form = Form::IRREGULAR;
const JCC_B: Form = Form::bare(Immediate::Byte, Class::Conditional);
const JCC_R: Form = Form::bare(Immediate::Relative, Class::Conditional);
const JMP_B: Form = Form::bare(Immediate::Byte, Class::Jump);
const JMP_R: Form = Form::bare(Immediate::Relative, Class::Jump);
const M: Form = Form::modrm(Immediate::None, Class::Other);
const MB: Form = Form::modrm(Immediate::Byte, Class::Other);
const MZ: Form = Form::modrm(Immediate::Operand, Class::Other);
const NONE: Form = Form::bare(Immediate::None, Class::Other);
const RET: Form = Form::bare(Immediate::None, Class::Return);
const RET_W: Form = Form::bare(Immediate::Word, Class::Return);
const UD: Form = Form::bare(Immediate::None, Class::Undefined);
const UD_M: Form = Form::modrm(Immediate::None, Class::Undefined);
const V: Form = Form::bare(Immediate::WideOperand, Class::Other);
const WB: Form = Form::bare(Immediate::WordAndByte, Class::Other);
const Z: Form = Form::bare(Immediate::Operand, Class::Other);

/// The form of `opcode` in the one-byte map, or in the `0F` map if `escaped`.
#[inline]
pub(super) fn form(escaped: bool, opcode: u8) -> Form {
    let map = core::hint::select_unpredictable(escaped, &TWO_BYTE, &ONE_BYTE);
    map.get(usize::from(opcode)).copied().unwrap_or(IRREGULAR)
}

static ONE_BYTE: [Form; 256] = [
    /* 00 */ M,         M,         M,         M,         B,         Z,         NONE,      NONE,
    /* 08 */ M,         M,         M,         M,         B,         Z,         NONE,      IRREGULAR,
    /* 10 */ M,         M,         M,         M,         B,         Z,         NONE,      NONE,
    /* 18 */ M,         M,         M,         M,         B,         Z,         NONE,      NONE,
    /* 20 */ M,         M,         M,         M,         B,         Z,         IRREGULAR, NONE,
    /* 28 */ M,         M,         M,         M,         B,         Z,         IRREGULAR, NONE,
    /* 30 */ M,         M,         M,         M,         B,         Z,         IRREGULAR, NONE,
    /* 38 */ M,         M,         M,         M,         B,         Z,         IRREGULAR, NONE,
    /* 40 */ IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR,
    /* 48 */ IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR,
    /* 50 */ NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,
    /* 58 */ NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,
    /* 60 */ NONE,      NONE,      IRREGULAR, M,         IRREGULAR, IRREGULAR, IRREGULAR, IRREGULAR,
    /* 68 */ Z,         MZ,        B,         MB,        NONE,      NONE,      NONE,      NONE,
    /* 70 */ JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,
    /* 78 */ JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,     JCC_B,
    /* 80 */ MB,        MZ,        MB,        MB,        M,         M,         M,         M,
    /* 88 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 90 */ NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,
    /* 98 */ NONE,      NONE,      FCALL_P,   NONE,      NONE,      NONE,      NONE,      NONE,
    /* A0 */ A,         A,         A,         A,         NONE,      NONE,      NONE,      NONE,
    /* A8 */ B,         Z,         NONE,      NONE,      NONE,      NONE,      NONE,      NONE,
    /* B0 */ B,         B,         B,         B,         B,         B,         B,         B,
    /* B8 */ V,         V,         V,         V,         V,         V,         V,         V,
    /* C0 */ MB,        MB,        RET_W,     RET,       IRREGULAR, IRREGULAR, MB,        MZ,
    /* C8 */ WB,        NONE,      FRET_W,    FRET,      INT,       INT_B,     NONE,      FRET,
    /* D0 */ M,         M,         M,         M,         B,         IRREGULAR, NONE,      NONE,
    /* D8 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* E0 */ JCC_B,     JCC_B,     JCC_B,     JCC_B,     B,         B,         B,         B,
    /* E8 */ CALL_R,    JMP_R,     FJMP_P,    JMP_B,     NONE,      NONE,      NONE,      NONE,
    /* F0 */ IRREGULAR, INT,       IRREGULAR, IRREGULAR, NONE,      NONE,      IRREGULAR, IRREGULAR,
    /* F8 */ NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      M,         IRREGULAR,
];

static TWO_BYTE: [Form; 256] = [
    /* 00 */ M,         IRREGULAR, M,         M,         M,         FCALL,     NONE,      FRET,
    /* 08 */ NONE,      NONE,      M,         UD,        M,         M,         NONE,      MB,
    /* 10 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 18 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 20 */ B,         B,         IRREGULAR, B,         M,         M,         M,         M,
    /* 28 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 30 */ NONE,      NONE,      NONE,      NONE,      FCALL,     FRET,      M,         NONE,
    /* 38 */ IRREGULAR, M,         IRREGULAR, M,         M,         M,         M,         M,
    /* 40 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 48 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 50 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 58 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 60 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 68 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 70 */ MB,        MB,        MB,        MB,        M,         M,         M,         NONE,
    /* 78 */ IRREGULAR, M,         M,         M,         M,         M,         M,         M,
    /* 80 */ JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,
    /* 88 */ JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,     JCC_R,
    /* 90 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* 98 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* A0 */ NONE,      NONE,      NONE,      M,         MB,        M,         M,         M,
    /* A8 */ NONE,      NONE,      NONE,      M,         MB,        M,         IRREGULAR, M,
    /* B0 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* B8 */ M,         UD_M,      MB,        M,         M,         M,         M,         M,
    /* C0 */ M,         M,         MB,        M,         MB,        MB,        MB,        IRREGULAR,
    /* C8 */ NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,      NONE,
    /* D0 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* D8 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* E0 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* E8 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* F0 */ M,         M,         M,         M,         M,         M,         M,         M,
    /* F8 */ M,         M,         M,         M,         M,         M,         M,         UD_M,
];
