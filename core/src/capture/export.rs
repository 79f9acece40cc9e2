//! A trace to records, newest stretch first, with the code that it ran.

use core::fmt;
use core::mem::MaybeUninit;
use core::task::{Poll, ready};

use embedded_io::Write;

use super::ledger::{self, Ledger};
use super::{CELL, Clipped, Error, FlowDigest, Format, Hole, Records, Stream, Subject, Writer};
use crate::Budget;
use crate::buffer::{self, Ending, Stall, Trace};
use crate::cpu::AddressSpace;
use crate::flow::{self, ArenaTooSmall, Config, Decoder, Progress};
use crate::image::{Code, Travel};
use crate::packet::SyncTo;

/// The size of the smallest arena of an [`Exporter`], at any alignment.
pub const MIN_ARENA: usize = flow::MIN_ARENA + ledger::SMALLEST;

/// How much is decoded before the code that it read is written. The smallest ledger holds that.
const SLICE: u64 = 4 * Budget::STEP;

/// How much of a stream of an unknown format is written at a time, going back.
const PLAIN_STRETCH: u64 = 24 * 510;

/// Exports streams that share their code, and writes each part of that code once.
///
/// A quarter of what the arena has beyond [`MIN_ARENA`] remembers what was written, at 56 bytes for
/// a page of code. What it has had to forget may be written again.
pub struct Exporter<'a, S> {
    arena: &'a mut [MaybeUninit<u8>],
    watched: Watched<'a, S>,
}

impl<'a, S: Subject> Exporter<'a, S> {
    /// An exporter of streams that ran `subject`, which keeps its tables in `arena`.
    pub fn init(arena: &'a mut [MaybeUninit<u8>], subject: S) -> Result<Self, ArenaTooSmall> {
        let spare = arena.len().checked_sub(MIN_ARENA).ok_or(ArenaTooSmall)?;
        let (pages, arena) =
            arena.split_at_mut_checked(ledger::SMALLEST + spare / 4).ok_or(ArenaTooSmall)?;
        Ok(Self { arena, watched: Watched { subject, ledger: Ledger::new(pages), pid: None } })
    }

    /// Prepares to write `stream` in at most `allowance` bytes of output. To share a limit, give
    /// each stream the writer's [`room`](Writer::room) divided by the number of streams left.
    #[inline(never)]
    pub fn export<'e>(
        &'e mut self,
        stream: &'e Stream<'e>,
        trace: &'e mut dyn Trace,
        allowance: u64,
    ) -> Export<'e> {
        let watched = &mut self.watched;
        while watched.ledger.pending().is_some() {
            watched.ledger.settle(false);
        }
        watched.pid = stream.pid;
        watched.subject.enter_process(stream.pid);
        let code = watched as &mut dyn Watch;
        let mut decoder =
            Decoder::init(self.arena, &Config::DEFAULT, Clipped::default(), code).ok();
        decoder.iter_mut().for_each(|decoder| configure(decoder, stream));
        let format = if trace.format() == buffer::Format::Pt {
            stream.format
        } else {
            trace.format().into()
        };
        Export {
            stream,
            format,
            decoder,
            trace: Clipped::new(trace, u64::MAX).in_format(format.known().unwrap_or_default()),
            phase: Phase::Describe,
            allowance,
            kept: Kept { from: 0, size: 0 },
            start: 0,
            digest: FlowDigest::new(0..0),
        }
    }
}

impl<S> fmt::Debug for Exporter<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exporter").finish_non_exhaustive()
    }
}

/// Code that notes what is read of it.
struct Watched<'a, S> {
    subject: S,
    ledger: Ledger<'a>,
    pid: Option<u32>,
}

trait Watch: Code {
    /// Writes one cell that has been read, if there is one that is not yet written.
    fn write_cell(&mut self, records: &mut Records<'_>) -> Result<(), Error>;

    fn has_pending(&self) -> bool;
}

impl<S: Subject> Code for Watched<'_, S> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        // The decoder asks for more than it needs, and asks again if it gets too little.
        let size = buffer.len().min(CELL - address as usize % CELL);
        let count = self.subject.read(space, address, buffer.get_mut(..size).unwrap_or_default());
        let in_kernel = self.subject.is_shared(address);
        let shared = in_kernel || self.canonical(space).cr3.is_none();
        let pid = self.subject.running().or(self.pid).filter(|_| !in_kernel);
        if count > 0 {
            self.ledger.touch(space, pid, shared, address);
        }
        count
    }

    /// The format has no aliases, so code is shared only if it is the same under every CR3.
    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        AddressSpace { cr3: self.subject.canonical(space).cr3.and(space.cr3), ..*space }
            .in_process(self.subject.running())
    }

    fn travel(&mut self, time: u64) -> Travel {
        self.subject.travel(time)
    }
}

