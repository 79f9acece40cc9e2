//! The events of a whole trace.

use core::task::Poll;

use super::{Config, Event, Stream};
use crate::Budget;
use crate::buffer::Trace;
use crate::packet::SyncTo;

/// Iterates over the events of a trace, from its first PSB. Errors are events too, and decoding
/// goes on after them.
///
/// It needs no code, so it shows roughly where a processor was even when the code is lost.
///
/// ```
/// use ptrail::event::{Config, Decoder, Kind};
///
/// // PSB, PSBEND, and a TIP.PGE to 0x1234.
/// let trace = [[0x02, 0x82].repeat(8), vec![0x02, 0x23, 0x31, 0x34, 0x12]].concat();
/// let last = Decoder::new(&trace[..], &Config::default()).last().unwrap();
/// assert_eq!((last.kind, last.ip), (Kind::Enabled { resumed: false }, Some(0x1234)));
/// ```
#[derive(Debug)]
pub struct Decoder<T> {
    trace: T,
    stream: Stream,
}

impl<T: Trace> Decoder<T> {
    /// A decoder at the start of `trace`.
    pub const fn new(trace: T, config: &Config) -> Self {
        Self { trace, stream: Stream::new(config) }
    }

    /// Moves to a PSB and gives its offset, or `None` if there is no such PSB.
    /// After `Pending`, call again with the same `to`.
    pub fn sync(&mut self, to: SyncTo, budget: &mut Budget) -> Poll<Option<u64>> {
        budget.drive(|| self.stream.sync(&mut self.trace, to))
    }

    /// The next event, or `None` at the end.
    #[inline]
    pub fn poll_next(&mut self, budget: &mut Budget) -> Poll<Option<Event>> {
        budget.drive(|| {
            let stream = &mut self.stream;
            if stream.machine.queue.ready() == 0
                && let Err(halt) = stream.read_past(0, self.trace.segment())
            {
                return stream.reader.answer(halt, &mut self.trace);
            }
            stream.machine.queue.pop();
            Poll::Ready(Some(*stream.machine.queue.popped()))
        })
    }
}

impl<T: Trace> Iterator for Decoder<T> {
    type Item = Event;

    #[inline]
    fn next(&mut self) -> Option<Event> {
        Budget::finish(|budget| self.poll_next(budget))
    }
}
