//! Runs a program one instruction at a time, by ptrace, and says what each thread does.
//!
//! It knows nothing of packets or captures. A step costs one resume, one wait, one read of the
//! registers and one read of the code, which is read afresh each time since it may have changed.

mod observation;
mod task;
mod thread;
mod turns;

use std::collections::{HashMap, HashSet};
use std::io;
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::rc::Rc;

use nix::errno::Errno;

pub use self::observation::{Action, Fetched, Observation, Outcome, Place, Signal};
use self::task::{Stop, Task};
use self::thread::Thread;
use self::turns::Turns;
use super::process;

/// A program that is being stepped. Dropping it kills a program that it launched, and lets go of
/// one that it attached to.
///
/// It waits for any child of the calling thread, which should therefore have no others.
pub struct Stepper {
    leader: Task,
    is_launched: bool,
    follows_children: bool,
    runs_freely: bool,
    /// Whether each thread is to be let go at its next stop.
    is_leaving: bool,
    threads: HashMap<Task, Thread>,
    turns: Turns,
    clock: u64,
    /// The latest signal of each number.
    signals: HashMap<i32, Signal>,
    children: usize,
    /// New threads and processes that have yet to stop.
    expected: HashSet<Task>,
    /// Those that stopped before their parent told of them.
    early: HashSet<Task>,
    outcome: Option<Outcome>,
    /// Only the thread that attached may use ptrace.
    not_send: PhantomData<*const ()>,
}

impl Stepper {
    /// Starts the program, and holds it before its first instruction.
    pub fn launch(command: Command) -> io::Result<Self> {
        Ok(Self::of(Task::launch(command)?, true))
    }

    /// Stops all the threads of a running process.
    pub fn attach(process: u32) -> io::Result<Self> {
        if Task::with_id(process).process()? != process {
            return Err(io::Error::other("this is the id of a thread, and not of its process"));
        }
        if Task::with_id(process).is_zombie()? {
            return Err(io::Error::other("its first thread has ended, and ptrace cannot hold it"));
        }
        let mut stepper = Self::of(Task::with_id(process).attach()?, false);
        // A thread that is not yet held may start another. One that refuses has ended, or was
        // started by one that is held, which will tell of it.
        let mut tried = HashSet::from([process]);
        while let Some(id) = process::threads(process).find(|&id| tried.insert(id)) {
            stepper.expected.extend(Task::with_id(id).attach());
        }
        Ok(stepper)
    }

    fn of(leader: Task, is_launched: bool) -> Self {
        Self {
            leader,
            is_launched,
            follows_children: false,
            runs_freely: false,
            is_leaving: false,
            threads: HashMap::new(),
            turns: Turns::unlimited(),
            // To perf, a time of zero means none.
            clock: 1,
            signals: HashMap::new(),
            children: 0,
            expected: HashSet::from([leader]),
            early: HashSet::new(),
            outcome: None,
            not_send: PhantomData,
        }
    }

    /// The program's process id.
    pub fn process(&self) -> u32 {
        self.leader.id()
    }

    /// Steps the processes that the program starts from now on too, for as long as it runs itself.
    pub fn follow_children(&mut self) {
        self.follows_children = true;
    }

    /// Has the threads run at full speed, for hardware to trace. Only their beginnings, their
    /// signals and their ends are then observed. Call it before the first step.
    pub fn run_freely(&mut self) {
        self.runs_freely = true;
    }

    /// Has the threads take turns, so that no more run user code at once than on so many CPUs.
    pub fn take_turns(&mut self, cpus: NonZeroU32) {
        self.turns.seats = cpus.get() as usize;
    }

    /// Waits for one thread to stop, reports what it did and sends it on. While `observe` runs,
    /// that thread stands still. Gives the outcome once the program has ended.
    ///
    /// It returns early if a signal handler of the caller's interrupts the wait.
    pub fn step(&mut self, observe: &mut impl FnMut(Observation)) -> io::Result<Option<Outcome>> {
        if self.outcome.is_none() {
            self.attend_to_next(observe)?;
        }
        if self.outcome.is_some() { self.detach(observe).map(Some) } else { Ok(None) }
    }

    /// Steps until the program ends, or detaches once `leave` is true.
    pub fn run(
        &mut self,
        leave: impl Fn() -> bool,
        observe: &mut impl FnMut(Observation),
    ) -> io::Result<Outcome> {
        while !leave() && self.step(observe)?.is_none() {}
        self.detach(observe)
    }

    /// Lets all threads run on unobserved, and gives the outcome.
    pub fn detach(&mut self, observe: &mut impl FnMut(Observation)) -> io::Result<Outcome> {
        (self.is_leaving, self.turns.seats) = (true, usize::MAX);
        self.admit()?;
        self.threads.keys().try_for_each(|task| unless_gone(task.interrupt()))?;
        while !self.expected.is_empty() || self.threads.values().any(|thread| !thread.is_exiting) {
            self.attend_to_next(observe)?;
        }
        self.threads.drain().for_each(|(_, thread)| thread.end(observe));
        let outcome = self.outcome.get_or_insert(Outcome { detached: true, ..Outcome::default() });
        outcome.children = self.children;
        Ok(*outcome)
    }

