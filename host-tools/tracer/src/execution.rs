//! What a source tells a tracer.

use std::fmt;

use ptrail::cpu::Mode;
use ptrail::x86::Class;

use crate::Output;

/// An instruction, as far as a trace cares. An emulator makes one when it translates a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// The address of its first byte.
    pub address: u64,
    /// Its length in bytes.
    pub length: u8,
    /// What it means to the trace.
    pub class: Class,
    /// The target of a direct or conditional branch.
    pub target: Option<u64>,
}

impl Instruction {
    /// The address just past it.
    #[inline]
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    /// Whether it can pass control to `next` by itself. If not, something interrupted the flow.
    #[inline]
    pub fn leads_to(&self, next: u64) -> bool {
        match self.class {
            Class::Jump | Class::Call => self.target == Some(next),
            Class::Conditional => self.target == Some(next) || next == self.end(),
            Class::Undefined => false,
            class => class.is_branch() || next == self.end(),
        }
    }

    /// Whether going to `next` is a taken branch. A conditional branch to the instruction after it
    /// looks the same both ways, and counts as not taken.
    #[inline]
    pub fn is_taken(&self, next: u64) -> bool {
        self.class.is_branch() && (self.class != Class::Conditional || next != self.end())
    }

    #[inline]
    pub(crate) fn check(&self, next: u64) -> Result<(), Stray> {
        if self.leads_to(next) { Ok(()) } else { Err(Stray { from: self.address, to: next }) }
    }
}

/// The state of the processor that bears on tracing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// The width of the code.
    pub mode: Mode,
    /// Whether the privilege level is above 0.
    pub user: bool,
    /// The address bits of CR3, without a PCID.
    pub cr3: u64,
    /// Whether a guest is running.
    pub non_root: bool,
    /// The address of the loaded VMCS.
    pub vmcs: Option<u64>,
}

impl Context {
    /// 64-bit code at privilege level 0.
    pub const KERNEL: Self =
        Self { mode: Mode::Bits64, user: false, cr3: 0, non_root: false, vmcs: None };
    /// 64-bit code at privilege level 3.
    pub const USER: Self = Self { user: true, ..Self::KERNEL };
}

/// What becomes of an instruction that runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The trace shows it.
    Traced,
    /// Tracing is off, or a filter leaves it out.
    Untraced,
    /// An overflow drops its packets.
    Lost,
}

/// An instruction was said to go where it cannot. The tracer took no note of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stray {
    /// The instruction's address.
    pub from: u64,
    /// Where it was said to go.
    pub to: u64,
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the instruction at {:#x} cannot pass control to {:#x}", self.from, self.to)
    }
}

impl std::error::Error for Stray {}

/// The tracing hardware of one CPU.
///
/// Instructions of [`Class::Other`] leave no mark, so a source may tell of each, or only of the
/// last instruction of each straight run.
pub trait Tracer {
    /// Switches tracing on. The instruction at `address` is the next to run.
    fn start(&mut self, address: u64, context: Context);

    /// Switches tracing off before the instruction at `address`, and writes out all that is held.
    fn stop(&mut self, address: u64);

    /// `instruction` completed, and the one at `next` is to follow in the same context.
    ///
    /// An instruction that faults has not completed: that is a [`transfer`](Self::transfer).
    fn execute(&mut self, instruction: &Instruction, next: u64) -> Result<(), Stray>;

    /// Like [`execute`](Self::execute), for the instructions that can change the context: far
    /// branches, software interrupts, `MOV CR3` and `VMPTRLD`.
    fn execute_into(
        &mut self,
        instruction: &Instruction,
        next: u64,
        context: Context,
    ) -> Result<(), Stray>;

    /// An interrupt, a fault or a VM exit took control to `to`, before the instruction at `from`
    /// had completed.
    ///
    /// A source that cannot see into the kernel also uses this for the way back to user code.
    fn transfer(&mut self, from: u64, to: u64, context: Context);

    /// The time stamp counter has reached `tsc`, which dates what is told next. Time never goes
    /// back: an earlier value is ignored. CPUs that take their values from one counter give traces
    /// that can be merged.
    fn advance_to(&mut self, _tsc: u64) {}

    /// The CPU slept, with its clocks stopped, until `tsc`. However long that was, it costs only a
    /// few bytes.
    fn sleep_until(&mut self, _tsc: u64) {}

    /// What becomes of the instructions that run from here up to the next one told of.
    fn fate(&self) -> Fate;

    /// What has been written.
    fn output(&mut self) -> &mut Output;
}
