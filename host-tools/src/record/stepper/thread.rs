//! What became of the instruction that a thread was sent to run.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::libc::{self, c_int, user_regs_struct};
use ptrail::cpu::Mode;
use ptrail::x86::{self, Class, MAX_LENGTH};
use ptrail_tracer::Instruction;

use super::task::Task;
use super::{Action, Fetched, Observation, Place, Signal};

/// Linux's code segment for 64-bit programs.
const USER_CS: u64 = 0x33;
/// The results by which a system call asks to be run again: ERESTARTSYS, ERESTARTNOINTR,
/// ERESTARTNOHAND and ERESTART_RESTARTBLOCK.
const RESTARTS: [i64; 4] = [-512, -513, -514, -516];
/// With this many repetitions left, a breakpoint is cheaper than stepping through them.
const LONG_REPEAT: u64 = 16;

/// What a stop with a signal means.
enum Cause {
    /// The step is over.
    Step,
    /// The signal that was passed on has a handler, which is about to start.
    Handler,
    /// A late report of a system call that has been dealt with.
    Echo,
    /// The signal is the program's.
    Signal { fault_address: Option<u64> },
}

pub struct Thread {
    id: u32,
    /// Where it was sent on from, when, and the instruction there if that can be read.
    place: Place,
    time: u64,
    fetched: Option<Fetched>,
    /// The instruction pointer then. It lies past `place` if a system call is to be restarted.
    rip: u64,
    was_signalled: bool,
    /// Whether it runs freely to a breakpoint after a `rep` instruction.
    has_breakpoint: bool,
}

impl Thread {
    pub fn new(task: Task, memory: &File, time: u64) -> io::Result<Self> {
        Ok(Self::at(task.id(), &task.registers()?, memory, time))
    }

    fn at(id: u32, registers: &user_regs_struct, memory: &File, time: u64) -> Self {
        let place = next_place(registers);
        let (fetched, rip) = (fetch(memory, place), registers.rip);
        Self { id, place, time, fetched, rip, was_signalled: false, has_breakpoint: false }
    }

    /// Reports what the thread did before it stopped with a signal, and gives that signal if it is
    /// meant for the program.
    pub fn stopped(
        &mut self,
        task: Task,
        number: c_int,
        memory: &File,
        time: u64,
        observe: &mut impl FnMut(Observation),
    ) -> io::Result<Option<Signal>> {
        let registers = task.registers()?;
        let cause = self.cause(task, number, &registers)?;
        if self.has_breakpoint {
            task.set_breakpoint(None)?;
        }
        let repeats = registers.rip == self.place.address
            && self.fetched.is_some_and(|fetched| !fetched.instruction.class.is_branch());
        match cause {
            Cause::Step if !repeats => self.complete(&registers, memory, observe),
            Cause::Handler => task.unblock_sigtrap()?,
            Cause::Signal { .. } if self.has_moved(&registers) => {
                self.complete(&registers, memory, observe);
            }
            _ => {}
        }

        *self = Self::at(self.id, &registers, memory, time);
        match (cause, self.fetched) {
            (Cause::Signal { fault_address }, _) => {
                self.report(fault_address.map_or(Action::Signalled, |_| Action::Faulted), observe);
                let (thread, ip) = (self.id, self.place.address);
                return Ok(Some(Signal { number, thread, ip, fault_address }));
            }
            (Cause::Step, Some(Fetched { instruction, .. }))
                if repeats && registers.rcx >= LONG_REPEAT =>
            {
                self.has_breakpoint = task.set_breakpoint(Some(instruction.end())).is_ok();
            }
            _ => {}
        }
        Ok(None)
    }

    pub fn resume(&mut self, task: Task, signal: Option<c_int>) -> io::Result<()> {
        self.was_signalled = signal.is_some();
        if self.has_breakpoint { task.run() } else { task.step(signal) }
    }

    /// Reports the last instruction, if the thread got through it.
    pub fn exiting(
        &mut self,
        task: Task,
        memory: &File,
        observe: &mut impl FnMut(Observation),
    ) -> io::Result<()> {
        let registers = task.registers()?;
        if self.has_moved(&registers) {
            self.complete(&registers, memory, observe);
            *self = Self::at(self.id, &registers, memory, self.time + 1);
        }
        Ok(())
    }

