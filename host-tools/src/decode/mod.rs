//! Runs the core's decoders over a recording, and finds the cause when nothing comes of it.

mod arena;
mod follow;
mod gate;
mod lane;
pub mod parallel;
mod select;

use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use arena::Arena;
pub use follow::{Follower, Order};
use ptrail::Budget;
use ptrail::buffer::{Format, bts};
use ptrail::event::{self, Event, Kind};
use ptrail::flow::{self, Block, Detail, Gap, Reason, Sink};
use ptrail::image::Section;
use ptrail::packet;

use crate::recording::{Code, Mapping, Origin, Recording, Stream, StreamTrace};
use crate::{Error, Result};

/// How many blocks the caches of all live decoders hold together, which takes 128 MiB.
const ALL_BLOCKS: usize = 1 << 21;

/// The core's decoder, over a stream and the code of a recording.
pub type Decoder<'a> = flow::Decoder<'a, StreamTrace<'a>, Code<'a>>;

/// Decodes the streams of a recording, and keeps track of whether that gave anything.
#[derive(Debug)]
pub struct Decoding<'a> {
    recording: &'a Recording,
    sections: Vec<Section<'a>>,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, Default)]
struct Outcome {
    proven: bool,
    /// Whether an instruction was proven and not selected.
    left_out: bool,
    first_missing_code: Option<u64>,
    first_gap: Option<Gap>,
}

impl Outcome {
    fn add(&mut self, later: &Self) {
        self.proven |= later.proven;
        self.left_out |= later.left_out;
        self.first_missing_code = self.first_missing_code.or(later.first_missing_code);
        self.first_gap = self.first_gap.or(later.first_gap);
    }
}

impl<'a> Decoding<'a> {
    /// Prepares to decode with the code of `recording`.
    pub fn new(recording: &'a Recording) -> Self {
        Self { recording, sections: recording.image.sections(), outcome: Outcome::default() }
    }

    /// What is being decoded.
    pub const fn recording(&self) -> &'a Recording {
        self.recording
    }

    /// Delivers the flow of `stream` to `sink`, up to the end or until the sink breaks.
    pub fn run(&mut self, stream: &Stream, sink: &mut impl Sink) {
        let mut outcome = std::mem::take(&mut self.outcome);
        self.with_decoder(stream, &stream.config, |decoder| {
            decoder.run(&mut Watch { sink, outcome: &mut outcome }, &mut Budget::unlimited());
        });
        self.outcome = outcome;
    }

    /// Lends a new decoder of `stream` to one of the core's views.
    pub fn with_decoder<T>(
        &self,
        stream: &Stream,
        config: &flow::Config,
        view: impl FnOnce(&mut Decoder<'_>) -> T,
    ) -> T {
        view(&mut self.decoder(&mut Arena::new(self.arena_size(stream, 1)), stream, config))
    }

    /// The size of the arena for `stream`, when so many decoders are `live` at once.
    fn arena_size(&self, stream: &Stream, live: usize) -> usize {
        // The cache's index is cleared at the start, so a short trace is faster with a small one.
        // Very many short ones may be decoded side by side, and then get less.
        let least = ((1 << 20) / self.recording.streams.len().max(1)).clamp(1 << 6, 1 << 12);
        let most = (ALL_BLOCKS / live).clamp(1 << 14, 1 << 19);
        flow::arena_size(stream.held().clamp(least, most))
    }

    fn decoder<'d>(
        &'d self,
        arena: &'d mut [MaybeUninit<u8>],
        stream: &'d Stream,
        config: &flow::Config,
    ) -> Decoder<'d> {
        let code =
            self.recording.image.code(&self.sections, stream.pid).following(&stream.switches);
        flow::Decoder::init(arena, config, stream.trace(), code)
            .expect("`arena_size` gives no less than the minimum")
    }

    /// An arena that suits each of the streams, for one of so many `workers`.
    fn arena_for_all(&self, workers: usize) -> Arena {
        let largest = self.recording.streams.iter().max_by_key(|stream| stream.held());
        Arena::new(largest.map_or(0, |stream| self.arena_size(stream, workers)))
    }

    /// Succeeds if any instruction was proven, and otherwise gives the likeliest cause.
    pub fn verdict(self) -> Result {
        if self.outcome.proven {
            return Ok(());
        }
        require_psb(self.recording)?;
        if self.outcome.left_out && self.outcome.first_missing_code.is_none() {
            return Err(Error::NothingSelected);
        }
        let Outcome { first_missing_code, first_gap, .. } = self.outcome;
        let cause = first_missing_code.map(Error::NoCode).or(first_gap.map(Error::OnlyGaps));
        Err(cause.unwrap_or(Error::NothingRan))
    }
}

