//! The system calls on one traced thread.
//!
//! Signals are plain numbers here, since `nix` has no names for the real-time ones, which every
//! threaded program may use.

use std::fs::{self, File};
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
const SIGTRAP_BIT: u64 = 1 << (libc::SIGTRAP - 1);
const EVENTS: Options = Options::PTRACE_O_TRACECLONE
    .union(Options::PTRACE_O_TRACEFORK)
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACEEXEC)
    .union(Options::PTRACE_O_TRACEEXIT);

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
    pub fn launch(mut command: Command) -> io::Result<Self> {
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
        let task = Self(Pid::from_raw(command.spawn()?.id() as i32));
        task.seize().map(|()| task).inspect_err(|_| task.kill())
    }

    pub fn with_id(id: u32) -> Self {
        Self(Pid::from_raw(id.cast_signed()))
    }

    /// Takes hold of a running thread, which then stops.
    pub fn attach(self) -> io::Result<Self> {
        ptrace::seize(self.0, EVENTS)?;
        self.interrupt().map(|()| self)
    }

    /// Swaps the attachment that the program asked for against a seizure. Only that lets job
    /// control work, and it cannot be had between the fork and the exec of a `Command`.
    fn seize(self) -> io::Result<()> {
        self.wait()?;
        ptrace::detach(self.0, Signal::SIGSTOP)?;
        self.wait()?;
        ptrace::seize(self.0, EVENTS | Options::PTRACE_O_EXITKILL)?;
        Ok(kill(self.0, Signal::SIGCONT)?)
    }

    pub fn id(self) -> u32 {
        self.0.as_raw() as u32
    }

    /// The id of its process.
    pub fn process(self) -> io::Result<u32> {
        self.status("Tgid:")?.parse().map_err(io::Error::other)
    }

    /// Whether the end of a step has yet to be reported. Untraced, it would die of that.
    pub fn owes_trap(self) -> io::Result<bool> {
        let pending = u64::from_str_radix(&self.status("SigPnd:")?, 16);
        Ok(pending.map_err(io::Error::other)? & SIGTRAP_BIT != 0)
    }

    /// Whether it has ended, and waits for the other threads of its process to.
    pub fn is_zombie(self) -> io::Result<bool> {
        Ok(self.status("State:")?.starts_with('Z'))
    }

    fn status(self, key: &str) -> io::Result<String> {
        let text = fs::read(format!("/proc/{}/status", self.0)).map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound { Errno::ESRCH.into() } else { error }
        })?;
        let text = String::from_utf8_lossy(&text);
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        Ok(value.ok_or(Errno::ESRCH)?.trim().into())
    }

    /// Its address space, until the next exec. That of a task which may not be dumped reads as empty.
    pub fn memory(self) -> io::Result<File> {
        match File::open(format!("/proc/{}/mem", self.0)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                File::open("/dev/null")
            }
            memory => memory,
        }
    }

    /// A signal to this process may interrupt it.
    pub fn wait_for_any() -> io::Result<(Self, Stop)> {
        Self(Pid::from_raw(-1)).wait()
    }

    fn wait(self) -> io::Result<(Self, Stop)> {
        let (mut status, flags) = (0, libc::__WALL | libc::__WNOTHREAD | libc::WUNTRACED);
        // SAFETY: the pointer comes from a reference.
        let id = Errno::result(unsafe { libc::waitpid(self.0.as_raw(), &mut status, flags) })?;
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
        mask &= !SIGTRAP_BIT;
        exchange(libc::PTRACE_SETSIGMASK, &mut mask)?;
        Ok(())
    }

    pub fn step(self, signal: Option<c_int>) -> io::Result<()> {
        self.restart(Request::PTRACE_SINGLESTEP, signal)
    }

    pub fn run(self, signal: Option<c_int>) -> io::Result<()> {
        self.restart(Request::PTRACE_CONT, signal)
    }

    pub fn stay_suspended(self) -> io::Result<()> {
        self.restart(Request::PTRACE_LISTEN, None)
    }

    pub fn interrupt(self) -> io::Result<()> {
        Ok(ptrace::interrupt(self.0)?)
    }

    /// Lets it go. Once a thread has run a `popf`, the kernel takes our trap flag for the
    /// program's own, and the thread or its child would die of it.
    pub fn release(self, signal: Option<c_int>) -> io::Result<()> {
        let mut registers = self.registers()?;
        registers.eflags &= !TRAP_FLAG;
        ptrace::setregs(self.0, registers)?;
        self.restart(Request::PTRACE_DETACH, signal)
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
