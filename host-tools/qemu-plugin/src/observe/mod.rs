//! Works out exactly what one vCPU did.
//!
//! QEMU says which instruction *began* last. Whether it completed shows only in where the vCPU
//! turns up next: at the start of a block, or at the source of an interrupt. If that is the same
//! instruction again, it faulted, or QEMU restarted it, or it is a `rep` with more to do.

mod block;
#[cfg(feature = "emulated-pt")]
mod steer;
#[cfg(test)]
mod tests;

pub use block::{Block, Run};
use ptrail::cpu::Mode;
use ptrail::x86::Class;
use ptrail_tracer::Context;

/// A linear address, and the state in which the code there runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub address: u64,
    pub cr3: u64,
    pub mode: Mode,
    pub user: bool,
}

impl Place {
    #[inline]
    pub fn context(&self) -> Context {
        Context { mode: self.mode, user: self.user, cr3: self.cr3, ..Context::KERNEL }
    }
}

/// The code segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub mode: Mode,
    pub base: u64,
    /// Whether the privilege level is above 0.
    pub user: bool,
    /// Whether the vCPU is in system management mode, which hardware does not trace.
    pub smm: bool,
}

impl Segment {
    #[inline]
    fn linear(&self, ip: u64) -> u64 {
        if self.mode == Mode::Bits64 { ip } else { self.base.wrapping_add(ip) & 0xffff_ffff }
    }
}

/// The registers of a vCPU that is between two instructions.
pub trait Registers {
    /// The offset in the code segment. On entry to a block, only its page need be right.
    fn ip(&mut self) -> u64;
    fn cr3(&mut self) -> u64;
    /// This one may be slow.
    fn segment(&mut self) -> Segment;
}

/// Is told what a vCPU did.
pub trait Witness {
    /// The instructions of `run` completed, and control went on to `next`.
    fn ran(&mut self, run: &Run, next: Place);
    /// An interrupt or a fault took control from the instruction at `from`, which did not complete.
    fn transferred(&mut self, from: u64, to: Place);
    /// Control turned up at `place`, and how it got there cannot be known.
    fn lost(&mut self, place: Place);
    /// Nothing will be told of what happens from `address` on, for a while or for ever.
    fn suspended(&mut self, address: u64);
}

/// Where the kernel of a user program is taken to be. QEMU stands in for it, so it has no code.
const KERNEL: Place = Place { address: 0, cr3: 0, mode: Mode::Bits64, user: false };
const RESET_VECTOR: u64 = 0xffff_fff0;
const VMRUN: &[u8] = &[0x0f, 0x01, 0xd8];
const PAGE_OFFSET: u64 = 0xfff;

#[derive(Clone, Copy)]
enum State {
    Unwatched,
    /// In a block. The run's count is not known yet.
    Running(Run),
    /// On the way from this address to a handler.
    Diverted(u64),
    /// In the [`KERNEL`].
    Away,
}

/// Follows one vCPU.
///
/// Each method takes `begun`, the index of the instruction that began last in the present block.
pub struct Observer<R, W> {
    registers: R,
    pub witness: W,
    state: State,
    /// Whether an exception was raised and has yet to be delivered.
    faulted: bool,
    /// Where the last `VMRUN` comes back to. QEMU gives no notice of a VM exit.
    vm_exit: Option<u64>,
}

impl<R: Registers, W: Witness> Observer<R, W> {
    pub fn new(registers: R, witness: W) -> Self {
        Self { registers, witness, state: State::Unwatched, faulted: false, vm_exit: None }
    }

    /// The vCPU enters `block`.
    #[inline]
    pub fn enter(&mut self, block: &'static Block, begun: usize) {
        let (address, segment) = self.locate(block);
        match &mut self.state {
            // Nearly always, a near branch has simply led here.
            State::Running(run)
                if !self.faulted
                    && self.vm_exit != Some(address)
                    && run.block.segment(|| segment) == segment
                    && run.instruction(begun).is_some_and(|last| {
                        !last.class.is_far()
                            && last.class != Class::MovCr3
                            && last.address != address
                            && last.leads_to(address)
                    }) =>
            {
                run.count = begun + 1;
                self.witness.ran(run, Place { address, ..run.start });
                (run.block, run.start.address) = (block, address);
            }
            _ => self.enter_otherwise(block, address, segment, begun),
        }
    }

    /// Where the vCPU is, on its way into `block`.
    #[inline]
    fn locate(&mut self, block: &Block) -> (u64, Segment) {
        let segment = block.segment(|| self.registers.segment());
        let page = segment.linear(self.registers.ip()) & !PAGE_OFFSET;
        (page | block.address & PAGE_OFFSET, segment)
    }

    #[inline(never)]
    fn enter_otherwise(
        &mut self,
        block: &'static Block,
        address: u64,
        segment: Segment,
        begun: usize,
    ) {
        // An exception that is still undelivered went where the log does not follow.
        let forced = std::mem::take(&mut self.faulted) || address == RESET_VECTOR;
        if segment.smm {
            return self.suspend(begun);
        }
        let start = self.place(address, segment);
        self.arrive(start, begun, forced);
        self.state = State::Running(Run { block, start, count: 0 });
    }

