//! Packets to bytes.

use core::fmt;

use super::opcode::{self, PSB_WORD};
use super::{Ip, ItemSize, Packet, Tnt};

/// Why a packet has no encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum EncodeError {
    /// A value has bits for which its field has no room.
    TooWide,
    /// A CR3 or VMCS address has low bits that the packet does not carry.
    Misaligned,
    /// A short TNT has no outcomes. Its byte would introduce an extended opcode.
    EmptyTnt,
}

impl fmt::Display for EncodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooWide => "a value is too wide for its field of the packet",
            Self::Misaligned => "an address has low bits that the packet does not carry",
            Self::EmptyTnt => "a short TNT packet needs at least one outcome",
        })
    }
}

impl core::error::Error for EncodeError {}

impl Packet {
    /// Writes the packet to the start of `out`, zeroes the rest, and returns the packet's size.
    ///
    /// ```
    /// use ptrail::packet::Packet;
    ///
    /// let mut bytes = [0; 16];
    /// assert_eq!(Packet::Mtc(0x47).encode(&mut bytes), Ok(2));
    /// assert_eq!(bytes[..2], [0x59, 0x47]);
    /// ```
    #[inline(always)] // Most callers name the variant, which leaves one arm of the match.
    pub fn encode(&self, out: &mut [u8; 16]) -> Result<usize, EncodeError> {
        let bits = match *self {
            Self::Pad => header(opcode::PAD),
            Self::Tnt(tnt) if tnt.is_empty() => return Err(EncodeError::EmptyTnt),
            Self::Tnt(tnt) => Bits::NONE.zeros(1).field(tnt.payload(), Tnt::SHORT_CAPACITY + 1)?,
            Self::LongTnt(tnt) => {
                extended(opcode::LONG_TNT).field(tnt.payload(), Tnt::LONG_CAPACITY + 1)?
            }
            Self::Tip(ip) => with_ip(opcode::TIP, ip),
            Self::TipPge(ip) => with_ip(opcode::TIP_PGE, ip),
            Self::TipPgd(ip) => with_ip(opcode::TIP_PGD, ip),
            Self::Fup(ip) => with_ip(opcode::FUP, ip),
            Self::ModeExec { long, default_32, interrupts } => {
                header(opcode::MODE).flag(long).flag(default_32).flag(interrupts).zeros(5)
            }
            Self::ModeTsx { inside, aborted } => {
                header(opcode::MODE).flag(inside).flag(aborted).zeros(3).put(1, 3)
            }
            Self::Pip { cr3, non_root } => extended(opcode::PIP).flag(non_root).address(cr3, 5)?,
            Self::Vmcs(address) => extended(opcode::VMCS).address(address, 12)?,
            Self::Tsc(tsc) => header(opcode::TSC).field(tsc, 56)?,
            Self::Tma { crystal, fast_counter } => extended(opcode::TMA)
                .put(crystal.into(), 16)
                .zeros(8)
                .field(fast_counter, 9)?
                .zeros(7),
            // Every reserved bit is set, and the stray byte follows.
            Self::CorruptTma => extended(opcode::TMA).zeros(16).put(0xfe_00ff, 24).zeros(8),
            Self::Mtc(crystal) => header(opcode::MTC).byte(crystal),
            Self::Cyc(cycles) => cyc(cycles),
            Self::Cbr(ratio) => extended(opcode::CBR).byte(ratio).zeros(8),
            Self::Psb => Bits::NONE.put(PSB_WORD, 64).put(PSB_WORD, 64),
            Self::PsbEnd => extended(opcode::PSBEND),
            Self::Ovf => extended(opcode::OVF),
            Self::TraceStop => extended(opcode::TRACE_STOP),
            Self::Mnt(payload) => extended(opcode::MNT).byte(opcode::MNT_LEAF).put(payload, 64),
            Self::Ptw { payload, size, has_ip } => {
                let opcode = if size == ItemSize::Eight { opcode::PTW_8 } else { opcode::PTW_4 };
                announcing(opcode, has_ip).item(payload, size)?
            }
            Self::ExStop { has_ip } => announcing(opcode::EXSTOP, has_ip),
            Self::Mwait(mwait) => {
                extended(opcode::MWAIT).put(mwait.hints.into(), 32).put(mwait.extensions.into(), 32)
            }
            Self::Pwre(entry) => extended(opcode::PWRE)
                .zeros(7)
                .flag(entry.by_hardware)
                .field(entry.sub_state, 4)?
                .field(entry.state, 4)?,
            Self::Pwrx(exit) => extended(opcode::PWRX)
                .field(exit.deepest_state, 4)?
                .field(exit.last_state, 4)?
                .flag(exit.by_interrupt)
                .zeros(1)
                .flag(exit.by_store)
                .flag(exit.by_hardware)
                .zeros(28),
            Self::Bbp { kind, size } => {
                extended(opcode::BBP).field(kind, 5)?.zeros(2).flag(size == ItemSize::Four)
            }
            Self::Bip { id, value, size } => {
                Bits::NONE.put(opcode::BIP.into(), 3).field(id, 5)?.item(value, size)?
            }
            Self::Bep { has_ip } => announcing(opcode::BEP, has_ip),
            Self::Cfe { kind, vector, has_ip } => {
                extended(opcode::CFE).field(kind, 5)?.zeros(2).flag(has_ip).byte(vector)
            }
            Self::Evd { kind, value } => {
                extended(opcode::EVD).field(kind, 6)?.zeros(2).put(value, 64)
            }
            Self::Trig { trigger, has_ip } => {
                let count = trigger.instructions;
                let flags =
                    header(opcode::TRIG).zeros(5).flag(trigger.multiple).flag(count.is_some());
                let fixed = flags.flag(has_ip).byte(trigger.bits);
                count.map_or(fixed, |count| fixed.put(count.into(), 16))
            }
        };
        *out = bits.value.to_le_bytes();
        Ok(bits.width as usize / 8)
    }
}

