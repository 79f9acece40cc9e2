//! Each thread's flow as PT that any decoder reads rightly with no knowledge of the processor.

use ptrail::cpu::Mode;
use ptrail::flow::{Block, Detail};
use ptrail::x86::Class;
use ptrail_tracer::{Context, Habit, Instruction, Levels, PtTracer, Style, Timing, Tracer};
use rustc_hash::FxHashMap;

use super::Process;
use super::walk::Step;
use crate::recording::Source;

/// The tracer is set to trace only user code, so this switches it off.
const OFF: Context = Context::KERNEL;

/// The bytes from one PSB to the next. An instruction that the debugger's decoder does not know
/// costs at most these.
const PSB_PERIOD: u64 = 4096;

/// What one thread did on one CPU with no other thread in between. Runs can be joined in order of
/// time, whether they are one thread's or one CPU's.
pub struct Run {
    /// The thread's place.
    pub thread: usize,
    pub cpu: Option<u32>,
    /// The TSC at which the thread came in, and at which it left.
    pub span: (u64, u64),
    pub trace: Vec<u8>,
}

impl Process<'_> {
    /// The runs, each thread's and each CPU's oldest first. They have the input's time on request.
    pub(in crate::serve) fn runs(&self, with_time: bool) -> &[Run] {
        self.runs[usize::from(with_time)].get_or_init(|| self.retrace(with_time))
    }

    fn retrace(&self, with_time: bool) -> Vec<Run> {
        // LLDB gets a switch in nanoseconds, and must still find it strictly outside the run.
        let ticks = self.wall_clock().map_or(0, |clock| (1 << clock.shift) / u64::from(clock.mult));
        let margin = ticks.saturating_add(2).saturating_mul(2);
        let mut desk = Desk { margin, ..Desk::default() };
        self.walk(&mut |thread, cpu, step| match step {
            Step::Block(block, detail) => {
                let time = detail.time.filter(|_| with_time);
                desk.pen(thread, cpu, time).block(block, detail, time);
            }
            Step::Gap => desk.pen(thread, cpu, None).gap(),
            Step::Pause | Step::Fault(_) => desk.pens.get_mut(&thread).map_or((), Pen::pause),
        });
        (0..self.threads.len()).for_each(|thread| desk.close(thread));
        desk.runs
    }
}

/// The runs that are written, and those that are being written.
#[derive(Default)]
struct Desk {
    runs: Vec<Run>,
    /// By thread.
    pens: FxHashMap<usize, Pen>,
    /// By CPU, the thread whose run is open there.
    running: FxHashMap<u32, usize>,
    /// For each CPU, and each thread by its place, when its last run ended.
    ends: FxHashMap<Source, u64>,
    margin: u64,
}

impl Desk {
    /// The run of `thread` on `cpu`, which begins at `time` if it is new.
    fn pen(&mut self, thread: usize, cpu: Option<u32>, time: Option<u64>) -> &mut Pen {
        if self.pens.get(&thread).is_some_and(|pen| pen.cpu != cpu) {
            self.close(thread);
        }
        let other = cpu.and_then(|cpu| self.running.insert(cpu, thread));
        other.filter(|other| *other != thread).into_iter().for_each(|other| self.close(other));
        self.pens.entry(thread).or_insert_with(|| {
            let ends = owners(thread, cpu).filter_map(|owner| self.ends.get(&owner));
            let room = cpu.map_or(0, |_| self.margin.saturating_mul(2));
            let earliest = ends.max().map(|end| end.saturating_add(room));
            let has_time = time.is_some() || earliest.is_some();
            Pen::new(cpu, has_time.then(|| time.max(earliest).unwrap_or(0).max(room)))
        })
    }

