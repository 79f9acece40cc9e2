//! The threads, and the bounded channels through which their results come back.

use std::io;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, Scope};

use super::plan::Piece;
use super::{Stop, Worker, go_on};
use crate::output::{Outlet, Output};

/// How much output may wait for its turn, in all, and how much of it goes in one message.
const WAITING: usize = 64 << 20;
const CHUNK: usize = 256 << 10;

/// What a worker says of a piece, in this order.
enum Message<S, T> {
    /// Where it began, which is nowhere for the first piece or if it has no guess.
    Start(Option<Stop<S>>),
    Results(Vec<u8>),
    Note(String),
    End(Option<Stop<S>>, T),
}

struct Order<S, T> {
    piece: Piece,
    earlier: Option<S>,
    reply: SyncSender<Message<S, T>>,
}

/// Buffers that have been written out. New ones would cost more in page faults than in printing.
#[derive(Clone, Default)]
struct Spares(Arc<Mutex<Vec<Vec<u8>>>>);

impl Spares {
    fn take(&self) -> Vec<u8> {
        let spare = self.0.lock().ok().and_then(|mut spares| spares.pop());
        spare.unwrap_or_else(|| Vec::with_capacity(CHUNK + CHUNK / 4))
    }

    fn put(&self, mut buffer: Vec<u8>) {
        if let (true, Ok(mut spares)) = (buffer.capacity() >= CHUNK, self.0.lock()) {
            buffer.clear();
            spares.push(buffer);
        }
    }
}

/// Threads that take pieces in turn. They end when this and its deliveries are dropped.
pub(super) struct Crew<S, T> {
    orders: Sender<Order<S, T>>,
    spares: Spares,
    threads: usize,
}

impl<S: Clone + PartialEq + Send, T: Send> Crew<S, T> {
    pub fn hire<'scope, Seat: Send + 'scope, W: Worker<State = S, Sum = T>>(
        scope: &'scope Scope<'scope, '_>,
        seats: impl Iterator<Item = Seat>,
        threads: usize,
        worker: &'scope (impl Fn(Seat) -> W + Sync),
    ) -> Self
    where
        S: 'scope,
        T: 'scope,
    {
        let ((orders, queue), spares) = (channel(), Spares::default());
        let queue = Arc::new(Mutex::new(queue));
        for seat in seats {
            let (queue, spares) = (queue.clone(), spares.clone());
            // What no thread takes falls to the leader, so one that cannot start is not missed.
            let _ = Builder::new().spawn_scoped(scope, move || {
                let (mut worker, mut stream) = (worker(seat), None);
                while let Some(order) = queue.lock().ok().and_then(|queue| queue.recv().ok()) {
                    fulfil(&mut worker, &mut stream, &order, &spares);
                }
            });
        }
        Self { orders, spares, threads }
    }

    /// How many pieces may be on order at once.
    pub const fn window(&self) -> usize {
        3 * self.threads
    }

    /// Has a thread work on `piece`, with an `earlier` state of its stream to guess from.
    pub fn order(&self, piece: Piece, earlier: Option<S>) -> Delivery<S, T> {
        let (reply, messages) = sync_channel((WAITING / CHUNK / self.window()).max(2));
        // With no thread left, the delivery begins nowhere.
        let _ = self.orders.send(Order { piece, earlier, reply });
        Delivery { messages, spares: self.spares.clone() }
    }
}

/// Gives `None` if the piece is no longer wanted.
fn fulfil<W: Worker>(
    worker: &mut W,
    stream: &mut Option<usize>,
    Order { piece, earlier, reply }: &Order<W::State, W::Sum>,
    spares: &Spares,
) -> Option<()> {
    if stream.replace(piece.stream) != Some(piece.stream) {
        worker.open(piece.stream);
    }
    let start = if piece.is_first() { None } else { worker.guess(piece.start, earlier.as_ref()) };
    reply.send(Message::Start(start.clone())).ok()?;
    let mut out = Output::through(Post { reply, spares }, spares.take(), CHUNK);
    let stop = match start {
        Some(stop) => go_on(worker, stop, piece, &mut out),
        None if piece.is_first() => worker.run(piece.until, &mut out),
        None => None,
    };
    let sum = worker.sum();
    out.deliver();
    spares.put(std::mem::take(&mut out.buffer));
    reply.send(Message::End(stop, sum)).ok()
}

/// A worker's output.
struct Post<'a, S, T> {
    reply: &'a SyncSender<Message<S, T>>,
    spares: &'a Spares,
}

impl<S, T> Post<'_, S, T> {
    fn send(&self, message: Message<S, T>) -> io::Result<()> {
        self.reply.send(message).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl<S, T> Outlet for Post<'_, S, T> {
    fn results(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let is_small = buffer.len() < CHUNK / 8;
        let bytes =
            if is_small { buffer.clone() } else { std::mem::replace(buffer, self.spares.take()) };
        self.send(Message::Results(bytes))
    }

    fn note(&mut self, text: String) -> io::Result<()> {
        self.send(Message::Note(text))
    }
}

/// The results of one piece, as they come. Dropping it stops the worker at its next output.
pub(super) struct Delivery<S, T> {
    messages: Receiver<Message<S, T>>,
    spares: Spares,
}

impl<S: PartialEq, T> Delivery<S, T> {
    /// Whether the worker began at `stop`, or with `None` at the start of the stream.
    pub fn begins_at(&self, stop: Option<&Stop<S>>) -> bool {
        matches!(self.messages.recv(), Ok(Message::Start(start)) if start.as_ref() == stop)
    }

    /// Writes the output, and gives the end and the sum. It gives `None` if the output has failed
    /// or the worker has panicked, both of which are reported elsewhere.
    pub fn pass_on(self, out: &mut Output) -> Option<(Option<Stop<S>>, T)> {
        loop {
            match self.messages.recv().ok()? {
                Message::Start(_) => {}
                Message::Results(mut bytes) => {
                    out.pass_on(&mut bytes);
                    self.spares.put(bytes);
                }
                Message::Note(text) => out.note(format_args!("{text}")),
                Message::End(stop, sum) => return Some((stop, sum)),
            }
            out.spill().continue_value()?;
        }
    }
}
