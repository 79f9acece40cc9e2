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
}

impl Shapes {
    pub fn none() -> Self {
        let shape = Shape { blank: Packet::default(), masks: [0; 2], shift: 0, longer: 0 };
        Self { sizes: [0; 256], shapes: [shape; 256], tried: [false; 256] }
    }

    /// The packet at the start of `window` and its size, if its shape is known.
    #[inline(always)]
    pub fn apply(&self, &[first, ref later @ ..]: &Window) -> Option<(Packet, usize)> {
        let (size, shape) = (self.sizes[usize::from(first)], &self.shapes[usize::from(first)]);
        let later = u64::from_le_bytes(*later);
        if size == 0 || later & shape.longer != 0 {
            return None;
        }
        let mut packet = shape.blank;
        packet.payload[0] |= (later & shape.masks[0]).wrapping_shl(shape.shift);
        packet.payload[1] |= later & shape.masks[1];
        Some((packet, size.into()))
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
