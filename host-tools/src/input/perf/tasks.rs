//! The threads, their names, and which of them ran when on each CPU.

use ptrail::view::{Switch, Thread};
use rustc_hash::FxHashMap;

use super::format::{PerfFile, Record, What};
use crate::recording::ThreadName;

/// The kernel cuts names to 15 bytes. This keeps each child's copy of a longer one small.
const LONGEST_NAME: usize = 256;

/// What the records say of threads.
#[derive(Debug, Default)]
pub struct Tasks {
    pub names: Vec<ThreadName>,
    /// The process and the name that each thread id had last.
    latest: FxHashMap<u32, (u32, Option<usize>)>,
    /// By CPU. Records that state none are under `None`.
    schedules: FxHashMap<Option<u32>, Schedule>,
}

#[derive(Debug, Default)]
struct Schedule {
    switches: Vec<Switch>,
    /// When the last thread left, if no other has come since.
    left: Option<u64>,
}

impl Tasks {
    pub fn of(file: &PerfFile) -> Self {
        let mut tasks = Self::default();
        file.records.iter().for_each(|record| tasks.take(file, record));
        tasks
    }

    /// The thread with the id `tid`. One that no record names is taken for a process.
    pub fn thread(&self, tid: u32) -> Thread {
        Thread { pid: self.latest.get(&tid).map_or(tid, |(pid, _)| *pid), tid }
    }

    /// The switches of the records that state this CPU, or none.
    pub fn switches(&self, cpu: Option<u32>) -> &[Switch] {
        self.schedules.get(&cpu).map_or(&[], |schedule| &schedule.switches)
    }

    fn take(&mut self, file: &PerfFile, record: &Record) {
        let time = file.tsc(record);
        record.thread.into_iter().for_each(|thread| self.meet(thread));
        match record.what {
            What::Name { thread, ref name, .. } => {
                self.name(thread, time, name[..name.floor_char_boundary(LONGEST_NAME)].into());
            }
            What::Fork { child, parent, .. } => {
                self.latest.insert(child.tid, (child.pid, None));
                if let Some(&(_, Some(inherited))) = self.latest.get(&parent.tid) {
                    self.name(child, time, self.names[inherited].name.clone());
                }
            }
            What::Runs(thread) => self.switch(record.cpu, time, thread),
            What::Scheduled(tid) => self.switch(record.cpu, time, Some(self.thread(tid))),
            What::Leaves if file.is_timed() && !file.unit.traces_kernel => {
                self.schedules.entry(record.cpu).or_default().left = Some(time);
            }
            _ => {}
        }
    }

    fn meet(&mut self, Thread { pid, tid }: Thread) {
        self.latest.entry(tid).or_default().0 = pid;
    }

    fn name(&mut self, thread: Thread, from: u64, name: String) {
        self.latest.insert(thread.tid, (thread.pid, Some(self.names.len())));
        self.names.push(ThreadName { thread, from, name });
    }

    fn switch(&mut self, cpu: Option<u32>, time: u64, thread: Option<Thread>) {
        thread.into_iter().for_each(|thread| self.meet(thread));
        let Schedule { switches, left } = self.schedules.entry(cpu).or_default();
        // Tracing resumes, with a TSC, before the switch is recorded, and without MTC packets the
        // user code that follows has that time. None of the last thread's comes after it left.
        let time = left.take().map_or(time, |left| time.min(left.saturating_add(1)));
        let last = switches.last().copied();
        if last.is_none_or(|last| last.thread != thread) {
            switches.push(Switch { time: last.map_or(time, |last| time.max(last.time)), thread });
        }
    }
}
