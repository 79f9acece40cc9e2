//! The digest of the flow of one stretch.

use core::ops::{ControlFlow, Range};

use super::Digest;
use crate::event::{Event, Kind};
use crate::flow::{Block, Detail, Gap, Sink};

#[derive(Clone, Copy, Debug)]
struct Tally {
    hash: u64,
    instructions: u64,
}

impl Tally {
    #[inline]
    const fn mix(&mut self, word: u64) {
        let product = (self.hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.hash = product ^ product >> 32;
    }
}

/// A [`Sink`] that digests one stretch, and pauses the decoder at the `Sync` that ends it.
///
/// An instruction counts once a packet has proved that the flow got past it. So those before a gap
/// or the end that only the code implies are left out, wherever the decoder cuts its blocks.
#[derive(Clone, Debug)]
pub struct FlowDigest {
    offsets: Range<u64>,
    running: Tally,
    proven: Tally,
    gaps: u64,
    /// How many instructions came before the last gap. Gaps with none between them count as one.
    last_gap: Option<u64>,
}

impl FlowDigest {
    /// A digest of the stretch from the PSB at `offsets.start` to the one at `offsets.end`.
    pub const fn new(offsets: Range<u64>) -> Self {
        let empty = Tally { hash: 0x7074_7261_696c_0001, instructions: 0 };
        Self { offsets, running: empty, proven: empty, gaps: 0, last_gap: None }
    }

    /// The record of what it has been given.
    pub const fn record(&self, stream: u32) -> Digest {
        let (Range { start, end }, Tally { hash, instructions }) = (&self.offsets, self.proven);
        Digest { stream, start: *start, end: *end, instructions, gaps: self.gaps, hash }
    }
}

impl Sink for FlowDigest {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if !block.inferred {
            detail.instructions.for_each(|instruction| self.running.mix(instruction.ip));
            self.running.instructions = self.running.instructions.wrapping_add(block.count.into());
            if block.class.needs_trace() {
                self.proven = self.running;
            }
        }
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        use Kind::{AsyncBranch, AsyncDisabled, Disabled, Sync};
        if matches!(event.kind, Sync { .. } | Disabled | AsyncBranch { .. } | AsyncDisabled { .. })
        {
            self.proven = self.running;
        }
        if matches!(event.kind, Sync { .. }) && event.offset >= self.offsets.end {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        if self.last_gap.replace(self.proven.instructions) != Some(self.proven.instructions) {
            self.proven.mix(u64::MAX);
            self.gaps = self.gaps.wrapping_add(1);
        }
        self.running = self.proven;
        ControlFlow::Continue(())
    }
}
