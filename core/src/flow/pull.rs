//! The decoder as an iterator: sinks that pause at each item, or fold them all.

use core::ops::ControlFlow;
use core::task::Poll;

use super::step::Step;
use super::{Block, Decoder, Detail, Gap, Instructions, Item, Progress, Sink};
use crate::Budget;
use crate::buffer::Trace;
use crate::event::Event;
use crate::image::Code;

impl<T: Trace, C: Code> Decoder<'_, T, C> {
    /// The next item, or `None` at the end of the trace or of the piece.
    #[inline(always)]
    pub fn poll_next(&mut self, budget: &mut Budget) -> Poll<Option<Item>> {
        let mut first = First(Step::Block);
        if (budget.is_spent()
            || self.engine.resume_sprint(self.trace.segment(), &mut first, budget).is_continue())
            && let progress @ (Progress::OutOfBudget | Progress::End | Progress::NeedsInput) =
                self.run_to_first(&mut first, budget)
        {
            return if progress == Progress::OutOfBudget {
                Poll::Pending
            } else {
                Poll::Ready(None)
            };
        }
        Poll::Ready(Some(match first.0 {
            Step::Event => Item::Event(*self.engine.stream.machine.queue.popped()),
            Step::Gap => Item::Gap(self.engine.gap),
            _ => Item::Block(self.engine.delivered.block),
        }))
    }

    #[inline(never)]
    fn run_to_first(&mut self, first: &mut First, budget: &mut Budget) -> Progress {
        self.run(first, budget)
    }

    /// The block that was just pulled.
    #[inline(always)]
    pub(crate) const fn block(&self) -> &Block {
        &self.engine.delivered.block
    }

    /// Folds all items at the speed of [`run`](Self::run). A block comes with its instructions.
    #[inline(always)]
    pub(crate) fn fold_items<B>(
        &mut self,
        start: B,
        step: impl FnMut(B, Item, Instructions<'_>) -> B,
    ) -> B {
        let mut fold = Fold { value: Some(start), step };
        loop {
            let progress = self.run(&mut fold, &mut Budget::unlimited());
            if let Some(value) = fold.value.take_if(|_| progress != Progress::OutOfBudget) {
                return value;
            }
        }
    }
}

impl<T: Trace, C: Code> Iterator for Decoder<'_, T, C> {
    type Item = Item;

    #[inline(always)]
    fn next(&mut self) -> Option<Item> {
        loop {
            if let Poll::Ready(item) = self.poll_next(&mut Budget::unlimited()) {
                return item;
            }
        }
    }

    #[inline]
    fn fold<B, F: FnMut(B, Item) -> B>(mut self, start: B, mut step: F) -> B {
        self.fold_items(start, |value, item, _| step(value, item))
    }
}

/// Pauses at the first item and notes its kind. The item itself stays in the engine.
struct First(Step);

impl Sink for First {
    #[inline(always)]
    fn block(&mut self, _: &Block, _: Detail<'_>) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    #[inline]
    fn event(&mut self, _: &Event) -> ControlFlow<()> {
        self.0 = Step::Event;
        ControlFlow::Break(())
    }

    #[inline]
    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        self.0 = Step::Gap;
        ControlFlow::Break(())
    }
}

struct Fold<B, F> {
    /// `None` only while `step` has it.
    value: Option<B>,
    step: F,
}

impl<B, F: FnMut(B, Item, Instructions<'_>) -> B> Fold<B, F> {
    #[inline(always)]
    fn take(&mut self, item: Item, instructions: Instructions<'_>) -> ControlFlow<()> {
        self.value = self.value.take().map(|value| (self.step)(value, item, instructions));
        ControlFlow::Continue(())
    }
}

impl<B, F: FnMut(B, Item, Instructions<'_>) -> B> Sink for Fold<B, F> {
    #[inline(always)]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.take(Item::Block(*block), detail.instructions)
    }

    #[inline]
    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.take(Item::Event(*event), Instructions::NONE)
    }

    #[inline]
    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.take(Item::Gap(*gap), Instructions::NONE)
    }
}
