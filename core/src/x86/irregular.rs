//! The opcodes whose form the generated table cannot give: groups, VEX, EVEX and APX.

use super::Class;
use super::form::{Form, Immediate};
use super::tables;

/// An opcode map.
#[derive(Clone, Copy)]
pub(super) enum Map {
    OneByte,
    /// After `0F`, or after a REX2 that stands for it.
    TwoByte,
    /// The map that VEX or EVEX names. `0F 38` leads to map 2 and `0F 3A` to map 3.
    Numbered(u8),
}

impl Map {
    /// The form of `opcode` if `modrm` follows it. `selector` is the prefix that extends an opcode:
    /// the last `F2` or `F3`, or else `66`, or else zero.
    #[inline]
    pub fn form(self, opcode: u8, modrm: u8, selector: u8) -> Form {
        let listed = tables::form(!matches!(self, Self::OneByte), opcode);
        match self {
            // Only REX2 leads here with A1. JMPABS holds its target, but the trace gives a TIP.
            Self::OneByte if opcode == 0xa1 => Form::bare(Immediate::Address, Class::IndirectJump),
            Self::OneByte if listed.is_irregular() => one_byte(opcode, modrm),
            Self::TwoByte if listed.is_irregular() => two_byte(opcode, modrm, selector),
            Self::OneByte | Self::TwoByte => listed,
            Self::Numbered(1) if !listed.is_irregular() => listed.without_class(),
            Self::Numbered(map) => Form::modrm(numbered(map, opcode, modrm), Class::Other),
        }
    }
}

/// The `reg` field of a ModRM byte, which extends the opcode in a group.
#[inline]
const fn reg(modrm: u8) -> u8 {
    modrm >> 3 & 7
}

#[inline]
fn one_byte(opcode: u8, modrm: u8) -> Form {
    let plain = |immediate| Form::modrm(immediate, Class::Other);
    let branch = |class| Form::modrm(Immediate::None, class);
    match (opcode, reg(modrm)) {
        // INC, DEC and AAD, whose bytes are REX and REX2 in 64-bit code.
        (0x40..=0x4f, _) => Form::bare(Immediate::None, Class::Other),
        (0xd5, _) => Form::bare(Immediate::Byte, Class::Other),
        // TEST is alone in its group in having an immediate.
        (0xf6, 0 | 1) => plain(Immediate::Byte),
        (0xf7, 0 | 1) => plain(Immediate::Operand),
        (0xff, 2) => branch(Class::IndirectCall),
        (0xff, 3) => branch(Class::FarCall),
        (0xff, 4) => branch(Class::IndirectJump),
        (0xff, 5) => branch(Class::FarJump),
        _ => plain(Immediate::None),
    }
}

#[inline]
fn two_byte(opcode: u8, modrm: u8, selector: u8) -> Form {
    let class = match (opcode, reg(modrm)) {
        (0x01, _) => match (modrm, selector) {
            // VMCALL
            (0xc1, _) => Class::FarCall,
            // VMLAUNCH and VMRESUME
            (0xc2 | 0xc3, _) => Class::VmEntry,
            // ERETS, ERETU and UIRET
            (0xca, 0xf2 | 0xf3) | (0xec, 0xf3) => Class::FarReturn,
            _ => Class::Other,
        },
        (0x22, 3) => return Form::bare(Immediate::Byte, Class::MovCr3),
        (0x22, _) => return Form::bare(Immediate::Byte, Class::Other),
        // EXTRQ and INSERTQ share the opcode of VMREAD.
        (0x78, _) if selector != 0 => return Form::modrm(Immediate::Word, Class::Other),
        (0xae, 4) if selector == 0xf3 => Class::Ptwrite,
        (0xc7, 6) if selector == 0 && modrm < 0xc0 => Class::Vmptrld,
        _ => Class::Other,
    };
    Form::modrm(Immediate::None, class)
}

/// The immediate of an opcode in a numbered map.
#[inline]
fn numbered(map: u8, opcode: u8, modrm: u8) -> Immediate {
    match (map, opcode, reg(modrm)) {
        (3, ..) => Immediate::Byte,
        // APX's promoted integer instructions: SHLD, SHRD, IMUL, arithmetic, shifts and CTEST.
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1, _) | (4, 0xf6, 0 | 1) => {
            Immediate::Byte
        }
        (4, 0x69 | 0x81, _) | (4, 0xf7, 0 | 1) => Immediate::Operand,
        // RDMSR, WRMSRNS, URDMSR and UWRMSR with the register's number in the instruction.
        (7, ..) => Immediate::Dword,
        _ => Immediate::None,
    }
}
