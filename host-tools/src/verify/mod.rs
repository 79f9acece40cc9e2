//! The checks of `ptrail verify`.

mod binary;
mod steps;

use std::ops::{ControlFlow, Range};

use ptrail::Budget;
use ptrail::buffer::Fault;
use ptrail::capture::{Digest, Format};
use ptrail::packet::{self, SyncTo};
use ptrail_capture::{Loaded, Observer, Timeline, Traced, replay};

use crate::input::capture::{format_name, name};
use crate::recording::Found;
use steps::Steps;

/// What was checked, what could not be, and what failed.
#[derive(Debug, Default)]
pub struct Report {
    /// A line for each finding. They hold names from the input as they are.
    pub lines: Vec<String>,
    /// The first thing that does not hold.
    pub first_failure: Option<String>,
}

impl Report {
    /// Checks the records, the digests and the steps of a capture.
    pub fn of(found: &Found, loaded: &Loaded<'_>) -> Self {
        let mut report = Self::default();
        match found.damage(&loaded.losses) {
            Some(damage) => report.fail(damage),
            None => report.pass("all records are there, and their checksums are right".into()),
        }
        if loaded.unknown_records > 0 {
            report.skip(format!("{} records of later kinds", loaded.unknown_records));
        }
        let timeline = Timeline::new(&loaded.capture.code, &loaded.capture.patches);
        for traced in &loaded.capture.streams {
            report.stream(traced, loaded, &timeline);
        }
        if loaded.digests.is_empty() {
            report.fail("the capture has no whole stretch, so no flow could be checked".into());
        }
        report
    }

    fn pass(&mut self, finding: String) {
        self.lines.push(format!("ok           {finding}"));
    }

    fn skip(&mut self, finding: String) {
        self.lines.push(format!("not checked  {finding}"));
    }

    fn fail(&mut self, finding: String) {
        self.lines.push(format!("FAILED       {finding}"));
        self.first_failure.get_or_insert(finding);
    }

    fn stream(&mut self, traced: &Traced<'_>, loaded: &Loaded<'_>, timeline: &Timeline<'_>) {
        let (stream, digests) = (&traced.stream, loaded.digests_of(traced.stream.id));
        let name = name(stream) + if stream.emulated { " (emulated)" } else { "" };
        if !loaded.is_digested(traced) {
            return self.skip(format!("{name}: {} has no digests", format_name(stream.format)));
        }
        let mut steps = Steps::new(traced);
        replay(traced, digests, timeline, &mut steps);
        let tally = steps.tally;
        match steps.oldest_failure {
            Some(failure) => self.fail(format!("{name}: {failure}")),
            None if digests.is_empty() => {}
            None => self.pass(format!(
                "{name}: stretches with the target's digest: {}; instructions that agree with \
                 iced-x86: {}; returns that match their calls: {}",
                digests.len(),
                tally.instructions,
                tally.matched_returns
            )),
        }
        for (count, what) in [
            (tally.other_returns, "returns that rest on a TIP alone, with no call or another one"),
            (tally.unknown, "instructions that iced-x86 does not know, or cannot place"),
            (tally.inferred, "instructions that no packet proves"),
            (tally.gaps, "gaps, in which the flow is unknown"),
        ] {
            if count > 0 {
                self.skip(format!("{name}: {what}: {count}"));
            }
        }
        if stream.unflushed {
            self.skip(format!("{name}: the order of its trace, because it never stopped tracing"));
        }
        self.coverage(&name, traced, digests, loaded.limited);
    }

    /// Accounts for the trace that no digest covers.
    fn coverage(&mut self, name: &str, traced: &Traced<'_>, digests: &[Digest], limited: bool) {
        let ends = std::iter::once(0).chain(digests.iter().map(|digest| digest.end));
        let starts = digests.iter().map(|digest| digest.start).chain([traced.stream.size]);
        for (start, end) in ends.zip(starts).filter(|(start, end)| start < end) {
            let place = format!("from offset {start:#x} to {end:#x}");
            if start == 0 && !needs_digest(traced, start..end) {
                self.skip(format!("{name}: the trace {place}, which has no PSB to begin at"));
            } else if start == 0 && limited {
                self.skip(format!("{name}: the stretches {place}, which the size limit left out"));
            } else {
                return self.fail(format!("{name}: the stretches {place} have no digest"));
            }
        }
    }
}

/// Whether the oldest part of a trace has a PSB, or could have had one in bytes that are missing.
fn needs_digest(traced: &Traced<'_>, offsets: Range<u64>) -> bool {
    if traced.stream.format != Format::PT {
        return true;
    }
    let mut packets = packet::Decoder::new(traced.trace.borrowed(), Default::default());
    let psb = Budget::finish(|budget| packets.sync(SyncTo::Next, budget));
    psb.is_some_and(|psb| psb < offsets.end)
        || traced.trace.within(offsets).any(|(_, bytes)| bytes == Err(Fault::NotCaptured))
}

/// How the flow of a stretch differs from the target's, if it does.
fn difference(expected: &Digest, found: &Digest) -> Option<String> {
    let Digest { start, end, .. } = expected;
    let words = |digest: &Digest| {
        let Digest { instructions, gaps, hash, .. } = digest;
        format!("{instructions} instructions, {gaps} gaps and the digest {hash:016x}")
    };
    (expected != found).then(|| {
        let (there, here) = (words(expected), words(found));
        format!("the stretch from offset {start:#x} to {end:#x} had {there} on the target, and has {here} here")
    })
}

/// The first record that is lost, or else the first stretch that differs from the target's.
pub fn digests(found: &Found, loaded: &Loaded<'_>) -> Option<String> {
    struct First(Option<String>);
    impl Observer for First {
        fn end(&mut self, expected: &Digest, found: &Digest) -> ControlFlow<()> {
            self.0 = difference(expected, found).or(self.0.take());
            ControlFlow::Continue(())
        }
    }
    let timeline = Timeline::new(&loaded.capture.code, &loaded.capture.patches);
    found.damage(&loaded.losses).or_else(|| {
        loaded.capture.streams.iter().find_map(|traced| {
            let mut first = First(None);
            replay(traced, loaded.digests_of(traced.stream.id), &timeline, &mut first);
            first.0
        })
    })
}
