//! A machine's memory: an ELF vmcore, QEMU's `dump-guest-memory`, or a raw image of RAM.
//!
//! The headers that `ptrail::collect` leaves in memory lead to the rings and to the page tables, so
//! no debug information is needed.

mod code;
mod headers;
mod memory;
mod unflushed;

use std::path::Path;
use std::sync::Arc;
use std::task::Poll;

pub use code::DumpedCode;
use headers::{Found, Headers};
use memory::Memory;
use ptrail::buffer::{OutputTrace, Trace, Wrap};
use ptrail::collect::{Phase, Record};
use ptrail::cpu::Control;
use ptrail::flow::Config;
use ptrail_capture::Pieces;

use super::raw::has_psb;
use crate::recording::{Bytes, Recording, Source, Stream};
use crate::{Error, Result};

/// The signatures of `makedumpfile`'s compressed and flattened formats.
const COMPRESSED: [&[u8]; 2] = [b"KDUMP   ", b"makedumpfile"];

/// The recording in `bytes`, if they are a dump: that of the `choice`th session, or the newest.
pub fn read(path: &Path, bytes: &Bytes, choice: Option<usize>) -> Result<Option<Recording>> {
    if COMPRESSED.iter().any(|signature| bytes.starts_with(signature)) {
        let cause = "this dump is in makedumpfile's own format; save it as ELF, with \
                     makedumpfile -E, or with dump-guest-memory and no compression";
        return Err(Error::file(path, cause));
    }
    let core = Memory::of_core(bytes).map_err(|cause| Error::file(path, cause))?;
    let is_core = core.is_some();
    let Some(memory) = core.or_else(|| may_be_ram(bytes).then(|| Memory::of_ram(bytes))) else {
        return Ok(None);
    };
    let mut headers = Headers::find(&memory);
    if headers.none && !is_core {
        return Ok(None);
    }
    let found = headers.choose(choice)?;

    let mut recording = Recording { notes: headers.notes, ..Recording::default() };
    if memory.missing > 0 {
        recording.notes.insert(0, format!("the dump is cut short by {} bytes", memory.missing));
    }
    let format = if is_core { "ELF memory dump" } else { "raw memory image" };
    recording.facts.push(("format".into(), format.into()));
    for &Found { address, ref record } in &found {
        let source = Source::Cpu(record.label.cpu);
        let stream =
            stream(record, &memory, |note| recording.notes.push(format!("{source} {note}")));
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

fn stream(record: &Record, memory: &Memory, mut note: impl FnMut(String)) -> Option<Stream> {
    let (state, flushed) = (&record.state, record.phase.is_flushed());
    // Without a write position this gives the whole ring, from where output began.
    let wrap = if flushed { Wrap::Unknown } else { Wrap::Yes };
    let mut trace = OutputTrace::in_place(state, wrap, memory);
    let size = loop {
        if let Poll::Ready(size) = trace.size() {
            break size;
        }
    };
    // Damaged tables can name the same memory again and again. A hole or two may add a page each.
    if size > memory.size().saturating_add(1 << 27) {
        note(format!("has a ring of {size} bytes, which is more than the dump"));
        return None;
    }
    let mut pieces = Pieces::copy_of(trace);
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
