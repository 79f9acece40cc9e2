//! The back end that programs the registers itself, for a kernel's or a monitor's debug stub.

use super::{Backend, Settings, Target};
use crate::buffer::{OutputTrace, ReadMemory, Trace, Wrap};
use crate::collect::{Config, Error, Header, Label, Phase, Processor, Registers};
use crate::cpu::{Control, ControlField, Features, Model, Output, WallClock};
use crate::view::{Switch, Thread};

/// Processors, real or virtual, that are all alike, and memory for their rings.
pub trait Machine {
    /// How many processors there are. They are numbered from 0.
    fn processors(&self) -> u32;

    /// Runs `act` on a processor, with its registers and its header.
    fn on<T>(&mut self, cpu: u32, act: impl FnOnce(&mut dyn Registers, &Header) -> T) -> T;

    /// A zeroed ring for a processor, of `size` bytes or of the machine's usual size, as
    /// [`build_ring`](crate::collect::build_ring) makes one.
    fn allocate(&mut self, cpu: u32, size: Option<u64>) -> Result<Output, Error>;

    /// Takes that ring back.
    fn free(&mut self, cpu: u32);

    /// Physical memory.
    fn memory(&mut self) -> impl ReadMemory;

    /// How the TSC relates to time, if that is known.
    fn wall_clock(&self) -> Option<WallClock> {
        None
    }
}

/// Presents a [`Machine`] as process 1, in which processor `n` is thread `n + 1`.
#[derive(Debug)]
pub struct RegisterBackend<M> {
    /// The machine.
    pub machine: M,
    config: Config,
    label: Label,
    processor: Result<Processor, Error>,
}

impl<M: Machine> RegisterBackend<M> {
    /// Traces by `config`, apart from what a request's [`Settings`] say. Each header gets `label`,
    /// with its own processor's number.
    pub fn new(mut machine: M, config: Config, label: Label) -> Self {
        let processor = machine.on(0, |registers, _| Processor::probe(registers));
        Self { machine, config, label, processor }
    }
}

const fn number(target: Target) -> u32 {
    match target {
        Target::Thread(id) => id.wrapping_sub(1),
        Target::Cpu(number) => number,
    }
}

impl<M: Machine> Backend for RegisterBackend<M> {
    type Error = Error;

    fn support(&mut self) -> Result<(), Error> {
        self.processor.map(drop)
    }

    fn threads(&self) -> impl Iterator<Item = u32> {
        1..=self.machine.processors()
    }

    fn cpus(&self) -> impl Iterator<Item = u32> {
        0..self.machine.processors()
    }

    fn model(&self) -> Model {
        self.processor.map(|processor| processor.model).unwrap_or_default()
    }

    fn psb_periods(&self) -> u16 {
        let capabilities = self.processor.map(|processor| processor.capabilities).ok();
        let chosen = capabilities.filter(|it| it.features.contains(Features::PSB_AND_CYC));
        chosen.map_or(0, |capabilities| capabilities.psb_frequencies)
    }

    fn wall_clock(&self) -> Option<WallClock> {
        self.machine.wall_clock()
    }

    fn open(&mut self, target: Target, settings: &Settings) -> Result<(), Error> {
        let (cpu, mut config) = (number(target), self.config);
        config.control.set(Control::TSC_EN, settings.tsc);
        if let Some(period) = settings.psb_period {
            config.control = config.control.with_field(ControlField::PsbFreq, period);
        }
        // A paused recording leaves the registers free, but its header and its ring are taken.
        if self.machine.on(cpu, |_, header| header.phase()) != Phase::Idle {
            return Err(Error::InUse);
        }
        let (ring, label) = (self.machine.allocate(cpu, settings.size)?, self.label);
        let started = self.machine.on(cpu, |registers, header| {
            header.start(registers, &config, ring, Label { cpu, ..label })?;
            header.pause(registers);
            Ok(())
        });
        started.inspect_err(|_| self.machine.free(cpu))
    }

    fn resume(&mut self, target: Target) -> Result<(), Error> {
        self.machine.on(number(target), |registers, header| match header.phase() {
            Phase::Running => Ok(()),
            _ => header.resume(registers),
        })
    }

    fn pause(&mut self, target: Target) {
        self.machine.on(number(target), |registers, header| header.pause(registers));
    }

    fn close(&mut self, target: Target) {
        self.machine.on(number(target), |registers, header| header.release(registers));
        self.machine.free(number(target));
    }

    fn trace(&mut self, target: Target) -> Result<impl Trace, Error> {
        let record = self.machine.on(number(target), |_, header| header.read());
        let record = record.map_err(|_| Error::Damaged)?;
        if !record.phase.is_flushed() {
            return Err(Error::OtherRecording);
        }
        Ok(OutputTrace::windowed(&record.state, Wrap::Unknown, self.machine.memory(), [0; 256]))
    }

    fn switches(&mut self, cpu: u32) -> impl Iterator<Item = Switch> {
        let thread = Some(Thread { pid: 1, tid: cpu.wrapping_add(1) });
        core::iter::once(Switch { time: 0, thread })
    }
}
