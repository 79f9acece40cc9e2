//! The trace of one thread or one CPU.

use ptrail::buffer::Ending;
use ptrail::capture::{self, Format};
use ptrail::collect::Target;
use ptrail::cpu::Mode;
use ptrail::view::{Switch, Thread};
use ptrail::x86::Class;
use ptrail_capture::{Pieces, Traced};
use ptrail_tracer::{BtsStyle, BtsTracer, Context, Fate, Instruction, Levels, PtTracer};
use ptrail_tracer::{Style, StyleError, Tracer};

use super::{Setup, Technique};
use crate::record::Place;

/// Stands for all of the kernel, which ptrace cannot see into. Only BTS records show it.
const KERNEL: u64 = 0xffff_ffff_8000_0000;

/// How long a context switch takes. Its record is dated in the middle, clear of all trace.
const SWITCH_TICKS: u64 = 8;

pub(super) enum Hardware {
    Pt(Box<PtTracer>),
    Bts(BtsTracer),
}

impl Hardware {
    pub fn new(technique: Technique) -> Result<Self, StyleError> {
        let levels = Levels::User;
        Ok(match technique {
            Technique::Pt(style) => Self::Pt(PtTracer::new(Style { levels, ..style })?.into()),
            Technique::Bts(style) => Self::Bts(BtsTracer::new(BtsStyle { levels, ..style })?),
        })
    }

    fn tracer(&mut self) -> &mut dyn Tracer {
        match self {
            Self::Pt(tracer) => &mut **tracer,
            Self::Bts(tracer) => tracer,
        }
    }
}

/// A stream's clock, at an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Times {
    pub now: u64,
    /// The last time that the trace has stated. A decoder may know of none later.
    pub stated: u64,
}

impl Times {
    /// A time from which something new can hold, if what it replaces was last used at `last_use`.
    /// One that the trace has stated already saves interrupting the thread to state another.
    pub fn after(self, last_use: u64) -> u64 {
        if self.stated > last_use { self.stated } else { self.now.max(last_use + 1) }
    }
}

pub(super) struct Stream {
    pub times: Times,
    /// Which thread ran from when, if it is a CPU's.
    pub switches: Vec<Switch>,
    pub is_paused: bool,
    target: Target,
    /// The thread whose stream it is, once that has begun.
    owner: Option<Thread>,
    setup: Setup,
    hardware: Hardware,
    /// Where the thread is, unless it is in the kernel. Its way back is written only once an
    /// instruction shows where it led: a signal may change it.
    place: Option<Place>,
    /// Whether it has run any, which BTS records do not show.
    has_32_bit_code: bool,
}

impl Stream {
    /// A stream whose tracing is off.
    pub fn new(setup: Setup, target: Target) -> Result<Self, ptrail_tracer::StyleError> {
        let hardware = Hardware::new(setup.technique)?;
        let times = Times { now: 0, stated: 0 };
        let (switches, owner, place, has_32_bit_code) = Default::default();
        Ok(Self {
            times,
            switches,
            is_paused: true,
            target,
            owner,
            setup,
            hardware,
            place,
            has_32_bit_code,
        })
    }

    /// Starts a thread's own stream, unless that has been done.
    pub fn begin(&mut self, thread: Thread, now: u64) {
        if self.owner.replace(thread).is_none() {
            self.start(now);
        }
    }

    /// Switches tracing on in the kernel, with a PSB+ that states the time.
    fn start(&mut self, now: u64) {
        self.state_time(now);
        self.hardware.tracer().start(KERNEL, Context::KERNEL);
    }

    pub fn stop(&mut self) {
        self.interrupt();
        self.hardware.tracer().stop(KERNEL);
    }

    /// Hands the CPU to another thread or to none, from `now`, and gives the time when that is
    /// done. As with Linux's driver, tracing is off meanwhile and starts again with a PSB+.
    pub fn switch(&mut self, now: u64, thread: Option<Thread>) -> u64 {
        self.stop();
        let time = now + SWITCH_TICKS / 2;
        self.switches.push(Switch { time, thread });
        if thread.is_some() {
            self.start(now + SWITCH_TICKS);
        }
        now + SWITCH_TICKS
    }

