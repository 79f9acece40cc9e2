//! What becomes a line, or two.

use ptrail::packet::{Mwait, PowerEntry, PowerExit};
use ptrail::x86::Class;

/// Something that happened, as perf's decoder would report it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    /// The TSC, or zero.
    pub time: u64,
    /// Where it happened, or zero.
    pub ip: u64,
    /// Where a branch went, or zero.
    pub to: u64,
    pub what: What,
    pub flags: Flags,
    /// The length of the instruction, if it is a call and call chains are wanted.
    pub length: u8,
    /// The number of its [`Setting`](super::places::Setting).
    pub setting: u32,
    /// How many breaks its stream has had.
    pub stretch: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum What {
    /// An instruction or a transfer. It is an instruction sample unless `period` is zero, and a
    /// branch sample if it was `taken`.
    Step {
        period: u64,
        taken: bool,
    },
    /// Tracing began. perf shows the bytes of the instruction `after` which it last ended.
    Start {
        after: u64,
    },
    Transaction,
    Ptwrite {
        payload: u64,
        has_ip: bool,
    },
    Psb {
        offset: u64,
    },
    CoreRatio(u8),
    Mwait(Mwait),
    PowerEntry(PowerEntry),
    ExecutionStop {
        has_ip: bool,
    },
    PowerExit(PowerExit),
    Error(Trouble),
}

/// perf's errors, by their codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    BadPacket = 3,
    NoInstruction = 5,
    Mismatch = 6,
    Overflow = 7,
    Lost = 8,
    Loop = 10,
}

impl Trouble {
    pub const fn message(self) -> &'static str {
        match self {
            Self::BadPacket => "Bad packet",
            Self::NoInstruction => "Failed to get instruction",
            Self::Mismatch => "Trace doesn't match instruction",
            Self::Overflow => "Overflow packet",
            Self::Lost => "Lost trace data",
            Self::Loop => "Never-ending loop (refer perf config intel-pt.max-loops)",
        }
    }
}

/// What moved the instruction pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    Instruction(Class),
    Start,
    /// An interrupt or the like, whose target is known.
    Interrupt,
    /// The same with no target.
    Asynchronous,
    Abort,
    /// A BTS record whose source is in code that is not at hand.
    Unseen,
}

/// The field `flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flags {
    pub cause: Cause,
    pub ends_trace: bool,
    pub in_transaction: bool,
}

impl Flags {
    pub const NONE: Self = Self::of(Cause::Instruction(Class::Other));

    pub const fn of(cause: Cause) -> Self {
        Self { cause, ends_trace: false, in_transaction: false }
    }

    /// Whether a return is to follow.
    #[inline]
    pub const fn is_call(self) -> bool {
        use Class::{Call, FarCall, IndirectCall, Interrupt, VmEntry};
        matches!(
            self.cause,
            Cause::Instruction(Call | IndirectCall | FarCall | Interrupt | VmEntry)
                | Cause::Interrupt
        )
    }

    #[inline]
    pub const fn is_return(self) -> bool {
        matches!(self.cause, Cause::Instruction(Class::Return | Class::FarReturn))
    }

    /// Whether its name depends on the instruction.
    pub const fn is_far(self) -> bool {
        matches!(self.cause, Cause::Instruction(Class::FarCall | Class::FarReturn))
    }

    /// Whether the letters `b`, `c` and `r` ask for such a branch.
    #[inline]
    pub fn is_chosen(self, itrace: &super::Itrace) -> bool {
        let leaves = self.is_call() || self.ends_trace || self.cause == Cause::Asynchronous;
        let comes_back = self.is_return() || self.cause == Cause::Start;
        match (itrace.calls, itrace.returns) {
            (false, false) => itrace.branches,
            (calls, returns) => calls && leaves || returns && comes_back,
        }
    }

    /// perf's name for the branch. `mnemonic` is asked for where the class does not settle it.
    pub fn name(self, mnemonic: impl FnOnce() -> iced_x86::Mnemonic) -> &'static str {
        use iced_x86::Mnemonic as M;
        match self.cause {
            Cause::Instruction(class) => match class {
                Class::Call | Class::IndirectCall => "call",
                Class::Return => "return",
                Class::Conditional => "jcc",
                Class::Jump | Class::IndirectJump | Class::FarJump => "jmp",
                Class::Interrupt => "int",
                Class::VmEntry => "vmentry",
                Class::FarCall | Class::FarReturn => match mnemonic() {
                    M::Syscall | M::Sysenter => "syscall",
                    M::Sysret | M::Sysretq | M::Sysexit | M::Sysexitq => "sysret",
                    _ if class == Class::FarCall => "call",
                    M::Retf => "return",
                    _ => "iret",
                },
                _ => "",
            },
            Cause::Start => "tr strt",
            Cause::Interrupt => "hw int",
            Cause::Asynchronous => "async",
            Cause::Abort => "tx abrt",
            Cause::Unseen => "",
        }
    }
}
