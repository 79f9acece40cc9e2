//! The trace of one CPU or thread.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use ptrail::buffer::{Ending, Ring, Stall, Trace, Wrap};
use ptrail::flow::Config;
use ptrail::view::Switch;
use ptrail_capture::Pieces;

use super::Bytes;

/// What a stream is the trace of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub enum Source {
    /// The CPU with this number.
    #[serde(rename = "core")]
    Cpu(u32),
    /// The thread with this id.
    #[serde(rename = "tid")]
    Thread(u32),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(number) => write!(f, "core {number}"),
            Self::Thread(id) => write!(f, "thread {id}"),
        }
    }
}

/// The trace of one CPU or thread, and what it takes to decode it.
#[derive(Clone, Debug)]
pub struct Stream {
    /// What was traced, if the input says.
    pub source: Option<Source>,
    /// The process whose code it ran, if the input says.
    pub pid: Option<u32>,
    /// For a CPU's stream, which thread ran when, in order of time.
    pub switches: Vec<Switch>,
    /// Its number in the capture that it came from.
    pub id: Option<u32>,
    /// Whether software wrote it, and no processor.
    pub emulated: bool,
    /// The trace, if it may have holes. It then takes the place of the buffer.
    pub pieces: Option<Arc<Pieces<'static>>>,
    /// The trace buffer.
    pub bytes: Bytes,
    /// Where in `bytes` the next byte would have gone.
    pub write_position: usize,
    /// Whether the bytes from that position on are older trace, whose beginning is lost.
    pub wrap: Wrap,
    /// Why the trace ends.
    pub ending: Ending,
    /// How tracing was set up, and how to decode.
    pub config: Config,
}

impl Stream {
    /// A whole trace, oldest byte first, of which nothing else is known.
    pub fn new(bytes: Bytes) -> Self {
        Self {
            source: None,
            pid: None,
            switches: Vec::new(),
            id: None,
            emulated: false,
            pieces: None,
            write_position: bytes.len(),
            bytes,
            wrap: Wrap::No,
            ending: Ending::Complete,
            config: Config::DEFAULT,
        }
    }

    /// The trace, for the core's decoders. A write position past the end counts as the end.
    pub fn trace(&self) -> StreamTrace<'_> {
        if let Some(pieces) = &self.pieces {
            return StreamTrace::Pieces(pieces.borrowed());
        }
        let ring = Ring::new(&self.bytes, self.write_position.min(self.bytes.len()), self.wrap);
        StreamTrace::Ring(ring.expect("the position is within the bytes").with_ending(self.ending))
    }

    /// How many bytes of trace there are at most.
    pub fn held(&self) -> usize {
        self.pieces.as_ref().map_or(self.bytes.len(), |pieces| pieces.held())
    }
}

/// The trace of a [`Stream`].
#[derive(Clone, Debug)]
pub enum StreamTrace<'a> {
    /// One buffer.
    Ring(Ring<'a>),
    /// Pieces and holes.
    Pieces(Pieces<'a>),
}

macro_rules! either {
    ($self:ident.$($call:tt)*) => {
        match $self {
            Self::Ring(trace) => trace.$($call)*,
            Self::Pieces(trace) => trace.$($call)*,
        }
    };
}

impl Trace for StreamTrace<'_> {
    fn size(&mut self) -> Poll<u64> {
        either!(self.size())
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        either!(self.seek(offset))
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        either!(self.segment())
    }

    fn wrapped(&self) -> bool {
        either!(self.wrapped())
    }
}
