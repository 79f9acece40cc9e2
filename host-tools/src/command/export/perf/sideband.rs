//! The records that say which threads there were, what they had mapped, and when they ran.

use std::collections::BTreeSet;

use ptrail::view::Thread;

use super::super::binaries::{Binaries, NO_PROCESS};
use crate::perf_data::{Mapped, Origin, PerfData, Record, Session};
use crate::recording::{Module, Recording, Source, is_kernel};

/// Who runs a stream that does not say.
pub const NO_THREAD: Thread = Thread { pid: NO_PROCESS, tid: NO_PROCESS };

/// The values of [`TraceInfo::switches`](crate::perf_data::TraceInfo::switches).
const PER_TASK: u64 = 2;
const CPU_WIDE: u64 = 3;

/// Readers make switches exact at `__switch_to` if they are of the CPU-wide kind.
pub fn kind_of_switches(recording: &Recording) -> u64 {
    match recording.switch_address {
        _ if !recording.has_switches() => 0,
        Some(_) => CPU_WIDE,
        None => PER_TASK,
    }
}

pub fn write(recording: &Recording, session: &Session, binaries: &Binaries, data: &mut PerfData) {
    let mut writer = Writer { session, data };
    let mut threads = recording.all_threads();
    threads.extend(recording.streams.iter().filter_map(super::trace::sole_thread));
    writer.names(recording, &threads);
    writer.kernel(binaries);
    let mut processes: BTreeSet<_> = threads.iter().map(|thread| thread.pid).collect();
    processes.extend(recording.has_switches().then_some(NO_PROCESS));
    // Without time, all is as it was at the end.
    for module in binaries.modules.iter().filter(|it| session.timed || it.until.is_none()) {
        writer.module(module, &processes);
    }
    let builds: BTreeSet<_> = binaries.modules.iter().map(|it| (&it.path, &it.build_id)).collect();
    for same_path in Vec::from_iter(builds).chunk_by(|a, b| a.0 == b.0) {
        // The list knows files by name. Each mapping has its own build id too.
        if let [(path, id @ [_, ..])] =
            same_path.iter().map(|it| (it.0, &it.1[..])).collect::<Vec<_>>()[..]
        {
            let of_kernel = |module: &Module| module.path == *path && is_kernel(module.address);
            writer.data.add_build_id(path, id, binaries.modules.iter().any(of_kernel));
        }
    }
    writer.switches(recording);
}

struct Writer<'a> {
    session: &'a Session,
    data: &'a mut PerfData,
}

impl Writer<'_> {
    fn push(&mut self, thread: Option<Thread>, tsc: u64, cpu: u32, record: &Record<'_>) {
        let (pid, tid) = ids(thread);
        self.data.push(Origin { pid, tid, time: self.session.record_time(tsc), cpu }, record);
    }

    fn names(&mut self, recording: &Recording, threads: &BTreeSet<Thread>) {
        let mut names: Vec<_> = recording.threads.iter().collect();
        names.sort_by_key(|name| name.from);
        let mut named = BTreeSet::from([NO_THREAD]);
        for name in names {
            let from = if named.insert(name.thread) { 0 } else { name.from };
            self.push(Some(name.thread), from, 0, &Record::Comm { name: &name.name, exec: false });
        }
        // perf knows no thread that no record names, and this is what it would call it.
        for thread in threads.difference(&named) {
            let name = &format!(":{}", thread.tid);
            self.push(Some(*thread), 0, 0, &Record::Comm { name, exec: false });
        }
    }

    fn kernel(&mut self, binaries: &Binaries) {
        let Some(kernel) = &binaries.kernel else { return };
        let (address, last) = kernel.addresses;
        let path = "[kernel.kallsyms]_text";
        let text = Mapped { address, size: last - address, file_offset: address, path };
        self.push(None, 0, 0, &Record::Mmap(text));
        for change in &kernel.changes {
            let (address, old, new) = (change.address, &change.old, &change.new);
            self.push(None, change.time, 0, &Record::TextPoke { address, old, new });
        }
    }

    fn module(&mut self, module: &Module, processes: &BTreeSet<u32>) {
        let Module { address, size, ref path, ref build_id, from, .. } = *module;
        let mapped = Mapped { address, size, file_offset: module.file_offset.unwrap_or(0), path };
        if is_kernel(address) {
            let is_text = path.starts_with("[kernel.kallsyms]");
            let text = Mapped { path: "[kernel.kallsyms]_text", file_offset: address, ..mapped };
            return self.push(None, from, 0, &Record::Mmap(if is_text { text } else { mapped }));
        }
        let all = processes.iter().copied().filter(|_| module.scope.pid.is_none());
        for pid in all.chain(module.scope.pid) {
            self.push(Some(Thread { pid, tid: pid }), from, 0, &Record::Mmap2 { mapped, build_id });
        }
    }

    fn switches(&mut self, recording: &Recording) {
        let is_wide = kind_of_switches(recording) == CPU_WIDE;
        for stream in &recording.streams {
            let Some(Source::Cpu(cpu)) = stream.source else { continue };
            if let Some(thread) = super::trace::sole_thread(stream) {
                self.push(Some(thread), 0, cpu, &Record::TraceStart);
            }
            let mut running = None;
            for switch in &stream.switches {
                let (old, new) = (running, switch.thread);
                running = new;
                for (thread, other, out) in [(old, new, true), (new, old, false)] {
                    let record = match is_wide {
                        true if old.is_none() => Record::TraceStart,
                        true => Record::CpuSwitch { out, other: ids(other) },
                        false => Record::Switch { out },
                    };
                    thread
                        .into_iter()
                        .for_each(|it| self.push(Some(it), switch.time, cpu, &record));
                }
            }
        }
    }
}

fn ids(thread: Option<Thread>) -> (u32, u32) {
    thread.map_or((Origin::NOBODY.pid, Origin::NOBODY.tid), |thread| (thread.pid, thread.tid))
}
