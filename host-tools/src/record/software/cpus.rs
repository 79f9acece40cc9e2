//! Simulated CPUs, between which threads move.

use ptrail::view::Thread;

use super::stream::Stream;

struct Cpu {
    stream: usize,
    thread: Option<Thread>,
    last_use: u64,
}

/// The CPUs share one clock, which no two steps or switches read alike.
#[derive(Default)]
pub(super) struct Cpus {
    /// The one that was given out longest ago comes first, so that a thread seldom gets its own back.
    all: Vec<Cpu>,
    clock: u64,
}

impl Cpus {
    pub fn add(&mut self, stream: usize) {
        self.all.push(Cpu { stream, thread: None, last_use: 0 });
    }

    pub fn remove(&mut self, stream: usize) {
        self.all.retain(|cpu| cpu.stream != stream);
    }

    /// The stream of the CPU that `thread` is on.
    pub fn stream_of(&self, thread: Thread) -> Option<usize> {
        self.all.iter().find(|cpu| cpu.thread == Some(thread)).map(|cpu| cpu.stream)
    }

    /// The stream and the time of the thread's next step. If it is on no CPU, it gets an idle one,
    /// or else the one whose thread has been still for longest.
    pub fn run(&mut self, thread: Thread, streams: &mut [Stream]) -> Option<(usize, u64)> {
        self.catch_up(streams);
        if self.stream_of(thread).is_none() {
            let busy = |&number: &usize| self.all[number].thread.map(|_| self.all[number].last_use);
            let cpu = self.all.remove((0..self.all.len()).min_by_key(busy)?);
            self.clock = streams[cpu.stream].switch(self.clock, Some(thread));
            self.all.push(Cpu { thread: Some(thread), ..cpu });
        }
        let cpu = self.all.iter_mut().find(|cpu| cpu.thread == Some(thread))?;
        self.clock += 1;
        cpu.last_use = self.clock;
        Some((cpu.stream, self.clock))
    }

    /// Takes the thread off its CPU, which then idles.
    pub fn leave(&mut self, thread: Thread, streams: &mut [Stream]) {
        self.catch_up(streams);
        if let Some(cpu) = self.all.iter_mut().find(|cpu| cpu.thread == Some(thread)) {
            cpu.thread = None;
            self.clock = streams[cpu.stream].switch(self.clock, None);
        }
    }

    /// A stream moves its own time on when it must date a change of code.
    fn catch_up(&mut self, streams: &[Stream]) {
        let times = self.all.iter().map(|cpu| streams[cpu.stream].times.now);
        self.clock = times.fold(self.clock, u64::max);
    }
}
