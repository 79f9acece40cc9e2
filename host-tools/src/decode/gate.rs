//! Runs a decoder up to a PSB, and tells how far it has come.

use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::event::{Event, Kind};
use ptrail::flow::{self, Block, Detail, Gap, Sink};

use super::Decoder;
use crate::work::Progress;

/// About how many bytes are decoded between two reports of progress.
const SLICE: Budget = Budget(1 << 16);

pub(super) struct Gate {
    /// The first PSB+ at this offset or later ends the run.
    until: u64,
    /// The offset of that PSB+, once its event is delivered.
    pub reached: Option<u64>,
    progress: Progress,
    budget: Budget,
    reported: u64,
}

impl Gate {
    /// One that ends the run at `offset`.
    pub fn at(offset: u64) -> Self {
        Self { until: offset, budget: Budget::unlimited(), ..Self::open(Progress::default()) }
    }

    /// One that lets the whole trace through.
    pub const fn open(progress: Progress) -> Self {
        Self { until: u64::MAX, reached: None, progress, budget: SLICE, reported: 0 }
    }

    /// Says whether the decoder has paused, for the sink or at the gate, and not come to the end.
    #[inline]
    pub fn run(&mut self, decoder: &mut Decoder<'_>, sink: &mut impl Sink) -> bool {
        let mut sink = Gated { sink, until: self.until, reached: &mut self.reached };
        loop {
            let answer = decoder.run(&mut sink, &mut self.budget);
            if answer == flow::Progress::Paused {
                return true;
            }
            let before = std::mem::replace(&mut self.reported, decoder.offset());
            self.progress.advance(self.reported.saturating_sub(before));
            if answer != flow::Progress::OutOfBudget {
                return false;
            }
            self.budget = SLICE;
        }
    }
}

struct Gated<'a, S> {
    sink: &'a mut S,
    until: u64,
    reached: &'a mut Option<u64>,
}

impl<S: Sink> Sink for Gated<'_, S> {
    #[inline(always)]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.sink.block(block, detail)
    }

    #[inline]
    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        let flow = self.sink.event(event);
        if event.offset < self.until || !matches!(event.kind, Kind::Sync { .. }) {
            return flow;
        }
        *self.reached = Some(event.offset);
        ControlFlow::Break(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.sink.gap(gap)
    }
}