/// A packet under construction. Fields are added from the lowest bit of the first byte upwards.
#[derive(Clone, Copy)]
struct Bits {
    value: u128,
    width: u32,
}

impl Bits {
    const NONE: Self = Self { value: 0, width: 0 };

    /// Adds a value that is known to fit.
    #[inline]
    fn put(self, value: u64, width: u32) -> Self {
        let value = self.value | u128::from(value).wrapping_shl(self.width);
        Self { value, width: self.width.wrapping_add(width) }
    }

    #[inline]
    fn field(self, value: impl Into<u64>, width: u32) -> Result<Self, EncodeError> {
        let value = value.into();
        let fits = value.checked_shr(width).unwrap_or(0) == 0;
        if fits { Ok(self.put(value, width)) } else { Err(EncodeError::TooWide) }
    }

    #[inline]
    fn zeros(self, width: u32) -> Self {
        self.put(0, width)
    }

    #[inline]
    fn flag(self, set: bool) -> Self {
        self.put(set.into(), 1)
    }

    #[inline]
    fn byte(self, byte: u8) -> Self {
        self.put(byte.into(), 8)
    }

    #[inline]
    fn item(self, value: u64, size: ItemSize) -> Result<Self, EncodeError> {
        self.field(value, 8 * size as u32)
    }

    /// Adds a physical address, from bit `lowest` up to bit 51.
    #[inline]
    fn address(self, address: u64, lowest: u32) -> Result<Self, EncodeError> {
        if address.trailing_zeros() < lowest {
            return Err(EncodeError::Misaligned);
        }
        self.field(address >> lowest, 52 - lowest)
    }
}

#[inline]
fn header(opcode: u8) -> Bits {
    Bits::NONE.byte(opcode)
}

#[inline]
fn extended(opcode: u8) -> Bits {
    header(opcode::EXTENDED).byte(opcode)
}

/// An extended opcode whose top bit says that a FUP follows.
#[inline]
fn announcing(opcode: u8, has_ip: bool) -> Bits {
    extended(if has_ip { opcode | opcode::HAS_IP } else { opcode })
}

#[inline]
fn with_ip(opcode: u8, ip: Ip) -> Bits {
    header(opcode | (ip.form() as u8) << 5).put(ip.payload(), 8 * ip.form().size() as u32)
}

