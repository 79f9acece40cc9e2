//! How often each edge was taken, by the core's coverage view where its memo is of use.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use ptrail::buffer::Format;
use ptrail::flow::{Block, Detail, Gap, Sink, arena_size};
use ptrail::view::{Counters, Coverage, Edge};
use rustc_hash::FxHashMap;

use super::baton::{Baton, set_code, step_back};
use super::{Consumer, Feed, Relay, Seams, Stop, Work, Worker};
use crate::decode::gate::Gate;
use crate::decode::{Decoder, Decoding, Follower, Ignore, Order};
use crate::output::Output;
use crate::recording::{Code, Origin, Recording, Stream, StreamTrace};

/// The size of each thread's memo, in words. More than eight threads share the memory of eight.
const MEMO: usize = 1 << 20;

/// A guess reads only a few PSB periods.
const SCOUT_ARENA: usize = arena_size(1 << 14);

/// Exact edges, in a table that grows.
#[derive(Debug, Default)]
pub struct EdgeCounts {
    slots: FxHashMap<(u64, u64), u32>,
    edges: Vec<Edge>,
}

impl EdgeCounts {
    /// The edges that were taken, in no order.
    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        self.edges.iter().copied().filter(|edge| edge.hits > 0)
    }

    #[inline]
    fn count(&mut self, Edge { from, to, hits }: Edge) {
        let slot = self.slot(from, to);
        self.edges[slot as usize].hits += hits;
    }
}

impl Counters for EdgeCounts {
    #[inline]
    fn slot(&mut self, from: u64, to: u64) -> u32 {
        *self.slots.entry((from, to)).or_insert_with(|| {
            self.edges.push(Edge { from, to, hits: 0 });
            u32::try_from(self.edges.len() - 1).expect("memory runs out before the slots do")
        })
    }

    #[inline]
    fn add(&mut self, slot: u32, hits: u32) {
        self.edges[slot as usize].hits += u64::from(hits);
    }

    fn reset(&mut self) {
        self.edges.iter_mut().for_each(|edge| edge.hits = 0);
    }
}

/// The edges of a recording.
#[derive(Debug, Default)]
pub struct Edges {
    /// Those of each process, or of none that is known.
    pub by_process: BTreeMap<Option<u32>, EdgeCounts>,
    /// How many gaps there are, in which any edges are missing.
    pub gaps: u64,
    /// How the decode went.
    pub seams: Seams,
}

/// The edges of a piece by process, and its gaps.
type Sum = (Vec<(Option<u32>, Vec<Edge>)>, u64);

/// Counts the edges in the selected flow.
pub fn count_edges(recording: &Recording, out: &mut Output) -> Edges {
    let mut all = Edges::default();
    let add = |(processes, gaps): Sum| {
        all.gaps += gaps;
        for (pid, edges) in processes.into_iter().filter(|(_, edges)| !edges.is_empty()) {
            let counts = all.by_process.entry(pid).or_default();
            edges.into_iter().for_each(|edge| counts.count(edge));
        }
    };
    let mut decoding = Decoding::new(recording);
    all.seams = match suiting_the_memo(recording) {
        Some(stream) => leap(&decoding, stream, out, add),
        None => decoding.share(Order::for_sums(recording), Counting::default, out, add),
    };
    all
}

/// The first stream, if all have its code and no compressed returns, and no item needs a look to
/// tell whose it is or whether it is wanted.
fn suiting_the_memo(recording: &Recording) -> Option<&Stream> {
    let first = recording.streams.first().filter(|it| !it.config.return_compression)?;
    let is_alike = |it: &Stream| {
        (it.format, it.pid, it.config) == (Format::Pt, first.pid, first.config)
            && it.switches.is_empty()
    };
    (recording.selection == Default::default() && recording.streams.iter().all(is_alike))
        .then_some(first)
}

/// Counts block by block.
#[derive(Default)]
struct Counting {
    pid: Option<u32>,
    counts: EdgeCounts,
    others: FxHashMap<Option<u32>, EdgeCounts>,
    gaps: u64,
}

impl Sink for Counting {
    #[inline]
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        if let Some((from, to)) = block.edge() {
            self.counts.count(Edge { from, to, hits: 1 });
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        self.gaps += 1;
        ControlFlow::Continue(())
    }
}

impl Follower<'_> for Counting {
    fn enter(&mut self, origin: Origin<'_>) {
        let left = std::mem::replace(&mut self.pid, origin.pid());
        self.others.insert(left, std::mem::take(&mut self.counts));
        self.counts = self.others.remove(&self.pid).unwrap_or_default();
    }
}

