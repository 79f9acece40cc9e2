//! Random runs of operations, with NMIs that stop the recording in the middle of them.

use fastrand::Rng;
use ptrail::collect::{Config, Error, Header, Label, Phase, Registers};
use ptrail::cpu::{Control, Output, msr};
use ptrail_emulated_pt::model::Spec;

use crate::machine::{Machine, REGIONS};

/// Registers between whose accesses an NMI may come.
struct Interrupted<'a> {
    machine: &'a mut Machine,
    header: &'a Header,
    capacity: usize,
    /// How many chances pass before it does.
    delay: usize,
    /// What the NMI's stop returned.
    result: Option<Phase>,
}

impl Interrupted<'_> {
    fn access<T>(&mut self, access: impl FnOnce(&mut Machine) -> T) -> T {
        self.chance();
        let result = access(self.machine);
        self.chance();
        result
    }

    fn chance(&mut self) {
        if self.delay == 0 {
            let phase = self.header.stop(self.machine);
            assert!(matches!(phase, Phase::Idle | Phase::Stopped), "{phase:?}");
            // The handler may never return, so the record must be right already.
            assert_agrees(self.header, self.machine, self.capacity);
            self.result = Some(phase);
        }
        self.delay = self.delay.wrapping_sub(1);
    }
}

impl Registers for Interrupted<'_> {
    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        self.machine.cpuid(leaf, subleaf)
    }

    fn read_msr(&mut self, msr: u32) -> u64 {
        self.access(|machine| machine.read_msr(msr))
    }

    fn write_msr(&mut self, msr: u32, value: u64) {
        self.access(|machine| machine.write_msr(msr, value));
    }

    fn cr3(&mut self) -> u64 {
        self.machine.cr3()
    }

    fn cr4(&mut self) -> u64 {
        self.machine.cr4()
    }
}

#[track_caller]
fn assert_agrees(header: &Header, machine: &mut Machine, capacity: usize) {
    assert_eq!(machine.cpu.is_enabled(), header.phase() == Phase::Running);
    if header.phase().is_flushed() {
        machine.assert_holds(&header.read().unwrap().state, capacity);
    }
}

#[test]
fn the_header_follows_the_hardware_through_any_sequence() {
    let mut interrupted = 0;
    for seed in 0..2000 {
        let random = &mut Rng::with_seed(seed);
        let (header, kind) = (&Header::new(), random.u8(..3));
        let machine = &mut Machine::new(if kind == 0 { Spec::BROADWELL } else { Spec::EMULATED });
        let (output, capacity) = match kind {
            0 => (machine.ring(0, &[8192]).unwrap(), 8192),
            1 => (machine.ring(0, &[4096, 8192, 4096]).unwrap(), 16384),
            _ => (Output::Range { base: REGIONS, mask: 0xfff, offset: 0 }, 4096),
        };
        for _ in 0..30 {
            let before = header.phase();
            let delay = random.usize(..40);
            let registers = &mut Interrupted { machine, header, capacity, delay, result: None };
            let expected = match (random.u8(..6), before) {
                (_, Phase::Idle) => {
                    header.start(registers, &Config::KERNEL, output, Label::default()).unwrap();
                    Phase::Running
                }
                (0, _) => {
                    header.pause(registers);
                    if before == Phase::Running { Phase::Paused } else { before }
                }
                (1 | 2, _) => {
                    let resumed = header.resume(registers).is_ok();
                    assert!(resumed == (before == Phase::Paused) || registers.result.is_some());
                    if before == Phase::Paused { Phase::Running } else { before }
                }
                (3, _) => {
                    assert_eq!(header.stop(registers), Phase::Stopped);
                    Phase::Stopped
                }
                (_, Phase::Stopped) => {
                    header.rearm();
                    Phase::Paused
                }
                _ => before,
            };
            let stopped = registers.result == Some(Phase::Stopped);
            interrupted += usize::from(stopped);
            assert_eq!(
                header.phase(),
                if stopped { Phase::Stopped } else { expected },
                "seed {seed}"
            );
            machine.run(random.usize(..5000));
            assert_agrees(header, machine, capacity);
        }
    }
    assert!(interrupted > 1000, "{interrupted}");
}

fn running(spec: Spec) -> (Header, Machine, Output) {
    let (header, mut machine) = (Header::new(), Machine::new(spec));
    let ring = machine.ring(0, &[4096]).unwrap();
    header.start(&mut machine, &Config::KERNEL, ring, Label::default()).unwrap();
    machine.run(1000);
    (header, machine, ring)
}

#[test]
fn a_second_stop_keeps_the_first_ones_record_and_touches_nothing() {
    let (header, mut machine, _) = running(Spec::EMULATED);
    header.stop(&mut machine);
    machine.cpu.cr3 += 0x1000;
    let (record, cpu) = (header.read(), machine.cpu.clone());
    assert_eq!(header.stop(&mut machine), Phase::Stopped);
    assert_eq!((header.read(), machine.cpu), (record, cpu));
}

#[test]
fn another_owner_is_left_alone() {
    let theirs = Config { control: Control::USER | Control::BRANCH_EN, ..Config::KERNEL };
    for paused in [false, true] {
        let (header, mut machine, ring) = running(Spec::EMULATED);
        let traced = if paused {
            header.pause(&mut machine);
            machine.traced.clone()
        } else {
            machine.write_msr(msr::RTIT_CTL, 0);
            vec![]
        };
        let their_ring = machine.ring(1, &[4096]).unwrap();
        Header::new().start(&mut machine, &theirs, their_ring, Label::default()).unwrap();

        machine.writes = 0;
        let started = Header::new().start(&mut machine, &Config::KERNEL, ring, Label::default());
        assert_eq!(started, Err(Error::InUse));
        assert_eq!(
            header.resume(&mut machine),
            Err(if paused { Error::InUse } else { Error::NotPaused })
        );
        assert_eq!(
            header.stop(&mut machine),
            if paused { Phase::Stopped } else { Phase::Displaced }
        );
        assert_eq!((machine.writes, machine.cpu.is_tracing()), (0, true));
        if paused {
            machine.traced = traced;
            machine.assert_holds(&header.read().unwrap().state, 4096);
        }
    }
}

#[test]
fn vmx_never_makes_a_write_fault() {
    let (header, mut machine, ring) = running(Spec::BROADWELL);
    machine.cpu.set_vmx(true);
    assert_eq!(header.pause(&mut machine), Phase::Paused);
    machine.assert_holds(&header.read().unwrap().state, 4096);
    assert_eq!(header.resume(&mut machine), Err(Error::Vmx));
    assert_eq!(
        header.start(&mut machine, &Config::KERNEL, ring, Label::default()),
        Err(Error::Vmx)
    );

    let (header, mut machine, _) = running(Spec::EMULATED);
    header.pause(&mut machine);
    machine.cpu.set_vmx(true);
    assert_eq!(header.resume(&mut machine), Ok(()));
}

#[test]
fn a_trace_that_the_hardware_ended_is_flushed_and_not_resumed() {
    let (header, mut machine, _) = running(Spec::EMULATED);
    machine.cpu.trace_stop();
    header.pause(&mut machine);
    assert!(!machine.cpu.is_enabled());
    assert_eq!(header.resume(&mut machine), Err(Error::Halted));
}
