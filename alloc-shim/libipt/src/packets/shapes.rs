//! A memory of what the parser made of each first byte.
//!
//! For the frequent packets that byte fixes the type and the size, and the payload is the bytes after
//! it. They can then be delivered with no branch on the type, which a processor would often mispredict.

use ptrail::packet::{Packet as Core, Parser};

use crate::abi::Packet;

/// More than the longest packet that has a shape.
pub type Window = [u8; 16];

/// The eight bytes from `start` on.
#[inline(always)]
fn word(window: &Window, start: usize) -> u64 {
    window[start..].first_chunk().copied().map_or(0, u64::from_le_bytes)
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Shape {
    /// The packet if all later bytes are zero.
    blank: Packet,
    /// The later bits that go into each word of the payload, and what they are multiplied by in the first.
    masks: [u64; 2],
    scale: u64,
    /// The bits of the first eight bytes that rule it out.
    contrary: u64,
    /// How many of its bits come after its first byte.
    later_bits: u32,
}

#[repr(C)]
pub struct Shapes {
    /// By first byte. That of PAD must be learnt first, since no bit rules out a window of zeros.
    by_first: [Shape; 256],
    tried: [bool; 256],
    /// The same for the packets of a PSB+, which take two bytes to tell. Each has those bytes.
    pairs: [(Option<[u8; 2]>, Shape); PAIRS],
}

const PAIRS: usize = 16;

/// The packets of a PSB+ all get different places.
const fn place_of([first, second]: [u8; 2]) -> usize {
    (first ^ second ^ second >> 4) as usize % PAIRS
}

impl Shape {
    /// The packet at the start of `window`, whose first byte has this shape, and the byte after it.
    #[inline(always)]
    pub fn apply(&self, window: &Window) -> Option<(Packet, u8)> {
        if word(window, 0) & self.contrary != 0 {
            core::hint::cold_path();
            return None;
        }
        Some((self.with(window, 1), word(window, 1).wrapping_shr(self.later_bits) as u8))
    }

    #[inline(always)]
    fn with(&self, window: &Window, start: usize) -> Packet {
        let (mut packet, later) = (self.blank, word(window, start));
        packet.payload[0] |= (later & self.masks[0]).wrapping_mul(self.scale);
        packet.payload[1] |= later & self.masks[1];
        packet
    }
}

impl Shapes {
    pub fn none() -> Self {
        let shape = Shape {
            blank: Packet::default(),
            masks: [0; 2],
            scale: 0,
            contrary: u64::MAX,
            later_bits: 0,
        };
        Self { by_first: [shape; 256], tried: [false; 256], pairs: [(None, shape); PAIRS] }
    }

    #[inline(always)]
    pub const fn by_first(&self, first: u8) -> &Shape {
        &self.by_first[first as usize]
    }

    /// As [`Shape::apply`], if the first two bytes have a shape.
    #[inline(always)]
    pub fn apply_pair(&self, window @ &[first, second, ..]: &Window) -> Option<(Packet, u8)> {
        let (pair, shape) = &self.pairs[place_of([first, second])];
        let next = window[shape.blank.size as usize % window.len()];
        (*pair == Some([first, second])).then(|| (shape.with(window, 2), next))
    }

    /// Notes the shape of `packet`, which began with `pair`, if that has told all but its payload.
    #[inline(always)]
    pub fn learn_pair(&mut self, pair: [u8; 2], packet: Core, size: usize) {
        let (blank, masks, shift) = match packet {
            Core::PsbEnd | Core::ModeExec { .. } | Core::ModeTsx { .. } => (packet, [0, 0], 0),
            Core::Cbr(_) => (Core::Cbr(0), [0xff, 0], 0),
            Core::Vmcs(_) => (Core::Vmcs(0), [(1 << 40) - 1, 0], 12),
            Core::Pip { .. } => (Core::Pip { cr3: 0, non_root: false }, [(1 << 48) - 2, 1], 4),
            _ => return,
        };
        if let Some(blank) = Packet::new(blank, size) {
            self.pairs[place_of(pair)] =
                (Some(pair), Shape { blank, masks, scale: 1 << shift, contrary: 0, later_bits: 0 });
        }
    }

    /// Notes the shape of the packets that begin with `first`, if they have one. With `cut_cycles`, an
    /// erratum can make another packet of a CYC.
    #[inline(always)]
    pub fn learn(&mut self, first: u8, parser: Parser, cut_cycles: bool) {
        if !core::mem::replace(&mut self.tried[usize::from(first)], true) {
            self.probe(first, parser, cut_cycles);
        }
    }

    #[cold]
    fn probe(&mut self, first: u8, mut parser: Parser, cut_cycles: bool) {
        let Ok((packet, size)) = parser.parse(&[first, 0, 0, 0, 0, 0, 0, 0, 0]) else { return };
        let all = u64::MAX.unbounded_shr(8 * (9 - size as u32));
        let (masks, shift, contrary) = match packet {
            _ if size > 8 => return,
            Core::Pad | Core::Tnt(_) | Core::Mtc(_) | Core::Tsc(_) => ([all, 0], 0, 0),
            Core::Tip(_) | Core::TipPge(_) | Core::TipPgd(_) | Core::Fup(_) => ([0, all], 0, 0),
            // A second byte has seven more bits above the first five, and a flag for a third byte.
            Core::Cyc(_) if size == 1 || !cut_cycles => ([all & !1, 0], 4, (all & 1) << 8),
            _ => return,
        };
        if let Some(blank) = Packet::new(packet, size) {
            let later_bits = 8 * (size as u32 - 1);
            self.by_first[usize::from(first)] =
                Shape { blank, masks, scale: 1 << shift, contrary, later_bits };
        }
    }
}