    fn close(&mut self, thread: usize) {
        let Some(mut pen) = self.pens.remove(&thread) else { return };
        pen.pause();
        let Pen { cpu, times, mut tracer, .. } = pen;
        let margin = cpu.map_or(0, |_| self.margin);
        let span = times.map(|(first, last)| (first - margin, last.saturating_add(margin)));
        self.running.retain(|_, running| *running != thread);
        self.ends.extend(owners(thread, cpu).filter_map(|owner| Some((owner, span?.1))));
        let cpu = cpu.filter(|_| span.is_some());
        let trace = tracer.output().to_vec();
        self.runs.push(Run { thread, cpu, span: span.unwrap_or_default(), trace });
    }
}

fn owners(thread: usize, cpu: Option<u32>) -> impl Iterator<Item = Source> {
    cpu.map(Source::Cpu).into_iter().chain([Source::Thread(thread as u32)])
}

/// Writes one run.
struct Pen {
    cpu: Option<u32>,
    tracer: PtTracer,
    /// While tracing is on, where the flow stands.
    at: Option<(u64, Mode)>,
    /// The far call that led there, which is written once it is known whether tracing stayed on. A
    /// decoder takes the way back from a system call for seamless only if the call switched it off.
    far_call: Option<Instruction>,
    /// The first TSC and the last, if it has time.
    times: Option<(u64, u64)>,
    /// How much was written at the last PSB.
    synced_at: u64,
}

impl Pen {
    fn new(cpu: Option<u32>, time: Option<u64>) -> Self {
        let style = Style {
            levels: Levels::User,
            return_compression: Habit::Never,
            psb_period: u64::MAX,
            timing: Timing { tsc: time.is_some(), ..Timing::default() },
            ..Style::default()
        };
        let mut tracer = PtTracer::new(style).expect("a processor could have this style");
        tracer.advance_to(time.unwrap_or(0));
        tracer.start(0, OFF);
        Self { cpu, tracer, at: None, far_call: None, times: time.zip(time), synced_at: 0 }
    }

    fn block(&mut self, block: &Block, detail: Detail<'_>, time: Option<u64>) {
        let Some(last) = detail.instructions.last() else { return };
        if let (Some(call), Some((next, _))) = (self.far_call.take(), self.at) {
            self.tracer.execute(&call, next).expect("a far call can go anywhere");
        }
        if let (Some((_, now)), Some(time)) = (&mut self.times, time)
            && time > *now
        {
            *now = time;
            self.tracer.sleep_until(time);
        }
        // LLDB decodes from each PSB apart, and with tracing off the seam leaves no doubt.
        if self.tracer.output().written() - self.synced_at >= PSB_PERIOD {
            self.pause();
            self.tracer.psb();
            self.synced_at = self.tracer.output().written();
        }
        if self.at != Some((block.ip, block.mode)) {
            let from = self.at.map_or(0, |(ip, _)| ip);
            self.tracer.transfer(from, block.ip, Context { mode: block.mode, ..Context::USER });
        }
        // libipt shows an `INT` as having run only if the trace treats it as a far call.
        let class = if last.class == Class::Interrupt { Class::FarCall } else { last.class };
        let last =
            Instruction { address: last.ip, length: last.length, class, target: last.target };
        // libipt lets no near branch end a trace with no target. So where that is unknown the branch
        // gets any, and tracing goes off before anything runs there.
        let next = block.next.or(last.target).unwrap_or(last.end());
        self.at = Some((next, block.mode));
        if class == Class::FarCall {
            self.far_call = Some(last);
        } else if self.tracer.execute(&last, next).is_err() {
            self.at = Some((last.address, block.mode));
            self.gap();
        }
        if block.next.is_none() && class.needs_trace() {
            self.pause();
        }
    }

    fn pause(&mut self) {
        match (self.at.take(), self.far_call.take()) {
            (_, Some(call)) => {
                self.tracer.execute_into(&call, 0, OFF).expect("a far call can go anywhere");
            }
            (Some((ip, _)), None) => self.tracer.transfer(ip, 0, OFF),
            (None, None) => {}
        }
    }

    /// An overflow is the only gap that PT has a word for.
    fn gap(&mut self) {
        self.pause();
        self.tracer.lose_track(0, OFF);
    }
}
