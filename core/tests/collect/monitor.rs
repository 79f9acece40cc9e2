//! The collector over the registers of modelled processors, driven by LLDB's packets.

use ptrail::buffer::ReadMemory;
use ptrail::collect::{self, Collector, Config, Error, Header, Label, RegisterBackend, Registers};
use ptrail::cpu::{Output, WallClock, msr};
use ptrail_emulated_pt::model::Spec;
use serde_json::json;

use crate::lldb::{ask, start};
use crate::machine::Machine;

struct Monitor {
    cpus: [(Machine, Header); 2],
    rings: usize,
}

impl collect::Machine for Monitor {
    fn processors(&self) -> u32 {
        2
    }

    fn on<T>(&mut self, cpu: u32, act: impl FnOnce(&mut dyn Registers, &Header) -> T) -> T {
        let (machine, header) = &mut self.cpus[cpu as usize];
        act(machine, header)
    }

    fn allocate(&mut self, cpu: u32, size: Option<u64>) -> Result<Output, Error> {
        self.rings += 1;
        self.cpus[cpu as usize].0.ring(cpu.into(), &vec![4096; size.unwrap() as usize / 4096])
    }

    fn free(&mut self, _cpu: u32) {
        self.rings -= 1;
    }

    fn memory(&mut self) -> impl ReadMemory {
        |address: u64, into: &mut [u8]| {
            self.cpus[(address >> 32) as usize].0.ram.read(address, into)
        }
    }

    fn wall_clock(&self) -> Option<WallClock> {
        Some(WallClock::TICKS)
    }
}

type Stub = Collector<RegisterBackend<Monitor>, 4>;

fn stub() -> Stub {
    let cpus = [(); 2].map(|()| (Machine::new(Spec::EMULATED), Header::new()));
    let monitor = Monitor { cpus, rings: 0 };
    Collector::new(RegisterBackend::new(monitor, Config::KERNEL, Label::default()))
}

fn cpu(stub: &mut Stub, number: usize) -> &mut Machine {
    &mut stub.backend_mut().machine.cpus[number].0
}

#[test]
fn the_client_gets_what_ran_while_the_guest_was_resumed() {
    for (per_cpu, key, id) in [(false, "tid", 2), (true, "cpuId", 1)] {
        let stub = &mut stub();
        ask(stub, "Start", start(json!({"iptTraceSize": 8192, "perCpuTracing": per_cpu}))).unwrap();
        for amount in [1000, 20_000] {
            assert!(!cpu(stub, 1).cpu.is_tracing());
            stub.process_will_resume().unwrap();
            assert!(cpu(stub, 0).cpu.is_tracing() && cpu(stub, 1).cpu.is_tracing());
            cpu(stub, 1).run(amount);
            stub.process_stopped();
            let trace = ask(stub, "GetBinaryData", json!({"kind": "iptTrace", key: id})).unwrap();
            let traced = &cpu(stub, 1).traced;
            assert!(traced.len() > amount && trace == traced[traced.len().saturating_sub(8192)..]);
        }
        ask(stub, "Stop", json!({})).unwrap();
        assert_eq!(stub.backend().machine.rings, 0);
    }
}

#[test]
fn a_processor_in_use_undoes_the_start_on_the_others() {
    let stub = &mut stub();
    let (other_owner, taken) = (Header::new(), cpu(stub, 1));
    let ring = taken.ring(1, &[4096]).unwrap();
    other_owner.start(taken, &Config::KERNEL, ring, Label::default()).unwrap();

    stub.process_will_resume().unwrap();
    assert_eq!(ask(stub, "Start", start(json!({}))).unwrap_err(), "Intel PT is in use already");
    let controls = [0, 1].map(|number| cpu(stub, number).read_msr(msr::RTIT_CTL) & 1);
    assert_eq!((controls, stub.backend().machine.rings), ([0, 1], 0));
}
