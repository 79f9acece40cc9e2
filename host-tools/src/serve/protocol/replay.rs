//! A finished recording as the collector's back end, from which the core answers LLDB.

use std::collections::HashMap;

use ptrail::buffer::Trace;
use ptrail::collect::{Backend, Settings, Target};
use ptrail::cpu::{Model, WallClock};
use ptrail::view::{Switch, Thread};
use ptrail_capture::Pieces;

use crate::serve::process::{Process, Run};

/// The trace has no errata. This model is one that every libipt knows, since LLDB decodes nothing
/// for any other.
const MODEL: Model = Model { family: 6, model: 0x55, stepping: 0 };

/// Starting a trace gives all that was recorded, whatever size or PSB period is asked for.
pub struct Replay<'p, 'a> {
    process: &'p Process<'a>,
    /// Whether each open target has time.
    has_time: HashMap<Target, bool>,
}

impl<'p, 'a> Replay<'p, 'a> {
    pub fn new(process: &'p Process<'a>) -> Self {
        Self { process, has_time: HashMap::new() }
    }

    fn runs(&self, target: Target) -> impl Iterator<Item = &'p Run> {
        let process = self.process;
        let runs = process.runs(self.has_time.get(&target) == Some(&true));
        runs.iter().filter(move |run| match target {
            Target::Thread(id) => process.threads[run.thread].id == id,
            Target::Cpu(cpu) => run.cpu == Some(cpu),
        })
    }
}

impl Backend for Replay<'_, '_> {
    type Error = &'static str;

    fn support(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    fn threads(&self) -> impl Iterator<Item = u32> {
        self.process.threads.iter().map(|thread| thread.id)
    }

    /// With none, there is still one for `open` to refuse.
    fn cpus(&self) -> impl Iterator<Item = u32> {
        self.process.cpus.iter().copied().chain(self.process.cpus.is_empty().then_some(0))
    }

    fn model(&self) -> Model {
        MODEL
    }

    fn psb_periods(&self) -> u16 {
        u16::MAX
    }

    fn wall_clock(&self) -> Option<WallClock> {
        self.process.wall_clock()
    }

    fn open(&mut self, target: Target, settings: &Settings) -> Result<(), Self::Error> {
        if matches!(target, Target::Cpu(cpu) if !self.process.cpus.contains(&cpu)) {
            return Err("the input has no trace of CPUs with time; trace per thread");
        }
        self.has_time.insert(target, settings.tsc);
        Ok(())
    }

    fn trace(&mut self, target: Target) -> Result<impl Trace, Self::Error> {
        Ok(Pieces::new(self.runs(target).map(|run| &run.trace[..]), false))
    }

    fn switches(&mut self, cpu: u32) -> impl Iterator<Item = Switch> {
        self.runs(Target::Cpu(cpu)).flat_map(|run| {
            let thread =
                Thread { pid: self.process.pid(), tid: self.process.threads[run.thread].id };
            let (first, last) = run.span;
            [Switch { time: first, thread: Some(thread) }, Switch { time: last, thread: None }]
        })
    }
}
