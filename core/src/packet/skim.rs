//! Counting packets by their sizes alone.
//!
//! A parser mispredicts a branch at about every third packet. This is a state machine over bytes
//! with no such branch: a byte's entry in the table holds the next state for every state, six bits
//! each, and a state is the position of its own six bits. So a step is one shift. The compiler
//! fills the table by asking the parser.

use super::{Packet, Parser};
use crate::cpu::Errata;

/// Not a state: the parser has to take this packet.
const STOP: u64 = 0;
/// Between packets. It is the only odd state.
const BOUNDARY: u64 = 1;
/// After a header whose packet may or may not end with the next byte.
const MAYBE_LAST: u64 = 56;
const LONGEST_PAYLOAD: usize = 8;

/// The state with this many `bytes` of a packet to come.
const fn within(bytes: usize) -> u64 {
    if bytes == 0 { BOUNDARY } else { 2 + 6 * bytes as u64 }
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

/// The size of that packet, if it means nothing to the parser's state.
const fn size(header: u8, second: u8) -> Option<usize> {
    use Packet::{Cyc, Fup, Mtc, Pad, Tip, TipPgd, TipPge, Tnt, Tsc};
    match parse(header, second) {
        Some((Pad | Tnt(_) | Tip(_) | TipPge(_) | TipPgd(_) | Fup(_), size)) => Some(size),
        Some((Cyc(_) | Mtc(_) | Tsc(_), size)) => Some(size),
        _ => None,
    }
}

#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
static NEXT: [u64; 256] = {
    const TWO_BYTE_CYC: u8 = 7;
    let (mut table, mut index) = ([0; 256], 0);
    while index < table.len() {
        let byte = index as u8;
        let after_header = match (size(byte, 0), size(byte, 1)) {
            (Some(size), Some(other)) if size == other => within(size - 1),
            (Some(2), _) => MAYBE_LAST,
            _ => STOP,
        };
        let after_second = if let Some(2) = size(TWO_BYTE_CYC, byte) { BOUNDARY } else { STOP };
        table[index] = after_header << BOUNDARY | after_second << MAYBE_LAST;
        let mut left = 1;
        while left <= LONGEST_PAYLOAD {
            table[index] |= within(left - 1) << within(left);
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
    for (end, &byte) in (1..).zip(bytes) {
        state = NEXT[usize::from(byte)].wrapping_shr(state as u32);
        if state % 64 == STOP {
            break;
        }
        packets += (state & BOUNDARY) as usize;
        used = core::hint::select_unpredictable(state & BOUNDARY != 0, end, used);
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
        size = if header == 0 { size } else { padded };
    }
    FlowPackets {
        size,
        padded,
        before_cyc: bytes.get(padded).is_some_and(|header| header & 3 == 3),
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