impl<S: Subject> Watch for Watched<'_, S> {
    fn write_cell(&mut self, records: &mut Records<'_>) -> Result<(), Error> {
        let Some(cell) = self.ledger.pending() else { return Ok(()) };
        let result = self.subject.describe(&cell, records);
        self.ledger.settle(result.is_ok());
        result
    }

    fn has_pending(&self) -> bool {
        self.ledger.pending().is_some()
    }
}

/// How much of a stream was written whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Kept {
    /// The offset from which on all is there. It is zero unless the limit was reached.
    pub from: u64,
    /// The size of the trace.
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Describe,
    /// Looking for the start of the stretch that ends where the kept part begins.
    Find,
    /// Writing its bytes from `offset` on.
    Copy {
        offset: u64,
        decodable: bool,
    },
    Sync,
    Decode,
    Seal,
    Done(Result<(), Error>),
}

/// The export of one stream, under way.
pub struct Export<'e> {
    stream: &'e Stream<'e>,
    format: Format,
    decoder: Option<Decoder<'e, Clipped<'e>, &'e mut dyn Watch>>,
    /// The trace, while the decoder does not have it.
    trace: Clipped<'e>,
    phase: Phase,
    allowance: u64,
    kept: Kept,
    /// The offset of the stretch in hand.
    start: u64,
    digest: FlowDigest,
}

