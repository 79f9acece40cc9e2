//! Bytes to packets.

use super::{Error, Ip, IpForm, ItemSize, Mwait, Packet, PowerEntry, PowerExit, Tnt, Trigger};
use crate::cpu::Errata;

/// Enough bytes for any packet.
pub(crate) type Window = [u8; 16];

/// The PSB, as two equal words.
pub(super) const PSB_WORD: u64 = 0x8202_8202_8202_8202;

const LONGEST_CYC: usize = 10;

/// The packets that make up nearly all of a trace. The flow engine takes them straight from
/// [`Parser::frequent`], which is inlined into its loop.
#[derive(Clone, Copy)]
pub(crate) enum Frequent {
    Pad,
    Tnt(Tnt),
    Tip(Ip),
    Cyc(u64),
    Mtc(u8),
}

/// What can be wrong with the bytes of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Malformed {
    Opcode,
    Payload,
    Truncated,
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        match malformed {
            Malformed::Opcode => Self::UnknownOpcode,
            Malformed::Payload => Self::BadPayload,
            Malformed::Truncated => Self::Truncated,
        }
    }
}

/// Reads packets from bytes that the caller has lined up.
///
/// ```
/// use ptrail::cpu::Errata;
/// use ptrail::packet::{Packet, Parser};
///
/// assert_eq!(Parser::new(Errata::empty()).parse(&[0x59, 7]), Ok((Packet::Mtc(7), 2)));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Parser {
    errata: Errata,
    /// The item size of the open PEBS block, inside which some TNT headers mean BIP.
    block: Option<ItemSize>,
}

/// Eight bytes from `at`, which is at most 8.
#[inline(always)]
fn word(window: &Window, at: usize) -> u64 {
    let bytes = window.get(at..).and_then(<[u8]>::first_chunk);
    bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

/// How many PAD packets `bytes` begin with, counting up to 16.
#[inline(always)]
pub(crate) fn leading_pads<const N: usize>(bytes: &[u8; N]) -> usize {
    bytes.first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes).trailing_zeros() as usize / 8)
}

const fn low_bits(value: u64, count: u32) -> u64 {
    value & u64::MAX >> (64 - count)
}

const fn bit(byte: u8, index: u32) -> bool {
    byte >> index & 1 != 0
}

#[inline(always)]
fn ip(window: &Window) -> Option<(Ip, usize)> {
    let form = IpForm::from_header(window[0])?;
    Some((Ip::new(form, word(window, 1)), 1 + form.size()))
}

#[inline(always)]
fn item(window: &Window, at: usize, size: ItemSize) -> u64 {
    low_bits(word(window, at), 8 * size as u32)
}

impl Parser {
    /// A parser for a processor with these errata, outside any PEBS block.
    pub const fn new(errata: Errata) -> Self {
        Self { errata, block: None }
    }

    /// The packet at the start of `bytes`, and its size.
    pub fn parse(&mut self, bytes: &[u8]) -> Result<(Packet, usize), Error> {
        let mut window = [0; 16];
        let available = crate::copy_prefix(&mut window, bytes);
        Ok(self.parse_window(&window, available)?)
    }

    /// The packet in `window`, of which only the `available` bytes are real and the rest are zero.
    #[inline(always)]
    pub(super) fn parse_window(
        &mut self,
        window: &Window,
        available: usize,
    ) -> Result<(Packet, usize), Malformed> {
        let (packet, size) = self.any(window);
        // Whether SKD007 struck shows only in the byte after the would-be CYC.
        if size > available || available == 2 && self.is_cut_cyc([window[0], window[1], 0xf3]) {
            return Err(Malformed::Truncated);
        }
        let packet = packet?;
        match packet {
            Packet::Bbp { size, .. } => self.block = Some(size),
            _ if self.block.is_some() && !packet.fits_in_block() => self.block = None,
            _ => {}
        }
        Ok((packet, size))
    }

    #[inline(always)]
    pub(crate) const fn in_block(&self) -> bool {
        self.block.is_some()
    }

    pub(super) const fn leave_block(&mut self) {
        self.block = None;
    }

