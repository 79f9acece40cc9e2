//! The stream and the thread of an item of flow.

use ptrail::view::Thread;

use super::{Recording, Stream};

/// Where items come from.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// The stream.
    pub stream: &'a Stream,
    /// Its place in the recording's list.
    pub index: usize,
    /// The thread, if it is known.
    pub thread: Option<Thread>,
}

impl<'a> Origin<'a> {
    /// Each stream of `recording`, with its thread if it is the trace of one.
    pub fn of_streams(recording: &'a Recording) -> Vec<Self> {
        let origin =
            |(index, stream): (_, &'a Stream)| Self { stream, index, thread: stream.thread() };
        recording.streams.iter().enumerate().map(origin).collect()
    }

    /// The process whose code runs.
    pub fn pid(&self) -> Option<u32> {
        let switched = self.thread.filter(|_| !self.stream.switches.is_empty());
        switched.map(|thread| thread.pid).or(self.stream.pid)
    }
}
