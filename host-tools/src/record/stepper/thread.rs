//! What became of the instruction that a thread was sent to run.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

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
    pub process: u32,
    pub memory: Rc<File>,
    /// Whether it is past its last stop.
    pub is_exiting: bool,
    /// Whether it runs at full speed, so that only its signals and its end are seen.
    pub is_free: bool,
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
    pub fn new(task: Task, process: u32, memory: Rc<File>, time: u64) -> io::Result<Self> {
        let registers = task.registers()?;
        let place = next_place(&registers);
        let (id, fetched, rip) = (task.id(), fetch(&memory, place), registers.rip);
        let (is_exiting, is_free, was_signalled, has_breakpoint) = Default::default();
        Ok(Self {
            id,
            process,
            memory,
            is_exiting,
            is_free,
            place,
            time,
            fetched,
            rip,
            was_signalled,
            has_breakpoint,
        })
    }

    fn move_to(&mut self, registers: &user_regs_struct, time: u64) {
        (self.place, self.rip) = (next_place(registers), registers.rip);
        (self.was_signalled, self.has_breakpoint) = (false, false);
        self.look_ahead(time);
    }

    /// Reads the instruction that it is about to run.
    pub fn look_ahead(&mut self, time: u64) {
        (self.time, self.fetched) = (time, fetch(&self.memory, self.place));
    }

    /// Whether that instruction goes into the kernel.
    pub fn calls_kernel(&self) -> bool {
        self.fetched.is_some_and(|fetched| calls_kernel(&fetched))
    }

    /// Reports what the thread did before it stopped with a signal, and gives that signal if it is
    /// meant for the program.
    pub fn stopped(
        &mut self,
        task: Task,
        number: c_int,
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
            Cause::Step if !repeats => self.complete(&registers, observe),
            Cause::Handler => task.unblock_sigtrap()?,
            Cause::Signal { .. } if self.has_moved(&registers) => {
                self.complete(&registers, observe);
            }
            _ => {}
        }

        self.move_to(&registers, time);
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
        if self.has_breakpoint { task.run(signal) } else { self.go_on(task, signal) }
    }

    /// Sends it on from a stop in the middle of a step.
    pub fn go_on(&self, task: Task, signal: Option<c_int>) -> io::Result<()> {
        if self.is_free { task.run(signal) } else { task.step(signal) }
    }

    /// Reports the last instruction, if the thread got through it.
    pub fn exiting(&mut self, task: Task, observe: &mut impl FnMut(Observation)) -> io::Result<()> {
        self.is_exiting = true;
        if self.is_free {
            // Its memory and its folder in `/proc` can still be read.
            self.report(Action::Ended, observe);
        }
        let registers = task.registers()?;
        if self.has_moved(&registers) {
            self.complete(&registers, observe);
            self.move_to(&registers, self.time + 1);
        }
        Ok(())
    }

    /// Lets it run on untraced.
    pub fn release(&self, task: Task, signal: Option<c_int>) -> io::Result<()> {
        if self.has_breakpoint {
            task.set_breakpoint(None)?;
        }
        task.release(signal)
    }

    pub fn end(self, observe: &mut impl FnMut(Observation)) {
        if !(self.is_free && self.is_exiting) {
            self.report(Action::Ended, observe);
        }
    }

    fn cause(&self, task: Task, number: c_int, registers: &user_regs_struct) -> io::Result<Cause> {
        let calls_kernel = self.calls_kernel();
        // Nearly every stop is settled here, without a further system call.
        let is_plain = !self.was_signalled && !calls_kernel && self.has_moved(registers);
        if number == libc::SIGTRAP && is_plain {
            return Ok(Cause::Step);
        }
        let is_int1 = self.fetched.is_some_and(|fetched| fetched.bytes() == [0xf1]);
        let info = task.signal_info()?;
        Ok(match (number, info.si_code) {
            (libc::SIGTRAP, _) if self.is_free => Cause::Signal { fault_address: None },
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

    /// Whether a step has taken it elsewhere.
    fn has_moved(&self, registers: &user_regs_struct) -> bool {
        !self.is_free && registers.rip != self.rip && registers.rip != self.place.address
    }

    fn complete(&mut self, registers: &user_regs_struct, observe: &mut impl FnMut(Observation)) {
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
            action = explain(fetch(&self.memory, between));
            if action.is_some() {
                self.report(Action::Ran(first, between), observe);
                self.place = between;
            }
        }
        self.report(action.unwrap_or(Action::Strayed), observe);
    }

    pub fn report(&self, action: Action, observe: &mut impl FnMut(Observation)) {
        let Self { process, id: thread, time, place, .. } = *self;
        observe(Observation { process, thread, time, place, action });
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