    /// The packet in `window` if it is a frequent one and no PEBS block is open.
    #[inline(always)]
    pub(crate) fn frequent(&self, window: &Window) -> Option<(Frequent, usize)> {
        let [header, second, third, ..] = *window;
        if header & 1 == 0 {
            if header > 2 {
                Some((Frequent::Tnt(Tnt::from_payload(u64::from(header >> 1))), 1))
            } else if header == 0 {
                Some((Frequent::Pad, 1))
            } else {
                let tnt = Tnt::from_payload(word(window, 0) >> 16);
                (second == 0xa3 && !tnt.is_empty()).then_some((Frequent::Tnt(tnt), 8))
            }
        } else if header & 2 != 0 {
            // One and two bytes are about equally common, so the length takes no branch.
            let more = header >> 2 & 1;
            if more & second != 0 || self.is_cut_cyc([header, second, third]) {
                return None;
            }
            let high = u64::from(second >> 1) * u64::from(more);
            Some((Frequent::Cyc(high << 5 | u64::from(header >> 3)), 1 + usize::from(more)))
        } else if header & 0x1f == 0x0d {
            ip(window).map(|(ip, size)| (Frequent::Tip(ip), size))
        } else {
            (header == 0x59).then_some((Frequent::Mtc(second), 2))
        }
    }

    /// SKD007: an OVF has overwritten all but the first byte of a CYC.
    #[inline(always)]
    fn is_cut_cyc(&self, [header, second, third]: [u8; 3]) -> bool {
        u32::from_le_bytes([header & 7, second, third, 0]) == 0xf3_02_07
            && self.errata.contains(Errata::SKD007)
    }

    /// The packet in `window` and its size, or an error and the bytes it took to find that out.
    #[inline(always)]
    fn any(&self, window: &Window) -> (Result<Packet, Malformed>, usize) {
        let [header, second, third, ..] = *window;
        if let Some(size) = self.block.filter(|_| header & 7 == 4) {
            let packet = Packet::Bip { id: header >> 3, value: item(window, 1, size), size };
            return (Ok(packet), 1 + size as usize);
        }
        if let Some((frequent, size)) = self.frequent(window) {
            let packet = match frequent {
                Frequent::Pad => Packet::Pad,
                Frequent::Tnt(tnt) if size == 1 => Packet::Tnt(tnt),
                Frequent::Tnt(tnt) => Packet::LongTnt(tnt),
                Frequent::Tip(ip) => Packet::Tip(ip),
                Frequent::Cyc(cycles) => Packet::Cyc(cycles),
                Frequent::Mtc(crystal) => Packet::Mtc(crystal),
            };
            return (Ok(packet), size);
        }
        if let kind @ (0x01 | 0x0d | 0x11 | 0x1d) = header & 0x1f {
            return match ip(window) {
                Some((ip, size)) if kind == 0x01 => (Ok(Packet::TipPgd(ip)), size),
                Some((ip, size)) if kind == 0x11 => (Ok(Packet::TipPge(ip)), size),
                Some((ip, size)) => (Ok(Packet::Fup(ip)), size),
                None => (Err(Malformed::Payload), 1),
            };
        }
        match header {
            0x02 => self.extended(window),
            0x19 => (Ok(Packet::Tsc(word(window, 0) >> 8)), 8),
            0x99 => (mode(second), 2),
            0xd9 => {
                let instructions = bit(second, 6).then_some(word(window, 3) as u16);
                let trigger = Trigger { bits: third, instructions, multiple: bit(second, 5) };
                let size = if instructions.is_some() { 5 } else { 3 };
                (Ok(Packet::Trig { trigger, has_ip: bit(second, 7) }), size)
            }
            _ if self.is_cut_cyc([header, second, third]) => (Ok(Packet::Ovf), 3),
            _ if header & 3 == 3 => match long_cyc(window) {
                (cycles, size @ ..=LONGEST_CYC) => (Ok(Packet::Cyc(cycles)), size),
                _ => (Err(Malformed::Payload), LONGEST_CYC),
            },
            _ => (Err(Malformed::Opcode), 1),
        }
    }

