//! Bytes to packets.

use super::opcode::{self, FUP, PSB_WORD, TIP, TIP_PGD, TIP_PGE, key};
use super::{Error, Ip, IpForm, ItemSize, Mwait, Packet, PowerEntry, PowerExit, Tnt, Trigger};
use crate::cpu::Errata;

/// Enough bytes for any packet.
pub(crate) type Window = [u8; 16];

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

impl Frequent {
    #[inline(always)]
    const fn packet(self, size: usize) -> Packet {
        match self {
            Self::Pad => Packet::Pad,
            Self::Tnt(tnt) if size == 1 => Packet::Tnt(tnt),
            Self::Tnt(tnt) => Packet::LongTnt(tnt),
            Self::Tip(ip) => Packet::Tip(ip),
            Self::Cyc(cycles) => Packet::Cyc(cycles),
            Self::Mtc(crystal) => Packet::Mtc(crystal),
        }
    }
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parser {
    pub(super) errata: Errata,
    /// Whether a PEBS block is open, inside which some TNT headers mean BIP.
    in_block: bool,
    short_items: bool,
}

/// Eight bytes from `at`, which is at most 8.
#[inline(always)]
const fn word(window: &Window, at: usize) -> u64 {
    match window.split_at_checked(at) {
        Some((_, rest)) if let Some(bytes) = rest.first_chunk() => u64::from_le_bytes(*bytes),
        _ => 0,
    }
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
const fn ip(window: &Window) -> Option<(Ip, usize)> {
    let Some(form) = IpForm::from_header(window[0]) else { return None };
    Some((Ip::new(form, word(window, 1)), 1 + form.size()))
}

/// It must have an outcome.
#[inline(always)]
const fn long_tnt(window: &Window) -> Option<Tnt> {
    let payload = word(window, 0) >> 16;
    if payload > 1 { Some(Tnt::from_payload(payload)) } else { None }
}

/// The payload and the size of the packet in `window`, if it is of this `kind`.
#[inline(always)]
pub(crate) const fn ip_of(kind: u8, window: &Window) -> Option<(Ip, usize)> {
    if window[0] & 0x1f == kind { ip(window) } else { None }
}

/// The size of a packet, or what is wrong with it and the bytes that it took to find that out.
type Parsed = (usize, Option<Malformed>);

/// Each kind of packet is stored where it is found. Returned by value, they would all be packed into
/// the same registers and unpacked again, which takes longer than the parsing.
#[inline(always)]
const fn found(place: &mut Packet, packet: Packet, size: usize) -> Parsed {
    *place = packet;
    (size, None)
}

const fn bad_payload(size: usize) -> Parsed {
    (size, Some(Malformed::Payload))
}

const fn item_size(short: bool) -> ItemSize {
    if short { ItemSize::Four } else { ItemSize::Eight }
}

#[inline(always)]
const fn item(window: &Window, at: usize, size: ItemSize) -> u64 {
    low_bits(word(window, at), 8 * size as u32)
}

impl Parser {
    /// A parser for a processor with these errata, outside any PEBS block.
    pub const fn new(errata: Errata) -> Self {
        Self { errata, in_block: false, short_items: false }
    }

    /// The packet at the start of `bytes`, and its size.
    #[inline]
    pub fn parse(&mut self, bytes: &[u8]) -> Result<(Packet, usize), Error> {
        let (mut padded, mut packet) = ([0; 16], Packet::Pad);
        let window = match bytes.first_chunk() {
            Some(window) if let Some(parsed) = self.frequent_packet(window) => return Ok(parsed),
            Some(window) => window,
            None => {
                crate::copy_prefix(&mut padded, bytes);
                &padded
            }
        };
        let size = self.parse_window(window, bytes.len(), &mut packet)?;
        Ok((packet, size))
    }

    /// Stores the packet in `window` and gives its size. Only the `available` bytes are real, and
    /// any others are zero.
    #[inline(always)]
    pub(super) fn parse_window(
        &mut self,
        window: &Window,
        available: usize,
        packet: &mut Packet,
    ) -> Result<usize, Malformed> {
        let (size, malformed) = self.any(window, packet);
        // Whether SKD007 struck shows only in the byte after the would-be CYC.
        if size > available
            || available == 2 && self.is_cut_cyc([window[0], window[1], opcode::OVF])
        {
            return Err(Malformed::Truncated);
        }
        if let Some(malformed) = malformed {
            return Err(malformed);
        }
        match *packet {
            Packet::Bbp { size, .. } => {
                (self.in_block, self.short_items) = (true, size == ItemSize::Four)
            }
            _ if self.in_block && !packet.fits_in_block() => self.in_block = false,
            _ => {}
        }
        Ok(size)
    }

    /// The packet in `window` and its size, if it is a frequent one outside any PEBS block.
    #[inline(always)]
    pub(super) fn frequent_packet(&self, window: &Window) -> Option<(Packet, usize)> {
        let (frequent, size) = self.frequent(window).filter(|_| !self.in_block)?;
        Some((frequent.packet(size), size))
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
    pub(crate) const fn frequent(&self, window: &Window) -> Option<(Frequent, usize)> {
        let [header, second, third, ..] = *window;
        if header & 1 == 0 {
            if header > 2 {
                Some((Frequent::Tnt(Tnt::from_short(header)), 1))
            } else if header == opcode::PAD {
                Some((Frequent::Pad, 1))
            } else if key::of(second) == key::LONG_TNT
                && let Some(tnt) = long_tnt(window)
            {
                Some((Frequent::Tnt(tnt), 8))
            } else {
                None
            }
        } else if header & 2 != 0 {
            // One and two bytes are about equally common, so the length takes no branch.
            let more = header >> 2 & 1;
            if more & second != 0 || self.is_cut_cyc([header, second, third]) {
                return None;
            }
            let high = (second >> 1) as u64 * more as u64;
            Some((Frequent::Cyc(high << 5 | (header >> 3) as u64), 1 + more as usize))
        } else if let Some((ip, size)) = ip_of(TIP, window) {
            Some((Frequent::Tip(ip), size))
        } else if header == opcode::MTC {
            Some((Frequent::Mtc(second), 2))
        } else {
            None
        }
    }

    /// SKD007: an OVF has overwritten all but the first byte of a CYC.
    #[inline(always)]
    const fn is_cut_cyc(&self, [header, second, third]: [u8; 3]) -> bool {
        self.errata.contains(Errata::SKD007)
            && u32::from_le_bytes([header & 7, second, third, 0]) == 0xf3_02_07
    }

    /// Stores the packet in `window`.
    #[inline(never)]
    pub(super) const fn any(&self, window: &Window, place: &mut Packet) -> Parsed {
        let [header, second, third, ..] = *window;
        if header == opcode::EXTENDED {
            return self.extended(window, place);
        }
        if self.in_block && header & 7 == opcode::BIP {
            let size = item_size(self.short_items);
            let packet = Packet::Bip { id: header >> 3, value: item(window, 1, size), size };
            return found(place, packet, 1 + size as usize);
        }
        if let kind @ (TIP_PGD | TIP | TIP_PGE | FUP) = header & 0x1f {
            let Some((ip, size)) = ip(window) else { return bad_payload(1) };
            let packet = match kind {
                TIP_PGD => Packet::TipPgd(ip),
                TIP => Packet::Tip(ip),
                TIP_PGE => Packet::TipPge(ip),
                _ => Packet::Fup(ip),
            };
            return found(place, packet, size);
        }
        if let Some((frequent, size)) = self.frequent(window) {
            return found(place, frequent.packet(size), size);
        }
        match header {
            opcode::TSC => found(place, Packet::Tsc(word(window, 0) >> 8), 8),
            opcode::MODE => mode(second, place),
            opcode::TRIG => {
                let (instructions, size) =
                    if bit(second, 6) { (Some(word(window, 3) as u16), 5) } else { (None, 3) };
                let trigger = Trigger { bits: third, instructions, multiple: bit(second, 5) };
                found(place, Packet::Trig { trigger, has_ip: bit(second, 7) }, size)
            }
            _ if self.is_cut_cyc([header, second, third]) => found(place, Packet::Ovf, 3),
            _ if header & 3 == opcode::CYC => match long_cyc(window) {
                (cycles, size @ ..=LONGEST_CYC) => found(place, Packet::Cyc(cycles), size),
                _ => bad_payload(LONGEST_CYC),
            },
            _ => (1, Some(Malformed::Opcode)),
        }
    }

    #[inline(always)]
    const fn extended(&self, window: &Window, place: &mut Packet) -> Parsed {
        let [_, opcode, third, fourth, ..] = *window;
        let payload = word(window, 2);
        let has_ip = bit(opcode, 7);
        match key::of(opcode) {
            key::PSB if word(window, 0) == PSB_WORD && word(window, 8) == PSB_WORD => {
                found(place, Packet::Psb, 16)
            }
            key::PSB => bad_payload(16),
            key::PSBEND => found(place, Packet::PsbEnd, 2),
            key::PIP => {
                let cr3 = low_bits(payload, 48) >> 1 << 5;
                found(place, Packet::Pip { cr3, non_root: bit(third, 0) }, 8)
            }
            key::CBR => found(place, Packet::Cbr(third), 4),
            key::TMA => self.tma(payload, place),
            key::LONG_TNT => match long_tnt(window) {
                Some(tnt) => found(place, Packet::LongTnt(tnt), 8),
                None => bad_payload(8),
            },
            key::OVF => found(place, Packet::Ovf, 2),
            key::TRACE_STOP => found(place, Packet::TraceStop, 2),
            key::MNT if third == opcode::MNT_LEAF => found(place, Packet::Mnt(word(window, 3)), 11),
            key::MNT => (3, Some(Malformed::Opcode)),
            key::PTW_4 | key::PTW_8 | key::PTW_4_IP | key::PTW_8_IP => {
                let size = item_size(!bit(opcode, 5));
                let packet = Packet::Ptw { payload: item(window, 2, size), size, has_ip };
                found(place, packet, 2 + size as usize)
            }
            key::EXSTOP | key::EXSTOP_IP => found(place, Packet::ExStop { has_ip }, 2),
            key::MWAIT => {
                let mwait = Mwait { hints: payload as u32, extensions: (payload >> 32) as u32 };
                found(place, Packet::Mwait(mwait), 10)
            }
            key::PWRE => {
                let (state, sub_state) = (fourth >> 4, fourth & 0xf);
                let entry = PowerEntry { state, sub_state, by_hardware: bit(third, 7) };
                found(place, Packet::Pwre(entry), 4)
            }
            key::PWRX => {
                let exit = PowerExit {
                    last_state: third >> 4,
                    deepest_state: third & 0xf,
                    by_interrupt: bit(fourth, 0),
                    by_store: bit(fourth, 2),
                    by_hardware: bit(fourth, 3),
                };
                found(place, Packet::Pwrx(exit), 7)
            }
            key::BBP => {
                let size = item_size(bit(third, 7));
                found(place, Packet::Bbp { kind: third & 0x1f, size }, 3)
            }
            key::BEP | key::BEP_IP => found(place, Packet::Bep { has_ip }, 2),
            key::CFE => {
                let (kind, has_ip) = (third & 0x1f, bit(third, 7));
                found(place, Packet::Cfe { kind, vector: fourth, has_ip }, 4)
            }
            key::EVD => {
                found(place, Packet::Evd { kind: third & 0x3f, value: word(window, 3) }, 11)
            }
            _ if opcode == opcode::VMCS => {
                found(place, Packet::Vmcs(low_bits(payload, 40) << 12), 7)
            }
            _ => (2, Some(Malformed::Opcode)),
        }
    }

    #[inline(always)]
    const fn tma(&self, payload: u64, place: &mut Packet) -> Parsed {
        const RESERVED: u64 = 0xfe_00_ff_00_00;
        if payload & RESERVED == 0 {
            let fast_counter = (payload >> 24) as u16;
            found(place, Packet::Tma { crystal: payload as u16, fast_counter }, 7)
        } else if self.errata.contains(Errata::SKZ84) {
            found(place, Packet::CorruptTma, 8)
        } else {
            bad_payload(7)
        }
    }
}

#[inline(always)]
const fn mode(payload: u8, place: &mut Packet) -> Parsed {
    let (first, second, third) = (bit(payload, 0), bit(payload, 1), bit(payload, 2));
    match payload >> 5 {
        0 => {
            found(place, Packet::ModeExec { long: first, default_32: second, interrupts: third }, 2)
        }
        1 => found(place, Packet::ModeTsx { inside: first, aborted: second }, 2),
        _ => bad_payload(2),
    }
}

/// The cycles and the size, which is over [`LONGEST_CYC`] if the packet does not end in time.
#[inline(never)]
const fn long_cyc(window: &Window) -> (u64, usize) {
    let (mut cycles, mut size) = ((window[0] >> 3) as u64, 1);
    let mut rest = u128::from_le_bytes(*window);
    loop {
        rest >>= 8;
        cycles |= ((rest as u8 >> 1) as u64).wrapping_shl(7 * size - 2);
        size += 1;
        if rest & 1 == 0 {
            return (cycles, size as usize);
        }
    }
}