    /// An exception is raised.
    pub fn fault(&mut self) {
        self.faulted = true;
    }

    /// An interrupt or an exception is about to be delivered.
    pub fn interrupt(&mut self, begun: usize) {
        let (segment, ip) = (self.registers.segment(), self.registers.ip());
        let source = self.place(segment.linear(ip), segment);
        self.state = match self.state {
            State::Unwatched | State::Away => self.state,
            // The same interrupt once more, or a fault in its delivery.
            State::Diverted(from) if from == source.address => self.state,
            State::Running(run) if Self::is_software_interrupt(&run, begun) => {
                self.cut(run, begun);
                State::Diverted(run.address(begun))
            }
            _ => {
                self.arrive(source, begun, false);
                State::Diverted(source.address)
            }
        };
        self.faulted = false;
    }

    /// System management mode is about to be entered.
    pub fn smi(&mut self, begun: usize) {
        self.interrupt(begun);
        self.suspend(begun);
    }

    /// A user program is about to get a signal. Gives the instruction that was cut off, unless the
    /// program was in a system call.
    pub fn signal(&mut self, begun: usize) -> Option<u64> {
        self.interrupt(begun);
        self.leave()
    }

    /// A user program makes a system call.
    pub fn system_call(&mut self, begun: usize) {
        let State::Running(run) = self.state else { return };
        if run.instruction(begun).is_some_and(|last| last.class == Class::FarCall) {
            self.witness.ran(&Run { count: begun + 1, ..run }, KERNEL);
            self.state = State::Away;
        } else {
            // `int 0x80`, or a call into the vsyscall page, which faults.
            self.state = State::Diverted(self.cut(run, begun));
            self.leave();
        }
    }

    /// Stops watching until the next block, without reading a register. The instruction that began
    /// last is left out, since it may never complete.
    pub fn suspend(&mut self, begun: usize) {
        let address = match std::mem::replace(&mut self.state, State::Unwatched) {
            State::Unwatched => return,
            State::Running(run) => self.cut(run, begun),
            State::Diverted(from) => from,
            State::Away => KERNEL.address,
        };
        self.witness.suspended(address);
    }

    fn leave(&mut self) -> Option<u64> {
        let State::Diverted(from) = self.state else { return None };
        self.witness.transferred(from, KERNEL);
        self.state = State::Away;
        Some(from)
    }

    fn place(&mut self, address: u64, segment: Segment) -> Place {
        let cr3 = self.registers.cr3() & !0x1f;
        Place { address, cr3, mode: segment.mode, user: segment.user }
    }

    /// Tells how the vCPU got to `place`. If it was `forced` there, no instruction took it.
    fn arrive(&mut self, place: Place, begun: usize, forced: bool) {
        let forced = forced || self.vm_exit.take_if(|exit| *exit == place.address).is_some();
        match self.state {
            State::Unwatched => {}
            State::Running(run) => self.end_run(run, begun, place, forced),
            _ if forced => self.witness.lost(place),
            State::Diverted(from) => self.witness.transferred(from, place),
            State::Away => self.witness.transferred(KERNEL.address, place),
        }
    }

    fn end_run(&mut self, run: Run, begun: usize, next: Place, forced: bool) {
        let again = next == run.place(begun);
        let completed = match run.instruction(begun) {
            _ if forced => None,
            None => again.then_some(false),
            // Real mode, where the log says nothing of it.
            Some(last) if last.class == Class::Interrupt => {
                self.cut(run, begun);
                return self.witness.transferred(last.address, next);
            }
            Some(last) if again && (self.faulted || !last.leads_to(next.address)) => Some(false),
            // It either called itself, or was restarted because its push hit a page with code.
            Some(last) if again && matches!(last.class, Class::IndirectCall | Class::FarCall) => {
                None
            }
            Some(last) => {
                let fits = last.class.is_far()
                    || (next.mode, next.user) == (run.start.mode, run.start.user);
                (fits && last.leads_to(next.address)).then_some(true)
            }
        };
        if completed == Some(true) {
            return self.witness.ran(&Run { count: begun + 1, ..run }, next);
        }
        self.cut(run, begun);
        if completed.is_none() {
            if run.block.bytes_of(begun) == VMRUN {
                self.vm_exit = Some(run.address(begun + 1));
            }
            self.witness.lost(next);
        }
    }

    /// Tells of the instructions before the one that began last, and gives the address after them.
    fn cut(&mut self, run: Run, begun: usize) -> u64 {
        let count = begun.min(run.block.understood());
        self.witness.ran(&Run { count, ..run }, run.place(count));
        if count < begun {
            self.witness.lost(run.place(begun));
        }
        run.address(begun)
    }

    fn is_software_interrupt(run: &Run, index: usize) -> bool {
        run.instruction(index).is_some_and(|instruction| instruction.class == Class::Interrupt)
    }
}
