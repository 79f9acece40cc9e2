//! One stream on its way through a decoder, the split into threads and the selection.

use std::ops::ControlFlow;

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Item, Sink};
use ptrail::view::{Thread, Threads};

use super::gate::Gate;
use super::select::Selector;
use super::{Decoder, Follower, Watch};
use crate::recording::Origin;

/// Whether to go on, and the time at which the stream does unless it has ended.
type Flow = ControlFlow<(), Option<u64>>;

/// A stream that is being decoded.
pub(super) struct Lane<'d, 'a> {
    pub decoder: Decoder<'d>,
    pub threads: Threads<'a>,
    pub gate: Gate,
    /// The thread whose code the decoder was told to keep to.
    pub kept: Option<Thread>,
    /// The item that had to wait for other streams, and its time.
    pub held: Option<(Item, u64)>,
}

impl<'a> Lane<'_, 'a> {
    /// Delivers the items up to the gate.
    pub fn run(
        &mut self,
        mut sink: Watch<'_, impl Follower<'a>>,
        selector: &mut Selector<'_>,
        origin: Origin<'a>,
    ) -> Flow {
        if !selector.is_all() || !origin.stream.switches.is_empty() {
            return self.run_until(sink, selector, origin, &mut None, u64::MAX);
        }
        sink.sink.enter(origin);
        while self.gate.run(&mut self.decoder, &mut sink) && self.gate.reached.is_none() {
            sink.sink.paused(&mut self.decoder)?;
        }
        ControlFlow::Continue(None)
    }

    /// The same, and only up to the time `limit`.
    pub fn run_until(
        &mut self,
        sink: Watch<'_, impl Follower<'a>>,
        selector: &mut Selector<'_>,
        origin: Origin<'a>,
        last: &mut Option<(usize, Option<Thread>)>,
        limit: u64,
    ) -> Flow {
        let Self { decoder, threads, gate, kept, held } = self;
        let mut turn = Turn {
            sink,
            selector,
            threads,
            kept,
            origin,
            last,
            limit,
            held: None,
            passed: None,
            is_own_pause: false,
        };
        let mut paused = held.take().is_some_and(|(item, _)| {
            match &item {
                Item::Block(block) => turn.block(block, decoder.detail()),
                Item::Event(event) => turn.event(event),
                Item::Gap(gap) => turn.gap(gap),
            }
            .is_break()
        });
        loop {
            if *turn.kept != turn.threads.staying() {
                *turn.kept = turn.threads.staying();
                decoder.code_mut().keep_to(turn.kept.map(|thread| thread.pid));
            }
            if gate.reached.is_some() {
                return ControlFlow::Continue(None);
            }
            paused &= !std::mem::take(&mut turn.is_own_pause);
            if let Some((_, time)) = turn.held {
                *held = turn.held;
                return ControlFlow::Continue(Some(time));
            }
            if let Some(gap) = turn.passed.take() {
                paused = turn.reconsider(&gap, decoder.time()).is_break();
            }
            if paused {
                turn.sink.sink.paused(decoder)?;
            }
            if turn.selector.is_done() {
                return ControlFlow::Break(());
            }
            paused = gate.run(decoder, &mut turn);
            if !paused {
                return ControlFlow::Continue(None);
            }
        }
    }
}

/// One lane's turn to deliver.
struct Turn<'t, 's, 'a, F> {
    sink: Watch<'t, F>,
    selector: &'t mut Selector<'s>,
    threads: &'t mut Threads<'a>,
    kept: &'t mut Option<Thread>,
    /// Whether it broke only so that the decoder can be told.
    is_own_pause: bool,
    origin: Origin<'a>,
    /// The stream and the thread that the follower was last told of.
    last: &'t mut Option<(usize, Option<Thread>)>,
    limit: u64,
    held: Option<(Item, u64)>,
    /// A gap that begins outside the selection. Only the decoder knows where it ends.
    passed: Option<Gap>,
}

impl<'a, F: Follower<'a>> Turn<'_, '_, 'a, F> {
    /// Breaks, and keeps `item` for later, if other streams have earlier ones.
    #[inline]
    fn wait(&mut self, time: Option<u64>, item: impl FnOnce() -> Item) -> ControlFlow<()> {
        let Some(time) = time.filter(|time| *time > self.limit) else {
            return ControlFlow::Continue(());
        };
        self.held = Some((item(), time));
        ControlFlow::Break(())
    }

    /// Breaks if the decoder has to be told whose code to keep to.
    #[inline]
    fn keep_up(&mut self) -> ControlFlow<()> {
        self.is_own_pause = *self.kept != self.threads.staying();
        if self.is_own_pause { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    #[inline]
    fn enter(&mut self, thread: Option<Thread>) {
        let now = Some((self.origin.index, thread));
        if *self.last != now {
            *self.last = now;
            self.sink.sink.enter(Origin { thread, ..self.origin });
        }
    }

    /// Whether an event or a gap is wanted. If it is, the follower is ready for it.
    fn admits(&mut self, thread: Option<Thread>, time: Option<u64>) -> bool {
        let thread = thread.or(self.origin.thread);
        let wanted = self.selector.has_moment(thread, time);
        if wanted {
            self.enter(thread);
        }
        wanted
    }

    /// Delivers a gap that was passed over if it reaches into the selection before its `end`.
    fn reconsider(&mut self, gap: &Gap, end: Option<u64>) -> ControlFlow<()> {
        let (selection, stream) = (self.selector.in_force(), self.origin.stream);
        let Some(thread) = selection.and_then(|it| it.thread_during(gap, end, stream)) else {
            return ControlFlow::Continue(());
        };
        self.enter(thread);
        self.sink.gap(gap)
    }
}

impl<'a, F: Follower<'a>> Sink for Turn<'_, '_, 'a, F> {
    #[inline]
    fn block(&mut self, block: &Block, mut detail: Detail<'_>) -> ControlFlow<()> {
        self.wait(detail.time, || Item::Block(*block))?;
        let thread = self.threads.block(block, detail.time).or(self.origin.thread);
        if let Some(part) = self.selector.cut(thread, block, &mut detail) {
            self.enter(thread);
            self.sink.block(&part, detail)?;
        }
        if self.selector.is_done() { ControlFlow::Break(()) } else { self.keep_up() }
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.wait(event.time, || Item::Event(*event))?;
        let thread = self.threads.event(event);
        if self.admits(thread, event.time) {
            self.sink.event(event)?;
        }
        self.keep_up()
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.wait(gap.time, || Item::Gap(*gap))?;
        let thread = self.threads.gap(gap);
        if self.admits(thread, gap.time) {
            self.sink.gap(gap)?;
            return self.keep_up();
        }
        self.passed = Some(*gap);
        ControlFlow::Break(())
    }
}
