//! A memory of what the parser made of each first byte.
//!
//! For the frequent packets that byte fixes the type and the size, and the payload is the bytes after
//! it. They can then be delivered with no branch on the type, which a processor would often mispredict.

use ptrail::packet::{Packet as Core, Parser};

use crate::abi::Packet;

/// The first byte, and the longest payload.
pub type Window = [u8; 9];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Shape {
    /// The packet if all later bytes are zero.
    blank: Packet,
    /// The later bits that go into each word of the payload, and how far up they go in the first.
    masks: [u64; 2],
    shift: u32,
    /// The later bits that make it a longer packet.
    longer: u64,
}

pub struct Shapes {
    /// Zero for a byte with no known shape. The next position depends on nothing else.
    sizes: [u8; 256],
    shapes: [Shape; 256],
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
    #[inline(always)]
    fn with(&self, later: u64) -> Packet {
        let mut packet = self.blank;
        packet.payload[0] |= (later & self.masks[0]).wrapping_shl(self.shift);
        packet.payload[1] |= later & self.masks[1];
        packet
    }
}

impl Shapes {
    pub fn none() -> Self {
        let shape = Shape { blank: Packet::default(), masks: [0; 2], shift: 0, longer: 0 };
        Self {
            sizes: [0; 256],
            shapes: [shape; 256],
            tried: [false; 256],
            pairs: [(None, shape); PAIRS],
        }
    }

    /// The packet at the start of `window` and its size, if its shape is known.
    #[inline(always)]
    pub fn apply(&self, &[first, ref later @ ..]: &Window) -> Option<(Packet, usize)> {
        let (size, shape) = (self.sizes[usize::from(first)], &self.shapes[usize::from(first)]);
        let later = u64::from_le_bytes(*later);
        if size == 0 || later & shape.longer != 0 {
            return None;
        }
        Some((shape.with(later), size.into()))
    }

    /// The same by its first two bytes.
    #[inline(always)]
    pub fn apply_pair(&self, &[first, ref later @ ..]: &Window) -> Option<Packet> {
        let (pair, shape) = &self.pairs[place_of([first, later[0]])];
        (*pair == Some([first, later[0]])).then(|| shape.with(u64::from_le_bytes(*later) >> 8))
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
            self.pairs[place_of(pair)] = (Some(pair), Shape { blank, masks, shift, longer: 0 });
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
        let (masks, shift, longer) = match packet {
            Core::Tnt(_) | Core::Mtc(_) | Core::Tsc(_) => ([all, 0], 0, 0),
            Core::Tip(_) | Core::TipPge(_) | Core::TipPgd(_) | Core::Fup(_) => ([0, all], 0, 0),
            // A second byte has seven more bits above the first five, and a flag for a third byte.
            Core::Cyc(_) if size == 1 || !cut_cycles => ([all & !1, 0], 4, all & 1),
            _ => return,
        };
        if let Some(blank) = Packet::new(packet, size) {
            self.sizes[usize::from(first)] = size as u8;
            self.shapes[usize::from(first)] = Shape { blank, masks, shift, longer };
        }
    }
}
