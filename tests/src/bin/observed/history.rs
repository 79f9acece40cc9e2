//! Decodes a stream beside its observed addresses.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ptrail::Budget;
use ptrail::event::{Event, Kind};
use ptrail::flow::{self, Block, Decoder, Detail, Gap, Reason, Sink};
use ptrail_capture::{Capture, Timeline, Traced};

use crate::known::Known;

/// What a stream decoded to.
#[derive(Default)]
pub struct History {
    pub instructions: u64,
    pub overflows: usize,
    /// The source of each asynchronous transfer.
    pub transfers: Vec<u64>,
    /// The instructions that belong to known programs.
    pub known: Vec<u64>,
    /// Each time that the trace states, and how many instructions the kernel ran at it.
    kernel: Vec<(u64, u64)>,
}

impl History {
    /// The history of each stream, if all are as observed.
    pub fn of_each(
        capture: &Capture<'_>,
        prefix: &Path,
        wrapped: bool,
        programs: &[Known],
    ) -> Result<Vec<Self>> {
        let mut histories = Vec::new();
        let code = Timeline::new(&capture.code, &capture.patches);
        for traced in &capture.streams {
            let number =
                traced.stream.cpu.or(traced.stream.tid).context("a stream has no source")?;
            ensure!(traced.stream.emulated, "stream {number} is not marked as emulated");
            let path = format!("{}.{number}", prefix.display());
            let file = fs::read(&path).context(path)?;
            let mut observed = Observed { rest: &file, last: 0 };
            if wrapped {
                let mut count = Count(0);
                decode(traced, &code, &mut count)?;
                let overwritten = observed.clone().count().saturating_sub(count.0);
                ensure!(overwritten > 0, "stream {number} has not wrapped");
                observed.nth(overwritten - 1);
            }

            let history = Self::default();
            let mut walk = Walk { observed, programs, wrapped, history, failure: None };
            decode(traced, &code, &mut walk)?;
            let left = || Some(format!("the trace ends before {:#x}", walk.observed.next()?));
            if let Some(failure) = walk.failure.or_else(left) {
                bail!(
                    "stream {number}, after {} instructions: {failure}",
                    walk.history.instructions
                );
            }
            histories.push(walk.history);
        }
        Ok(histories)
    }

    /// Linux has patched itself by the time that it starts the other CPUs.
    pub fn kernel_instructions_with_all_started(histories: &[Self]) -> u64 {
        let starts =
            histories.iter().map(|history| history.kernel.first().map_or(u64::MAX, |k| k.0));
        let start = starts.max().unwrap_or(0);
        let counts = histories.iter().flat_map(|history| &history.kernel);
        counts.filter(|(time, _)| *time >= start).map(|(_, count)| count).sum()
    }
}

fn decode(traced: &Traced<'_>, code: &Timeline<'_>, sink: &mut impl Sink) -> Result<()> {
    let mut arena = Box::new_uninit_slice(flow::arena_size(1 << 16));
    let (config, code) = (traced.stream.settings.config(), code.at_end(traced.stream.pid));
    let mut decoder = Decoder::init(&mut arena, &config, traced.trace.borrowed(), code)?;
    decoder.run(sink, &mut Budget::unlimited());
    Ok(())
}

pub fn is_kernel(address: u64) -> bool {
    address >> 63 != 0
}

/// The addresses in a file of the plugin's.
#[derive(Clone)]
struct Observed<'a> {
    rest: &'a [u8],
    last: u64,
}

impl Iterator for Observed<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.last = self.last.wrapping_add_signed(leb128::read::signed(&mut self.rest).ok()?);
        Some(self.last)
    }
}

struct Count(usize);

impl Sink for Count {
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        self.0 += block.count as usize;
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

struct Walk<'a> {
    observed: Observed<'a>,
    programs: &'a [Known],
    wrapped: bool,
    history: History,
    failure: Option<String>,
}

impl Walk<'_> {
    fn fail(&mut self, failure: String) -> ControlFlow<()> {
        self.failure = Some(failure);
        ControlFlow::Break(())
    }
}

impl Sink for Walk<'_> {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let known = self.programs.iter().any(|program| program.has(block.ip));
        for instruction in detail.instructions {
            let (ip, observed) = (instruction.ip, self.observed.next());
            if observed != Some(ip) {
                return self.fail(format!("decoded {ip:#x}, but observed {observed:x?}"));
            }
            self.history.instructions += 1;
            self.history.known.extend(known.then_some(ip));
        }
        if let Some(time) = detail.time.filter(|_| is_kernel(block.ip)) {
            match self.history.kernel.last_mut() {
                Some((last, count)) if *last == time => *count += u64::from(block.count),
                _ => self.history.kernel.push((time, block.count.into())),
            }
        }
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        if matches!(event.kind, Kind::AsyncBranch { .. } | Kind::AsyncDisabled { .. }) {
            self.history.transfers.extend(event.ip);
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        match gap.reason {
            Reason::Overflow { .. } => self.history.overflows += 1,
            Reason::Trace(_) if self.wrapped && gap.offset == 0 => {}
            _ => return self.fail(gap.to_string()),
        }
        ControlFlow::Continue(())
    }
}
