//! One process of a recording, as a debugger is to see it.
//!
//! A debugger decodes trace by itself, but it cannot split a CPU's trace into threads, cross a hole,
//! follow code that changes or stop at a fault. So it is not given the recorded bytes. They are
//! decoded here, and the proven flow of each thread is written anew as plain PT and as BTS blocks.

mod blocks;
mod files;
mod memory;
mod retrace;
mod survey;
mod walk;

use std::collections::{BTreeSet, HashSet};
use std::sync::OnceLock;

use ptrail::cpu::{Mode, WallClock};
use ptrail::view;
use rustc_hash::FxHashMap;

pub(super) use self::files::File;
pub(super) use self::retrace::Run;
use self::survey::{Stop, Survey, Who};
use self::walk::{Step, walk};
use crate::code_files::Executed;
use crate::message::printable;
use crate::output::Listing;
use crate::recording::{Recording, Source};
use crate::{Error, Result};

/// One process of a recording, with each thread stopped at the end of its trace.
pub struct Process<'a> {
    recording: &'a Recording,
    faults: Vec<Option<u64>>,
    /// There is at least one. The first is the one that crashed, if any did.
    pub(super) threads: Vec<Thread>,
    /// The CPUs whose trace has time.
    pub(super) cpus: Vec<u32>,
    pub(super) files: Vec<File>,
    code: Executed,
    others: BTreeSet<u32>,
    /// Without time and with it.
    runs: [OnceLock<Vec<Run>>; 2],
    blocks: OnceLock<Vec<Vec<blocks::Block>>>,
}

/// A thread, or a CPU whose threads are not known.
pub(super) struct Thread {
    /// Its own, or else a CPU's number plus one. Never zero, which the protocol takes for any.
    pub id: u32,
    pub name: String,
    pub stop: Stop,
}

impl<'a> Process<'a> {
    /// Decodes `recording`, and takes the process that crashed, or else the first that ran.
    ///
    /// `faults` may give, by stream, the offset of a fault at which that stream is to end.
    pub fn new(recording: &'a Recording, faults: Vec<Option<u64>>) -> Result<Self> {
        let Survey { mut stops, mut code, crashed, timed_cpus } = Survey::of(recording, &faults)?;
        let has_number = |stop: &Stop| stop.who.pid.is_some_and(|pid| pid != 0);
        let first = crashed.or(stops.iter().position(has_number)).unwrap_or(0);
        stops.get_mut(..=first).ok_or(Error::NothingRan)?.rotate_right(1);
        let pid = stops[0].who.pid;
        let others = code.keys().filter(|other| **other != pid).flatten().copied().collect();
        stops.retain(|stop| stop.who.pid == pid);
        Ok(Self {
            recording,
            faults,
            threads: threads(recording, stops),
            cpus: timed_cpus,
            files: Vec::new(),
            code: code.remove(&pid).unwrap_or_default(),
            others,
            runs: Default::default(),
            blocks: OnceLock::new(),
        })
    }

    /// Its number, or 1 if it has none that a debugger would take.
    pub fn pid(&self) -> u32 {
        self.stop().who.pid.unwrap_or(0).max(1)
    }

    /// The other processes that ran.
    pub fn others(&self) -> impl ExactSizeIterator<Item = u32> {
        self.others.iter().copied()
    }

    /// An address at which it ran two versions of code. The older one's flow is served as a gap.
    pub const fn changed_code(&self) -> Option<u64> {
        self.code.conflict
    }

    /// Why it stopped, in words.
    pub fn reason(&self) -> &str {
        self.recording.reason.as_ref().map_or("the end of the trace", |reason| &reason.text)
    }

    /// A debugger takes all threads to be in one mode.
    pub(super) fn is_64_bit(&self) -> bool {
        self.stop().mode == Mode::Bits64
    }

    pub(super) fn word_size(&self) -> usize {
        if self.is_64_bit() { 8 } else { 4 }
    }

    /// What dates the switches of its CPUs. LLDB needs a clock for them, so they get one in any case.
    pub(super) fn wall_clock(&self) -> Option<WallClock> {
        let own = self.recording.wall_clock.filter(|clock| clock.mult > 0);
        let own = own.map(|clock| WallClock::new(clock.shift % 64, clock.mult, clock.zero));
        own.or((!self.cpus.is_empty()).then_some(WallClock::TICKS))
    }

    fn stop(&self) -> &Stop {
        &self.threads[0].stop
    }

    /// Gives `visit` the steps of its threads, each with the thread's place and its CPU. A gap comes
    /// only after flow, and only once.
    fn walk(&self, visit: &mut dyn FnMut(usize, Option<u32>, Step<'_>)) {
        let places: FxHashMap<_, _> = self.threads.iter().map(|it| it.stop.who).zip(0..).collect();
        let sections = self.recording.image.sections();
        let mut listing = Listing::new(self.recording, &sections);
        let mut is_served = FxHashMap::default();
        // By thread, the stream of its last block, unless a gap has followed.
        let mut streams = vec![None::<usize>; self.threads.len()];
        let walked = walk(self.recording, &self.faults, &mut |origin, step| {
            let Some(&thread) = places.get(&Who::of(origin)) else { return };
            let (source, cpu) = (origin.stream.source, origin.stream.cpu());
            let is_missing = match &step {
                Step::Block(block, detail) if self.code.conflict.is_some() => {
                    listing.enter(origin.pid(), detail);
                    let served = is_served.entry((listing.setting, block.ip, block.count));
                    !*served.or_insert_with(|| self.code.has(&mut listing, detail.clone()))
                }
                step => matches!(step, Step::Gap),
            };
            let is_next_sample = streams[thread].is_some_and(|last| {
                last != origin.index && self.recording.streams[last].source == source
            });
            if (is_missing || is_next_sample) && streams[thread].take().is_some() {
                visit(thread, cpu, Step::Gap);
            }
            if !is_missing {
                if matches!(step, Step::Block(..)) {
                    streams[thread] = Some(origin.index);
                }
                visit(thread, cpu, step);
            }
        });
        debug_assert!(walked.is_ok(), "the survey had the same flow");
    }
}

fn threads(recording: &Recording, stops: Vec<Stop>) -> Vec<Thread> {
    let own_id = |stop: &Stop| match stop.who.source {
        Some(Source::Thread(tid @ 1..)) => Some(tid),
        _ => None,
    };
    let mut taken: HashSet<_> = stops.iter().filter_map(own_id).chain([0]).collect();
    let thread = |stop: Stop| {
        let (mut id, name) = match stop.who.source {
            Some(Source::Thread(tid)) => {
                let thread = view::Thread { pid: stop.who.pid.unwrap_or(tid), tid };
                (tid, printable(recording.thread_name(thread, u64::MAX).unwrap_or_default()))
            }
            Some(source @ Source::Cpu(cpu)) => (cpu.wrapping_add(1), source.to_string()),
            None => (1, String::new()),
        };
        while own_id(&stop).is_none() && !taken.insert(id) {
            id = id.wrapping_add(1);
        }
        Thread { id, name, stop }
    };
    stops.into_iter().map(thread).collect()
}