    /// The thread is at `place`, in user mode. Says whether the instruction there is traced.
    pub fn arrive(&mut self, place: Place, now: u64) -> bool {
        self.has_32_bit_code |= place.mode == Mode::Bits32;
        // If others have run meanwhile, this is a context switch. A CPU states the time after any
        // stay in the kernel, or perf would guess one that may lie beyond the next switch.
        let known = if self.owner.is_some() { self.times.now } else { self.times.stated };
        if self.place.is_none() && now > known + 1 {
            self.state_time(now);
        }
        self.times.now = self.times.now.max(now);
        let tracer = self.hardware.tracer();
        tracer.advance_to(now);
        if self.place.replace(place).is_none() {
            tracer.transfer(KERNEL, place.address, context(place));
        }
        tracer.fate() != Fate::Untraced
    }

    /// Sees to it that a decoder dates the instruction at `place` no earlier than `time`. That may
    /// take an interrupt, as a change of code does on hardware.
    pub fn catch_up(&mut self, place: Place, time: u64) {
        if time > self.times.stated && self.setup.has_time() {
            self.interrupt();
            self.state_time(time);
            self.arrive(place, time);
        }
    }

    /// The instruction completed. It went to `next`, or else into the kernel. Says whether the
    /// trace shows it.
    pub fn run(&mut self, instruction: &Instruction, next: Option<Place>) -> bool {
        let tracer = self.hardware.tracer();
        // A trace shows an `int` as an interrupt at its address, and not as an instruction.
        let is_shown = tracer.fate() == Fate::Traced && instruction.class != Class::Interrupt;
        self.place = next;
        match next {
            None => tracer.execute_into(instruction, KERNEL, Context::KERNEL),
            Some(next) if instruction.class.is_far() => {
                tracer.execute_into(instruction, next.address, context(next))
            }
            Some(next) => tracer.execute(instruction, next.address),
        }
        .expect("the stepper reports only steps that an instruction can make");
        is_shown
    }

    /// The kernel takes over before the next instruction, unless it has control already.
    pub fn interrupt(&mut self) {
        if let Some(place) = self.place.take() {
            self.hardware.tracer().transfer(place.address, KERNEL, Context::KERNEL);
        }
    }

    /// Its part of a capture.
    pub fn traced(&mut self, id: u32) -> Traced<'static> {
        let stream = match self.setup.technique {
            Technique::Pt(style) => capture::Stream::pt(id, &style.decoder_config()),
            Technique::Bts(BtsStyle { wide, .. }) => {
                let format = match (wide, self.has_32_bit_code) {
                    (true, false) => Format::BTS64,
                    (true, true) => Format::BTS_COMPAT,
                    (false, _) => Format::BTS32,
                };
                capture::Stream { id, format, ..capture::Stream::default() }
            }
        };
        let (cpu, tid) = match self.target {
            Target::Cpu(cpu) => (Some(cpu), None),
            Target::Thread(tid) => (None, Some(tid)),
        };
        let pid = self.owner.map(|thread| thread.pid);
        let stream = capture::Stream { cpu, pid, tid, emulated: true, ..stream };
        let switches = std::mem::take(&mut self.switches);
        Traced { switches, ..Traced::new(stream, self.trace().into_owned()) }
    }

    pub fn trace(&mut self) -> Pieces<'_> {
        let ending = match &self.hardware {
            Hardware::Pt(tracer) => tracer.ending(),
            Hardware::Bts(_) => Ending::Complete,
        };
        let output = self.hardware.tracer().output();
        let mut trace = Pieces::new(output.parts(), output.wrapped());
        trace.ending = ending;
        trace
    }

    fn state_time(&mut self, time: u64) {
        let now = self.times.now.max(time);
        self.hardware.tracer().sleep_until(now);
        self.times = Times { now, stated: now };
    }
}

fn context(place: Place) -> Context {
    Context { mode: place.mode, ..Context::USER }
}
