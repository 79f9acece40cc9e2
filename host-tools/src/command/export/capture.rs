//! Captures, as files and as console lines.

use std::collections::HashMap;

use ptrail::capture::{self, Code, Form, Options, Scope, ThreadName};
use ptrail_capture::{Capture, Pieces, Traced};

use super::{Export, Target};
use crate::input::capture::name;
use crate::output::Output;
use crate::recording::{Mapping, Module, Recording, Source, Stream};
use crate::{Error, Result, decode, verify};

/// Less than this would not hold the description of a stream.
const LEAST_LIMIT: u64 = 1024;

pub(super) fn export(command: &Export, recording: &Recording, out: &mut Output) -> Result {
    let limit = command.limit.unwrap_or(u64::MAX);
    if limit < LEAST_LIMIT {
        return Err(Error::Usage(format!("--limit must be at least {LEAST_LIMIT}")));
    }
    let dumped = decode::dumped_code(recording);
    let mut capture = Capture { producer: "ptrail export", ..Capture::default() };
    if let Some(found) = &recording.capture {
        if command.to == Target::Ptrail && command.limit.is_none() && command.input.is_plain() {
            return command.write(out, |file| file.write_all(&found.file));
        }
        // Writing afresh makes new digests, which must not vouch for what the target never saw.
        let loaded = found.load();
        if let Some(failure) = verify::digests(found, &loaded) {
            return Err(Error::Unverified(format!(
                "{failure}; such a capture can only be copied, by --to ptrail with no other flag"
            )));
        }
        capture = loaded.capture;
    } else {
        decode::require_flow(recording)?;
    }
    let is_included = command.input.included(recording);
    capture.streams.retain(|traced| is_included(traced.stream.id));
    capture.code.extend(dumped.iter().flat_map(code));
    add(&mut capture, recording);

    let first_trace = capture.streams.iter().find_map(|traced| traced.trace.iter().last()?.1.ok());
    let form = match command.to {
        Target::Console => Form::Console { dump: first_trace.map_or(0, capture::checksum) },
        _ => Form::File,
    };
    let kept = command.write(out, |file| capture.write(file, Options { form, limit }))?;
    for (traced, kept) in capture.streams.iter().zip(kept).filter(|(_, kept)| kept.from > 0) {
        let (name, whole) = (name(&traced.stream), kept.size - kept.from);
        out.note(format_args!(
            "the limit keeps the newest {whole} of the {} bytes of {name}",
            kept.size
        ));
    }
    Ok(())
}

/// Adds what the recording has beyond the capture that it may have come from.
fn add<'a>(capture: &mut Capture<'a>, recording: &'a Recording) {
    let places: HashMap<_, _> = capture.streams.iter().map(|it| it.stream.id).zip(0..).collect();
    for (number, stream) in (0..).zip(&recording.streams) {
        match stream.id.and_then(|id| capture.streams.get_mut::<usize>(*places.get(&id)?)) {
            Some(traced) => {
                (traced.stream.format, traced.stream.settings) =
                    (stream.format.into(), (&stream.config).into());
            }
            None => capture.streams.push(traced(number, stream)),
        }
    }
    // The later of two counts, and captured code must.
    capture.code.splice(..0, recording.image.mappings.iter().flat_map(code));
    capture.code.splice(..0, recording.image.mapped.code());
    capture.patches.extend(recording.image.mapped.patches());
    capture.symbols = recording.symbols.records().collect();
    if recording.capture.is_none() {
        capture.modules = recording.image.modules.iter().map(Module::record).collect();
        let names = recording.threads.iter();
        capture.threads = names
            .map(|it| ThreadName { thread: it.thread, from: it.from, name: &it.name })
            .collect();
        (capture.wall_clock, capture.switch_address) =
            (recording.wall_clock, recording.switch_address);
    }
}

fn traced(id: u32, stream: &Stream) -> Traced<'static> {
    let mut record = capture::Stream::pt(id, &stream.config);
    (record.format, record.pid, record.emulated) =
        (stream.format.into(), stream.pid, stream.emulated);
    match stream.source {
        Some(Source::Cpu(cpu)) => record.cpu = Some(cpu),
        Some(Source::Thread(tid)) => record.tid = Some(tid),
        None => {}
    }
    Traced {
        switches: stream.switches.clone(),
        ..Traced::new(record, Pieces::copy_of(stream.trace()))
    }
}

/// A record for each address space of a mapping.
fn code(mapping: &Mapping) -> Vec<Code<'_>> {
    let each_or_any = |values: &[u64]| match values {
        [] => vec![None],
        _ => values.iter().copied().map(Some).collect(),
    };
    let mut records = Vec::new();
    for cr3 in each_or_any(&mapping.cr3) {
        for vmcs in each_or_any(&mapping.vmcs) {
            let scope = Scope { pid: None, cr3, non_root: mapping.non_root, vmcs };
            records.push(Code {
                scope,
                address: mapping.address,
                bytes: &mapping.bytes,
                ..Code::default()
            });
        }
    }
    records
}
