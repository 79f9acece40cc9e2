//! The threads of a recording, and the part of it that is wanted.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use ptrail::flow::{Gap, Reason};
use ptrail::view::{Switch, Thread};

use super::{Recording, Source, Stream};
use crate::message::printable;
use crate::{Error, Result};

/// What a thread was called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadName {
    /// The thread.
    pub thread: Thread,
    /// The TSC from which it holds, or zero.
    pub from: u64,
    /// The name as the input has it.
    pub name: String,
}

/// The names of threads, in order of thread and then of time.
#[derive(Clone, Debug, Default)]
pub struct ThreadNames(Vec<ThreadName>);

impl ThreadNames {
    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &ThreadName> {
        self.0.iter()
    }

    /// Those of one `thread`.
    pub fn of(&self, thread: Thread) -> &[ThreadName] {
        let from = &self.0[self.0.partition_point(|name| name.thread < thread)..];
        &from[..from.partition_point(|name| name.thread == thread)]
    }
}

impl FromIterator<ThreadName> for ThreadNames {
    fn from_iter<I: IntoIterator<Item = ThreadName>>(names: I) -> Self {
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|name| (name.thread, name.from));
        Self(names)
    }
}

/// The part of the flow that is wanted. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// Only this process.
    pub pid: Option<u32>,
    /// Only this thread.
    pub tid: Option<u32>,
    /// Only what has one of these TSC values.
    pub time: Option<RangeInclusive<u64>>,
    /// How many instructions of that to leave out first.
    pub skip: u64,
    /// How many to keep then.
    pub count: Option<u64>,
}

impl Selection {
    /// Whether what `thread` ran is wanted.
    pub fn has_thread(&self, thread: Option<Thread>) -> bool {
        self.pid.is_none_or(|pid| thread.is_some_and(|thread| thread.pid == pid))
            && self.tid.is_none_or(|tid| thread.is_some_and(|thread| thread.tid == tid))
    }

    /// The first wanted thread that `stream` ran at a wanted time during `gap`, if there is one.
    /// The trace goes on at the time `end`.
    pub fn thread_during(
        &self,
        gap: &Gap,
        end: Option<u64>,
        stream: &Stream,
    ) -> Option<Option<Thread>> {
        let is_final = matches!(gap.reason, Reason::OutputStopped | Reason::OutputFailed);
        let lost = gap.time.unwrap_or(0)..=end.filter(|_| !is_final).unwrap_or(u64::MAX);
        let wanted = self.time.as_ref().unwrap_or(&lost);
        let (first, last) = (*lost.start().max(wanted.start()), *lost.end().min(wanted.end()));
        let later = &stream.switches[stream.switches.partition_point(|it| it.time <= first)..];
        let later = later.iter().take_while(|it| it.time < last).map(|it| it.thread);
        let running = Switch::at(&stream.switches, first).0.or(stream.thread());
        [running].into_iter().chain(later).find(|it| first <= last && self.has_thread(*it))
    }

    /// Whether `stream` may have any of that.
    pub fn has_stream(&self, stream: &Stream) -> bool {
        let is_of_process = self.tid.is_none() && self.pid == stream.pid;
        self.has_thread(None)
            || is_of_process
            || stream.threads().any(|it| self.has_thread(Some(it)))
    }

    /// Whether it counts instructions off.
    pub const fn has_counts(&self) -> bool {
        self.skip > 0 || self.count.is_some()
    }

    /// Refuses to count instructions off, for a `command` that cannot.
    pub fn refuse_counts(&self, command: &str) -> Result {
        if self.has_counts() {
            return Err(Error::Usage(format!("--skip and --count do not apply to {command}")));
        }
        Ok(())
    }

    /// Refuses anything less than whole streams, for a `command` that takes them as they are.
    pub fn refuse_cuts(&self, command: &str) -> Result {
        self.refuse_counts(command)?;
        if *self != Self::default() {
            return Err(Error::Usage(format!(
                "{command} takes whole traces, and cannot cut a time or a thread out of one; \
                 --core chooses among CPUs"
            )));
        }
        Ok(())
    }

    /// Whether what ran at `time` is wanted.
    #[inline]
    pub fn has_time(&self, time: Option<u64>) -> bool {
        self.time.as_ref().is_none_or(|times| time.is_some_and(|time| times.contains(&time)))
    }
}

impl Stream {
    /// The thread, if this is the trace of one. One whose process is not known counts as its own.
    pub fn thread(&self) -> Option<Thread> {
        let Some(Source::Thread(tid)) = self.source else { return None };
        Some(Thread { pid: self.pid.unwrap_or(tid), tid })
    }

    /// The CPU, if this is the trace of one.
    pub const fn cpu(&self) -> Option<u32> {
        if let Some(Source::Cpu(cpu)) = self.source { Some(cpu) } else { None }
    }

    /// The threads that it may have trace of, with repeats.
    pub fn threads(&self) -> impl Iterator<Item = Thread> {
        self.switches.iter().filter_map(|switch| switch.thread).chain(self.thread())
    }
}

impl Recording {
    /// Whether some stream is split into threads by switches.
    pub fn has_switches(&self) -> bool {
        self.streams.iter().any(|stream| !stream.switches.is_empty())
    }

    /// Every thread that has a stream, a switch or a name.
    pub fn all_threads(&self) -> BTreeSet<Thread> {
        let named = self.threads.iter().map(|name| name.thread);
        self.streams.iter().flat_map(Stream::threads).chain(named).collect()
    }

    /// What `thread` was called at the TSC `time`, or else first, as the input has it.
    pub fn thread_name(&self, thread: Thread, time: u64) -> Option<&str> {
        let names = self.threads.of(thread);
        let then = names.partition_point(|name| name.from <= time).saturating_sub(1);
        Some(&names.get(then)?.name)
    }

    /// `thread` in words, with its last name, free of control characters.
    pub fn thread_title(&self, thread: Option<Thread>) -> String {
        let Some(thread @ Thread { pid, tid }) = thread else { return "unknown thread".into() };
        let name = self.thread_name(thread, u64::MAX).filter(|name| !name.is_empty());
        let name = name.map_or_else(String::new, |name| format!(" ({})", printable(name)));
        format!("thread {tid} of process {pid}{name}")
    }
}
