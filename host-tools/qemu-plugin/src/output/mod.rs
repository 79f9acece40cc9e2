//! The files that a run leaves.

mod observed;

use std::path::{Path, PathBuf};

pub use observed::Observed;
use ptrail::buffer::Ending;
use ptrail::capture::{self, Code, Reason, Scope};
use ptrail::flow::Config;
use ptrail_capture::{Capture, Pieces, Traced};
use ptrail_tracer::{PtTracer, Style, Tracer};

use crate::trace::Piece;

/// What a vCPU stands for.
#[derive(Clone, Copy)]
pub enum Owner {
    Cpu(u32),
    Thread(u32),
}

impl Owner {
    pub fn number(self) -> u32 {
        let (Self::Cpu(number) | Self::Thread(number)) = self;
        number
    }
}

/// The trace of one vCPU.
pub struct Stream {
    owner: Owner,
    bytes: Vec<u8>,
    wrapped: bool,
    ending: Ending,
}

impl Stream {
    pub fn new(owner: Owner, tracer: &mut PtTracer) -> Self {
        let (ending, output) = (tracer.ending(), tracer.output());
        Self { owner, bytes: output.to_vec(), wrapped: output.wrapped(), ending }
    }

    fn traced(&self, id: u32, config: &Config) -> Traced<'_> {
        let mut stream = capture::Stream::pt(id, config);
        stream.emulated = true;
        match self.owner {
            Owner::Cpu(number) => stream.cpu = Some(number),
            Owner::Thread(id) => (stream.pid, stream.tid) = (Some(std::process::id()), Some(id)),
        }
        let mut trace = Pieces::new([&self.bytes[..]], self.wrapped);
        trace.ending = self.ending;
        Traced::new(stream, trace)
    }
}

/// Makes sure now that `path` can be written later, even if a user program changes its folder.
pub fn prepare(path: &Path) -> Result<PathBuf, String> {
    let cannot =
        |cause: &dyn ToString| format!("cannot write {}: {}", path.display(), cause.to_string());
    let absolute = std::path::absolute(path).map_err(|error| cannot(&error))?;
    let folder = absolute.parent().filter(|_| !absolute.is_dir());
    tempfile::tempfile_in(folder.ok_or_else(|| cannot(&"it is a folder"))?)
        .map_err(|error| cannot(&error))?;
    Ok(absolute)
}

/// Writes the capture. The `reason` names its stream by the id of the thread.
pub fn save<'a>(
    path: &Path,
    style: &Style,
    streams: impl Iterator<Item = &'a Stream>,
    code: &[Piece],
    reason: Reason<'_>,
) -> Result<(), String> {
    let config = style.decoder_config();
    let streams = streams.filter(|stream| !stream.bytes.is_empty());
    // A thread's id may have been another's before, so the streams get numbers of their own.
    let streams: Vec<_> = streams.zip(0..).map(|(stream, id)| stream.traced(id, &config)).collect();
    let guilty = |thread| streams.iter().find(|traced| traced.stream.tid == Some(thread));
    let stream = reason.stream.and_then(guilty).map(|traced| traced.stream.id);
    let reason = Reason { stream, ..reason };
    if streams.is_empty() {
        return Err(format!("tracing never started, so {} was not written", path.display()));
    }
    let code = code.iter().map(|&Piece { cr3, from, address, ref bytes }| Code {
        scope: Scope { cr3, ..Scope::ALL },
        from,
        until: None,
        address,
        bytes,
    });
    let producer = "ptrail's QEMU plugin";
    let capture = Capture {
        producer,
        reason: Some(reason),
        streams,
        code: code.collect(),
        ..Capture::default()
    };
    capture.save(path).map_err(|error| format!("cannot write {}: {error}", path.display()))
}
