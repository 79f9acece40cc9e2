//! One decode, from some PSB to the end or to the fault.

use core::ops::ControlFlow;

use super::history::History;
use crate::event::{Event, Kind};
use crate::flow::{Block, Detail, Gap, Sink};
use crate::view::narrator::Narrator;

#[derive(Debug)]
pub(super) struct Pass<'a> {
    pub narrator: Narrator<'a>,
    pub history: History<'a>,
    /// How many PSBs are to come before records count. Until then the clock settles.
    pub warm_up: u8,
    /// How many records came before the trace had told the mode, and the address space as far as it
    /// ever will. A PSB+ need tell neither while tracing is off.
    pub mode_known_at: Option<u64>,
    pub space_known_at: Option<u64>,
    /// The faulting address, and the offset of the last transfer from there that was seen.
    pub fault: Option<u64>,
    pub fault_offset: Option<u64>,
    /// Whether that is known to be the last in the trace, so that the pass ends there.
    pub trims: bool,
    /// Where the last block led, if no packet proves that it ran.
    pub inferred_end: Option<u64>,
}

impl Pass<'_> {
    /// Whether a pass from further back would give the same records.
    pub fn is_enough(&self) -> bool {
        let gone = |count: Option<u64>| count.is_some_and(|count| count < self.history.dropped);
        gone(self.mode_known_at) && gone(self.space_known_at) && self.trims == self.fault.is_some()
    }

    /// Keeps the narrator's record.
    pub fn keep(&mut self) {
        if self.warm_up == 0 {
            self.history.push(&self.narrator.record);
        }
    }
}

impl Sink for Pass<'_> {
    #[inline(never)]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.inferred_end = block.next.filter(|_| block.inferred);
        let mut index = 0;
        while self.narrator.block(index, block, &detail) && self.warm_up == 0 {
            self.keep();
            index += 1;
        }
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.inferred_end = None;
        if self.narrator.event(event) {
            self.keep();
        }
        match event.kind {
            Kind::Sync { cut_short } => {
                self.warm_up = self.warm_up.saturating_sub(1);
                if event.ip.is_some() && !cut_short {
                    self.space_known_at.get_or_insert(self.history.total());
                }
            }
            Kind::Paging { .. } => _ = self.space_known_at.get_or_insert(self.history.total()),
            Kind::Mode(_) => _ = self.mode_known_at.get_or_insert(self.history.total()),
            Kind::AsyncBranch { .. } | Kind::AsyncDisabled { .. } if event.ip == self.fault => {
                if !self.trims {
                    self.fault_offset = self.fault.map(|_| event.offset);
                } else if self.fault_offset == Some(event.offset) {
                    return ControlFlow::Break(());
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.inferred_end = None;
        self.narrator.gap(gap);
        self.keep();
        ControlFlow::Continue(())
    }
}
