//! The flow of a whole recording, with the stream and the thread of each item.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::event::Event;
use ptrail::flow::{Block, Config, Detail, Gap, Item, Progress, Sink};
use ptrail::view::{Thread, Threads};

use super::select::Selector;
use super::{Decoder, Decoding, Watch, lowest_tsc, new_arena};
use crate::recording::{Recording, Selection, Stream};

/// The order in which the items of several streams come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// All of one stream, and then all of the next.
    ByStream,
    /// Merged by time. A stream with no time comes first and whole.
    ByTime,
}

impl Order {
    /// By time if threads are picked out of CPUs, between which they move, and else by stream.
    pub fn natural(recording: &Recording) -> Self {
        if recording.selection.has_thread(None) { Self::ByStream } else { Self::ByTime }
    }
}

/// Where items come from.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// The stream.
    pub stream: &'a Stream,
    /// Its place in the recording's list.
    pub index: usize,
    /// The thread, if it is known.
    pub thread: Option<Thread>,
}

impl<'a> Origin<'a> {
    /// Each stream of `recording`, with its thread if it is the trace of one.
    pub fn of_streams(recording: &'a Recording) -> Vec<Self> {
        let origin =
            |(index, stream): (_, &'a Stream)| Self { stream, index, thread: stream.thread() };
        recording.streams.iter().enumerate().map(origin).collect()
    }

    /// The process whose code runs.
    pub fn pid(&self) -> Option<u32> {
        let switched = self.thread.filter(|_| !self.stream.switches.is_empty());
        switched.map(|thread| thread.pid).or(self.stream.pid)
    }
}

/// A [`Sink`] that is told whose flow it gets.
pub trait Follower<'a>: Sink {
    /// The items from here on come from `origin`, which is not that of the last.
    fn enter(&mut self, origin: Origin<'a>);

    /// Changes a stream's configuration before it is decoded.
    fn configure(&self, _config: &mut Config) {}

    /// The sink broke at the item that `decoder` last gave. `Continue` takes the decode up again.
    fn paused(&mut self, _decoder: &mut Decoder<'_>) -> ControlFlow<()> {
        ControlFlow::Break(())
    }
}

impl<'a> Decoding<'a> {
    /// Delivers the selected flow of all streams to `follower`, up to the end or until it breaks.
    pub fn follow(&mut self, order: Order, follower: &mut impl Follower<'a>) {
        self.follow_part(&self.recording.selection, order, follower);
    }

    /// The same, for another `selection` than the recording's.
    pub fn follow_part(
        &mut self,
        selection: &Selection,
        order: Order,
        follower: &mut impl Follower<'a>,
    ) {
        let (recording, mut outcome) = (self.recording, std::mem::take(&mut self.outcome));
        let streams = &recording.streams;
        let merged = order == Order::ByTime && streams.len() > 1;
        let first_time = |stream| if merged { lowest_tsc(stream).unwrap_or(0) } else { 0 };
        let wanted = streams.iter().zip(0..).filter(|(stream, _)| selection.has_stream(stream));
        let mut waiting: BinaryHeap<_> =
            wanted.map(|(stream, index)| Reverse((first_time(stream), index))).collect();

        // An arena costs nothing until it is written to, and one that is done with is used again.
        let mut arenas: Vec<_> = streams.iter().map(new_arena).collect();
        let mut arenas: Vec<_> = arenas.iter_mut().map(|arena| &mut arena[..]).collect();
        let mut spare = Vec::new();
        let mut lanes: Vec<Option<Box<Lane<'_, 'a>>>> = streams.iter().map(|_| None).collect();
        let mut selector = Selector::new(selection);
        let is_plain = !merged && *selection == Selection::default();
        let mut last = None;
        while let Some(Reverse((_, index))) = waiting.pop() {
            let stream: &Stream = &streams[index];
            let lane = lanes[index].get_or_insert_with(|| {
                let own = std::mem::take(&mut arenas[index]);
                let arena = spare.pop_if(|arena: &mut &mut [_]| arena.len() >= own.len());
                let mut config = self.config_for_threads(stream);
                follower.configure(&mut config);
                let decoder = self.decoder(arena.unwrap_or(own), stream, &config);
                let threads = Threads::new(&stream.switches, recording.switch_address);
                Box::new(Lane { decoder, threads, kept: None, held: None })
            });
            let origin = Origin { stream, index, thread: stream.thread() };
            let flow = if is_plain && stream.switches.is_empty() {
                follower.enter(origin);
                run_plainly(&mut lane.decoder, &mut Watch { sink: follower, outcome: &mut outcome })
            } else {
                let next = waiting.peek().filter(|_| merged);
                let limit = next.map_or(u64::MAX, |Reverse((time, _))| *time);
                let sink = Watch { sink: &mut *follower, outcome: &mut outcome };
                lane.run(sink, &mut selector, origin, &mut last, limit)
            };
            match flow {
                ControlFlow::Break(()) => break,
                ControlFlow::Continue(Some(time)) => waiting.push(Reverse((time, index))),
                ControlFlow::Continue(None) => {
                    spare.extend(lanes[index].take().map(|lane| lane.decoder.deinit()));
                }
            }
        }
        outcome.left_out |= selector.has_left_out_proof();
        self.outcome = outcome;
    }

    fn config_for_threads(&self, stream: &Stream) -> Config {
        let mut config = stream.config;
        if self.recording.switch_address.is_some() && !stream.switches.is_empty() {
            (config.end_on_call, config.end_on_jump) = (true, true);
        }
        config
    }
}

/// Whether to go on, and the time at which the stream does unless it has ended.
type Flow = ControlFlow<(), Option<u64>>;

fn run_plainly<'a>(decoder: &mut Decoder<'_>, watch: &mut Watch<'_, impl Follower<'a>>) -> Flow {
    while decoder.run(watch, &mut Budget::unlimited()) == Progress::Paused {
        watch.sink.paused(decoder)?;
    }
    ControlFlow::Continue(None)
}

/// A stream that is being decoded.
struct Lane<'d, 'a> {
    decoder: Decoder<'d>,
    threads: Threads<'a>,
    /// The thread whose code the decoder was told to keep to.
    kept: Option<Thread>,
    /// The item that had to wait for other streams, and its time.
    held: Option<(Item, u64)>,
}

impl<'a> Lane<'_, 'a> {
    /// Delivers the items up to the time `limit`.
    fn run(
        &mut self,
        sink: Watch<'_, impl Follower<'a>>,
        selector: &mut Selector<'_>,
        origin: Origin<'a>,
        last: &mut Option<(usize, Option<Thread>)>,
        limit: u64,
    ) -> Flow {
        let Self { decoder, threads, kept, held } = self;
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
            paused = decoder.run(&mut turn, &mut Budget::unlimited()) == Progress::Paused;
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
