//! Counting packets by their sizes alone.
//!
//! A parser mispredicts a branch at about every third packet. This is a state machine over bytes
//! with no such branch: a byte's entry in the table holds the next state for every state, six bits
//! each, and a state is the position of its own six bits. So a step is one shift. The compiler
//! fills the table by asking the parser.

use super::opcode::{CYC, EXTENDED, PAD};
use super::{Packet, Parser};
use crate::cpu::Errata;

/// The parser has to take this packet. Its six bits are always zero, so it leads to itself.
const STOP: u64 = 0;
/// Between packets. It is the only odd state.
const BOUNDARY: u64 = 7;
/// After the header of a CYC that has more bytes, and after that of an extended packet.
const IN_CYC: u64 = 50;
const IN_EXTENDED: u64 = 56;
const MOST_TO_COME: usize = 6;

/// The state after the `read` first bytes of a packet of this `size`.
const fn after(read: usize, size: Option<usize>) -> u64 {
    match size {
        Some(size) if size == read => BOUNDARY,
        Some(size) if size - read <= MOST_TO_COME => 8 + 6 * (size - read) as u64,
        _ => STOP,
    }
}

/// The packet that begins with these bytes and goes on with zeros, and its size.
const fn parse(header: u8, second: u8) -> Option<(Packet, usize)> {
    let (mut window, mut packet) = ([0; 16], Packet::Pad);
    (window[0], window[1]) = (header, second);
    match Parser::new(Errata::empty()).any(&window, &mut packet) {
        (size, None) => Some((packet, size)),
        _ => None,
    }
}

/// The size of that packet, if no later byte can spoil it and it means nothing to the parser's state.
const fn size(header: u8, second: u8) -> Option<usize> {
    use Packet::{Cbr, Cyc, Fup, Mtc, Pad, Pip, PsbEnd, Tip, TipPgd, TipPge, Tnt, Vmcs};
    match parse(header, second) {
        Some((Pad | Tnt(_) | Tip(_) | TipPge(_) | TipPgd(_) | Fup(_) | Mtc(_), size)) => Some(size),
        Some((Pip { .. } | Vmcs(_) | Cbr(_) | PsbEnd, size) | (Cyc(_), size @ ..=2)) => Some(size),
        _ => None,
    }
}

#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
static NEXT: [u64; 256] = {
    const LONGER_CYC: u8 = 7;
    let (mut table, mut index) = ([0; 256], 0);
    while index < table.len() {
        let byte = index as u8;
        let as_header = match byte {
            EXTENDED => IN_EXTENDED,
            _ if byte & LONGER_CYC == LONGER_CYC => IN_CYC,
            _ => after(1, size(byte, 0)),
        };
        table[index] = as_header << BOUNDARY
            | after(2, size(LONGER_CYC, byte)) << IN_CYC
            | after(2, size(EXTENDED, byte)) << IN_EXTENDED;
        let mut left = 1;
        while left <= MOST_TO_COME {
            table[index] |= after(1, Some(left)) << after(0, Some(left));
            left += 1;
        }
        index += 1;
    }
    table
};

/// How many simple packets `bytes` begin with, and their size. No PEBS block may be open, and the
/// processor must not have SKD007.
#[allow(clippy::indexing_slicing, reason = "a byte indexes 256 entries")]
#[inline]
pub(super) fn skim(bytes: &[u8]) -> (usize, usize) {
    let (mut state, mut packets, mut used) = (BOUNDARY, 0, 0);
    for (end, chunk) in (8..).step_by(8).zip(bytes.as_chunks::<8>().0) {
        // A byte for each of the chunk's, the last one lowest: whether a packet ends with it.
        let mut ends = 0_u64;
        for &byte in chunk {
            state = NEXT[usize::from(byte)].wrapping_shr(state as u32);
            ends = ends << 8 | state & 1;
        }
        packets += (ends.wrapping_mul(0x0101_0101_0101_0101) >> 56) as usize;
        if ends != 0 {
            used = end - ends.trailing_zeros() as usize / 8;
        }
        if state % 64 == STOP {
            break;
        }
    }
    (packets, used)
}

/// The TNT, TIP, TIP.PGE, TIP.PGD and PAD packets that some bytes begin with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FlowPackets {
    /// Their size without the padding at their end, and with it.
    pub size: usize,
    pub padded: usize,
    /// Whether a CYC follows them.
    pub before_cyc: bool,
}

/// Measures the flow packets that lie wholly in `bytes`. No PEBS block may be open.
#[inline]
pub(crate) fn flow_packets<const N: usize>(bytes: &[u8; N]) -> FlowPackets {
    let (mut size, mut padded) = (0, 0);
    while let Some(&header) = bytes.get(padded)
        && let Some(&length @ 1..) = FLOW_SIZES.get(usize::from(header))
        && padded + usize::from(length) <= N
    {
        padded += usize::from(length);
        size = if header == PAD { size } else { padded };
    }
    FlowPackets {
        size,
        padded,
        before_cyc: bytes.get(padded).is_some_and(|header| header & 3 == CYC),
    }
}

/// The size of a flow packet by its header, or zero. A long TNT does not show in its header.
#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
static FLOW_SIZES: [u8; 256] = {
    use Packet::{Pad, Tip, TipPgd, TipPge, Tnt};
    let (mut table, mut header) = ([0; 256], 0);
    while header < table.len() {
        if let Some((Pad | Tnt(_) | Tip(_) | TipPge(_) | TipPgd(_), size)) = parse(header as u8, 0)
        {
            table[header] = size as u8;
        }
        header += 1;
    }
    table
};
