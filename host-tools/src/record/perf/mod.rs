//! The back end for real hardware: Linux's `intel_pt` and `intel_bts` drivers.
//!
//! Each thread or CPU has one perf event, whose AUX ring takes the trace and whose records tell of
//! mappings, names and context switches. None of it has run on PT or BTS hardware.

mod buffer;
mod code;
mod error;
mod event;
mod pmu;
mod rings;
mod scope;
mod session;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};
use ptrail::buffer::Trace;
use ptrail::capture::Stream;
use ptrail::collect::{Backend, Settings, Target};
use ptrail::cpu::{AddressFilters, Model, WallClock};
use ptrail::view::{Switch, Thread};
use ptrail_capture::Traced;

pub use self::buffer::{Buffer, Change, News};
use self::code::CodeMaps;
pub use self::error::PerfError;
use self::event::Event;
pub use self::pmu::{Pmu, Prepared};
pub use self::rings::{Aux, RECORD_RING};
pub use self::scope::filter_text;
use super::{Action, Observation, Recorded, RecordedThread, Source, process};
use crate::style::Wishes;

struct Open {
    event: Event,
    buffer: Buffer,
    is_on: bool,
    /// The number of its stream.
    number: usize,
}

/// Linux's perf events, as a collector's back end. It keeps closed buffers for the capture.
pub struct Perf {
    /// The AUX ring of a buffer whose [`Settings`] give no size. One with a size is a snapshot.
    pub aux: Aux,
    /// How the TSC relates to the times of records, as the kernel has it.
    pub wall_clock: Option<WallClock>,
    pmu: Pmu,
    wishes: Wishes,
    process: u32,
    cpus: Vec<u32>,
    cgroup: Option<File>,
    wakeups: Arc<Epoll>,
    open: HashMap<Target, Open>,
    /// The number of each live thread in the recording.
    alive: HashMap<u32, usize>,
    code: CodeMaps,
    has_time: bool,
    recorded: Recorded,
}

impl Perf {
    /// A back end for the process with this id. `sysfs` is normally `/sys`.
    pub fn new(sysfs: &Path, pmu: Pmu, wishes: Wishes, process: u32) -> Result<Self, PerfError> {
        let cpus = pmu::read(&sysfs.join("devices/system/cpu/online"), parse_list)?;
        let (dummy, target) = (PERF_COUNT_SW_DUMMY.into(), Target::Thread(process));
        let clock = Event::open(pmu::quiet_event(PERF_TYPE_SOFTWARE, dummy), target, None)
            .map_err(|error| PerfError::of_opening(error, target, paranoia(&pmu, target)))?;
        let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .map_err(|error| PerfError::System("wait for perf events", error.into()))?;
        Ok(Self {
            // These are perf's sizes. Without privilege, all of a user's rings share a few MiB.
            aux: Aux::Streaming(if nix::unistd::geteuid().is_root() { 4 << 20 } else { 128 << 10 }),
            wall_clock: Buffer::map(clock.as_fd(), Aux::Absent, false)?.wall_clock(),
            has_time: !pmu.is_bts,
            pmu,
            wishes,
            process,
            cpus,
            cgroup: scope::cgroup(sysfs, process),
            wakeups: wakeups.into(),
            open: HashMap::new(),
            alive: HashMap::new(),
            code: CodeMaps::default(),
            recorded: Recorded::default(),
        })
    }

    /// Empties all rings. While a program runs, this must be called before any is full.
    pub fn drain(&mut self) {
        let mut news = Vec::new();
        for open in self.open.values_mut() {
            if open.buffer.drain(&mut news) && open.is_on {
                let _its_thread_has_ended = open.event.enable();
            }
        }
        news.sort_by_key(|news| news.time);
        for News { thread, time, change } in news {
            // Without the conversion, nanoseconds still keep the order.
            let time = self.wall_clock.map_or(time, |clock| clock.tsc(time));
            match change {
                Change::Mapped { addresses, file_offset, path, inode } => {
                    self.code.map(thread, time, addresses, file_offset, (path, inode));
                }
                Change::Named { name, by_exec } => {
                    by_exec.then(|| self.code.exec(thread.pid, time));
                    if let Some(&number) = self.alive.get(&thread.tid) {
                        self.recorded.threads[number].rename(time, Some(name));
                    }
                }
            }
        }
    }

    fn open_event(&mut self, prepared: &Prepared, target: Target) -> Result<Event, PerfError> {
        let opened = Event::open(prepared.attributes, target, self.cgroup.as_ref());
        let is_first_cpu = matches!(target, Target::Cpu(_)) && self.open.is_empty();
        // The kernel may know no control groups, or not this folder as one.
        if opened.is_err() && is_first_cpu && self.cgroup.take().is_some() {
            return self.open_event(prepared, target);
        }
        opened.map_err(|error| PerfError::of_opening(error, target, paranoia(&self.pmu, target)))
    }

    fn set_filters(&self, event: &Event, target: Target) -> Result<(), PerfError> {
        if self.wishes.filters == AddressFilters::default() {
            return Ok(());
        }
        let Target::Thread(tid) = target else {
            let why = "the kernel takes ranges of user code only for a thread's trace, not a CPU's";
            return Err(PerfError::Unsupported(why.into()));
        };
        let maps = process::maps(&process::folder(Thread { pid: tid, tid })).unwrap_or_default();
        let text = filter_text(&self.wishes.filters, &maps)?;
        event.set_filter(&text).map_err(|error| PerfError::System("set the address ranges", error))
    }

    fn switches_of(&self, buffer: &Buffer) -> Vec<Switch> {
        let dated =
            |switch: &Switch| Some(Switch { time: self.wall_clock?.tsc(switch.time), ..*switch });
        buffer.switches.iter().filter_map(dated).collect()
    }
}

