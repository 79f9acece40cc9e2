//! Bytes to packets.

use super::{Error, Ip, IpForm, ItemSize, Mwait, Packet, PowerEntry, PowerExit, Tnt, Trigger};
use crate::cpu::Errata;

/// Enough bytes for any packet.
pub(crate) type Window = [u8; 16];

/// The PSB, as two equal words.
pub(super) const PSB_WORD: u64 = 0x8202_8202_8202_8202;

const LONGEST_CYC: usize = 10;

/// Nearly all extended opcodes end in 2 or 3, so with their digits swapped they lie close together,
/// and a match on them takes a far smaller table.
const fn key(opcode: u8) -> u8 {
    opcode.rotate_left(4)
}

macro_rules! keys {
    ($($name:ident = $opcode:literal),*) => { $(const $name: u8 = key($opcode);)* };
}

keys! {
    PTW_4 = 0x12, PWRE = 0x22, PTW_8 = 0x32, EXSTOP = 0x62, PSB = 0x82, PTW_4_IP = 0x92,
    PWRX = 0xa2, PTW_8_IP = 0xb2, MWAIT = 0xc2, EXSTOP_IP = 0xe2,
    CBR = 0x03, CFE = 0x13, PSBEND = 0x23, BEP = 0x33, PIP = 0x43, EVD = 0x53, BBP = 0x63,
    TMA = 0x73, TRACE_STOP = 0x83, LONG_TNT = 0xa3, BEP_IP = 0xb3, MNT = 0xc3, OVF = 0xf3
}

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
    /// Whether a PEBS block is open, inside which some TNT headers mean BIP.
    in_block: bool,
    short_items: bool,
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

const fn item_size(short: bool) -> ItemSize {
    if short { ItemSize::Four } else { ItemSize::Eight }
}

#[inline(always)]
fn item(window: &Window, at: usize, size: ItemSize) -> u64 {
    low_bits(word(window, at), 8 * size as u32)
}

impl Parser {
    /// A parser for a processor with these errata, outside any PEBS block.
    pub const fn new(errata: Errata) -> Self {
        Self { errata, in_block: false, short_items: false }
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
            Packet::Bbp { size, .. } => {
                (self.in_block, self.short_items) = (true, size == ItemSize::Four)
            }
            _ if self.in_block && !packet.fits_in_block() => self.in_block = false,
            _ => {}
        }
        Ok((packet, size))
    }

    #[inline(always)]
    pub(crate) const fn in_block(&self) -> bool {
        self.in_block
    }

    pub(super) const fn leave_block(&mut self) {
        self.in_block = false;
    }

    /// The packet in `window` if it is a frequent one and no PEBS block is open.
    #[inline(always)]
    pub(crate) fn frequent(&self, window: &Window) -> Option<(Frequent, usize)> {
        let [header, second, third, ..] = *window;
        if header & 1 == 0 {
            if header > 2 {
                Some((Frequent::Tnt(Tnt::from_short(header)), 1))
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
        if self.in_block && header & 7 == 4 {
            let size = item_size(self.short_items);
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
        let (packet, size) = match key(opcode) {
            PSB if word(window, 0) == PSB_WORD && word(window, 8) == PSB_WORD => (Packet::Psb, 16),
            PSB => return (Err(Malformed::Payload), 16),
            PSBEND => (Packet::PsbEnd, 2),
            PIP => {
                (Packet::Pip { cr3: low_bits(payload, 48) >> 1 << 5, non_root: bit(third, 0) }, 8)
            }

            CBR => (Packet::Cbr(third), 4),
            TMA => return self.tma(payload),
            // A long TNT gets here only if it has no outcomes.
            LONG_TNT => return (Err(Malformed::Payload), 8),
            OVF => (Packet::Ovf, 2),
            TRACE_STOP => (Packet::TraceStop, 2),
            MNT if third == 0x88 => (Packet::Mnt(word(window, 3)), 11),
            MNT => return (Err(Malformed::Opcode), 3),
            PTW_4 | PTW_8 | PTW_4_IP | PTW_8_IP => {
                let size = item_size(!bit(opcode, 5));
                (Packet::Ptw { payload: item(window, 2, size), size, has_ip }, 2 + size as usize)
            }
            EXSTOP | EXSTOP_IP => (Packet::ExStop { has_ip }, 2),
            MWAIT => {
                let mwait = Mwait { hints: payload as u32, extensions: (payload >> 32) as u32 };
                (Packet::Mwait(mwait), 10)
            }
            PWRE => {
                let (state, sub_state) = (fourth >> 4, fourth & 0xf);
                (Packet::Pwre(PowerEntry { state, sub_state, by_hardware: bit(third, 7) }), 4)
            }
            PWRX => {
                let exit = PowerExit {
                    last_state: third >> 4,
                    deepest_state: third & 0xf,
                    by_interrupt: bit(fourth, 0),
                    by_store: bit(fourth, 2),
                    by_hardware: bit(fourth, 3),
                };
                (Packet::Pwrx(exit), 7)
            }
            BBP => {
                let size = item_size(bit(third, 7));
                (Packet::Bbp { kind: third & 0x1f, size }, 3)
            }
            BEP | BEP_IP => (Packet::Bep { has_ip }, 2),
            CFE => (Packet::Cfe { kind: third & 0x1f, vector: fourth, has_ip: bit(third, 7) }, 4),
            EVD => (Packet::Evd { kind: third & 0x3f, value: word(window, 3) }, 11),
            _ if opcode == 0xc8 => (Packet::Vmcs(low_bits(payload, 40) << 12), 7),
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
    let (mut cycles, mut size) = (u64::from(window[0] >> 3), 1);
    let mut rest = u128::from_le_bytes(*window);
    loop {
        rest >>= 8;
        cycles |= u64::from(rest as u8 >> 1).wrapping_shl(7 * size - 2);
        size += 1;
        if rest & 1 == 0 {
            return (cycles, size as usize);
        }
    }
}
