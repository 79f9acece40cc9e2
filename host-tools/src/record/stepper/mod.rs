//! Runs a program one instruction at a time, by ptrace, and says what each thread does.
//!
//! It knows nothing of packets or captures. A step costs one resume, one wait, one read of the
//! registers and one read of the code, which is read afresh each time since it may have changed.

mod task;
mod thread;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::path::Path;
use std::process::{Command, ExitStatus};

use nix::errno::Errno;
use ptrail::cpu::Mode;
use ptrail::x86::MAX_LENGTH;
use ptrail_tracer::Instruction;

use self::task::{Stop, Task};
use self::thread::Thread;

/// Where a thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The address of its next instruction.
    pub address: u64,
    /// The width of the code there.
    pub mode: Mode,
}

/// An instruction, as it was in memory just before it ran.
#[derive(Clone, Copy, Debug)]
pub struct Fetched {
    /// What it means to a trace.
    pub instruction: Instruction,
    buffer: [u8; MAX_LENGTH],
}

/// Something that a thread did.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// The id that the thread started with.
    pub thread: u32,
    /// When it began, in steps of all threads.
    pub time: u64,
    /// Where the thread was.
    pub place: Place,
    /// What it did there.
    pub action: Action,
}

/// What a thread did at a place.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// It completed this instruction, with all of its repetitions, and went to that place.
    Ran(Fetched, Place),
    /// It completed this system call or software interrupt, and went into the kernel.
    CalledKernel(Fetched),
    /// The instruction faulted.
    Faulted,
    /// A signal came before the instruction, perhaps while the thread was still in the kernel.
    Signalled,
    /// It turned up where the instruction does not lead. What ran on the way is not known.
    Strayed,
    /// It ended before the instruction.
    Ended,
}

/// A signal that a thread received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    /// Its number.
    pub number: i32,
    /// The id that the thread started with.
    pub thread: u32,
    /// The address of the thread's next instruction.
    pub ip: u64,
    /// For a fault, the address that caused it.
    pub fault_address: Option<u64>,
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Its exit code, or the signal that killed it.
    pub status: ExitStatus,
    /// Where that signal struck. SIGKILL gives no chance to see this.
    pub fatal: Option<Signal>,
    /// How many processes it started. They run on, unobserved.
    pub children: usize,
}

/// A program that is being stepped. Dropping it kills the program.
///
/// It waits for any child of the calling thread, which should therefore have no others.
pub struct Stepper {
    leader: Task,
    memory: File,
    threads: HashMap<Task, Thread>,
    clock: u64,
    /// The latest signal of each number.
    signals: HashMap<i32, Signal>,
    children: usize,
    /// New threads and processes that were seen, by their own stop or their parent's, only once.
    half_born: Vec<Task>,
    outcome: Option<Outcome>,
    /// Only the thread that attached may use ptrace.
    not_send: PhantomData<*const ()>,
}

impl Stepper {
    /// Starts the program, and holds it before its first instruction.
    pub fn launch(command: Command) -> io::Result<Self> {
        let (leader, memory) = Task::launch(command)?;
        Ok(Self {
            leader,
            memory,
            threads: HashMap::new(),
            clock: 0,
            signals: HashMap::new(),
            children: 0,
            half_born: vec![leader],
            outcome: None,
            not_send: PhantomData,
        })
    }

    /// The program's process id.
    pub fn process(&self) -> u32 {
        self.leader.id()
    }

    /// Waits for one thread to stop, reports what it did and sends it on. While `observe` runs,
    /// that thread stands still. Gives the outcome once the program has ended.
    pub fn step(&mut self, observe: &mut impl FnMut(Observation)) -> io::Result<Option<Outcome>> {
        if self.outcome.is_none() {
            let (task, stop) = Task::wait_for_any()?;
            match self.attend(task, stop, observe) {
                // It was killed meanwhile, and a later wait will say so.
                Err(error) if error.raw_os_error() == Some(Errno::ESRCH as i32) => {}
                result => result?,
            }
        }
        Ok(self.outcome)
    }

    fn attend(
        &mut self,
        task: Task,
        stop: Stop,
        observe: &mut impl FnMut(Observation),
    ) -> io::Result<()> {
        match stop {
            Stop::Gone(status) => return self.bury(task, status, observe),
            Stop::Exec => {
                // Whichever thread called exec takes over the leader's id.
                let caller = self.threads.remove(&task.subject()?);
                self.threads.drain().for_each(|(_, thread)| thread.end(observe));
                self.threads.extend(caller.map(|caller| (task, caller)));
                self.memory = task.memory()?;
            }
            Stop::Spawned => self.note_birth(task.subject()?),
            Stop::Suspended | Stop::Woken if !self.threads.contains_key(&task) => {
                self.note_birth(task);
                if !Path::new(&format!("/proc/{}/task/{}", self.process(), task.id())).exists() {
                    self.children += 1;
                    return task.release();
                }
                self.threads.insert(task, Thread::new(task, &self.memory, self.clock)?);
            }
            _ => {}
        }
        let Some(thread) = self.threads.get_mut(&task) else { return task.run() };
        match stop {
            Stop::Signal(number) => {
                self.clock += 1;
                let signal = thread.stopped(task, number, &self.memory, self.clock, observe)?;
                self.signals.extend(signal.map(|signal| (number, signal)));
                thread.resume(task, signal.map(|signal| signal.number))
            }
            Stop::Exiting => {
                thread.exiting(task, &self.memory, observe)?;
                task.run()
            }
            Stop::Suspended => task.stay_suspended(),
            _ => task.step(None),
        }
    }

    fn note_birth(&mut self, task: Task) {
        if self.half_born.extract_if(.., |seen| *seen == task).count() == 0 {
            self.half_born.push(task);
        }
    }

    fn bury(
        &mut self,
        task: Task,
        status: ExitStatus,
        observe: &mut impl FnMut(Observation),
    ) -> io::Result<()> {
        use std::os::unix::process::ExitStatusExt;

        if let Some(thread) = self.threads.remove(&task) {
            thread.end(observe);
        }
        if task == self.leader {
            // A child that has yet to make its first stop would be held there for ever.
            for child in std::mem::take(&mut self.half_born) {
                self.children += usize::from(child.wait().and_then(|_| child.release()).is_ok());
            }
            let fatal = status.signal().and_then(|number| self.signals.get(&number)).copied();
            self.outcome = Some(Outcome { status, fatal, children: self.children });
        }
        Ok(())
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        if self.outcome.is_none() {
            self.leader.kill();
            while let Ok(None) = self.step(&mut |_| ()) {}
        }
    }
}

impl Fetched {
    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.instruction.length.into()]
    }
}
