//! A finished recording, from any back end.

use std::os::unix::process::ExitStatusExt;

use ptrail::capture::{self, Cause, Code, Reason, Scope, Symbol, ThreadName};
use ptrail::cpu::WallClock;
use ptrail::view::Thread;
use ptrail_capture::{Capture, Traced};

use super::modules::Module;
use super::{Outcome, process};
use crate::recording::Bytes;

/// A finished recording.
#[derive(Default)]
pub struct Recorded {
    /// How the program ended.
    pub outcome: Outcome,
    /// How often a thread turned up where its instruction did not lead. The trace shows each time
    /// as an interrupt, and lacks what ran on the way.
    pub strays: u64,
    /// Whether code changed, although the trace has no time by which to tell its versions apart.
    pub ambiguous_code: bool,
    /// What else the capture lacks, in words.
    pub warnings: Vec<String>,
    /// The threads, in the order in which they began.
    pub threads: Vec<RecordedThread>,
    pub(super) streams: Vec<Traced<'static>>,
    pub(super) processes: Vec<Process>,
    pub(super) wall_clock: Option<WallClock>,
}

/// A thread of a recording.
pub struct RecordedThread {
    /// The ids that it started with.
    pub thread: Thread,
    /// Its names, each with the time from which it holds.
    pub names: Vec<(u64, String)>,
    /// The addresses that it should decode to, if the setup asked for them. They include those that
    /// a ring has since overwritten.
    pub truth: Vec<u64>,
    /// The stream in which it last ran.
    pub(super) stream: Option<usize>,
}

pub(super) struct Process {
    pub pid: u32,
    pub code: Vec<Run>,
    pub modules: Vec<Module>,
}

/// Bytes that lie side by side and hold for the same time.
pub(super) struct Run {
    pub from: u64,
    pub until: Option<u64>,
    pub address: u64,
    pub bytes: Bytes,
}

impl RecordedThread {
    pub(super) fn new(thread: Thread) -> Self {
        let names = Vec::from_iter(process::name(thread).map(|name| (0, name)));
        Self { thread, names, truth: Vec::new(), stream: None }
    }

    pub(super) fn rename(&mut self, from: u64, name: Option<String>) {
        self.names.extend(name.filter(|name| name != self.name()).map(|name| (from, name)));
    }

    /// Its last name, or nothing.
    pub fn name(&self) -> &str {
        self.names.last().map_or("", |(_, name)| name)
    }
}

impl Recorded {
    /// The truth of one thread after another.
    pub fn truth(&self) -> impl Iterator<Item = u64> {
        self.threads.iter().flat_map(|thread| thread.truth.iter().copied())
    }

    /// The capture, ready to be saved.
    pub fn capture(&self) -> Capture<'_> {
        let (reason, wall_clock) = (Some(self.reason()), self.wall_clock);
        let mut capture =
            Capture { producer: "ptrail record", reason, wall_clock, ..Capture::default() };
        for traced in &self.streams {
            let (trace, switches) = (traced.trace.borrowed(), traced.switches.clone());
            capture.streams.push(Traced { trace, switches, ..*traced });
        }
        for recorded @ &RecordedThread { thread, .. } in &self.threads {
            let own = recorded.stream.map(|number| &mut capture.streams[number].stream);
            if let Some(stream) = own.filter(|stream| stream.cpu.is_none()) {
                stream.name = recorded.name();
            }
            let names = recorded.names.iter();
            capture.threads.extend(names.map(|&(from, ref name)| ThreadName {
                thread,
                from,
                name,
            }));
        }
        self.processes.iter().for_each(|process| process.describe(&mut capture));
        capture
    }

    fn reason(&self) -> Reason<'static> {
        let Outcome { status, fatal, detached, .. } = self.outcome;
        if detached {
            return Reason { cause: Cause::REQUEST, ..Reason::default() };
        }
        let stream = fatal.and_then(|fatal| {
            self.threads.iter().rfind(|recorded| recorded.thread.tid == fatal.thread)?.stream
        });
        Reason {
            cause: if status.signal().is_some() { Cause::SIGNAL } else { Cause::EXIT },
            number: status.signal().or(status.code()).map(i32::cast_unsigned),
            stream: stream.map(|number| number as u32),
            ip: fatal.map(|fatal| fatal.ip),
            address: fatal.and_then(|fatal| fatal.fault_address),
            message: "",
        }
    }
}

impl Process {
    fn describe<'a>(&'a self, capture: &mut Capture<'a>) {
        let scope = Scope::process(self.pid);
        for &Run { from, until, address, ref bytes } in &self.code {
            capture.code.push(Code { scope, from, until, address, bytes });
        }
        for module in &self.modules {
            let Module { ref addresses, from, until, .. } = *module;
            capture.modules.push(capture::Module {
                scope,
                from,
                until,
                address: addresses.start,
                size: addresses.end - addresses.start,
                file_offset: Some(module.file_offset),
                path: &module.path,
                build_id: &module.build_id,
            });
            capture.symbols.extend(module.symbols.iter().map(|symbol| Symbol {
                scope,
                from,
                address: symbol.address,
                size: symbol.size,
                name: &symbol.raw_name,
            }));
        }
    }
}
