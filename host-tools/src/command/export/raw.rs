//! The bare bytes of one stream.

use ptrail::buffer::Format;
use ptrail_capture::Pieces;

use super::Export;
use crate::output::Output;
use crate::recording::Recording;
use crate::{Error, Result, decode};

pub(super) fn export(command: &Export, recording: &Recording, out: &mut Output) -> Result {
    decode::require_psb(recording)?;
    let [stream] = &recording.streams[..] else {
        let count = recording.streams.len();
        return Err(Error::Usage(format!(
            "a raw trace is one stream, and the input has {count}; choose with --core or --tid"
        )));
    };
    // Raw trace cannot mark a hole, and bytes joined across one would decode to a false flow.
    let trace = Pieces::copy_of(stream.trace());
    let pieces = trace.iter().filter_map(|(offsets, bytes)| Some((offsets, bytes.ok()?)));
    let (offsets, bytes) = pieces.last().unwrap_or_default();
    if bytes.len() < trace.held() {
        out.note(format_args!(
            "the trace has holes, so only its newest unbroken part is written: offsets {:#x} to {:#x}",
            offsets.start, offsets.end
        ));
    }
    // A hole may end within a BTS record.
    let start = match stream.format {
        Format::Pt => offsets.start,
        Format::Bts(layout) => offsets.start.next_multiple_of(layout.record_size() as u64),
    };
    let bytes = bytes.get((start - offsets.start) as usize..).unwrap_or_default();
    command.write(out, |file| file.write_all(bytes))
}