    fn attend_to_next(&mut self, observe: &mut impl FnMut(Observation)) -> io::Result<()> {
        match Task::wait_for_any() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            Err(error) => Err(error),
            Ok((task, stop)) => unless_gone(self.attend(task, stop, observe)).and(self.admit()),
        }
    }

    fn attend(
        &mut self,
        task: Task,
        stop: Stop,
        observe: &mut impl FnMut(Observation),
    ) -> io::Result<()> {
        if !matches!(stop, Stop::Signal(_)) {
            self.turns.leave(task);
        }
        if stop == Stop::Exec {
            self.replace_program(task, observe)?;
        }
        if !self.threads.contains_key(&task) {
            if !self.expected.remove(&task) {
                self.early.insert(task);
            }
            if !matches!(stop, Stop::Exiting | Stop::Gone(_)) && !self.adopt(task, observe)? {
                return task.release(None);
            }
        }
        if let Stop::Gone(status) = stop {
            self.bury(task, status, observe);
            return Ok(());
        }
        let Some(thread) = self.threads.get_mut(&task) else { return task.run(None) };
        let mut signal = None;
        match stop {
            Stop::Signal(number) => {
                self.clock += 1;
                if let Some(received) = thread.stopped(task, number, self.clock, observe)? {
                    signal = Some(number);
                    if thread.process == self.leader.id() {
                        self.signals.insert(number, received);
                    }
                }
            }
            Stop::Exiting => return thread.exiting(task, observe).and(task.run(None)),
            Stop::Spawned => {
                let child = task.subject()?;
                if !self.early.remove(&child) {
                    self.expected.insert(child);
                }
            }
            _ => {}
        }
        if self.is_leaving && !task.owes_trap()? {
            thread.release(task, signal)?;
            self.threads.remove(&task).into_iter().for_each(|thread| thread.end(observe));
            return Ok(());
        }
        match stop {
            Stop::Signal(_) if signal.is_some() || thread.calls_kernel() => {
                self.turns.leave(task);
                thread.resume(task, signal)
            }
            Stop::Signal(_) if self.turns.goes_on(task) => thread.resume(task, None),
            Stop::Signal(_) => Ok(()),
            Stop::Suspended if !self.is_leaving => task.stay_suspended(),
            _ => thread.go_on(task, None),
        }
    }

    /// Sends on the threads whose turn has come.
    fn admit(&mut self) -> io::Result<()> {
        while let Some(task) = self.turns.admit() {
            let Some(thread) = self.threads.get_mut(&task) else { continue };
            thread.look_ahead(self.clock);
            if thread.calls_kernel() {
                self.turns.leave(task);
            }
            unless_gone(thread.resume(task, None))?;
        }
        Ok(())
    }

    /// Whether a task that has stopped for the first time is to be stepped.
    fn adopt(&mut self, task: Task, observe: &mut impl FnMut(Observation)) -> io::Result<bool> {
        let process = task.process()?;
        if process != self.process() && !self.follows_children {
            self.children += 1;
            return Ok(false);
        }
        let memory = match self.threads.values().find(|thread| thread.process == process) {
            Some(sibling) => sibling.memory.clone(),
            None => Rc::new(task.memory()?),
        };
        let mut thread = Thread::new(task, process, memory, self.clock)?;
        thread.is_free = self.runs_freely;
        thread.report(Action::Began, observe);
        self.threads.insert(task, thread);
        Ok(true)
    }

    /// Whichever thread called exec takes over the id of its process, and the others have ended.
    fn replace_program(
        &mut self,
        task: Task,
        observe: &mut impl FnMut(Observation),
    ) -> io::Result<()> {
        let former = task.subject()?;
        self.expected.remove(&former);
        let caller = self.threads.remove(&former);
        for (other, thread) in self.threads.extract_if(|_, thread| thread.process == task.id()) {
            self.turns.leave(other);
            thread.end(observe);
        }
        if let Some(mut caller) = caller {
            caller.memory = Rc::new(task.memory()?);
            self.threads.insert(task, caller);
        }
        Ok(())
    }

    fn bury(&mut self, task: Task, status: ExitStatus, observe: &mut impl FnMut(Observation)) {
        if let Some(thread) = self.threads.remove(&task) {
            thread.end(observe);
        }
        if task == self.leader {
            let fatal = status.signal().and_then(|number| self.signals.get(&number)).copied();
            self.outcome = Some(Outcome { status, fatal, ..Outcome::default() });
        }
    }
}

/// A thread may be killed at any moment, and a later wait will then say so.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.raw_os_error() == Some(Errno::ESRCH as i32) => Ok(()),
        result => result,
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        if self.outcome.is_none() && self.is_launched {
            self.leader.kill();
            while let Ok(None) = self.step(&mut |_| ()) {}
        } else {
            let _nothing_more_to_try = self.detach(&mut |_| ());
        }
    }
}
