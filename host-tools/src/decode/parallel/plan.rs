//! Where the streams are cut.

use std::collections::VecDeque;

use ptrail::Budget;
use ptrail::buffer::Format;
use ptrail::flow::BTS_SYNC_PERIOD;
use ptrail::packet::{self, Packet, SyncTo};

use super::Work;
use crate::recording::{Recording, StreamTrace};

/// The sizes of a piece. The first is small, to learn from, and the largest makes the cost of a seam
/// vanish.
const SMALLEST: u64 = 4 << 10;
const LARGEST: u64 = 4 << 20;

/// More packets than a PSB+ has, with its padding.
const PSB_PLUS: usize = 256;

/// How much output a piece should give, since that has to wait in memory for its turn.
const OUTPUT: u64 = 2 << 20;

/// A part of a stream, from its start or a PSB up to another PSB or its end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub stream: usize,
    pub start: u64,
    /// The start of the next piece, or else `u64::MAX`.
    pub until: u64,
    pub size: u64,
}

impl Piece {
    pub const fn is_first(&self) -> bool {
        self.start == 0
    }
}

/// Gives the pieces in order, in a size that follows from those that are done.
#[derive(Debug)]
pub(super) struct Plan<'a> {
    recording: &'a Recording,
    /// The index and the size of each stream that is not yet all given out.
    streams: VecDeque<(usize, u64)>,
    /// Where the next piece of the first one starts, and what finds its PSBs.
    start: u64,
    finder: Option<packet::Decoder<StreamTrace<'a>>>,
    size: u64,
    /// How many bytes are left, and into how many pieces they are cut at least, so that all threads
    /// finish together.
    left: u64,
    shares: u64,
}

impl<'a> Plan<'a> {
    /// The plan, and how many threads it can use besides the caller's.
    pub fn new(recording: &'a Recording, work: Work) -> (Self, usize) {
        let wanted = recording.streams.iter().enumerate();
        let wanted = wanted.filter(|(_, stream)| recording.selection.has_stream(stream));
        let streams: VecDeque<_> = wanted.map(|(index, it)| (index, it.size())).collect();
        let left = streams.iter().fold(0, |sum: u64, (_, size)| sum.saturating_add(*size));
        // Each thread first has to fill its own cache.
        let worth_a_thread = match work {
            _ if recording.jobs.piece_size.is_some() => 1,
            Work::Listing => 128 << 10,
            Work::Counting => 1 << 20,
        };
        let threads = match usize::try_from(left / worth_a_thread).unwrap_or(usize::MAX) {
            0 | 1 => 0,
            useful => Some(useful.min(recording.jobs.threads())).filter(|n| *n > 1).unwrap_or(0),
        };
        let shares = (4 * threads as u64).max(1);
        (
            Self { recording, streams, start: 0, finder: None, size: 4 * SMALLEST, left, shares },
            threads,
        )
    }

    /// How many bytes are not yet given out.
    pub const fn total(&self) -> u64 {
        self.left
    }

    /// Notes that `piece` gave so many bytes of `output`.
    pub fn learn(&mut self, piece: &Piece, output: u64) {
        let fitting = piece.size.saturating_mul(OUTPUT) / output.max(1);
        self.size = fitting.min(2 * self.size).clamp(SMALLEST, LARGEST);
    }

    /// The first place at `offset` or later where a decoder of `stream` can begin. One where tracing
    /// is on is worth going up to `reach` further for, since its PSB+ leaves less to be guessed.
    fn cut(&mut self, stream: usize, offset: u64, reach: u64) -> Option<u64> {
        let stream = &self.recording.streams[stream];
        if stream.format != Format::Pt {
            return offset.checked_next_multiple_of(BTS_SYNC_PERIOD);
        }
        let new = || packet::Decoder::new(stream.trace(), stream.config.events.errata);
        let finder = self.finder.get_or_insert_with(new);
        let first = sync(finder, SyncTo::Offset(offset)).or_else(|| sync(finder, SyncTo::Next))?;
        let mut psb = Some(first);
        while let Some(at) = psb.filter(|at| at - first < reach) {
            let packets = finder.by_ref().take(PSB_PLUS).map_while(|at| at.packet.ok());
            if packets.take_while(|it| *it != Packet::PsbEnd).any(|it| matches!(it, Packet::Fup(_)))
            {
                return Some(at);
            }
            psb = sync(finder, SyncTo::Next);
        }
        Some(first)
    }
}

fn sync(finder: &mut packet::Decoder<StreamTrace<'_>>, to: SyncTo) -> Option<u64> {
    Budget::finish(|budget| finder.sync(to, budget))
}

impl Iterator for Plan<'_> {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        let (stream, end) = *self.streams.front()?;
        let fair = self.size.min((self.left / self.shares).max(16 * SMALLEST));
        let size = self.recording.jobs.piece_size.map_or(fair, u64::from);
        let least = Some(self.start.saturating_add(size)).filter(|offset| *offset < end);
        let reach = if self.shares > 1 { size } else { 0 };
        let cut = least.and_then(|offset| self.cut(stream, offset, reach)).filter(|cut| *cut < end);
        let start = std::mem::replace(&mut self.start, cut.unwrap_or(0));
        if cut.is_none() {
            self.streams.pop_front();
            self.finder = None;
        }
        let size = cut.unwrap_or(end) - start;
        self.left = self.left.saturating_sub(size);
        Some(Piece { stream, start, until: cut.unwrap_or(u64::MAX), size })
    }
}
