//! What a stepper reports.

use std::process::ExitStatus;

use ptrail::cpu::Mode;
use ptrail::x86::MAX_LENGTH;
use ptrail_tracer::Instruction;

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
    pub(super) buffer: [u8; MAX_LENGTH],
}

/// Something that a thread did.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// The id of its process.
    pub process: u32,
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
    /// It is about to run for the first time, or for the first time under the stepper.
    Began,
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
    /// It ended, or was let go, before the instruction.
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Its exit code, or the signal that killed it.
    pub status: ExitStatus,
    /// Where that signal struck. SIGKILL gives no chance to see this.
    pub fatal: Option<Signal>,
    /// How many processes it started that were not followed. They run on, unobserved.
    pub children: usize,
    /// Whether it was let go and runs on. The status then means nothing.
    pub detached: bool,
}

impl Fetched {
    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.instruction.length.into()]
    }
}
