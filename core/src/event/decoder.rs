//! The events of a whole trace.

use core::task::Poll;

use super::doubt::Doubt;
use super::{Config, Event, Kind, Place, Stream};
use crate::Budget;
use crate::buffer::Trace;
use crate::packet::{Frequent, SyncTo, leading_pads};

/// How many timing packets and runs of padding the quick way to a branch passes.
const LONGEST_LEAD: usize = 8;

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

    /// The next event if it is a TNT or TIP that the state machine need not see, as nearly all are.
    #[inline(always)]
    fn plain_branch(&mut self) -> Option<Event> {
        let Stream { reader, machine } = &mut self.stream;
        if !machine.is_idle() || !machine.is_on() || machine.doubt != Doubt::None {
            return None;
        }
        let bytes = reader.packets_at_hand(self.trace.segment());
        let (mut used, mut branch) = (0, None);
        for _ in 0..LONGEST_LEAD {
            let Some(window) = bytes.get(used..).and_then(<[u8]>::first_chunk) else { break };
            let Some((packet, mut size)) = reader.parser.frequent(window) else { break };
            match packet {
                Frequent::Tnt(tnt) => branch = Some((Kind::Tnt(tnt), None, used)),
                Frequent::Tip(ip) => match machine.expand(ip) {
                    Some(to) => branch = Some((Kind::Tip, Some(to), used)),
                    None => break,
                },
                Frequent::Pad => size = leading_pads(window),
                Frequent::Cyc(cycles) => machine.clock.cycles(cycles),
                Frequent::Mtc(_) if machine.clock.is_surprised_by_mtc() => break,
                Frequent::Mtc(mtc) => machine.clock.mtc(mtc),
            }
            used += size;
            if branch.is_some() {
                break;
            }
        }
        let (start, time) = (reader.offset(), machine.clock.time());
        reader.consume(used);
        let (kind, ip, at) = branch?;
        Some(Event {
            kind,
            ip,
            place: Place::After,
            status: false,
            offset: start + at as u64,
            time,
        })
    }
}

impl<T: Trace> Iterator for Decoder<T> {
    type Item = Event;

    #[inline(always)]
    fn next(&mut self) -> Option<Event> {
        self.plain_branch().or_else(|| Budget::finish(|budget| self.poll_next(budget)))
    }
}
