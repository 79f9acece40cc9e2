//! The kinds of damage, and a decode of an excerpt that has suffered one.

use std::ops::Range;

use fastrand::Rng;
use ptrail::cpu::AddressSpace;
use ptrail::flow::MIN_ARENA;
use ptrail::image::Callback;
use ptrail_tests::memory::{PAGE, Shape};

use super::excerpt::{Excerpt, LOOK_AHEAD, Stretches};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    FlippedBit,
    ZeroedRange,
    RandomRange,
    UnreadablePage,
    DroppedPage,
    FlippedCodeBit,
    RandomCode,
}

impl Kind {
    pub const ALL: [(Self, &str); 7] = [
        (Self::FlippedBit, "a flipped bit in the trace"),
        (Self::ZeroedRange, "1 to 4,096 bytes of trace zeroed"),
        (Self::RandomRange, "1 to 4,096 bytes of trace random"),
        (Self::UnreadablePage, "a page of trace unreadable"),
        (Self::DroppedPage, "a page of trace silently left out"),
        (Self::FlippedCodeBit, "a flipped bit in code that ran"),
        (Self::RandomCode, "1 to 64 bytes of such code random"),
    ];
}

/// One case of damage.
#[derive(Debug)]
pub struct Harm {
    pub kind: Kind,
    /// The offsets in the trace and the addresses of the code that are not intact.
    pub trace: Range<usize>,
    pub code: Range<u64>,
    /// The indexes of the stretches to decode: those that it touches, and one more.
    pub stretches: Range<usize>,
}

/// A size from 1 to `most`, which is as likely to have any number of bits.
fn size(rng: &mut Rng, most: usize) -> usize {
    let limit = 1 << rng.u32(..=most.ilog2());
    rng.usize(limit / 2 + 1..=limit)
}

impl Harm {
    /// Damage that begins in the excerpt's target.
    pub fn new(rng: &mut Rng, kind: Kind, excerpt: &Excerpt) -> Self {
        let (mut trace, mut code) = (0..0, 0..0);
        if let Kind::FlippedCodeBit | Kind::RandomCode = kind {
            let victim = rng.choice(&excerpt.intact.each[&excerpt.target.start].flow).unwrap();
            let start = victim.ip + rng.u64(..u64::from(victim.length));
            code = start..start + if kind == Kind::RandomCode { size(rng, 64) as u64 } else { 1 };
        } else {
            let start = rng.usize(excerpt.target.clone());
            let size = match kind {
                Kind::FlippedBit => 1,
                Kind::ZeroedRange | Kind::RandomRange => size(rng, PAGE),
                _ => PAGE,
            };
            trace = start..start + size;
        }
        let before = |offset| excerpt.headers.partition_point(|header| header.start < offset);
        let target = before(excerpt.target.start);
        let closes_another = !trace.is_empty() && trace.start < excerpt.headers[target].end;
        let end = before(trace.end).max(target + 1) + 1;
        Self { kind, trace, code, stretches: target.saturating_sub(closes_another.into())..end }
    }

    /// Decodes the damaged excerpt from a ToPA chain. The keys are offsets in the intact one.
    pub fn decode(&self, rng: &mut Rng, excerpt: &Excerpt) -> Stretches {
        let [first, last] =
            [self.stretches.start, self.stretches.end].map(|at| &excerpt.headers[at]);
        let end = excerpt.trace.len().min(last.end + LOOK_AHEAD);
        let (mut bytes, mut dropped) = (excerpt.trace[..end].to_vec(), 0);
        let harmed = &mut bytes[self.trace.clone()];
        match self.kind {
            Kind::FlippedBit => harmed[0] ^= 1 << rng.u8(..8),
            Kind::ZeroedRange => harmed.fill(0),
            Kind::RandomRange => rng.fill(harmed),
            Kind::DroppedPage => dropped = bytes.drain(self.trace.clone()).len(),
            _ => {}
        }
        let (bytes, place) = (&bytes[first.start..], self.trace.start.saturating_sub(first.start));
        let unreadable = self.kind == Kind::UnreadablePage;
        let padding = if unreadable { PAGE - place % PAGE } else { rng.usize(..PAGE) };
        let shape = Shape::Ring(vec![vec![PAGE; (padding + bytes.len()) / PAGE + 1]]);
        let mut machine = shape.record_after(padding, bytes);
        if unreadable {
            let region = machine.regions[(padding + place) / PAGE];
            machine.memory.pages.remove(&region.address);
        }

        let flip = |_| if self.kind == Kind::RandomCode { rng.u8(1..) } else { 1 << rng.u8(..8) };
        let flips: Vec<u8> = self.code.clone().map(flip).collect();
        let mut intact = excerpt.subject.code();
        let code = Callback::new(|space: &AddressSpace, address, into: &mut [u8]| {
            let count = intact.read(space, address, into);
            for (at, flip) in self.code.clone().zip(&flips) {
                let byte = into[..count].get_mut(at.wrapping_sub(address) as usize);
                byte.into_iter().for_each(|byte| *byte ^= flip);
            }
            count
        });

        let arena = if rng.u8(..8) == 0 { MIN_ARENA + rng.usize(..1 << 16) } else { 1 << 22 };
        let config = excerpt.subject.config();
        let mut found = Stretches::decode(arena, &config, machine.in_place(), code);
        let original = |offset: usize| match offset.saturating_sub(padding) + first.start {
            offset if offset >= self.trace.start => offset + dropped,
            offset => offset,
        };
        let moved = found.each.into_iter().map(|(at, stretch)| (original(at), stretch));
        found.each = moved.filter(|(at, _)| *at < last.start).collect();
        found
    }
}
