//! The flow of a recording, reduced to what a debugger's history can hold.

use std::ops::ControlFlow;

use ptrail::event::{Event, Kind};
use ptrail::flow::{Block, Detail, Gap, Sink};

use crate::Result;
use crate::decode::{Decoding, Follower, Order};
use crate::recording::{Origin, Recording};

pub enum Step<'a> {
    /// These instructions are proven to have run.
    Block(&'a Block, Detail<'a>),
    /// Tracing went off.
    Pause,
    /// A part of the history is missing, or only inferred.
    Gap,
    /// The stream ends here, with a fault at this address.
    Fault(u64),
}

/// Gives `visit` each step in order of time, and fails if no instruction is proven. `faults` has,
/// by stream, the offset of the fault at which it is to end.
pub fn walk<'a>(
    recording: &'a Recording,
    faults: &[Option<u64>],
    visit: &mut dyn FnMut(Origin<'a>, Step<'_>),
) -> Result {
    let has_ended = vec![false; recording.streams.len()];
    let mut decoding = Decoding::new(recording);
    decoding.follow(Order::ByTime, &mut Walker { faults, has_ended, origin: None, visit });
    decoding.verdict()
}

struct Walker<'w, 'a> {
    faults: &'w [Option<u64>],
    has_ended: Vec<bool>,
    origin: Option<Origin<'a>>,
    visit: &'w mut dyn FnMut(Origin<'a>, Step<'_>),
}

impl Walker<'_, '_> {
    fn take(&mut self, step: Step<'_>) -> ControlFlow<()> {
        if let Some(origin) = self.origin.filter(|origin| !self.has_ended[origin.index]) {
            self.has_ended[origin.index] = matches!(step, Step::Fault(_));
            (self.visit)(origin, step);
        }
        ControlFlow::Continue(())
    }
}

impl<'a> Follower<'a> for Walker<'_, 'a> {
    fn enter(&mut self, origin: Origin<'a>) {
        self.origin = Some(origin);
    }
}

impl Sink for Walker<'_, '_> {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.take(if block.inferred { Step::Gap } else { Step::Block(block, detail) })
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        let fault = self.origin.and_then(|origin| *self.faults.get(origin.index)?);
        match (event.kind, event.ip) {
            (Kind::AsyncBranch { .. } | Kind::AsyncDisabled { .. }, Some(ip))
                if fault == Some(event.offset) =>
            {
                self.take(Step::Fault(ip))
            }
            (Kind::Disabled | Kind::AsyncDisabled { .. }, _) => self.take(Step::Pause),
            _ => ControlFlow::Continue(()),
        }
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        self.take(Step::Gap)
    }
}
