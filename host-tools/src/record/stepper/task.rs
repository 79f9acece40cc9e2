//! The system calls on one traced thread.
//!
//! Signals are plain numbers here, since `nix` has no names for the real-time ones, which every
//! threaded program may use.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::without_provenance_mut;

use nix::errno::Errno;
use nix::libc::{self, c_int, siginfo_t, user_regs_struct};
use nix::sys::ptrace::{self, Options, Request};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const TRAP_FLAG: u64 = 1 << 8;

/// Why a wait returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A signal is about to be delivered. The end of a step is a SIGTRAP.
    Signal(c_int),
    /// It is in the middle of starting a thread or a process.
    Spawned,
    /// It is in the middle of an exec that has succeeded.
    Exec,
    /// Job control has stopped it.
    Suspended,
    /// It is new, or job control has continued it.
    Woken,
    /// It is about to end.
    Exiting,
    /// It has ended.
    Gone(ExitStatus),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task(Pid);

impl Task {
    /// Starts a program, whose first stop then comes before its first instruction.
    pub fn launch(mut command: Command) -> io::Result<(Self, File)> {
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
        let task = Self(Pid::from_raw(command.spawn()?.id() as i32));
        let memory = task.seize().and_then(|()| task.memory()).inspect_err(|_| task.kill())?;
        Ok((task, memory))
    }

    /// Swaps the attachment that the program asked for against a seizure. Only that lets job
    /// control work, and it cannot be had between the fork and the exec of a `Command`.
    fn seize(self) -> io::Result<()> {
        self.wait()?;
        ptrace::detach(self.0, Signal::SIGSTOP)?;
        self.wait()?;
        let options = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACEEXIT;
        ptrace::seize(self.0, options)?;
        Ok(kill(self.0, Signal::SIGCONT)?)
    }

    pub fn id(self) -> u32 {
        self.0.as_raw() as u32
    }

    /// Its address space, until the next exec.
    pub fn memory(self) -> io::Result<File> {
        File::open(format!("/proc/{}/mem", self.0))
    }

    pub fn wait_for_any() -> io::Result<(Self, Stop)> {
        Self(Pid::from_raw(-1)).wait()
    }

    pub fn wait(self) -> io::Result<(Self, Stop)> {
        let (mut status, flags) = (0, libc::__WALL | libc::__WNOTHREAD | libc::WUNTRACED);
        let id = loop {
            // SAFETY: the pointer comes from a reference.
            match Errno::result(unsafe { libc::waitpid(self.0.as_raw(), &mut status, flags) }) {
                Err(Errno::EINTR) => {}
                result => break result?,
            }
        };
        let stop = match (status >> 16, libc::WSTOPSIG(status)) {
            _ if !libc::WIFSTOPPED(status) => Stop::Gone(ExitStatus::from_raw(status)),
            (0, signal) => Stop::Signal(signal),
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
            (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Woken,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
            _ => Stop::Spawned,
        };
        Ok((Self(Pid::from_raw(id)), stop))
    }

    /// The task that was spawned, or the one that called exec.
    pub fn subject(self) -> io::Result<Self> {
        Ok(Self(Pid::from_raw(ptrace::getevent(self.0)? as i32)))
    }

    pub fn registers(self) -> io::Result<user_regs_struct> {
        Ok(ptrace::getregs(self.0)?)
    }

    pub fn signal_info(self) -> io::Result<siginfo_t> {
        Ok(ptrace::getsiginfo(self.0)?)
    }

    /// Sets or clears a hardware breakpoint, which leaves the code as it is.
    pub fn set_breakpoint(self, address: Option<u64>) -> io::Result<()> {
        let write = |register: usize, value: u64| {
            let offset = offset_of!(libc::user, u_debugreg) + 8 * register;
            ptrace::write_user(self.0, without_provenance_mut(offset), value as i64)
        };
        address.map(|address| write(0, address)).transpose()?;
        Ok(write(7, address.is_some().into())?)
    }

    /// A step that ends with SIGTRAP blocked makes the kernel unblock it, and also forget the
    /// program's handler for it. This does only the first.
    pub fn unblock_sigtrap(self) -> io::Result<()> {
        let exchange = |request, mask: &mut u64| {
            let (size, mask) = (size_of::<u64>(), std::ptr::from_mut(mask));
            // SAFETY: the pointer comes from a reference, and is passed with its size.
            Errno::result(unsafe { libc::ptrace(request, self.0.as_raw(), size, mask) })
        };
        let mut mask = 0;
        exchange(libc::PTRACE_GETSIGMASK, &mut mask)?;
        mask &= !(1 << (libc::SIGTRAP - 1));
        exchange(libc::PTRACE_SETSIGMASK, &mut mask)?;
        Ok(())
    }

    pub fn step(self, signal: Option<c_int>) -> io::Result<()> {
        self.restart(Request::PTRACE_SINGLESTEP, signal)
    }

    pub fn run(self) -> io::Result<()> {
        self.restart(Request::PTRACE_CONT, None)
    }

    pub fn stay_suspended(self) -> io::Result<()> {
        self.restart(Request::PTRACE_LISTEN, None)
    }

    /// Lets a child go. Once its parent has run a `popf`, the kernel takes our trap flag for the
    /// program's own, and the child would inherit it and die of it.
    pub fn release(self) -> io::Result<()> {
        let mut registers = self.registers()?;
        registers.eflags &= !TRAP_FLAG;
        ptrace::setregs(self.0, registers)?;
        self.restart(Request::PTRACE_DETACH, None)
    }

    pub fn kill(self) {
        let _already_gone = kill(self.0, Signal::SIGKILL);
    }

    fn restart(self, request: Request, signal: Option<c_int>) -> io::Result<()> {
        let signal = signal.unwrap_or(0) as usize;
        // SAFETY: these requests take no pointer.
        Errno::result(unsafe { libc::ptrace(request as _, self.0.as_raw(), 0usize, signal) })?;
        Ok(())
    }
}
