//! The bytes that packets begin with, for the parser and the encoder.

pub const PAD: u8 = 0x00;
pub const TSC: u8 = 0x19;
pub const MTC: u8 = 0x59;
pub const MODE: u8 = 0x99;
pub const TRIG: u8 = 0xd9;

// The low five bits of the headers of the packets that carry an address.
pub const TIP_PGD: u8 = 0x01;
pub const TIP: u8 = 0x0d;
pub const TIP_PGE: u8 = 0x11;
pub const FUP: u8 = 0x1d;

/// The low three bits of a BIP's header.
pub const BIP: u8 = 0x04;

/// The low two bits of a CYC's header.
pub const CYC: u8 = 0x03;

/// The header that each of the following comes after.
pub const EXTENDED: u8 = 0x02;

pub const CBR: u8 = 0x03;
pub const PTW_4: u8 = 0x12;
pub const CFE: u8 = 0x13;
pub const PWRE: u8 = 0x22;
pub const PSBEND: u8 = 0x23;
pub const PTW_8: u8 = 0x32;
pub const BEP: u8 = 0x33;
pub const PIP: u8 = 0x43;
pub const EVD: u8 = 0x53;
pub const EXSTOP: u8 = 0x62;
pub const BBP: u8 = 0x63;
pub const TMA: u8 = 0x73;
pub const PSB: u8 = 0x82;
pub const TRACE_STOP: u8 = 0x83;
pub const PWRX: u8 = 0xa2;
pub const LONG_TNT: u8 = 0xa3;
pub const MWAIT: u8 = 0xc2;
pub const MNT: u8 = 0xc3;
pub const VMCS: u8 = 0xc8;
pub const OVF: u8 = 0xf3;

/// The bit of a PTW's, an EXSTOP's or a BEP's opcode which says that a FUP follows.
pub const HAS_IP: u8 = 0x80;

/// The third byte of an MNT.
pub const MNT_LEAF: u8 = 0x88;

/// Each half of a PSB.
pub const PSB_WORD: u64 = u16::from_le_bytes([EXTENDED, PSB]) as u64 * 0x0001_0001_0001_0001;

/// Nearly all extended opcodes end in 2 or 3, so with their digits swapped they lie close together,
/// and a match on them takes a far smaller table.
pub mod key {
    pub const fn of(opcode: u8) -> u8 {
        opcode.rotate_left(4)
    }

    macro_rules! keys {
        ($($name:ident)*) => { $(pub const $name: u8 = of(super::$name);)* };
    }

    keys!(CBR PTW_4 CFE PWRE PSBEND PTW_8 BEP PIP EVD EXSTOP BBP TMA PSB TRACE_STOP PWRX LONG_TNT);
    keys!(MWAIT MNT OVF);

    pub const PTW_4_IP: u8 = of(super::PTW_4 | super::HAS_IP);
    pub const PTW_8_IP: u8 = of(super::PTW_8 | super::HAS_IP);
    pub const EXSTOP_IP: u8 = of(super::EXSTOP | super::HAS_IP);
    pub const BEP_IP: u8 = of(super::BEP | super::HAS_IP);
}