impl Export<'_> {
    /// Writes until the stream is done, its allowance is used or the budget is spent. Each byte of
    /// output costs a unit. After `Pending`, call again: the output is the same for any slicing.
    ///
    /// Reaching the limit is no error. A stream of an unknown format is copied, and not decoded.
    pub fn run(
        &mut self,
        writer: &mut Writer<impl Write>,
        budget: &mut Budget,
    ) -> Poll<Result<Kept, Error>> {
        loop {
            match self.phase {
                Phase::Done(Ok(()) | Err(Error::Full)) => return Poll::Ready(Ok(self.kept)),
                Phase::Done(Err(error)) => return Poll::Ready(Err(error)),
                _ if budget.is_spent() => return Poll::Pending,
                _ => {}
            }
            let before = writer.written();
            if let Poll::Ready(next) = self.step(&mut writer.records(self.allowance)) {
                self.phase = next.unwrap_or_else(|error| Phase::Done(Err(error)));
            }
            let output = writer.written().wrapping_sub(before);
            self.allowance = self.allowance.saturating_sub(output);
            budget.charge(output.saturating_add(SLICE));
        }
    }

    /// Does a bounded amount of work, and gives the next phase once this one is over.
    #[inline]
    fn step(&mut self, records: &mut Records<'_>) -> Poll<Result<Phase, Error>> {
        let Some(decoder) = &mut self.decoder else { return Poll::Ready(Ok(Phase::Done(Ok(())))) };
        if decoder.code().has_pending() {
            return Poll::Ready(decoder.code_mut().write_cell(records).map(|()| self.phase));
        }
        Poll::Ready(match self.phase {
            Phase::Describe => ready!(self.describe(records)),
            Phase::Find => Ok(ready!(self.find())),
            Phase::Copy { offset, decodable } => ready!(self.copy(offset, decodable, records)),
            Phase::Sync => match ready!(sync(decoder, SyncTo::Offset(self.start))) {
                Some(_) => Ok(Phase::Decode),
                // The trace has changed under us, and there is no place to search back from.
                None => Ok(Phase::Done(Ok(()))),
            },
            Phase::Decode => Ok(ready!(decode(decoder, &mut self.digest))),
            Phase::Seal => self.seal(records),
            done @ Phase::Done(_) => Ok(done),
        })
    }

    #[inline(never)]
    fn describe(&mut self, records: &mut Records<'_>) -> Poll<Result<Phase, Error>> {
        let size = ready!(self.trace.size());
        let ending = match self.trace.seek(size) {
            Err(Stall::Busy) => return Poll::Pending,
            Err(Stall::End(ending)) => ending,
            _ => Ending::Complete,
        };
        let travel = self.decoder.as_mut().map(|decoder| decoder.code_mut().travel(u64::MAX));
        let changing_code = travel != Some(Travel::Arrived(0..u64::MAX));
        let wrapped = self.trace.wrapped();
        let mut stream =
            Stream { format: self.format, size, wrapped, changing_code, ..*self.stream };
        stream.set_ending(ending);
        self.kept = Kept { from: size, size };
        Poll::Ready(records.write(&stream).map(|()| Phase::Find))
    }

    /// Inlined, since the search for a PSB has the deepest calls of all.
    #[inline(always)]
    fn find(&mut self) -> Poll<Phase> {
        let Some(last) = self.kept.from.checked_sub(1) else {
            return Poll::Ready(Phase::Done(Ok(())));
        };
        let mut psb = None;
        if self.format.known().is_some() {
            self.lend_trace();
            if let Some(decoder) = &mut self.decoder {
                psb = ready!(sync(decoder, SyncTo::Previous)).filter(|offset| *offset <= last);
            }
            self.start = psb.unwrap_or(0);
            self.take_trace();
        } else {
            self.start = last - last % PLAIN_STRETCH;
        }
        Poll::Ready(Phase::Copy { offset: self.start, decodable: psb.is_some() })
    }

    #[inline(never)]
    fn copy(
        &mut self,
        offset: u64,
        decodable: bool,
        records: &mut Records<'_>,
    ) -> Poll<Result<Phase, Error>> {
        let (stream, end) = (self.stream.id, self.kept.from);
        if offset >= end {
            if decodable {
                self.digest = FlowDigest::new(self.start..end);
                self.lend_trace();
                return Poll::Ready(Ok(Phase::Sync));
            }
            self.kept.from = self.start;
            return Poll::Ready(Ok(Phase::Find));
        }
        let (next, result) = match self.trace.seek(offset) {
            Ok(first) => {
                let skip = usize::try_from(offset.wrapping_sub(first)).unwrap_or(usize::MAX);
                let rest = self.trace.segment().get(skip..).unwrap_or_default();
                let chunk = records.trace_chunk(self.format != Format::PT) as u64;
                let bytes = rest.get(..chunk.min(end - offset) as usize).unwrap_or(rest);
                (
                    offset + bytes.len() as u64,
                    records.write(&super::Trace { stream, offset, bytes }),
                )
            }
            Err(Stall::Busy) => return Poll::Pending,
            Err(Stall::Lost { fault, resume }) => {
                let resume = resume.min(end);
                (resume, records.write(&Hole::new(stream, offset..resume, fault)))
            }
            Err(Stall::End(_)) => (end, Ok(())),
        };
        // A trace that breaks its contract must not hold us here.
        let offset = if next > offset { next } else { end };
        Poll::Ready(result.map(|()| Phase::Copy { offset, decodable }))
    }

    #[inline(never)]
    fn seal(&mut self, records: &mut Records<'_>) -> Result<Phase, Error> {
        records.write(&self.digest.record(self.stream.id))?;
        self.kept.from = self.start;
        Ok(Phase::Find)
    }

    /// Hands the trace to the decoder, unless that has it.
    #[inline(never)]
    fn lend_trace(&mut self) {
        if self.trace.trace.is_some() {
            let trace = self.trace.take().for_stretch_to(self.kept.from);
            self.decoder = self.decoder.take().map(|decoder| decoder.restart(trace));
        }
    }

    #[inline(never)]
    fn take_trace(&mut self) {
        if let Some(decoder) = &mut self.decoder {
            self.trace = decoder.trace.take();
        }
    }
}

/// Apart from the decoder's making, so that the configuration is not on the stack all through that.
#[inline(never)]
fn configure(decoder: &mut Decoder<'_, Clipped<'_>, &mut dyn Watch>, stream: &Stream<'_>) {
    *decoder.config_mut() = stream.settings.config();
}

#[inline(never)]
fn sync(decoder: &mut Decoder<'_, Clipped<'_>, &mut dyn Watch>, to: SyncTo) -> Poll<Option<u64>> {
    decoder.sync(to, &mut Budget(SLICE))
}

#[inline(never)]
fn decode(
    decoder: &mut Decoder<'_, Clipped<'_>, &mut dyn Watch>,
    digest: &mut FlowDigest,
) -> Poll<Phase> {
    match decoder.run(digest, &mut Budget(SLICE)) {
        Progress::OutOfBudget => Poll::Pending,
        _ => Poll::Ready(Phase::Seal),
    }
}

impl fmt::Debug for Export<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("kept", &self.kept).finish_non_exhaustive()
    }
}
