//! The flow of a whole recording, with the stream and the thread of each item.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use ptrail::flow::{Config, Sink};
use ptrail::view::Threads;

use super::gate::Gate;
use super::lane::Lane;
use super::select::Selector;
use super::{Arena, Decoder, Decoding, Watch, lowest_tsc};
use crate::recording::{Origin, Recording, Selection, Stream};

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

    /// For results that only add items up, to which the order matters only if some are counted off.
    pub fn for_sums(recording: &Recording) -> Self {
        if recording.selection.has_counts() { Self::natural(recording) } else { Self::ByStream }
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

        // An arena is made only when none that is done with is about large enough.
        let mut arenas: Vec<_> = streams.iter().map(|_| None).collect();
        let mut arenas = arenas.iter_mut();
        let mut spare = Vec::new();
        let mut lanes: Vec<Option<Box<Lane<'_, 'a>>>> = streams.iter().map(|_| None).collect();
        let mut selector = Selector::new(selection);
        recording.progress.begin(waiting.iter().map(|Reverse((_, it))| streams[*it].size()).sum());
        let mut last = None;
        while let Some(Reverse((_, index))) = waiting.pop() {
            let stream: &Stream = &streams[index];
            let lane = lanes[index].get_or_insert_with(|| {
                let size = self.arena_size(stream, if merged { streams.len() } else { 1 });
                let arena = spare.pop_if(|arena: &mut &mut [_]| arena.len() >= size - size / 4);
                let arena = arena.unwrap_or_else(|| {
                    let slot = arenas.next().expect("there is one for each stream");
                    &mut slot.insert(Arena::new(size))[..]
                });
                let configure = |config: &mut Config| follower.configure(config);
                Box::new(self.lane(arena, stream, configure))
            });
            let origin = Origin { stream, index, thread: stream.thread() };
            let next = waiting.peek().filter(|_| merged);
            let limit = next.map_or(u64::MAX, |Reverse((time, _))| *time);
            let sink = Watch { sink: &mut *follower, outcome: &mut outcome };
            let flow = if merged {
                lane.run_until(sink, &mut selector, origin, &mut last, limit)
            } else {
                lane.run(sink, &mut selector, origin)
            };
            match flow {
                ControlFlow::Break(()) => break,
                ControlFlow::Continue(Some(time)) => waiting.push(Reverse((time, index))),
                ControlFlow::Continue(None) => {
                    spare.extend(lanes[index].take().map(|lane| lane.decoder.deinit()));
                }
            }
        }
        recording.progress.end();
        outcome.left_out |= selector.has_left_out_proof();
        self.outcome = outcome;
    }

    pub(super) fn lane<'d>(
        &'d self,
        arena: &'d mut [MaybeUninit<u8>],
        stream: &'a Stream,
        configure: impl FnOnce(&mut Config),
    ) -> Lane<'d, 'a> {
        let Recording { switch_address, progress, .. } = self.recording;
        let mut config = stream.config;
        if switch_address.is_some() && !stream.switches.is_empty() {
            (config.end_on_call, config.end_on_jump) = (true, true);
        }
        configure(&mut config);
        Lane {
            decoder: self.decoder(arena, stream, &config),
            threads: Threads::new(&stream.switches, *switch_address),
            gate: Gate::open(progress.clone()),
            kept: None,
            held: None,
        }
    }
}
