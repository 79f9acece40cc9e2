//! The trace of one CPU or thread.

use std::fmt;

use ptrail::buffer::{Ending, Ring, Wrap};
use ptrail::flow::Config;

use super::Bytes;

/// What a stream is the trace of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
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
            write_position: bytes.len(),
            bytes,
            wrap: Wrap::No,
            ending: Ending::Complete,
            config: Config::DEFAULT,
        }
    }

    /// The trace, for the core's decoders. A write position past the end counts as the end.
    pub fn trace(&self) -> Ring<'_> {
        Ring::new(&self.bytes, self.write_position.min(self.bytes.len()), self.wrap)
            .expect("the position is within the bytes")
            .with_ending(self.ending)
    }
}
