//! One thread's trace.

use ptrail::buffer::Ending;
use ptrail::capture::{self, Format};
use ptrail::x86::Class;
use ptrail_capture::{Pieces, Traced};
use ptrail_tracer::{BtsStyle, BtsTracer, Context, Fate, Instruction, Levels, PtTracer};
use ptrail_tracer::{Style, StyleError, Tracer};

use super::Place;

/// Stands for all of the kernel, which ptrace cannot see into. Only BTS records show it.
const KERNEL: u64 = 0xffff_ffff_8000_0000;

/// The hardware to emulate. Only user code is traced, whatever levels the style names.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for a whole recording")]
pub enum Technique {
    /// Intel PT.
    Pt(Style),
    /// The Branch Trace Store.
    Bts(BtsStyle),
}

/// How to record.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    technique: Technique,
    /// Whether to keep the address of each traced instruction too.
    pub truth: bool,
}

impl Setup {
    /// Checks that hardware could trace in this way.
    pub fn new(technique: Technique) -> Result<Self, StyleError> {
        Hardware::new(technique).map(|_| Self { technique, truth: false })
    }

    /// Whether the trace tells the time, without which changed code cannot be told apart.
    pub(super) fn has_time(&self) -> bool {
        matches!(self.technique, Technique::Pt(style) if style.timing.tsc)
    }
}

enum Hardware {
    Pt(Box<PtTracer>),
    Bts(BtsTracer),
}

impl Hardware {
    fn new(technique: Technique) -> Result<Self, StyleError> {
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
pub(super) struct Times {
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
    pub thread: u32,
    pub name: String,
    pub times: Times,
    pub truth: Vec<u64>,
    setup: Setup,
    hardware: Hardware,
    /// Its way back is written only once an instruction shows where it led: a signal may change it.
    in_kernel: bool,
}

impl Stream {
    pub fn start(setup: Setup, thread: u32, now: u64) -> Self {
        let mut hardware = Hardware::new(setup.technique).expect("a setup has been checked");
        hardware.tracer().advance_to(now);
        hardware.tracer().start(KERNEL, Context::KERNEL);
        let (name, times) = (String::new(), Times { now, stated: now });
        Self { thread, name, times, truth: Vec::new(), setup, hardware, in_kernel: true }
    }

    /// The thread is at `place`, in user mode. Says whether the instruction there is traced.
    pub fn arrive(&mut self, place: Place, now: u64) -> bool {
        // Others have run meanwhile, so this is a context switch.
        if self.in_kernel && now > self.times.now + 1 {
            self.state_time(now);
        }
        self.times.now = self.times.now.max(now);
        let tracer = self.hardware.tracer();
        tracer.advance_to(now);
        if std::mem::take(&mut self.in_kernel) {
            tracer.transfer(KERNEL, place.address, context(place));
        }
        tracer.fate() != Fate::Untraced
    }

    /// Sees to it that a decoder dates the instruction at `place` no earlier than `time`. That may
    /// take an interrupt, as a change of code does on hardware.
    pub fn catch_up(&mut self, place: Place, time: u64) {
        if time > self.times.stated && self.setup.has_time() {
            self.interrupt(place);
            self.state_time(time);
            self.arrive(place, time);
        }
    }

    /// The instruction completed. It went to `next`, or else into the kernel.
    pub fn run(&mut self, instruction: &Instruction, next: Option<Place>) {
        let tracer = self.hardware.tracer();
        // A trace shows an `int` as an interrupt at its address, and not as an instruction.
        let is_shown = tracer.fate() == Fate::Traced && instruction.class != Class::Interrupt;
        if self.setup.truth && is_shown {
            self.truth.push(instruction.address);
        }
        self.in_kernel = next.is_none();
        match next {
            None => tracer.execute_into(instruction, KERNEL, Context::KERNEL),
            Some(next) if instruction.class.is_far() => {
                tracer.execute_into(instruction, next.address, context(next))
            }
            Some(next) => tracer.execute(instruction, next.address),
        }
        .expect("the stepper reports only steps that an instruction can make");
    }

    /// The kernel takes over before the instruction at `place`, unless it has control already.
    pub fn interrupt(&mut self, place: Place) {
        if !std::mem::replace(&mut self.in_kernel, true) {
            self.hardware.tracer().transfer(place.address, KERNEL, Context::KERNEL);
        }
    }

    pub fn end(&mut self, place: Place) {
        self.interrupt(place);
        self.hardware.tracer().stop(KERNEL);
    }

    /// Its part of a capture.
    pub fn traced(&mut self, id: u32, process: u32) -> Traced<'_> {
        let stream = match self.setup.technique {
            Technique::Pt(style) => capture::Stream::pt(id, &style.decoder_config()),
            Technique::Bts(BtsStyle { wide, .. }) => {
                let format = if wide { Format::BTS64 } else { Format::BTS32 };
                capture::Stream { id, format, ..capture::Stream::default() }
            }
        };
        let ending = match &self.hardware {
            Hardware::Pt(tracer) => tracer.ending(),
            Hardware::Bts(_) => Ending::Complete,
        };
        let output = self.hardware.tracer().output();
        let mut trace = Pieces::new(output.parts(), output.wrapped());
        trace.ending = ending;
        let (pid, tid, name) = (Some(process), Some(self.thread), self.name.as_str());
        Traced::new(capture::Stream { pid, tid, name, emulated: true, ..stream }, trace)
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
