//! Several processors' records, merged by time.

use core::task::{Poll, ready};

use super::Record;
use crate::Budget;
use crate::buffer::Trace;
use crate::cpu::ClockParameters;
use crate::event::{Event, Kind};
use crate::flow::{Decoder, Item};
use crate::image::Code;

/// One processor's records, oldest first: those of a tail, or [`Records`](super::Records).
pub trait Feed {
    /// Gets the next record ready. If it is, or there is none, this spends no budget.
    fn prepare(&mut self, budget: &mut Budget) -> Poll<()>;

    /// The record that is ready, or `None` at the end.
    fn peek(&self) -> Option<&Record>;

    /// Moves past it.
    fn advance(&mut self);
}

impl Feed for &[Record] {
    fn prepare(&mut self, _: &mut Budget) -> Poll<()> {
        Poll::Ready(())
    }

    fn peek(&self) -> Option<&Record> {
        self.first()
    }

    fn advance(&mut self) {
        *self = self.get(1..).unwrap_or_default();
    }
}

/// One processor's place in a [`Timeline`].
#[derive(Clone, Debug)]
pub struct Lane<F> {
    /// The processor's number.
    pub cpu: u32,
    /// The time to which its ring reaches back, if that is known: see [`reach`].
    pub reach: Option<u64>,
    feed: F,
    /// The time of the last record given, if one was.
    last: Option<Option<u64>>,
}

impl<F> Lane<F> {
    /// A lane for the records of `feed`.
    pub const fn new(cpu: u32, feed: F, reach: Option<u64>) -> Self {
        Self { cpu, reach, feed, last: None }
    }
}

/// A record in its place among those of other processors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Moment<'a> {
    /// The processor's number.
    pub cpu: u32,
    /// What it did.
    pub record: &'a Record,
    /// Whether this is its first record. What it did earlier is not in the timeline.
    pub first: bool,
    /// Whether the record has no time, or another processor has one too close to it for their order
    /// to be known.
    pub unordered: bool,
}

/// Merges lanes by time, and keeps the order within each. It needs no memory but the lanes.
#[derive(Debug)]
pub struct Timeline<'a, F> {
    lanes: &'a mut [Lane<F>],
    resolution: u64,
    /// The lane whose record was given last, and is still to be moved past.
    given: Option<usize>,
}

impl<'a, F: Feed> Timeline<'a, F> {
    /// Records at most `resolution` ticks apart count as unordered: see [`resolution`].
    pub const fn new(lanes: &'a mut [Lane<F>], resolution: u64) -> Self {
        Self { lanes, resolution, given: None }
    }

    /// The lanes.
    pub const fn lanes(&self) -> &[Lane<F>] {
        self.lanes
    }

    /// The next record, or `None` at the end.
    pub fn poll_next(&mut self, budget: &mut Budget) -> Poll<Option<Moment<'_>>> {
        self.choose(budget).map(|()| self.moment())
    }

    /// The next record, with no budget.
    pub fn next_moment(&mut self) -> Option<Moment<'_>> {
        Budget::finish(|budget| self.choose(budget));
        self.moment()
    }

    fn choose(&mut self, budget: &mut Budget) -> Poll<()> {
        if let Some(lane) = self.given.take().and_then(|index| self.lanes.get_mut(index)) {
            lane.last = lane.feed.peek().map(|record| record.time);
            lane.feed.advance();
        }
        for lane in self.lanes.iter_mut() {
            ready!(lane.feed.prepare(budget));
        }
        let lanes = self.lanes.iter().enumerate();
        let heads = lanes.filter_map(|(index, lane)| Some((lane.feed.peek()?.time, index)));
        self.given = heads.min().map(|(_, index)| index);
        Poll::Ready(())
    }

    fn moment(&self) -> Option<Moment<'_>> {
        let index = self.given?;
        let lane = self.lanes.get(index)?;
        let record = lane.feed.peek()?;
        let is_close = |other: Option<u64>| {
            record
                .time
                .zip(other)
                .is_some_and(|(time, other)| time.abs_diff(other) <= self.resolution)
        };
        let crowded = self.lanes.iter().enumerate().any(|(at, other)| {
            at != index
                && (is_close(other.last.flatten())
                    || is_close(other.feed.peek().and_then(|next| next.time)))
        });
        let unordered = crowded || record.time.is_none();
        Some(Moment { cpu: lane.cpu, record, first: lane.last.is_none(), unordered })
    }
}

impl Timeline<'_, &[Record]> {
    /// The latest time at which a lane ends.
    pub(super) fn end(&self) -> Option<u64> {
        self.lanes.iter().filter_map(|lane| lane.feed.last()?.time).max()
    }
}

/// The ticks by which a record's time may be early: the period of the MTC packets. Without those,
/// no bound is known. Add any skew between the processors' counters.
pub fn resolution(clock: &ClockParameters, has_mtc: bool) -> u64 {
    let period = u64::from(clock.tsc_numerator) << (clock.mtc_frequency & 15);
    let ticks = period.checked_div(clock.tsc_denominator.into());
    ticks.filter(|ticks| has_mtc && *ticks != 0).map_or(u64::MAX, |ticks| ticks + 1)
}

/// How far back a ring reaches: the time of its first PSB. The decoder must be new or rewound.
pub fn reach<T: Trace, C: Code>(
    decoder: &mut Decoder<'_, T, C>,
    budget: &mut Budget,
) -> Poll<Option<u64>> {
    while let Some(item) = ready!(decoder.poll_next(budget)) {
        if let Item::Event(Event { kind: Kind::Sync { .. }, time, .. }) = item {
            return Poll::Ready(time);
        }
    }
    Poll::Ready(None)
}
