//! The first pass: which threads ran, where each stopped, and the code that they ran.

use ptrail::cpu::{AddressSpace, Mode};
use ptrail::flow::{Block, Detail};
use ptrail::x86::Class;
use rustc_hash::FxHashMap;

use super::walk::{Step, walk};
use crate::Result;
use crate::code_files::Executed;
use crate::output::Listing;
use crate::recording::{Origin, Recording, Source};

/// What a debugger shows as one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Who {
    /// The process whose code it runs.
    pub pid: Option<u32>,
    /// The thread if that is known, or else what the stream is the trace of.
    pub source: Option<Source>,
}

impl Who {
    pub fn of(origin: Origin<'_>) -> Self {
        // Linux's idle task has the id 0 on every CPU at once.
        let thread = origin.thread.filter(|thread| thread.tid != 0);
        let source = thread.map(|thread| Source::Thread(thread.tid)).or(origin.stream.source);
        Self { pid: origin.pid(), source }
    }
}

/// Where a thread stopped.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub who: Who,
    /// The instruction that was to run next.
    pub ip: u64,
    pub mode: Mode,
    pub space: AddressSpace,
}

#[derive(Default)]
pub struct Survey {
    /// One for each thread that ran, in the order in which they began.
    pub stops: Vec<Stop>,
    /// By process.
    pub code: FxHashMap<Option<u32>, Executed>,
    /// The place in `stops` of the thread in which the recording's reason arose.
    pub crashed: Option<usize>,
    /// The CPUs whose trace has time.
    pub timed_cpus: Vec<u32>,
}

impl Survey {
    pub fn of(recording: &Recording, faults: &[Option<u64>]) -> Result<Self> {
        let sections = recording.image.sections();
        let mut listing = Listing::new(recording, &sections);
        let blamed = recording.reason.as_ref().and_then(|reason| reason.source);
        let (mut survey, mut places, mut faulted) = (Self::default(), FxHashMap::default(), None);
        let mut is_timed = vec![false; recording.streams.len()];
        walk(recording, faults, &mut |origin, step| {
            let who = Who::of(origin);
            match step {
                Step::Block(block, detail) => {
                    let (mode, space) = (block.mode, *detail.space);
                    let stop = Stop { who, ip: next(block, &detail), mode, space };
                    let place = *places.entry(who).or_insert(survey.stops.len());
                    match survey.stops.get_mut(place) {
                        Some(known) => *known = stop,
                        None => survey.stops.push(stop),
                    }
                    if blamed.is_some() && blamed == origin.stream.source {
                        survey.crashed = Some(place);
                    }
                    is_timed[origin.index] |= detail.time.is_some();
                    listing.enter(who.pid, &detail);
                    survey.code.entry(who.pid).or_default().add(&mut listing, block, detail);
                }
                Step::Fault(ip) => {
                    if let Some(&place) = places.get(&who) {
                        (survey.stops[place].ip, faulted) = (ip, Some(place));
                    }
                }
                Step::Pause | Step::Gap => {}
            }
        })?;
        survey.crashed = faulted.or(survey.crashed);
        for (stream, is_timed) in recording.streams.iter().zip(is_timed) {
            if let (Some(Source::Cpu(cpu)), true) = (stream.source, is_timed) {
                survey.timed_cpus.push(cpu);
            }
        }
        survey.timed_cpus.sort_unstable();
        survey.timed_cpus.dedup();
        Ok(survey)
    }
}

/// Where a thread stands after `block`: behind a system call, and on any other branch whose target
/// the trace does not tell.
fn next(block: &Block, detail: &Detail<'_>) -> u64 {
    let goes_on = !block.class.is_branch() || matches!(block.class, Class::FarCall);
    let behind = || detail.instructions.clone().last().filter(|_| goes_on).map(|last| last.end());
    block.next.or_else(behind).unwrap_or(block.last_ip)
}
