//! Decoding a capture's stretches again, each alone, as the target did.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::capture::{Clipped, Digest, FlowDigest, Format};
use ptrail::cpu::AddressSpace;
use ptrail::event::Event;
use ptrail::flow::{self, Block, Decoder, Detail, Gap, Sink};
use ptrail::image::{Code, Travel};
use ptrail::packet::SyncTo;

use crate::{Loaded, Moment, Timeline, Traced};

/// Looks on while stretches are replayed.
pub trait Observer {
    /// The stretch with this digest begins.
    fn begin(&mut self, _expected: &Digest) {}

    /// Instructions ran, and this was their code.
    fn block(&mut self, _block: &Block, _detail: Detail<'_>, _code: Moment<'_>) {}

    /// The flow may go on anywhere, after an event or, if there is one, this gap.
    fn interruption(&mut self, _gap: Option<&Gap>) {}

    /// The stretch is over, and its flow has the digest `found`.
    fn end(&mut self, expected: &Digest, found: &Digest) -> ControlFlow<()>;
}

/// Decodes each stretch of `traced` that has one of `digests`, until the observer breaks.
///
/// The newest comes first, as in the export: a stretch that has lost its TSC is decoded with the
/// code as the one before left it.
pub fn replay(
    traced: &Traced<'_>,
    digests: &[Digest],
    timeline: &Timeline<'_>,
    observer: &mut impl Observer,
) {
    let blocks = traced.trace.held().clamp(1 << 8, 1 << 18);
    let mut arena: Box<[MaybeUninit<u8>]> = Box::new_uninit_slice(flow::arena_size(blocks));
    let (code, config) = (
        Cell::new(timeline.at_end(traced.stream.pid).following(&traced.switches)),
        traced.stream.settings.config(),
    );
    let mut trace = traced.trace.borrowed();
    let Some(format) = traced.stream.format.known() else { return };
    let empty = || Clipped::default().in_format(format);
    let mut idle = Decoder::init(&mut arena, &config, empty(), Shared(&code))
        .expect("`arena_size` gives no less than the minimum");
    for expected in digests.iter().rev() {
        observer.begin(expected);
        let mut decoder = idle.restart(Clipped::new(&mut trace, expected.end).in_format(format));
        let digest = FlowDigest::new(expected.start..expected.end);
        let mut sink = Observed { digest, observer, code: &code };
        let synced = Budget::finish(|budget| decoder.sync(SyncTo::Offset(expected.start), budget));
        let mut found = Digest::default();
        if synced.is_some() {
            decoder.run(&mut sink, &mut Budget::unlimited());
            found = sink.digest.record(expected.stream);
        }
        idle = decoder.restart(empty());
        if observer.end(expected, &found).is_break() {
            return;
        }
    }
}

impl Loaded<'_> {
    /// Whether the writer of a stream decoded it. Not all do that for BTS.
    pub fn is_digested(&self, traced: &Traced<'_>) -> bool {
        let stream = &traced.stream;
        stream.format == Format::PT
            || stream.format.known().is_some() && !self.digests_of(stream.id).is_empty()
    }

    /// Makes holes of the stretches that a lost record may have falsified.
    ///
    /// Lost trace or code shows as a gap by itself. But where code changes, the loss of a patch or
    /// of a newer mapping leaves other bytes in its place, and only the digest can tell.
    pub fn discard_doubtful(&mut self, timeline: &Timeline<'_>) {
        struct Agreeing(Vec<std::ops::Range<u64>>);
        impl Observer for Agreeing {
            fn end(&mut self, expected: &Digest, found: &Digest) -> ControlFlow<()> {
                self.0.extend((expected == found).then_some(expected.start..expected.end));
                ControlFlow::Continue(())
            }
        }
        for number in 0..self.capture.streams.len() {
            let traced = &self.capture.streams[number];
            if !self.losses.is_empty() && traced.stream.changing_code && self.is_digested(traced) {
                let mut agreeing = Agreeing(Vec::new());
                replay(traced, self.digests_of(traced.stream.id), timeline, &mut agreeing);
                agreeing.0.reverse();
                self.capture.streams[number].trace = traced.trace.only(&agreeing.0);
            }
        }
    }
}

/// Code whose present time the sink can see too.
struct Shared<'a, 'c>(&'a Cell<Moment<'c>>);

impl Code for Shared<'_, '_> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        self.0.get().read(space, address, buffer)
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        self.0.get().canonical(space)
    }

    fn travel(&mut self, time: u64) -> Travel {
        let mut code = self.0.get();
        let travel = code.travel(time);
        self.0.set(code);
        travel
    }
}

struct Observed<'a, 'c, O> {
    digest: FlowDigest,
    observer: &'a mut O,
    code: &'a Cell<Moment<'c>>,
}

impl<O: Observer> Sink for Observed<'_, '_, O> {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.observer.block(block, detail.clone(), self.code.get());
        self.digest.block(block, detail)
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.observer.interruption(None);
        self.digest.event(event)
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.observer.interruption(Some(gap));
        self.digest.gap(gap)
    }
}
