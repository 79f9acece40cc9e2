//! Captures, as files and in console logs.

use std::path::Path;
use std::sync::Arc;

use ptrail::buffer::Fault;
use ptrail::capture::{self, Cause, Format, MAGIC};
use ptrail::view::Thread;
use ptrail_capture::{Log, Timeline, Traced};

use crate::message::{printable, some_of};
use crate::recording::{
    Bytes, Found, Module, Reason, Recording, Source, Stream, Symbol, ThreadName,
};
use crate::{Error, Result};

/// The note on a trace that no processor wrote.
pub(super) const EMULATED: &str = "this trace is emulated: software wrote it, and no processor";

/// How far a symbol of unknown size reaches at most.
const LABEL_REACH: u64 = 4096;

/// Finds the capture that `bytes` are, or hold as a log: the `dump`th, or else the newest.
pub fn find(path: &Path, bytes: &Bytes, dump: Option<usize>) -> Result<Option<Found>> {
    let choose = |count: usize| match dump.unwrap_or(count) {
        chosen if (1..=count).contains(&chosen) => Ok(chosen),
        other => Err(Error::Usage(format!("there is no dump {other}; the input has {count}"))),
    };
    if MAGIC.starts_with(bytes) {
        return Err(Error::file(path, "the capture is cut off within its first bytes"));
    }
    if bytes.starts_with(&MAGIC) {
        capture::Reader::new(bytes).map_err(|cause| Error::file(path, cause))?;
        let (file, chosen) = (bytes.clone(), choose(1)?);
        return Ok(Some(Found { file, dumps: Vec::new(), chosen, damaged_lines: Vec::new() }));
    }
    // No log has a PSB or BTS records, which spares a raw trace from being read as text.
    let is_raw = super::raw::looks_like_bts(bytes) || super::raw::has_psb(bytes);
    let log = if is_raw { Log::default() } else { Log::scan(bytes) };
    if log.dumps.is_empty() && !log.stray_lines.is_empty() {
        let lines = some_of(log.stray_lines.iter());
        let cause =
            format!("every line of the capture in this log is cut short or damaged: {lines}");
        return Err(Error::file(path, cause));
    }
    if log.dumps.is_empty() && dump.is_none() {
        return Ok(None);
    }
    let chosen = choose(log.dumps.len())?;
    let dump = &log.dumps[chosen - 1];
    Ok(Some(Found {
        file: dump.to_file().into(),
        dumps: log.dumps.iter().map(|dump| dump.line).collect(),
        chosen,
        damaged_lines: dump.damaged_lines.clone(),
    }))
}

/// The CPU or thread of a stream.
pub fn source(stream: &capture::Stream<'_>) -> Option<Source> {
    stream.cpu.map(Source::Cpu).or(stream.tid.map(Source::Thread))
}

/// What to call a stream.
pub fn name(stream: &capture::Stream<'_>) -> String {
    source(stream).map_or_else(|| format!("stream {}", stream.id), |source| source.to_string())
}

/// What to call the format of a stream.
pub fn format_name(format: Format) -> String {
    match format {
        Format::PT => "PT".into(),
        Format::BTS32 => "32-bit BTS".into(),
        Format::BTS64 => "64-bit BTS".into(),
        Format::BTS_COMPAT => "64-bit BTS of 32-bit code".into(),
        Format(other) => format!("trace of format {other}"),
    }
}

/// The reason for a capture, in words.
fn reason(reason: &capture::Reason<'_>, streams: &[Traced<'_>]) -> Reason {
    let mut text = String::from(match reason.cause {
        Cause::REQUEST => "request",
        Cause::EXIT => "exit",
        Cause::SIGNAL => "signal",
        Cause::EXCEPTION => "exception",
        Cause::PANIC => "panic",
        Cause::WATCHDOG => "watchdog",
        _ => "unknown cause",
    });
    let stream = streams.iter().map(|traced| &traced.stream).find(|s| Some(s.id) == reason.stream);
    text.extend(reason.number.map(|number| format!(" {number}")));
    text.extend(stream.map(|stream| format!(" in {}", name(stream))));
    text.extend(reason.ip.map(|ip| format!(" at {ip:#x}")));
    text.extend(reason.address.map(|address| format!(", accessing {address:#x}")));
    text.extend((!reason.message.is_empty()).then(|| format!(": {}", printable(reason.message))));
    Reason { text, source: stream.and_then(source), ip: reason.ip }
}

/// The recording that a capture holds.
pub fn read(found: Found) -> Recording {
    let mut loaded = found.load();
    let timeline = Timeline::new(&loaded.capture.code, &loaded.capture.patches).into_owned();
    loaded.discard_doubtful(&timeline);
    let capture = loaded.capture;

    let mut recording = Recording::default();
    recording.image.captured = timeline;
    recording.image.modules = capture.modules.iter().map(Module::from).collect();
    recording.reason = capture.reason.map(|why| reason(&why, &capture.streams));
    recording.symbols.extend(capture.symbols.iter().map(|symbol| {
        let mut named = match symbol.size {
            0 => Symbol::label(symbol.address, LABEL_REACH, symbol.name.into()),
            size => Symbol::new(symbol.address, size, symbol.name.into()),
        };
        (named.scope, named.from) = (symbol.scope, symbol.from);
        named
    }));
    (recording.wall_clock, recording.switch_address) = (capture.wall_clock, capture.switch_address);
    let stream_names = capture.streams.iter().filter_map(|Traced { stream, .. }| {
        let thread = Thread { pid: stream.pid.or(stream.tid)?, tid: stream.tid? };
        (!stream.name.is_empty()).then_some(capture::ThreadName {
            thread,
            from: 0,
            name: stream.name,
        })
    });
    let names = stream_names.chain(capture.threads.iter().copied());
    let own = |it: capture::ThreadName<'_>| ThreadName {
        thread: it.thread,
        from: it.from,
        name: it.name.into(),
    };
    recording.threads = names.map(own).collect();

    let notes = &mut recording.notes;
    notes.extend(found.choice());
    notes.extend(found.damage(&loaded.losses));
    if capture.streams.iter().any(|traced| traced.stream.emulated) {
        notes.push(EMULATED.into());
    }
    for Traced { stream, trace, switches, .. } in capture.streams {
        let name = name(&stream);
        let Some(format) = stream.format.known() else {
            notes
                .push(format!("{name} is {}, which cannot be decoded", format_name(stream.format)));
            continue;
        };
        if stream.unflushed {
            notes.push(format!(
                "{name} never stopped tracing: its newest trace is missing, and where the rest \
                 begins and ends is unknown"
            ));
        }
        let lacking = trace.iter().filter(|(_, bytes)| *bytes == Err(Fault::NotCaptured));
        let lacking: u64 = lacking.map(|(offsets, _)| offsets.end - offsets.start).sum();
        if lacking > 0 {
            notes.push(format!(
                "the capture lacks {lacking} of the {} bytes of {name}",
                stream.size
            ));
        }
        recording.streams.push(Stream {
            id: Some(stream.id),
            source: source(&stream),
            pid: stream.pid,
            switches,
            emulated: stream.emulated,
            format,
            ending: stream.ending(),
            config: stream.settings.config(),
            pieces: Some(Arc::new(trace.into_owned())),
            ..Stream::new(Bytes::new())
        });
    }
    recording.capture = Some(found);
    recording
}
