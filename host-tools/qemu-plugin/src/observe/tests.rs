//! The cases that no guest of the system checks brings about.

use super::*;

struct Fake {
    ip: u64,
    segment: Segment,
}

impl Registers for Fake {
    fn ip(&mut self) -> u64 {
        self.ip
    }

    fn cr3(&mut self) -> u64 {
        0x5000
    }

    fn segment(&mut self) -> Segment {
        self.segment
    }
}

impl Witness for Vec<String> {
    fn ran(&mut self, run: &Run, next: Place) {
        self.push(format!("{} from {:x} to {:x}", run.count, run.start.address, next.address));
    }

    fn transferred(&mut self, from: u64, to: Place) {
        self.push(format!("transfer {from:x} to {:x}", to.address));
    }

    fn lost(&mut self, place: Place) {
        self.push(format!("lost until {:x}", place.address));
    }

    fn suspended(&mut self, address: u64) {
        self.push(format!("suspended at {address:x}"));
    }
}

type Subject = Observer<Fake, Vec<String>>;

const NOP: &[u8] = b"\x90";
const RET: &[u8] = b"\xc3";
const LONG: Segment = Segment { mode: Mode::Bits64, base: 0, user: false, smm: false };

/// An observer that has entered a block of `code` at 0x1000.
fn running(code: &[&[u8]]) -> Subject {
    let mut observer = Observer::new(Fake { ip: 0, segment: LONG }, Vec::new());
    enter(&mut observer, 0, 0x1000, code);
    observer
}

fn enter(observer: &mut Subject, begun: usize, ip: u64, code: &[&[u8]]) {
    observer.registers.ip = ip;
    let address = observer.registers.segment.linear(ip);
    observer.enter(Box::leak(Box::new(Block::new(address, code.iter().copied()))), begun);
}

fn interrupt(observer: &mut Subject, begun: usize, ip: u64) {
    observer.registers.ip = ip;
    observer.interrupt(begun);
}

#[test]
fn an_interrupt_at_the_start_of_a_handler_is_a_transfer_of_its_own() {
    let mut observer = running(&[NOP, RET]);
    interrupt(&mut observer, 1, 0x2000);
    interrupt(&mut observer, 1, 0x3000);
    enter(&mut observer, 1, 0x4000, &[NOP]);
    let told = ["2 from 1000 to 2000", "transfer 2000 to 3000", "transfer 3000 to 4000"];
    assert_eq!(observer.witness, told);
}

#[test]
fn a_return_at_its_own_address_completed_unless_it_faulted() {
    let mut observer = running(&[RET]);
    interrupt(&mut observer, 0, 0x1000);
    assert_eq!(observer.witness, ["1 from 1000 to 1000"]);

    let mut observer = running(&[RET]);
    observer.fault();
    interrupt(&mut observer, 0, 0x1000);
    assert_eq!(observer.witness, ["0 from 1000 to 1000"]);
}

#[test]
fn a_fault_that_is_never_delivered_gives_no_branch_target() {
    let mut observer = running(&[NOP, RET]);
    observer.fault();
    enter(&mut observer, 1, 0x2000, &[NOP]);
    assert_eq!(observer.witness, ["1 from 1000 to 1001", "lost until 2000"]);
}

#[test]
fn a_near_branch_cannot_change_the_mode() {
    let mut observer = running(&[RET]);
    observer.registers.segment = Segment { mode: Mode::Bits16, base: 0x9_0000, ..LONG };
    enter(&mut observer, 0, 0, &[NOP]);
    assert_eq!(observer.witness, ["0 from 1000 to 1000", "lost until 90000"]);
}

#[test]
fn a_vm_exit_is_not_taken_for_the_target_of_the_guests_branch() {
    let mut observer = running(&[VMRUN]);
    enter(&mut observer, 0, 0x7000, &[RET]);
    enter(&mut observer, 0, 0x1003, &[NOP]);
    let told = ["0 from 1000 to 1000", "lost until 7000", "0 from 7000 to 7000", "lost until 1003"];
    assert_eq!(observer.witness, told);
}

#[test]
fn an_instruction_that_intel_reads_differently_is_lost() {
    // QEMU, like AMD, gives this jump a 16-bit displacement.
    let mut observer = running(&[NOP, b"\x66\xe9\x00\x10"]);
    enter(&mut observer, 1, 0x2005, &[NOP]);
    assert_eq!(observer.witness, ["1 from 1000 to 1001", "lost until 2005"]);
}

#[test]
fn system_management_mode_is_left_out() {
    let mut observer = running(&[RET]);
    observer.registers.ip = 0x2000;
    observer.smi(0);
    observer.registers.segment.smm = true;
    enter(&mut observer, 0, 0x38000, &[RET]);
    observer.registers.segment.smm = false;
    enter(&mut observer, 0, 0x2000, &[RET]);
    enter(&mut observer, 0, 0x3000, &[RET]);
    let told = ["1 from 1000 to 2000", "suspended at 2000", "1 from 2000 to 3000"];
    assert_eq!(observer.witness, told);
}