#[inline]
fn cyc(cycles: u64) -> Bits {
    let mut rest = cycles >> 5;
    let mut bits = Bits::NONE.put(opcode::CYC.into(), 2).flag(rest != 0).put(cycles & 0x1f, 5);
    while rest != 0 {
        bits = bits.flag(rest >> 7 != 0).put(rest & 0x7f, 7);
        rest >>= 7;
    }
    bits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::{IpForm, PowerEntry, PowerExit, Trigger};

    #[test]
    fn packets_have_the_layout_of_the_manual() {
        let entry = PowerEntry { state: 2, sub_state: 1, by_hardware: true };
        let exit = PowerExit {
            last_state: 1,
            deepest_state: 5,
            by_interrupt: true,
            by_store: false,
            by_hardware: true,
        };
        let trigger = Trigger { bits: 3, instructions: Some(0x102), multiple: false };
        let cases: &[(Packet, &[u8])] = &[
            (Packet::Tnt(Tnt::from_payload(0b10_1101)), &[0x5a]),
            (Packet::LongTnt(Tnt::from_payload(0b110)), &[2, 0xa3, 6, 0, 0, 0, 0, 0]),
            (Packet::Fup(Ip::new(IpForm::Extended48, 0x400511)), &[0x7d, 0x11, 5, 0x40, 0, 0, 0]),
            (Packet::TipPge(Ip::new(IpForm::Low16, 0x407630)), &[0x31, 0x30, 0x76]),
            (Packet::TipPgd(Ip::SUPPRESSED), &[0x01]),
            (Packet::ModeTsx { inside: false, aborted: true }, &[0x99, 0x22]),
            (Packet::Pip { cr3: 0x1000, non_root: true }, &[2, 0x43, 1, 1, 0, 0, 0, 0]),
            (Packet::Vmcs(0x12000), &[2, 0xc8, 0x12, 0, 0, 0, 0]),
            (Packet::Tma { crystal: 0x1235, fast_counter: 0x114 }, b"\x02\x73\x35\x12\0\x14\x01"),
            (Packet::Cyc(3), &[0x1b]),
            (Packet::Cyc(4095), &[0xff, 0xfe]),
            (Packet::Ptw { payload: 7, size: ItemSize::Four, has_ip: true }, b"\x02\x92\x07\0\0\0"),
            (Packet::Pwre(entry), &[2, 0x22, 0x80, 0x21]),
            (Packet::Pwrx(exit), &[2, 0xa2, 0x15, 9, 0, 0, 0]),
            (Packet::Bbp { kind: 4, size: ItemSize::Four }, &[2, 0x63, 0x84]),
            (Packet::Bip { id: 1, value: 9, size: ItemSize::Four }, &[0x0c, 9, 0, 0, 0]),
            (Packet::Cfe { kind: 1, vector: 14, has_ip: true }, &[2, 0x13, 0x81, 14]),
            (Packet::Trig { trigger, has_ip: false }, &[0xd9, 0x40, 3, 2, 1]),
        ];
        for (packet, expected) in cases {
            let mut bytes = [0; 16];
            let size = packet.encode(&mut bytes).unwrap();
            assert_eq!(&bytes[..size], *expected, "{packet:?}");
        }
    }

    #[test]
    fn values_that_do_not_fit_are_refused() {
        use EncodeError::*;
        for (packet, error) in [
            (Packet::Tnt(Tnt::EMPTY), EmptyTnt),
            (Packet::Tnt(Tnt::from_payload(1 << 7)), TooWide),
            (Packet::LongTnt(Tnt::from_payload(1 << 48)), TooWide),
            (Packet::Tsc(1 << 56), TooWide),
            (Packet::Tma { crystal: 0, fast_counter: 512 }, TooWide),
            (Packet::Pip { cr3: 1 << 52, non_root: false }, TooWide),
            (Packet::Pip { cr3: 0x1001, non_root: false }, Misaligned),
            (Packet::Vmcs(0x800), Misaligned),
            (Packet::Ptw { payload: 1 << 32, size: ItemSize::Four, has_ip: false }, TooWide),
            (Packet::Evd { kind: 64, value: 0 }, TooWide),
        ] {
            assert_eq!(packet.encode(&mut [0; 16]), Err(error), "{packet:?}");
        }
    }
}
