//! The back end that writes what user-only tracing would have, from a stepper's observations.

mod code;
mod cpus;
mod setup;
mod stream;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ptrail::buffer::Trace;
use ptrail::collect::{Backend, Settings, Target};
use ptrail::cpu::{Model, WallClock};
use ptrail::view::{Switch, Thread};
use ptrail_tracer::StyleError;

use self::code::CodeLog;
use self::cpus::Cpus;
pub use self::setup::{Setup, Technique};
use self::stream::Stream;
pub(super) use self::stream::Times;
use super::modules::Modules;
use super::recorded::{Process, Recorded, RecordedThread};
use super::{Action, Fetched, Observation, Place, Source, process};

/// The software tracer, as a collector's back end. It keeps closed buffers for the capture.
pub struct Software {
    setup: Setup,
    /// The ids of the threads that are alive.
    alive: BTreeSet<u32>,
    streams: Vec<Stream>,
    /// The number of each open target's stream.
    open: HashMap<Target, usize>,
    cpus: Cpus,
    threads: Vec<RecordedThread>,
    /// For each live thread that was observed: its number there, and its count of system calls.
    observed: HashMap<u32, (usize, u64)>,
    processes: BTreeMap<u32, (CodeLog, Modules)>,
    strays: u64,
}

impl Software {
    /// A back end for the process with this id.
    pub fn new(setup: Setup, process: u32) -> Self {
        let alive = BTreeSet::from([process]);
        let (streams, open, cpus, threads, observed, processes) = Default::default();
        Self { setup, alive, streams, open, cpus, threads, observed, processes, strays: 0 }
    }

    /// The stream that a thread's next step goes to, and the time of that step.
    fn stream_for(&mut self, thread: Thread, time: u64) -> Option<(usize, u64)> {
        let found = match self.open.get(&Target::Thread(thread.tid)) {
            Some(&number) => {
                self.streams[number].begin(thread, time);
                (number, time)
            }
            None => self.cpus.run(thread, &mut self.streams)?,
        };
        Some(found).filter(|&(number, _)| !self.streams[number].is_paused)
    }

    fn run(&mut self, who: usize, at: Place, time: u64, code: &Fetched, next: Option<Place>) {
        let thread = self.threads[who].thread;
        let Some((number, time)) = self.stream_for(thread, time) else { return };
        let (stream, recorded) = (&mut self.streams[number], &mut self.threads[who]);
        let (log, modules) = self.processes.entry(thread.pid).or_default();
        if stream.arrive(at, time) {
            let loaded = modules.note(at.address, stream.times, || process::folder(thread));
            stream.catch_up(at, log.note(at.address, code.bytes(), loaded, stream.times));
        }
        if stream.run(&code.instruction, next) && self.setup.truth {
            recorded.truth.push(at.address);
        }
        recorded.stream = Some(number);
        if next.is_none() {
            modules.forget_layout();
            recorded.rename(stream.times.now + 1, process::name(thread));
        }
    }
}

impl Source for Software {
    fn observe(&mut self, Observation { process, thread: tid, time, place, action }: Observation) {
        let thread = Thread { pid: process, tid };
        let (who, calls) = self.observed.entry(tid).or_insert_with(|| {
            self.alive.insert(tid);
            self.threads.push(RecordedThread::new(thread));
            (self.threads.len() - 1, 0)
        });
        *calls += u64::from(matches!(action, Action::CalledKernel(_)));
        let (who, calls) = (*who, *calls);
        match action {
            Action::Began => {
                if let Some(&number) = self.open.get(&Target::Thread(tid)) {
                    self.streams[number].begin(thread, time);
                }
            }
            Action::Ran(fetched, next) => self.run(who, place, time, &fetched, Some(next)),
            Action::CalledKernel(fetched) => {
                self.run(who, place, time, &fetched, None);
                // Some calls sleep, and some do not.
                if calls % 2 == 0 {
                    self.cpus.leave(thread, &mut self.streams);
                }
            }
            Action::Faulted | Action::Strayed => {
                self.strays += u64::from(matches!(action, Action::Strayed));
                if let Some((number, time)) = self.stream_for(thread, time) {
                    self.streams[number].arrive(place, time);
                    self.streams[number].interrupt();
                    self.threads[who].stream = Some(number);
                }
            }
            Action::Signalled => {
                let own = self.open.get(&Target::Thread(tid)).copied();
                if let Some(number) = own.or(self.cpus.stream_of(thread)) {
                    self.streams[number].interrupt();
                }
            }
            Action::Ended => {
                self.cpus.leave(thread, &mut self.streams);
                self.observed.remove(&tid);
                self.alive.remove(&tid);
            }
        }
    }

    fn finish(mut self) -> Recorded {
        let has_changed = self.processes.values().any(|(code, _)| code.has_changed());
        let process = |(pid, (code, modules)): (u32, (CodeLog, Modules))| Process {
            pid,
            code: code.runs(),
            modules: modules.all,
        };
        Recorded {
            strays: self.strays,
            ambiguous_code: has_changed && !self.setup.has_time(),
            wall_clock: self.wall_clock(),
            streams: (0..).zip(&mut self.streams).map(|(id, stream)| stream.traced(id)).collect(),
            threads: self.threads,
            processes: self.processes.into_iter().map(process).collect(),
            ..Recorded::default()
        }
    }
}

impl Backend for Software {
    type Error = StyleError;

    fn support(&mut self) -> Result<(), StyleError> {
        Ok(())
    }

    fn threads(&self) -> impl Iterator<Item = u32> {
        self.alive.iter().copied()
    }

    fn cpus(&self) -> impl Iterator<Item = u32> {
        0..self.setup.cpus().map_or(0, u32::from)
    }

    fn model(&self) -> Model {
        Model::default()
    }

    fn psb_periods(&self) -> u16 {
        u16::MAX
    }

    fn wall_clock(&self) -> Option<WallClock> {
        self.setup.cpus().map(|_| WallClock::TICKS)
    }

    fn open(&mut self, target: Target, settings: &Settings) -> Result<(), StyleError> {
        let number = self.streams.len();
        self.streams.push(Stream::new(self.setup.with(settings)?, target)?);
        self.open.insert(target, number);
        if let Target::Cpu(_) = target {
            self.cpus.add(number);
        }
        Ok(())
    }

    fn resume(&mut self, target: Target) -> Result<(), StyleError> {
        self.streams[self.open[&target]].is_paused = false;
        Ok(())
    }

    fn pause(&mut self, target: Target) {
        let stream = &mut self.streams[self.open[&target]];
        stream.interrupt();
        stream.is_paused = true;
    }

    fn close(&mut self, target: Target) {
        if let Some(number) = self.open.remove(&target) {
            self.streams[number].stop();
            self.cpus.remove(number);
        }
    }

    fn trace(&mut self, target: Target) -> Result<impl Trace, StyleError> {
        Ok(self.streams[self.open[&target]].trace())
    }

    fn switches(&mut self, cpu: u32) -> impl Iterator<Item = Switch> {
        self.streams[self.open[&Target::Cpu(cpu)]].switches.iter().copied()
    }
}
