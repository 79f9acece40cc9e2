//! Translation blocks, and the stretches of them that ran.

use std::sync::OnceLock;

use ptrail::cpu::Mode;
use ptrail::x86;
use ptrail_tracer::Instruction;

use super::{Place, Segment};

/// Code that QEMU translated as one piece. Only its last instruction can branch.
pub struct Block {
    /// Where it was first met. In system mode QEMU uses it wherever its page is mapped.
    pub address: u64,
    pub bytes: Vec<u8>,
    /// Where each instruction starts in the bytes, and where the last one ends.
    offsets: Vec<u16>,
    meaning: OnceLock<Meaning>,
}

/// What a block's bytes mean. QEMU translates them anew for any other segment.
struct Meaning {
    segment: Segment,
    /// The instructions up to the first that a decoder would read differently from QEMU.
    instructions: Box<[x86::Instruction]>,
}

impl Block {
    pub fn new<'a>(address: u64, instructions: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        for instruction in instructions {
            bytes.extend_from_slice(instruction);
            offsets.push(bytes.len() as u16);
        }
        Self { address, bytes, offsets, meaning: OnceLock::new() }
    }

    /// The segment that the block runs in, which `read` is asked for the first time.
    #[inline]
    pub(super) fn segment(&self, read: impl FnOnce() -> Segment) -> Segment {
        self.meaning.get_or_init(|| self.decode(read())).segment
    }

    fn decode(&self, segment: Segment) -> Meaning {
        let count = self.offsets.len() - 1;
        let instructions = (0..count).map_while(|index| {
            let bytes = self.bytes_of(index);
            let ip =
                self.address.wrapping_add(self.offsets[index].into()).wrapping_sub(segment.base);
            // A trace lacks the base of CS, without which a decoder cannot tell where IP wraps.
            let needs_base = |target: u64| {
                segment.mode == Mode::Bits16 && segment.base != 0 && target.abs_diff(ip) >= 0x8000
            };
            x86::decode(bytes, segment.mode).ok().filter(|instruction| {
                usize::from(instruction.length) == bytes.len()
                    && (index + 1 == count || !instruction.class.is_branch())
                    && !instruction.target(ip).is_some_and(needs_base)
            })
        });
        Meaning { segment, instructions: instructions.collect() }
    }

    pub(super) fn bytes_of(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index].into()..self.offsets[index + 1].into()]
    }

    /// How many of the first instructions a trace can describe.
    #[inline]
    pub(super) fn understood(&self) -> usize {
        self.meaning.get().map_or(0, |meaning| meaning.instructions.len())
    }
}

/// A block that was entered at `start`, and of which `count` instructions completed.
#[derive(Clone, Copy)]
pub struct Run {
    pub block: &'static Block,
    pub start: Place,
    pub count: usize,
}

impl Run {
    /// The address of the block's instruction `index`.
    #[inline]
    pub fn address(&self, index: usize) -> u64 {
        self.start.address.wrapping_add(self.block.offsets[index].into())
    }

    /// The place of the block's instruction `index`.
    #[inline]
    pub fn place(&self, index: usize) -> Place {
        Place { address: self.address(index), ..self.start }
    }

    /// Which of the completed instructions is at `address`.
    #[inline]
    pub fn position(&self, address: u64) -> Option<usize> {
        let offset = u16::try_from(address.wrapping_sub(self.start.address)).ok()?;
        self.block.offsets[..self.count].binary_search(&offset).ok()
    }

    /// The block's instruction `index`, if a trace can describe it.
    #[inline]
    pub fn instruction(&self, index: usize) -> Option<Instruction> {
        let Meaning { segment, instructions } = self.block.meaning.get()?;
        let (decoded, address) = (instructions.get(index)?, self.address(index));
        let target =
            decoded.target(address.wrapping_sub(segment.base)).map(|ip| segment.linear(ip));
        Some(Instruction { address, length: decoded.length, class: decoded.class, target })
    }
}