/// Takes all of the flow, and does nothing with it.
struct Ignore;

impl Sink for Ignore {
    fn block(&mut self, _: &Block, _: Detail<'_>) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

impl Follower<'_> for Ignore {
    fn enter(&mut self, _: Origin<'_>) {}
}

struct UntilProof;

impl Sink for UntilProof {
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        if block.inferred { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

impl Follower<'_> for UntilProof {
    fn enter(&mut self, _: Origin<'_>) {}
}

/// The TSC at the first PSB of `stream`, if that states one. It reads no further, and no code.
pub fn lowest_tsc(stream: &Stream) -> Option<u64> {
    let mut events = event::Decoder::new(stream.trace(), &stream.config.events);
    events.find(|event| matches!(event.kind, Kind::Sync { .. }))?.time
}

/// The pages of a memory dump that the flow runs through.
pub fn dumped_code(recording: &Recording) -> Vec<Mapping> {
    let Some(code) = &recording.image.dumped else { return Vec::new() };
    let mut decoding = Decoding::new(recording);
    recording.streams.iter().for_each(|stream| decoding.run(stream, &mut Ignore));
    code.used()
}

/// Succeeds if any selected instruction is proven, and otherwise gives the likeliest cause.
pub fn require_flow(recording: &Recording) -> Result {
    let mut decoding = Decoding::new(recording);
    decoding.follow(Order::ByStream, &mut UntilProof);
    decoding.verdict()
}

/// The packets of `stream`, if it is PT.
pub fn packets(stream: &Stream) -> impl Iterator<Item = packet::Located> {
    let decoder = || packet::Decoder::new(stream.trace(), stream.config.events.errata);
    (stream.format == Format::Pt).then(decoder).into_iter().flatten()
}

/// The records of `stream`, if it is BTS.
pub fn records(stream: &Stream) -> impl Iterator<Item = bts::Located> {
    bts::Records::new(stream.trace())
}

/// Succeeds if some stream has a point at which decoding can begin.
pub fn require_psb(recording: &Recording) -> Result {
    let mut packets = recording.streams.iter().flat_map(packets);
    let mut records = recording.streams.iter().flat_map(records);
    if records.any(|at| at.record.is_ok()) || packets.any(|at| at.packet == Ok(packet::Packet::Psb))
    {
        return Ok(());
    }
    let is_bts = recording.streams.first().is_some_and(|stream| stream.format != Format::Pt);
    Err(if is_bts { Error::NoRecords } else { Error::NoPsb })
}

/// Notes the outcome on the way to a sink.
struct Watch<'a, S> {
    sink: &'a mut S,
    outcome: &'a mut Outcome,
}

impl<S: Sink> Sink for Watch<'_, S> {
    #[inline(always)]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if !block.inferred {
            self.outcome.proven = true;
        }
        self.sink.block(block, detail)
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.sink.event(event)
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.outcome.first_gap.get_or_insert(*gap);
        if let Reason::MissingCode { address } = gap.reason {
            self.outcome.first_missing_code.get_or_insert(address);
        }
        self.sink.gap(gap)
    }
}
