//! The tracing hardware of one vCPU: the registers, a tracer that obeys them, and the truth.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ptrail::buffer::Ending;
use ptrail::collect::Processor;
use ptrail::cpu::{Control, ControlField, SavedState, msr};
use ptrail_emulated_pt::model::{Cpu, Fault, Spec};
use ptrail_tracer::{Fate, Habit, Levels, PtTracer, Style, Timing, Tracer};

use super::fail;
use super::machine::Ram;
use super::truth::Truth;
use crate::observe::{Place, Run, Witness};

/// Packets wait until there are this many bytes, as they do in the hardware's internal buffer.
const HELD_BYTES: usize = 64;

/// The TSC of all vCPUs.
static TSC: AtomicU64 = AtomicU64::new(1 << 32);

pub struct Unit {
    pub registers: Cpu,
    /// What output addresses refer to.
    pub ram: Ram,
    /// There is one for as long as packets are made.
    tracer: Option<PtTracer>,
    truth: Option<Truth>,
}

impl Unit {
    pub fn new(truth: Option<Truth>) -> Self {
        Self { registers: Cpu::new(Spec::EMULATED), ram: Ram::DIRECT, tracer: None, truth }
    }

    pub fn read(&mut self, number: u32) -> Result<u64, Fault> {
        self.registers.tsc = TSC.load(Relaxed);
        self.registers.read(number)
    }

    /// A `WRMSR` by the instruction at `address`.
    pub fn write(&mut self, number: u32, value: u64, address: u64) -> Result<(), Fault> {
        if number == msr::RTIT_CTL && value & Control::TRACE_EN.bits() == 0 {
            self.suspended(address);
        }
        self.registers.write(number, value)
    }

    /// Begins to make packets at `place`, if the registers ask for that and none are being made.
    #[inline]
    pub fn begin(&mut self, place: Place) {
        if self.tracer.is_none() && self.registers.is_tracing() {
            let processor = Processor::probe(&mut self.registers).expect("the model has PT");
            let style = style(&processor.read_state(&mut self.registers));
            let tracer = self.tracer.insert(PtTracer::new(style).expect("the model's clocks fit"));
            tracer.advance_to(TSC.load(Relaxed));
            tracer.start(place.address, place.context());
        }
    }

    /// Writes out what is held and makes no more packets, without saying where the trace ends.
    pub fn end(&mut self) {
        self.tracer.iter_mut().for_each(PtTracer::flush);
        self.drain();
        self.tracer = None;
        self.flush_truth();
    }

    pub fn flush_truth(&mut self) {
        self.truth.iter_mut().for_each(Truth::flush);
    }

    fn drain(&mut self) {
        let Some(output) = self.tracer.as_mut().map(Tracer::output) else { return };
        self.registers.emit(output.memory(), &mut self.ram);
        output.clear();
    }

    /// Moves the clock on by `ticks`, and has `action` tell the tracer of something.
    #[inline]
    fn step(&mut self, ticks: usize, action: impl FnOnce(&mut PtTracer)) {
        let Some(tracer) = &mut self.tracer else { return };
        tracer.advance_to(TSC.fetch_add(ticks as u64, Relaxed));
        action(tracer);
        if tracer.ending() == Ending::Stopped {
            self.end();
            self.registers.trace_stop();
        } else if tracer.output().memory().len() >= HELD_BYTES {
            self.drain();
            if !self.registers.is_tracing() {
                self.end();
            }
        }
    }
}

impl Witness for Unit {
    #[inline]
    fn ran(&mut self, run: &Run, next: Place) {
        if let Some(truth) = &mut self.truth
            && self.tracer.as_ref().is_some_and(|tracer| tracer.fate() == Fate::Traced)
        {
            (0..run.count).for_each(|index| truth.push(run.address(index)));
        }
        self.step(run.count, |tracer| {
            if let Some(last) = run.count.checked_sub(1).and_then(|index| run.instruction(index)) {
                let told = tracer.execute_into(&last, next.address, next.context());
                told.expect("the observer checks where an instruction can lead");
            }
        });
    }

    fn transferred(&mut self, from: u64, to: Place) {
        self.step(1, |tracer| tracer.transfer(from, to.address, to.context()));
    }

    fn lost(&mut self, place: Place) {
        self.step(1, |tracer| tracer.lose_track(place.address, place.context()));
    }

    fn suspended(&mut self, address: u64) {
        self.step(1, |tracer| tracer.stop(address));
        self.end();
    }
}

fn style(state: &SavedState) -> Style {
    let control = state.control;
    let has = |bit| control.contains(bit);
    let levels = match (has(Control::BRANCH_EN), has(Control::OS), has(Control::USER)) {
        (true, true, true) => Levels::All,
        (true, true, false) => Levels::Kernel,
        (true, false, true) => Levels::User,
        _ => fail("tracing without BranchEn, or at no privilege level, is not emulated"),
    };
    let timing = Timing {
        tsc: has(Control::TSC_EN),
        mtc: has(Control::MTC_EN),
        cyc_threshold: has(Control::CYC_EN).then(|| control.field(ControlField::CycThresh)),
        core_ratio: Spec::NOMINAL_RATIO,
        clock: state.clock(),
    };
    Style {
        levels,
        cr3: has(Control::CR3_FILTER).then_some(state.cr3_match),
        filters: state.filters(),
        return_compression: if state.return_compression() { Habit::Always } else { Habit::Never },
        psb_period: 2048 << control.field(ControlField::PsbFreq),
        timing,
        ..Style::default()
    }
}