    #[inline(always)]
    fn extended(&self, window: &Window) -> (Result<Packet, Malformed>, usize) {
        let [_, opcode, third, fourth, ..] = *window;
        let payload = word(window, 2);
        let has_ip = bit(opcode, 7);
        let (packet, size) = match opcode {
            0x82 if word(window, 0) == PSB_WORD && word(window, 8) == PSB_WORD => (Packet::Psb, 16),
            0x82 => return (Err(Malformed::Payload), 16),
            0x23 => (Packet::PsbEnd, 2),
            0x43 => {
                (Packet::Pip { cr3: low_bits(payload, 48) >> 1 << 5, non_root: bit(third, 0) }, 8)
            }
            0xc8 => (Packet::Vmcs(low_bits(payload, 40) << 12), 7),
            0x03 => (Packet::Cbr(third), 4),
            0x73 => return self.tma(payload),
            // A long TNT gets here only if it has no outcomes.
            0xa3 => return (Err(Malformed::Payload), 8),
            0xf3 => (Packet::Ovf, 2),
            0x83 => (Packet::TraceStop, 2),
            0xc3 if third == 0x88 => (Packet::Mnt(word(window, 3)), 11),
            0xc3 => return (Err(Malformed::Opcode), 3),
            0x12 | 0x32 | 0x92 | 0xb2 => {
                let size = if bit(opcode, 5) { ItemSize::Eight } else { ItemSize::Four };
                (Packet::Ptw { payload: item(window, 2, size), size, has_ip }, 2 + size as usize)
            }
            0x52 | 0x72 | 0xd2 | 0xf2 => return (Err(Malformed::Payload), 2),
            0x62 | 0xe2 => (Packet::ExStop { has_ip }, 2),
            0xc2 => {
                let mwait = Mwait { hints: payload as u32, extensions: (payload >> 32) as u32 };
                (Packet::Mwait(mwait), 10)
            }
            0x22 => {
                let (state, sub_state) = (fourth >> 4, fourth & 0xf);
                (Packet::Pwre(PowerEntry { state, sub_state, by_hardware: bit(third, 7) }), 4)
            }
            0xa2 => {
                let exit = PowerExit {
                    last_state: third >> 4,
                    deepest_state: third & 0xf,
                    by_interrupt: bit(fourth, 0),
                    by_store: bit(fourth, 2),
                    by_hardware: bit(fourth, 3),
                };
                (Packet::Pwrx(exit), 7)
            }
            0x63 => {
                let size = if bit(third, 7) { ItemSize::Four } else { ItemSize::Eight };
                (Packet::Bbp { kind: third & 0x1f, size }, 3)
            }
            0x33 | 0xb3 => (Packet::Bep { has_ip }, 2),
            0x13 => (Packet::Cfe { kind: third & 0x1f, vector: fourth, has_ip: bit(third, 7) }, 4),
            0x53 => (Packet::Evd { kind: third & 0x3f, value: word(window, 3) }, 11),
            _ => return (Err(Malformed::Opcode), 2),
        };
        (Ok(packet), size)
    }

    #[inline(always)]
    fn tma(&self, payload: u64) -> (Result<Packet, Malformed>, usize) {
        const RESERVED: u64 = 0xfe_00_ff_00_00;
        if payload & RESERVED == 0 {
            let fast_counter = (payload >> 24) as u16;
            (Ok(Packet::Tma { crystal: payload as u16, fast_counter }), 7)
        } else if self.errata.contains(Errata::SKZ84) {
            (Ok(Packet::CorruptTma), 8)
        } else {
            (Err(Malformed::Payload), 7)
        }
    }
}

#[inline(always)]
fn mode(payload: u8) -> Result<Packet, Malformed> {
    let [first, second, third] = [0, 1, 2].map(|index| bit(payload, index));
    match payload >> 5 {
        0 => Ok(Packet::ModeExec { long: first, default_32: second, interrupts: third }),
        1 => Ok(Packet::ModeTsx { inside: first, aborted: second }),
        _ => Err(Malformed::Payload),
    }
}

/// The cycles and the size, which is over [`LONGEST_CYC`] if the packet does not end in time.
#[inline(never)]
fn long_cyc(window: &Window) -> (u64, usize) {
    let mut cycles = u64::from(window[0] >> 3);
    let mut size = 1;
    while let Some(byte) = window.get(size).filter(|_| size < LONGEST_CYC) {
        cycles |= u64::from(byte >> 1) << (7 * size - 2);
        if !bit(*byte, 0) {
            break;
        }
        size += 1;
    }
    (cycles, size + 1)
}