    pub fn end(self, observe: &mut impl FnMut(Observation)) {
        self.report(Action::Ended, observe);
    }

    fn cause(&self, task: Task, number: c_int, registers: &user_regs_struct) -> io::Result<Cause> {
        let calls_kernel = self.fetched.is_some_and(|fetched| calls_kernel(&fetched));
        // Nearly every stop is settled here, without a further system call.
        let is_plain = !self.was_signalled && !calls_kernel && self.has_moved(registers);
        if number == libc::SIGTRAP && is_plain {
            return Ok(Cause::Step);
        }
        let is_int1 = self.fetched.is_some_and(|fetched| fetched.bytes() == [0xf1]);
        let info = task.signal_info()?;
        Ok(match (number, info.si_code) {
            (libc::SIGTRAP, libc::TRAP_TRACE | libc::TRAP_HWBKPT) => Cause::Step,
            // This is how the end of a system call is reported.
            (libc::SIGTRAP, libc::TRAP_BRKPT) if !calls_kernel => Cause::Echo,
            (libc::SIGTRAP, libc::TRAP_BRKPT) if !is_int1 => Cause::Step,
            (libc::SIGTRAP, libc::SIGTRAP) if self.was_signalled => Cause::Handler,
            (libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE, 1..) => {
                // SAFETY: the kernel gives an address with each of these signals that it raises.
                Cause::Signal { fault_address: Some(unsafe { info.si_addr() }.addr() as u64) }
            }
            _ => Cause::Signal { fault_address: None },
        })
    }

    fn has_moved(&self, registers: &user_regs_struct) -> bool {
        registers.rip != self.rip && registers.rip != self.place.address
    }

    fn complete(
        &mut self,
        registers: &user_regs_struct,
        memory: &File,
        observe: &mut impl FnMut(Observation),
    ) {
        let next = next_place(registers);
        let explain = |fetched: Option<Fetched>| match fetched? {
            fetched if calls_kernel(&fetched) => Some(Action::CalledKernel(fetched)),
            fetched => {
                fetched.instruction.leads_to(next.address).then_some(Action::Ran(fetched, next))
            }
        };
        let mut action = explain(self.fetched);
        // No trap follows a load of SS, or an instruction that the kernel emulates.
        if let (None, Some(first)) = (action, self.fetched)
            && !first.instruction.class.is_branch()
        {
            let between = Place { address: first.instruction.end(), ..self.place };
            action = explain(fetch(memory, between));
            if action.is_some() {
                self.report(Action::Ran(first, between), observe);
                self.place = between;
            }
        }
        self.report(action.unwrap_or(Action::Strayed), observe);
    }

    fn report(&self, action: Action, observe: &mut impl FnMut(Observation)) {
        observe(Observation { thread: self.id, time: self.time, place: self.place, action });
    }
}

/// Where the thread goes on, unless a signal handler comes first.
fn next_place(registers: &user_regs_struct) -> Place {
    // The kernel steps back over the call only after the last stop that we see.
    let restarts = registers.orig_rax as i64 >= 0 && RESTARTS.contains(&(registers.rax as i64));
    let address = if restarts { registers.rip.wrapping_sub(2) } else { registers.rip };
    Place { address, mode: if registers.cs == USER_CS { Mode::Bits64 } else { Mode::Bits32 } }
}

fn fetch(memory: &File, Place { address, mode }: Place) -> Option<Fetched> {
    let mut buffer = [0; MAX_LENGTH];
    let size = memory.read_at(&mut buffer, address).ok()?;
    let decoded = x86::decode(&buffer[..size], mode).ok()?;
    let (length, class, target) = (decoded.length, decoded.class, decoded.target(address));
    Some(Fetched { instruction: Instruction { address, length, class, target }, buffer })
}

/// Whether it is an `int`, a `syscall` or a `sysenter`.
fn calls_kernel(fetched: &Fetched) -> bool {
    let class = fetched.instruction.class;
    class == Class::Interrupt
        || class == Class::FarCall && matches!(fetched.bytes(), [.., 0x0f, 0x05 | 0x34])
}
