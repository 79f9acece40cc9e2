//! Observations of a process to a capture.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use ptrail::capture::{Cause, Code, Module, Reason, Scope, Symbol};
use ptrail_capture::Capture;

use super::code::{CodeLog, Run};
use super::modules::{self, Modules};
use super::stream::Stream;
use super::{Action, Fetched, Observation, Outcome, Place, Setup};

/// Gathers the traces of a process's threads, and the code that they ran.
pub struct Recorder {
    setup: Setup,
    process: u32,
    streams: Vec<Stream>,
    /// The number of each live thread's stream.
    live: HashMap<u32, usize>,
    code: CodeLog,
    modules: Modules,
    strays: u64,
}

/// A finished recording.
pub struct Recorded {
    /// How the program ended.
    pub outcome: Outcome,
    /// How often a thread turned up where its instruction did not lead. The trace shows each time
    /// as an interrupt, and lacks what ran on the way.
    pub strays: u64,
    /// Whether code changed, although the trace has no time by which to tell its versions apart.
    pub ambiguous_code: bool,
    process: u32,
    streams: Vec<Stream>,
    code: Vec<Run>,
    modules: Vec<modules::Module>,
}

impl Recorder {
    /// A recorder for the process with this id.
    pub fn new(setup: Setup, process: u32) -> Self {
        let (streams, live, code, modules) = Default::default();
        Self { setup, process, streams, live, code, modules, strays: 0 }
    }

    /// Takes note of what a thread did.
    pub fn observe(&mut self, Observation { thread, time, place, action }: Observation) {
        let number = *self.live.entry(thread).or_insert_with(|| {
            let mut stream = Stream::start(self.setup, thread, time);
            rename(&mut stream, self.process);
            self.streams.push(stream);
            self.streams.len() - 1
        });
        match action {
            Action::Ran(fetched, next) => self.run(number, place, time, &fetched, Some(next)),
            Action::CalledKernel(fetched) => {
                self.run(number, place, time, &fetched, None);
                self.modules.forget_layout();
                rename(&mut self.streams[number], self.process);
            }
            Action::Faulted | Action::Strayed => {
                self.strays += u64::from(matches!(action, Action::Strayed));
                self.streams[number].arrive(place, time);
                self.streams[number].interrupt(place);
            }
            Action::Signalled => self.streams[number].interrupt(place),
            Action::Ended => {
                self.streams[number].end(place);
                self.live.remove(&thread);
            }
        }
    }

    fn run(&mut self, number: usize, at: Place, time: u64, code: &Fetched, next: Option<Place>) {
        let stream = &mut self.streams[number];
        if stream.arrive(at, time) {
            let proc = || proc_folder(self.process, stream.thread);
            let loaded = self.modules.note(at.address, stream.times, proc);
            stream.catch_up(at, self.code.note(at.address, code.bytes(), loaded, stream.times));
        }
        stream.run(&code.instruction, next);
    }

    /// Ends the recording.
    pub fn finish(self, outcome: Outcome) -> Recorded {
        let Self { setup, process, streams, code, modules, strays, .. } = self;
        let ambiguous_code = code.has_changed() && !setup.has_time();
        let (code, modules) = (code.runs(), modules.all);
        Recorded { outcome, strays, ambiguous_code, process, streams, code, modules }
    }
}

/// A thread that calls exec loses its id, and takes that of the process.
fn proc_folder(process: u32, thread: u32) -> PathBuf {
    let own = PathBuf::from(format!("/proc/{process}/task/{thread}"));
    if own.exists() { own } else { format!("/proc/{process}").into() }
}

fn rename(stream: &mut Stream, process: u32) {
    if let Ok(name) = fs::read(proc_folder(process, stream.thread).join("comm")) {
        stream.name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
    }
}

impl Recorded {
    /// The addresses that the traces should decode to, one thread after another, if the setup asked
    /// for them. They include those that a ring has since overwritten.
    pub fn truth(&self) -> impl Iterator<Item = u64> {
        self.streams.iter().flat_map(|stream| stream.truth.iter().copied())
    }

    /// The capture, ready to be saved.
    pub fn capture(&mut self) -> Capture<'_> {
        let (scope, reason) = (Scope::process(self.process), Some(self.reason()));
        let mut capture = Capture { producer: "ptrail record", reason, ..Capture::default() };
        for (id, stream) in (0..).zip(&mut self.streams) {
            capture.streams.push(stream.traced(id, self.process));
        }
        for &Run { from, address, ref bytes } in &self.code {
            capture.code.push(Code { scope, from, until: None, address, bytes });
        }
        for module in &self.modules {
            let modules::Module { ref addresses, from, until, .. } = *module;
            capture.modules.push(Module {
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
        capture
    }

    fn reason(&self) -> Reason<'static> {
        let Outcome { status, fatal, .. } = self.outcome;
        let stream = fatal.and_then(|fatal| {
            self.streams.iter().rposition(|stream| stream.thread == fatal.thread)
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
