//! Decoding in pieces on several threads, with the results of one.
//!
//! A stream is cut at PSBs. A worker starts a little before its piece, and so *guesses* the state
//! in which the piece before it will end. The calling thread takes the pieces in order and compares.
//! Where the guess was wrong, it drops the worker's results and decodes the piece itself from the
//! true state. So a guess decides only the speed.

mod baton;
mod crew;
mod edges;
mod flow;
mod plan;

use std::collections::VecDeque;

pub use edges::{EdgeCounts, Edges, count_edges};
pub use flow::{Consumer, Feed};

use crate::output::Output;
use crate::recording::Recording;
use crew::Crew;
use plan::{Piece, Plan};

/// Does one kind of work on pieces of streams, and keeps its caches from one to the next.
pub trait Worker {
    /// All that the work on one piece passes on to the next.
    type State: Clone + PartialEq + Send;
    /// What a piece gives besides its output.
    type Sum: Send;

    /// Goes to the start of the stream with this index.
    fn open(&mut self, stream: usize);

    /// Goes to where a run until `offset` would stop, as far as that can be told from the trace just
    /// before it and from an `earlier` state.
    fn guess(&mut self, offset: u64, earlier: Option<&Self::State>) -> Option<Stop<Self::State>>;

    /// Goes to where another worker stopped.
    fn resume(&mut self, stop: &Stop<Self::State>);

    /// Works up to the first PSB at `until` or later. It gives `None` if the stream ends first, or
    /// the output fails.
    fn run(&mut self, until: u64, out: &mut Output) -> Option<Stop<Self::State>>;

    /// What the runs have given since this was last asked.
    fn sum(&mut self) -> Self::Sum;
}

/// The end of a piece.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop<S> {
    /// The offset of its PSB.
    pub offset: u64,
    /// The worker's state there.
    pub state: S,
}

/// How much work a byte of trace is, which decides how much trace is worth a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A line is printed for each item.
    Listing,
    /// Items are only counted.
    Counting,
}

/// How a decode went, which has no bearing on its results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seams {
    /// How many pieces were taken from a worker that had guessed right.
    pub joined: usize,
    /// How many were decoded again.
    pub redone: usize,
}

/// The work on a recording's streams, shared out.
#[derive(Debug)]
pub struct Relay<'a> {
    recording: &'a Recording,
    plan: Plan<'a>,
    /// How many threads there are besides the caller's.
    threads: usize,
}

impl<'a> Relay<'a> {
    /// Plans `work` on the selected streams.
    pub fn new(recording: &'a Recording, work: Work) -> Self {
        let (plan, threads) = Plan::new(recording, work);
        Self { recording, plan, threads }
    }

    /// How many workers [`run`](Self::run) needs at most.
    pub const fn workers(&self) -> usize {
        self.threads + 1
    }

    /// Writes the output of all pieces to `out`, and gives their sums to `add`, both in order. Each
    /// thread makes its worker from one of the `seats`, which lend it memory.
    pub fn run<S: Send, W: Worker>(
        mut self,
        seats: impl IntoIterator<Item = S>,
        worker: impl Fn(S) -> W + Sync,
        out: &mut Output,
        mut add: impl FnMut(W::Sum),
    ) -> Seams {
        let mut seats = seats.into_iter();
        let mut own = worker(seats.next().expect("there is a seat for each worker"));
        self.recording.progress.begin(self.plan.total());
        let seams = if self.threads == 0 {
            self.run_alone(&mut own, out);
            add(own.sum());
            Seams::default()
        } else {
            std::thread::scope(|scope| {
                let crew = Crew::hire(scope, seats.take(self.threads), self.threads, &worker);
                self.lead(&crew, &mut own, out, &mut add)
            })
        };
        self.recording.progress.end();
        seams
    }

    /// The pieces serve only to show progress.
    fn run_alone<W: Worker>(&mut self, worker: &mut W, out: &mut Output) {
        let mut last = None;
        while let Some(piece) = self.plan.next().filter(|_| out.spill().is_continue()) {
            let written = out.written();
            if piece.is_first() {
                worker.open(piece.stream);
                last = worker.run(piece.until, out);
            } else {
                last = last.and_then(|stop| go_on(worker, stop, &piece, out));
            }
            self.note_done(&piece, out.written() - written);
        }
    }

    fn lead<W: Worker>(
        &mut self,
        crew: &Crew<W::State, W::Sum>,
        own: &mut W,
        out: &mut Output,
        add: &mut impl FnMut(W::Sum),
    ) -> Seams {
        let (mut ahead, mut seams) = (VecDeque::new(), Seams::default());
        // Where the last piece truly ended, and in which stream.
        let (mut last, mut stream, mut own_stream) = (None::<Stop<W::State>>, None, None);
        while out.spill().is_continue() {
            while ahead.len() < crew.window()
                && let Some(piece) = self.plan.next()
            {
                let earlier = last.as_ref().filter(|_| stream == Some(piece.stream));
                ahead.push_back((piece, crew.order(piece, earlier.map(|it| it.state.clone()))));
            }
            let Some((piece, delivery)) = ahead.pop_front() else { break };
            let (start, written) = (last.take().filter(|_| !piece.is_first()), out.written());
            stream = Some(piece.stream);
            if start.is_none() && !piece.is_first() {
                // The stream ended without coming to this PSB.
            } else if delivery.begins_at(start.as_ref()) {
                let Some((stop, sum)) = delivery.pass_on(out) else { break };
                seams.joined += usize::from(start.is_some());
                last = stop;
                add(sum);
            } else {
                drop(delivery);
                if own_stream.replace(piece.stream) != stream || piece.is_first() {
                    own.open(piece.stream);
                }
                start.iter().for_each(|stop| own.resume(stop));
                last = match start {
                    Some(stop) => go_on(own, stop, &piece, out),
                    None => own.run(piece.until, out),
                };
                seams.redone += 1;
                add(own.sum());
            }
            self.note_done(&piece, out.written() - written);
        }
        seams
    }

    fn note_done(&mut self, piece: &Piece, output: u64) {
        self.plan.learn(piece, output);
        self.recording.progress.advance(piece.size);
    }
}

/// Works on `piece` from `stop`, where the worker stands. Damage can have put that past its end.
fn go_on<W: Worker>(
    worker: &mut W,
    stop: Stop<W::State>,
    piece: &Piece,
    out: &mut Output,
) -> Option<Stop<W::State>> {
    if stop.offset >= piece.until { Some(stop) } else { worker.run(piece.until, out) }
}
