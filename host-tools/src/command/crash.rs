//! What the commands that show the way to a crash share.

use ptrail::Budget;
use ptrail::view::{self, Annotate, Frame, Record, Role, Step, Tail, TailOptions};

use crate::decode::Decoding;
use crate::input::values::number;
use crate::output::{Annotation, Append, Output};
use crate::recording::{Recording, Stream};

/// How many frames are kept, of all tasks together.
const FRAMES: usize = 4096;

/// How much is decoded before asking whether to go on.
const SLICE: Budget = Budget(1 << 16);

/// Where the history ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "The crash")]
pub struct FaultFlags {
    /// End at the last fault at this address [default: the input's]
    #[arg(long, value_name = "ADDRESS", value_parser = number::<u64>)]
    fault: Option<u64>,
    /// Go on past the input's fault, through the crash handler
    #[arg(long, conflicts_with = "fault")]
    no_trim: bool,
}

impl FaultFlags {
    /// The address of the fault at which `stream` is to end.
    pub fn address(&self, recording: &Recording, stream: &Stream) -> Option<u64> {
        let reason = recording.reason.as_ref().filter(|_| !self.no_trim);
        let own = reason.filter(|reason| reason.source.is_none() || reason.source == stream.source);
        self.fault.or(own.and_then(|reason| reason.ip))
    }

    /// Tells `observe` of each change to the call stack of `stream`, up to the fault or until it
    /// gives `false`. Then `finish` sees how things stand.
    pub fn follow_calls<T>(
        &self,
        decoding: &Decoding<'_>,
        stream: &Stream,
        mut observe: impl FnMut(&Step<'_>) -> bool,
        finish: impl FnOnce(&view::Calls<'_>, Option<u64>) -> T,
    ) -> T {
        let fault = self.address(decoding.recording(), stream);
        decoding.with_decoder(stream, &stream.config, |decoder| {
            let end = fault.and_then(|_| {
                let storage = &mut [Record::BLANK; 1];
                let options =
                    TailOptions { fault, fold: false, limit: u64::MAX, ..TailOptions::DEFAULT };
                let mut tail = Tail::new(storage, &options);
                tail.finish(decoder);
                decoder.rewind();
                tail.fault_offset()
            });
            let mut frames = vec![Frame::BLANK; FRAMES];
            let (mut calls, mut wanted) = (view::Calls::new(&mut frames, end), true);
            while wanted {
                let observe = &mut |step: &Step<'_>| wanted &= observe(step);
                if calls.poll(decoder, &mut { SLICE }, observe).is_ready() {
                    break;
                }
            }
            finish(&calls, decoder.time())
        })
    }
}

/// The streams, with the one that crashed first.
pub fn crashed_first(recording: &Recording) -> Vec<&Stream> {
    let crashed = recording.reason.as_ref().and_then(|reason| reason.source);
    let mut streams: Vec<_> = recording.streams.iter().collect();
    streams.sort_by_key(|stream| stream.source != crashed);
    streams
}

/// Turns to `stream`, and names it if there are several.
pub fn begin(out: &mut Output, annotation: &Annotation, recording: &Recording, stream: &Stream) {
    annotation.enter(stream);
    if let Some(source) = stream.source.filter(|_| recording.streams.len() > 1) {
        let (bold, plain) = (annotation.paint(Role::Heading), annotation.paint(Role::Plain));
        out.buffer.display(format_args!("{bold}== {source} =={plain}\n"));
    }
}