/// The highest `perf_event_paranoid` that allows it. BTS leaks kernel addresses.
fn paranoia(pmu: &Pmu, target: Target) -> i8 {
    match target {
        Target::Cpu(_) => 0,
        Target::Thread(_) => 2 - i8::from(pmu.is_bts),
    }
}

/// A list such as `0-3,8`.
fn parse_list(text: &str) -> Option<Vec<u32>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(text.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

impl Source for Perf {
    fn observe(&mut self, Observation { process: pid, thread: tid, action, .. }: Observation) {
        let thread = Thread { pid, tid };
        match action {
            Action::Began => {
                self.code.begin(thread);
                let stream = self.open.get(&Target::Thread(tid)).map(|open| open.number);
                stream.inspect(|&number| self.recorded.streams[number].stream.pid = Some(pid));
                self.alive.insert(tid, self.recorded.threads.len());
                self.recorded
                    .threads
                    .push(RecordedThread { stream, ..RecordedThread::new(thread) });
            }
            Action::Ended => {
                self.drain();
                self.alive.remove(&tid);
                if !self.alive.values().any(|&other| self.recorded.threads[other].thread.pid == pid)
                {
                    self.code.end(thread);
                }
            }
            _ => {}
        }
    }

    fn finish(self) -> Recorded {
        let Self { mut recorded, code, wall_clock, has_time, .. } = self;
        // Others that ran on the CPUs are none of the capture's business.
        for switch in recorded.streams.iter_mut().flat_map(|traced| &mut traced.switches) {
            switch.thread.take_if(|thread| code.ended.iter().all(|own| own.pid != thread.pid));
        }
        if code.has_generated {
            let warning = "code that is in no file was read at the end; what ran of it before a \
                           change will not decode";
            recorded.warnings.push(warning.into());
        }
        let ambiguous_code = code.has_changed && !(has_time && wall_clock.is_some());
        Recorded { ambiguous_code, processes: code.ended, wall_clock, ..recorded }
    }
}

impl Backend for Perf {
    type Error = PerfError;

    fn support(&mut self) -> Result<(), PerfError> {
        Ok(())
    }

    /// The others are reported as they begin, since any of them may end before it is held.
    fn threads(&self) -> impl Iterator<Item = u32> {
        let first = self.recorded.threads.is_empty().then_some(self.process);
        self.alive.keys().copied().chain(first)
    }

    fn cpus(&self) -> impl Iterator<Item = u32> {
        self.cpus.iter().copied()
    }

    fn model(&self) -> Model {
        pmu::host_model()
    }

    fn psb_periods(&self) -> u16 {
        self.pmu.psb_periods() | 1
    }

    fn wall_clock(&self) -> Option<WallClock> {
        self.wall_clock
    }

    fn filters_by_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    fn open(&mut self, target: Target, settings: &Settings) -> Result<(), PerfError> {
        let prepared = self.pmu.prepare(target, settings, &self.wishes)?;
        let (cpu, tid) = match target {
            Target::Cpu(cpu) => (Some(cpu), None),
            Target::Thread(tid) => (None, Some(tid)),
        };
        self.cgroup.take_if(|_| cpu.is_some() && !settings.cgroup);
        let event = self.open_event(&prepared, target)?;
        let aux = settings.size.map_or(self.aux, |size| Aux::Snapshot(size as usize));
        let buffer = Buffer::map(event.as_fd(), aux, self.pmu.is_bts)?;
        self.set_filters(&event, target)?;
        // By edges, since the event of a thread that has ended is ready for ever.
        (self.wakeups.add(&event, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0)))
            .map_err(|error| PerfError::System("wait for perf events", error.into()))?;

        let number = self.recorded.streams.len();
        let stream = Stream { id: number as u32, cpu, tid, ..prepared.stream };
        self.recorded.streams.push(Traced::new(stream, Default::default()));
        self.open.insert(target, Open { event, buffer, is_on: false, number });
        self.has_time &= settings.tsc;
        Ok(())
    }

    fn resume(&mut self, target: Target) -> Result<(), PerfError> {
        let Some(open) = self.open.get_mut(&target) else { return Ok(()) };
        open.is_on = true;
        open.event.enable().map_err(|error| PerfError::System("enable the perf event", error))
    }

    fn pause(&mut self, target: Target) {
        if let Some(open) = self.open.get_mut(&target).filter(|open| open.is_on) {
            open.is_on = false;
            let _only_a_bad_descriptor_fails = open.event.disable();
            open.buffer.take_snapshot();
            self.drain();
        }
    }

    fn close(&mut self, target: Target) {
        self.pause(target);
        let Some(Open { buffer, number, .. }) = self.open.remove(&target) else { return };
        if let Target::Cpu(_) = target {
            self.recorded.streams[number].switches = self.switches_of(&buffer);
        }
        let Buffer { trace, truncations, lost_records, .. } = buffer;
        self.recorded.streams[number].trace = trace;
        if truncations + lost_records > 0 {
            self.recorded.warnings.push(format!(
                "the buffers of {target} ran full: holes in its trace: {truncations}; lost records \
                 of trace, code or switches: {lost_records}; try a larger --buffer, or --ring"
            ));
        }
    }

    fn trace(&mut self, target: Target) -> Result<impl Trace, PerfError> {
        Ok(self.open[&target].buffer.trace.borrowed())
    }

    fn switches(&mut self, cpu: u32) -> impl Iterator<Item = Switch> {
        self.switches_of(&self.open[&Target::Cpu(cpu)].buffer).into_iter()
    }
}
