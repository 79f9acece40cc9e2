//! A machine's memory: an ELF vmcore, QEMU's `dump-guest-memory`, or a raw image of RAM.
//!
//! The headers that `ptrail::collect` leaves in memory lead to the rings and to the page tables, so
//! no debug information is needed.

mod core_file;
mod headers;
mod unflushed;

use std::path::Path;
use std::sync::Arc;
use std::task::Poll;

use headers::{Found, Headers};
use ptrail::buffer::{OutputTrace, Trace, Wrap};
use ptrail::collect::{Phase, Record};
use ptrail::cpu::Control;
use ptrail::flow::Config;
use ptrail_capture::Pieces;

use super::raw::has_psb;
use crate::recording::{Bytes, DumpedCode, Memory, Recording, Source, Stream};
use crate::{Error, Result};

/// The signatures of `makedumpfile`'s compressed and flattened formats.
const COMPRESSED: [&[u8]; 2] = [b"KDUMP   ", b"makedumpfile"];

/// The most CPUs that Linux can be built for.
const MOST_CPUS: usize = 8192;

/// Segments can share bytes of the file. This is how many times its size they may come to.
const MOST_ALIASING: u64 = 2;

/// What the rings may still take. Damaged headers and tables can name the same memory again and
/// again, so all of them together get no more than the dump could hold.
struct Room {
    bytes: u64,
    /// Each step reads up to 64 entries of a table.
    steps: u64,
}

impl Room {
    fn of(memory: &Memory) -> Self {
        // A ring may reach out of the dump: by the largest region, or by one whole walk of a chain.
        Self { bytes: memory.size() + (1 << 27), steps: memory.size() / 512 + (1 << 17) }
    }
}

/// The recording in `bytes`, if they are a dump: that of the `choice`th session, or the newest.
pub fn read(path: &Path, bytes: &Bytes, choice: Option<usize>) -> Result<Option<Recording>> {
    if COMPRESSED.iter().any(|signature| bytes.starts_with(signature)) {
        let cause = "this dump is in makedumpfile's own format; save it as ELF, with \
                     makedumpfile -E, or with dump-guest-memory and no compression";
        return Err(Error::file(path, cause));
    }
    let core = core_file::memory(bytes).map_err(|cause| Error::file(path, cause))?;
    let is_core = core.is_some();
    let Some(memory) = core.or_else(|| may_be_ram(bytes).then(|| Memory::of_ram(bytes))) else {
        return Ok(None);
    };
    if memory.size() / MOST_ALIASING > bytes.len() as u64 {
        let cause = format!("its segments come to more than {MOST_ALIASING} times its size");
        return Err(Error::file(path, cause));
    }
    let mut headers = Headers::find(&memory);
    if headers.none && !is_core {
        return Ok(None);
    }
    let found = headers.choose(choice)?;
    if found.len() > MOST_CPUS {
        return Err(Error::file(path, format!("it has headers of more than {MOST_CPUS} CPUs")));
    }
    let mut room = Room::of(&memory);

    let mut recording = Recording { notes: headers.notes, ..Recording::default() };
    if memory.missing > 0 {
        recording.notes.insert(0, format!("the dump is cut short by {} bytes", memory.missing));
    }
    let format = if is_core { "ELF memory dump" } else { "raw memory image" };
    recording.facts.push(("format".into(), format.into()));
    for &Found { address, ref record } in &found {
        let source = Source::Cpu(record.label.cpu);
        let stream = stream(record, &memory, &mut room, |note| {
            recording.notes.push(format!("{source} {note}"))
        });
        let (phase, held) = (describe(record.phase), stream.as_ref().map_or(0, Stream::held));
        let fact = format!("{held} bytes, {phase}, header at {address:#x}");
        recording.facts.push((source.to_string(), fact));
        recording.streams.extend(stream.map(|stream| Stream { source: Some(source), ..stream }));
    }
    if recording.streams.is_empty() {
        let mut causes = recording.notes;
        causes.extend(headers.none.then(|| "it has no header of a ptrail recording".into()));
        return Err(Error::file(path, format!("this dump gives no trace: {}", causes.join("; "))));
    }
    recording.image.dumped = Some(DumpedCode::new(memory, found.iter().map(|found| found.record)));
    Ok(Some(recording))
}

/// Spares what is plainly something else from the search. RAM begins with no trace.
fn may_be_ram(bytes: &[u8]) -> bool {
    let signed = [&object::elf::ELFMAG[..], &ptrail::capture::MAGIC];
    bytes.len().is_multiple_of(4096)
        && !signed.iter().any(|signature| bytes.starts_with(signature))
        && !has_psb(&bytes[..bytes.len().min(8192)])
}

fn describe(phase: Phase) -> &'static str {
    match phase {
        Phase::Stopped => "stopped",
        Phase::Paused => "paused",
        Phase::Displaced => "lost PT to another user",
        Phase::Running | Phase::Idle => "never stopped tracing",
    }
}

fn stream(
    record: &Record,
    memory: &Memory,
    room: &mut Room,
    mut note: impl FnMut(String),
) -> Option<Stream> {
    let (state, flushed) = (&record.state, record.phase.is_flushed());
    // Without a write position this gives the whole ring, from where output began.
    let wrap = if flushed { Wrap::Unknown } else { Wrap::Yes };
    let mut trace = OutputTrace::in_place(state, wrap, memory);
    let size = loop {
        if let Poll::Ready(size) = trace.size() {
            break size;
        }
        let Some(steps) = room.steps.checked_sub(1) else {
            note("has tables that, with those of the other CPUs, are more than the dump".into());
            return None;
        };
        room.steps = steps;
    };
    if size > room.bytes {
        note(format!("has a ring of {size} bytes, which is more than the dump has room for"));
        return None;
    }
    let mut pieces = Pieces::copy_of(trace);
    room.bytes = room.bytes.saturating_sub(pieces.held() as u64);
    if let Some(Err(fault)) =
        pieces.iter().map(|piece| piece.1).next().filter(|_| pieces.held() == 0)
    {
        note(format!("has no ring in the dump: {fault}"));
        return None;
    }
    let mut config = Config::for_state(state);
    config.space.cr3 = state.control.contains(Control::CR3_FILTER).then_some(state.cr3_match);
    if !flushed {
        let ordered = unflushed::put_in_order(&pieces, state.errata());
        let consequence = match &ordered {
            None => "nothing shows where in its ring the trace ends, so it is left out",
            Some(pieces) if pieces.wrapped => "its trace is shown up to its newest PSB only",
            Some(_) => "its newest trace may be missing",
        };
        note(format!("{} and is unflushed: {consequence}", describe(record.phase)));
        pieces = ordered?;
    }
    let (ending, pieces) = (pieces.ending, Some(Arc::new(pieces)));
    Some(Stream { ending, config, pieces, ..Stream::new(Bytes::new()) })
}
