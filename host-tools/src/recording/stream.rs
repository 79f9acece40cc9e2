//! The trace of one CPU or thread.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use ptrail::buffer::{Ending, Format, Ring, Stall, Trace, Wrap};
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
    /// What the bytes are.
    pub format: Format,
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
            format: Format::Pt,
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
        let bytes = match &self.pieces {
            Some(pieces) => Held::Pieces(pieces.borrowed()),
            None => Held::Ring(self.ring()),
        };
        StreamTrace { bytes, format: self.format }
    }

    fn ring(&self) -> Ring<'_> {
        // The bytes that make no whole record are no part of a BTS ring.
        let whole = |size: usize| match self.format {
            Format::Pt => size,
            Format::Bts(layout) => layout.whole(size as u64) as usize,
        };
        let bytes = &self.bytes[..whole(self.bytes.len())];
        let ring = Ring::new(bytes, whole(self.write_position.min(bytes.len())), self.wrap);
        ring.expect("the position is within the bytes").with_ending(self.ending)
    }

    /// The offset just past the newest byte.
    pub fn size(&self) -> u64 {
        let of_ring = || {
            let mut ring = self.ring();
            ptrail::Budget::finish(|_| ring.size())
        };
        self.pieces.as_ref().map_or_else(of_ring, |pieces| pieces.end())
    }

    /// How many bytes of trace there are at most.
    pub fn held(&self) -> usize {
        self.pieces.as_ref().map_or(self.bytes.len(), |pieces| pieces.held())
    }
}

/// The trace of a [`Stream`].
#[derive(Clone, Debug)]
pub struct StreamTrace<'a> {
    bytes: Held<'a>,
    format: Format,
}

#[derive(Clone, Debug)]
enum Held<'a> {
    Ring(Ring<'a>),
    Pieces(Pieces<'a>),
}

macro_rules! either {
    ($held:expr, $($call:tt)*) => {
        match $held {
            Held::Ring(trace) => trace.$($call)*,
            Held::Pieces(trace) => trace.$($call)*,
        }
    };
}

impl Trace for StreamTrace<'_> {
    fn size(&mut self) -> Poll<u64> {
        either!(&mut self.bytes, size())
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        either!(&mut self.bytes, seek(offset))
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        either!(&self.bytes, segment())
    }

    fn wrapped(&self) -> bool {
        either!(&self.bytes, wrapped())
    }

    #[inline]
    fn format(&self) -> Format {
        self.format
    }
}
