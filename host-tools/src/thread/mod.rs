//! One thread's history, decoded once and kept, with a cursor that moves both ways.
//!
//! ```
//! use ptrail::view::Thread;
//! use ptrail_tools::recording::{Mapping, Recording, Source, Stream};
//! use ptrail_tools::thread::ThreadDecoder;
//!
//! // PSB, MODE.Exec, FUP(0x1000), PSBEND, TIP.PGD, and the code: nop; syscall
//! let trace = [&[0x02, 0x82].repeat(8)[..], b"\x99\x01\x3d\x00\x10\x02\x23\x01"].concat();
//! let stream = Stream { source: Some(Source::Thread(7)), ..Stream::new(trace.into()) };
//! let mut recording = Recording { streams: vec![stream], ..Recording::default() };
//! recording.image.mappings.push(Mapping::new(0x1000, b"\x90\x0f\x05"[..].into()));
//!
//! let decoder = ThreadDecoder::new(&recording, Thread { pid: 7, tid: 7 });
//! let mut cursor = decoder.history().cursor();
//! assert_eq!(cursor.seek(1).and_then(|step| step.ip()), Some(0x1001));
//! assert_eq!(cursor.previous().and_then(|step| step.ip()), Some(0x1000));
//! ```

mod build;
mod cursor;
mod history;

use std::sync::OnceLock;

pub use cursor::Cursor;
pub use history::{History, Step, What};
use ptrail::view::Thread;

use crate::decode::{self, Decoding, Order};
use crate::recording::{Recording, Selection};

/// Decodes one thread of a recording when it is first asked to, wherever that thread ran.
#[derive(Debug)]
pub struct ThreadDecoder<'a> {
    recording: &'a Recording,
    selection: Selection,
    history: OnceLock<History>,
}

impl<'a> ThreadDecoder<'a> {
    /// A decoder of `thread`, which has done nothing yet.
    pub fn new(recording: &'a Recording, thread: Thread) -> Self {
        let selection =
            Selection { pid: Some(thread.pid), tid: Some(thread.tid), ..Selection::default() };
        Self { recording, selection, history: OnceLock::new() }
    }

    /// The lowest TSC of the traces that the thread ran in. Each is read only up to its first PSB.
    pub fn lowest_tsc(&self) -> Option<u64> {
        let streams = self.recording.streams.iter();
        streams.filter(|it| self.selection.has_stream(it)).filter_map(decode::lowest_tsc).min()
    }

    /// The wall time at `tsc`, if the recording has a clock.
    pub fn nanoseconds(&self, tsc: u64) -> Option<u64> {
        self.recording.wall_clock.map(|clock| clock.nanoseconds(tsc))
    }

    /// All that the thread did. The first call decodes it.
    pub fn history(&self) -> &History {
        self.history.get_or_init(|| {
            let mut builder = build::Builder::default();
            Decoding::new(self.recording).follow_part(&self.selection, Order::ByTime, &mut builder);
            builder.finish()
        })
    }
}
