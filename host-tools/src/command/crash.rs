//! What the commands that show the way to a crash share.

use std::fmt::Display;

use ptrail::Budget;
use ptrail::view::{self, Annotate, Frame, Record, Role, Step, Tail, TailOptions};

use super::stacks::{self, Watcher};
use crate::decode::Decoding;
use crate::input::values::number;
use crate::output::{Annotation, Append, Output};
use crate::recording::{Origin, Recording, Stream};

/// How many frames are kept, of all tasks together.
pub(super) const FRAMES: usize = 4096;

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

    /// The offset of that fault in the trace, if it is there.
    pub(super) fn offset(&self, decoding: &Decoding<'_>, stream: &Stream) -> Option<u64> {
        let fault = Some(self.address(decoding.recording(), stream)?);
        let options = TailOptions { fault, fold: false, limit: u64::MAX, ..TailOptions::DEFAULT };
        let storage = &mut [Record::BLANK; 1];
        let mut tail = Tail::new(storage, &options);
        decoding.with_decoder(stream, &stream.config, |decoder| _ = tail.finish(decoder));
        tail.fault_offset()
    }

    /// Tells `watcher` of each change to the call stack of `stream`, up to the fault.
    pub(super) fn follow_calls(
        &self,
        decoding: &Decoding<'_>,
        stream: &Stream,
        watcher: &mut dyn Watcher<'_>,
    ) {
        let mut frames = vec![Frame::BLANK; FRAMES];
        let mut calls = view::Calls::new(&mut frames, self.offset(decoding, stream));
        decoding.with_decoder(stream, &stream.config, |decoder| {
            let (mut wanted, progress) = (true, &decoding.recording().progress);
            progress.begin(stream.size());
            while wanted {
                let before = decoder.offset();
                let observe = &mut |step: &Step<'_>| wanted &= watcher.step(step);
                if calls.poll(decoder, &mut { SLICE }, observe).is_ready() {
                    break;
                }
                progress.advance(decoder.offset().saturating_sub(before));
            }
            progress.end();
            watcher.end(&calls, decoder.time());
        });
    }
}

/// The streams, with the one that crashed first.
pub fn crashed_first(recording: &Recording) -> Vec<Origin<'_>> {
    let crashed = recording.reason.as_ref().and_then(|reason| reason.source);
    let mut streams = Origin::of_streams(recording);
    streams.sort_by_key(|origin| origin.stream.source != crashed);
    streams
}

/// Turns to `origin`, and names it if there can be others.
pub fn begin(out: &mut Output, annotation: &Annotation, recording: &Recording, origin: Origin<'_>) {
    annotation.enter(origin);
    let Origin { stream, .. } = origin;
    if stream.source.is_some() && recording.streams.len() > 1 || !stream.switches.is_empty() {
        heading(out, annotation, stacks::title(recording, origin));
    }
}

/// A line that says whose lines follow.
pub fn heading(out: &mut Output, annotation: &Annotation, title: impl Display) {
    let (bold, plain) = (annotation.paint(Role::Heading), annotation.paint(Role::Plain));
    out.buffer.display(format_args!("{bold}== {title} =={plain}\n"));
}
