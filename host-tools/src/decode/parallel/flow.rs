//! The flow, in pieces, for any [`Follower`] that can say what it remembers.

use std::mem::MaybeUninit;

use ptrail::flow::Config;
use ptrail::view::Threads;

use super::baton::{Baton, step_back};
use super::{Relay, Seams, Stop, Work, Worker};
use crate::decode::gate::Gate;
use crate::decode::lane::Lane;
use crate::decode::select::Selector;
use crate::decode::{Decoding, Follower, Ignore, Order, Outcome, Watch};
use crate::output::Output;
use crate::recording::Origin;

/// What a command does with the flow. Each thread has one.
pub trait Consumer<'a> {
    /// All that it keeps of one item and that shows in the results of a later one. Each stream
    /// begins with the default.
    type Memory: Clone + Default + PartialEq + Send;
    /// What it gives besides its output.
    type Sum: Send;
    /// How much work that is.
    const WORK: Work;

    /// As [`Follower::configure`].
    fn configure(&self, _config: &mut Config) {}

    /// Has `feed` deliver to a follower. That may be told again of the origin that it is in.
    fn consume(&mut self, feed: Feed<'_, '_, 'a>, out: &mut Output);

    /// Takes the flow just before a piece, only to learn what it would remember of it.
    fn rehearse(&mut self, feed: Feed<'_, '_, 'a>) {
        feed.to(&mut Ignore);
    }

    /// What it remembers.
    fn memory(&self) -> Self::Memory {
        Self::Memory::default()
    }

    /// Remembers this instead.
    fn recall(&mut self, _memory: &Self::Memory) {}

    /// What it has gathered since this was last asked.
    fn sum(&mut self) -> Self::Sum;
}

/// Some of the flow, ready to be delivered.
pub struct Feed<'f, 'd, 'a>(Source<'f, 'd, 'a>);

enum Source<'f, 'd, 'a> {
    Whole(&'f mut Decoding<'a>, Order),
    Piece {
        lane: &'f mut Lane<'d, 'a>,
        origin: Origin<'a>,
        selector: &'f mut Selector<'a>,
        outcome: &'f mut Outcome,
    },
}

impl<'a> Feed<'_, '_, 'a> {
    /// Delivers it.
    pub fn to(self, follower: &mut impl Follower<'a>) {
        match self.0 {
            Source::Whole(decoding, order) => decoding.follow(order, follower),
            Source::Piece { lane, origin, selector, outcome } => {
                let sink = Watch { sink: follower, outcome };
                let _ = lane.run(sink, selector, origin);
            }
        }
    }
}

impl<'a> Decoding<'a> {
    /// Delivers the selected flow to consumers on several threads, and their sums in order to `add`.
    ///
    /// One thread does it all if streams are merged by time or instructions are counted off.
    pub fn share<C: Consumer<'a>>(
        &mut self,
        order: Order,
        consumer: impl Fn() -> C + Sync,
        out: &mut Output,
        mut add: impl FnMut(C::Sum),
    ) -> Seams {
        let recording = self.recording;
        if recording.selection.has_counts() || order == Order::ByTime && recording.streams.len() > 1
        {
            let mut consumer = consumer();
            consumer.consume(Feed(Source::Whole(self, order)), out);
            add(consumer.sum());
            return Seams::default();
        }
        let (relay, mut outcome) =
            (Relay::new(recording, C::WORK), std::mem::take(&mut self.outcome));
        let workers = relay.workers();
        let mut arenas: Vec<_> = (0..workers).map(|_| self.arena_for_all(workers)).collect();
        let decoding = &*self;
        let worker = |arena| Follow {
            decoding,
            consumer: consumer(),
            arena: Some(arena),
            open: None,
            outcome: Outcome::default(),
        };
        let seats = arenas.iter_mut().map(|arena| &mut arena[..]);
        let seams = relay.run(seats, worker, out, |(part, sum)| {
            outcome.add(&part);
            add(sum);
        });
        self.outcome = outcome;
        seams
    }
}

struct Follow<'d, 'a, C> {
    decoding: &'d Decoding<'a>,
    consumer: C,
    /// The arena, until a lane has it.
    arena: Option<&'d mut [MaybeUninit<u8>]>,
    open: Option<(Lane<'d, 'a>, Origin<'a>)>,
    outcome: Outcome,
}

#[derive(Clone, PartialEq)]
struct State<'d, 'a, M> {
    baton: Baton<'d>,
    threads: Threads<'a>,
    memory: M,
}

impl<'d, 'a, C: Consumer<'a>> Follow<'d, 'a, C> {
    /// With no output, it is a rehearsal.
    fn feed(
        &mut self,
        until: u64,
        out: Option<&mut Output>,
    ) -> Option<Stop<State<'d, 'a, C::Memory>>> {
        let (lane, origin) = self.open.as_mut()?;
        let (mut selector, mut outcome) =
            (Selector::new(&self.decoding.recording.selection), Outcome::default());
        lane.gate = Gate::at(until);
        let piece =
            Source::Piece { lane, origin: *origin, selector: &mut selector, outcome: &mut outcome };
        if let Some(out) = out {
            self.consumer.consume(Feed(piece), out);
            self.outcome.add(&Outcome { left_out: selector.has_left_out_proof(), ..outcome });
        } else {
            self.consumer.rehearse(Feed(piece));
        }
        let offset = lane.gate.reached?;
        let (baton, threads) = (Baton::of(&lane.decoder), lane.threads.clone());
        Some(Stop { offset, state: State { baton, threads, memory: self.consumer.memory() } })
    }
}

impl<'d, 'a, C: Consumer<'a>> Worker for Follow<'d, 'a, C> {
    type State = State<'d, 'a, C::Memory>;
    type Sum = (Outcome, C::Sum);

    fn open(&mut self, index: usize) {
        let arena = self.open.take().map(|(lane, _)| lane.decoder.deinit()).or(self.arena.take());
        let stream = &self.decoding.recording.streams[index];
        let configure = |config: &mut Config| self.consumer.configure(config);
        let lane = self.decoding.lane(arena.expect("a lane gives it back"), stream, configure);
        self.open = Some((lane, Origin { stream, index, thread: stream.thread() }));
        self.consumer.recall(&C::Memory::default());
    }

    fn guess(&mut self, offset: u64, earlier: Option<&Self::State>) -> Option<Stop<Self::State>> {
        let (lane, _) = self.open.as_mut()?;
        step_back(&mut lane.decoder, offset, earlier.map(|state| &state.baton));
        if let Some(State { threads, memory, .. }) = earlier {
            lane.threads.clone_from(threads);
            self.consumer.recall(memory);
        }
        Gate::at(0).run(&mut lane.decoder, &mut Ignore);
        lane.decoder.time().inspect(|time| lane.threads.skip_to(*time));
        self.feed(offset, None)
    }

    fn resume(&mut self, Stop { state, .. }: &Stop<Self::State>) {
        if let Some((lane, _)) = &mut self.open {
            state.baton.give_to(&mut lane.decoder);
            (lane.threads, lane.kept) = (state.threads.clone(), state.threads.staying());
        }
        self.consumer.recall(&state.memory);
    }

    fn run(&mut self, until: u64, out: &mut Output) -> Option<Stop<Self::State>> {
        self.feed(until, Some(out))
    }

    fn sum(&mut self) -> Self::Sum {
        (std::mem::take(&mut self.outcome), self.consumer.sum())
    }
}