impl<'a> Consumer<'a> for Counting {
    type Memory = ();
    type Sum = Sum;
    const WORK: Work = Work::Counting;

    fn consume(&mut self, feed: Feed<'_, '_, 'a>, _: &mut Output) {
        feed.to(self);
    }

    fn sum(&mut self) -> Sum {
        let all = self.others.drain().chain([(self.pid, std::mem::take(&mut self.counts))]);
        (all.map(|(pid, counts)| (pid, counts.edges)).collect(), std::mem::take(&mut self.gaps))
    }
}

fn leap(decoding: &Decoding<'_>, first: &Stream, out: &mut Output, add: impl FnMut(Sum)) -> Seams {
    let relay = Relay::new(decoding.recording, Work::Counting);
    let workers = relay.workers();
    let memo = MEMO.min(8 * MEMO / workers);
    let seat =
        |_| (decoding.arena_for_all(workers), Box::new_uninit_slice(SCOUT_ARENA), vec![0; memo]);
    let mut seats: Vec<_> = (0..workers).map(seat).collect();
    let seats =
        seats.iter_mut().map(|(own, scouts, memo)| (&mut own[..], &mut scouts[..], &mut memo[..]));
    let worker = |(own, scouts, memo)| {
        let decoder = |arena| decoding.decoder(arena, first, &first.config);
        let scout = decoder(scouts);
        let coverage = Coverage::new(decoder(own), EdgeCounts::default(), memo);
        let streams = &decoding.recording.streams;
        Leaping { streams, code: *scout.code(), open: Some((coverage, scout)), gaps: 0 }
    };
    relay.run(seats, worker, out, add)
}

type View<'d> = Coverage<'d, StreamTrace<'d>, Code<'d>, EdgeCounts>;

/// Counts with the memo. A second decoder makes the guesses, so that they count nothing.
struct Leaping<'d> {
    streams: &'d [Stream],
    /// The code as a new decoder has it.
    code: Code<'d>,
    open: Option<(View<'d>, Decoder<'d>)>,
    gaps: u64,
}

/// Gives the view `code`, which empties the memo, unless it has the like.
fn update_code<'d>(coverage: &mut View<'d>, code: Code<'d>) {
    if coverage.decoder().code().stage() != code.stage() {
        set_code(coverage.decoder_mut(), code);
    }
}

fn baton<'d>(decoder: &Decoder<'d>) -> Baton<'d> {
    let mut baton = Baton::of(decoder);
    baton.handover.forget_departure();
    baton
}

impl<'d> Worker for Leaping<'d> {
    type State = Baton<'d>;
    type Sum = Sum;

    fn open(&mut self, stream: usize) {
        let trace = self.streams[stream].trace();
        self.open = self.open.take().map(|(mut coverage, mut scout)| {
            update_code(&mut coverage, self.code);
            set_code(&mut scout, self.code);
            (coverage.restart(trace.clone()), scout.restart(trace))
        });
    }

    fn guess(&mut self, offset: u64, earlier: Option<&Baton<'d>>) -> Option<Stop<Baton<'d>>> {
        let ((_, scout), mut gate) = (self.open.as_mut()?, Gate::at(offset));
        step_back(scout, offset, earlier);
        gate.run(scout, &mut Ignore);
        let stop = Stop { offset: gate.reached?, state: baton(scout) };
        self.resume(&stop);
        Some(stop)
    }

    fn resume(&mut self, Stop { state, .. }: &Stop<Baton<'d>>) {
        if let Some((coverage, _)) = &mut self.open {
            update_code(coverage, state.code);
            coverage.take_over(&state.handover, state.code);
        }
    }

    fn run(&mut self, until: u64, _: &mut Output) -> Option<Stop<Baton<'d>>> {
        let (coverage, _) = self.open.as_mut()?;
        let (gaps, reached) = (coverage.gaps(), coverage.run_to_sync(until));
        self.gaps += coverage.gaps() - gaps;
        Some(Stop { offset: reached?, state: baton(coverage.decoder()) })
    }

    fn sum(&mut self) -> Sum {
        let edges = self.open.iter_mut().map(|(coverage, _)| {
            let edges = coverage.counters().edges().collect();
            coverage.reset();
            (self.streams[0].pid, edges)
        });
        (edges.collect(), std::mem::take(&mut self.gaps))
    }
}
