//! One vCPU: its markers, its SVM guest, and its resets.

use std::ffi::c_int;
use std::path::PathBuf;

use ptrail::buffer::ReadMemory;
use ptrail::cpu::Mode;
use ptrail::image::PageTables;
use ptrail_emulated_pt::model::Fault;
use ptrail_emulated_pt::protocol::{CPUID, GIVE_TO_GUEST, MARKER, READ_MSR, WRITE_MSR};

use super::fail;
use super::machine::Ram;
use super::truth::Truth;
use super::unit::Unit;
use crate::observe::{Block, Observer, Place};
use crate::qemu::Cpu;
use crate::qemu::log::Notice;

/// The numbers of registers in the debugger's protocol.
const RAX: c_int = 0;
const RCX: c_int = 2;
const RDX: c_int = 3;
const RDI: c_int = 5;

pub struct Vcpu {
    number: u32,
    cpu: Cpu,
    observer: Observer<Cpu, Unit>,
}

impl Vcpu {
    pub fn new(number: u32, truth: Option<&PathBuf>) -> Self {
        // SAFETY: the target is x86-64, whose vCPUs last as long as the machine.
        let cpu = || unsafe { Cpu::new(number, true) }.expect("a vCPU that runs exists");
        let truth =
            truth.map(|prefix| Truth::create(prefix.with_added_extension(number.to_string())));
        Self { number, cpu: cpu(), observer: Observer::new(cpu(), Unit::new(truth)) }
    }

    pub fn identity(&self) -> usize {
        self.cpu.identity()
    }

    /// Whether PT belongs to an SVM guest.
    fn is_given(&self) -> bool {
        self.observer.witness.ram.0.is_some()
    }

    /// Most of a boot need not be followed, and is much faster for it.
    fn is_watched(&self) -> bool {
        self.observer.witness.registers.is_tracing() || self.is_given()
    }

    #[inline]
    pub fn enter(&mut self, block: &'static Block, begun: usize) {
        let is_marker = block.bytes.starts_with(&MARKER);
        if !is_marker && !self.is_watched() {
            return self.observer.forget();
        }
        if self.is_given() && self.observer.is_vm_exit(block) {
            let source = self.guest_place();
            self.observer.leave_guest(source, begun);
        }
        self.observer.enter(block, begun);
        let Some(place) = self.observer.present() else { return };
        if is_marker && place.mode == Mode::Bits64 && !place.user {
            self.obey(place.address);
        }
        if !self.is_given() || self.observer.is_in_guest() {
            self.observer.witness.begin(place);
        }
    }

    /// Where the guest that has just exited would go on. `VMRUN` leaves its VMCB's address in RAX.
    fn guest_place(&mut self) -> Place {
        let (vmcb, mut ram) = (self.cpu.general(RAX), Ram::DIRECT);
        let mut field = |offset| ram.read_u64(vmcb + offset).expect("a VMCB is in RAM");
        let (level, cr3, address) = (field(0x4c8) >> 24 & 3, field(0x550), field(0x578));
        Place { address, cr3: cr3 & !0x1f, mode: Mode::Bits64, user: level != 0 }
    }

    /// Carries out what the marker at `address` asks for.
    #[cold]
    fn obey(&mut self, address: u64) {
        let [operation, number, value] = [RDI, RCX, RAX].map(|register| self.cpu.general(register));
        let (unit, number) = (&mut self.observer.witness, number as u32);
        let answer = match operation {
            CPUID => {
                let [a, b, c, d] = unit.registers.spec.cpuid(number, value as u32).map(u64::from);
                self.cpu.set_general(RDX, d << 32 | c);
                Ok(b << 32 | a)
            }
            READ_MSR => unit.read(number),
            WRITE_MSR => unit.write(number, value, address).map(|()| value),
            GIVE_TO_GUEST if unit.registers.is_enabled() => Err(Fault("TraceEn is set")),
            GIVE_TO_GUEST => {
                unit.ram = Ram((value != 0).then(|| PageTables::new(value, 0)));
                Ok(value)
            }
            _ => Err(Fault("there is no such operation")),
        };
        match answer {
            Ok(answer) => self.cpu.set_general(RAX, answer),
            Err(Fault(cause)) => fail(&format!(
                "#GP on vCPU {} at {address:#x}, in operation {operation} with register \
                 {number:#x} and value {value:#x}: {cause}",
                self.number
            )),
        }
    }

    pub fn notice(&mut self, notice: Notice, begun: usize) {
        match notice {
            _ if !self.is_watched() => {}
            Notice::Fault => self.observer.fault(),
            Notice::Interrupt => self.observer.interrupt(begun),
            Notice::Smi => self.observer.smi(begun),
            Notice::Signal | Notice::Death(_) => {}
        }
    }

    /// The machine is reset.
    pub fn reset(&mut self) {
        self.observer.forget();
        let unit = &mut self.observer.witness;
        unit.end();
        unit.registers.reset();
        unit.ram = Ram::DIRECT;
    }

    /// QEMU exits.
    pub fn finish(&mut self) {
        self.observer.witness.flush_truth();
    }
}
