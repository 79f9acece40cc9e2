//! The events.

use core::fmt;

use super::Control;
use crate::cpu::Mode;
use crate::packet::{self, ItemSize, Mwait, PowerEntry, PowerExit, Tnt, Trigger};

/// Something that the trace reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Event {
    /// What happened.
    pub kind: Kind,
    /// Where it happened, if the trace says.
    pub ip: Option<u64>,
    /// How it relates to the instructions.
    pub place: Place,
    /// Whether a PSB+ stated it, as the situation and not as a change.
    pub status: bool,
    /// The offset of the packet that reported it.
    pub offset: u64,
    /// The TSC, once a TSC packet has been seen.
    pub time: Option<u64>,
}

/// How an event relates to the instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Place {
    /// It belongs where the flow already is.
    Here,
    /// It happened on reaching the instruction at `ip`, before that one completed.
    Before,
    /// The next instruction that can cause it did.
    After,
}

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Kind {
    /// Outcomes of conditional branches and returns. The flow layer turns them into blocks.
    Tnt(Tnt),
    /// A branch went to `ip`. The flow layer turns it into a block.
    Tip,
    /// Packets were lost. Tracing resumes at `ip`, or is off. The flow layer turns it into a gap.
    Overflow,
    /// The trace cannot be understood. The flow layer turns it into a gap.
    Error(Error),
    /// A PSB+: tracing is on at `ip`, or else off. If an overflow `cut_short` the PSB+, a missing
    /// `ip` proves nothing.
    Sync { cut_short: bool },
    /// Tracing came on at `ip`. The flow layer sets `resumed` if that is where it left off.
    Enabled { resumed: bool },
    /// An instruction switched tracing off, on its way to `ip`.
    Disabled,
    /// An interrupt or the like, taken at `ip`, switched tracing off on its way `to` an address.
    AsyncDisabled { to: Option<u64> },
    /// An interrupt or the like, taken at `ip`, went `to` an address. There is none if the trace
    /// ends first.
    AsyncBranch { to: Option<u64> },
    /// Execution entered a stop range, and tracing is over.
    Stop,
    /// The code's mode.
    Mode(Mode),
    /// The interrupt flag.
    InterruptFlag(bool),
    /// The address bits of CR3, and whether a guest is running.
    Paging { cr3: u64, non_root: bool },
    /// The current VMCS.
    Vmcs(u64),
    /// The state of the transaction.
    Transaction(Transaction),
    /// An `MWAIT` asked for a sleep state.
    Mwait(Mwait),
    /// Execution stopped, for a power event.
    ExecutionStop,
    /// The thread entered a sleep state.
    PowerEntry(PowerEntry),
    /// The core woke up.
    PowerExit(PowerExit),
    /// The operand of a `PTWRITE`, or a note that a tool put into the trace in that form.
    Ptwrite { payload: u64, size: ItemSize },
    /// The ratio of the core clock to the bus clock.
    CoreRatio(u8),
    /// Model-specific maintenance data.
    Maintenance(u64),
    /// One item of a PEBS record, from a `block` of that type.
    PebsItem { block: u8, id: u8, value: u64 },
    /// The end of a PEBS record.
    PebsEnd,
    /// What Event Trace says of a transfer.
    Control(Control),
    /// Triggers fired. The flow layer counts the instructions off and sets `ip`.
    Trigger(Trigger),
    /// Time has moved, and the last branch went to `ip`. Only the flow layer gives it, on request.
    Tick,
    /// Time stepped back `from` a later value: a discontinuity.
    ClockStep { from: u64 },
    /// There are MTC packets, but the clock parameters that they need were not given.
    ClockUnknown,
}

/// The state of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Transaction {
    /// None is open. Any that was has committed.
    Outside,
    /// One is open, so instructions are speculative.
    Inside,
    /// It was aborted, and the effects of its instructions are undone.
    Aborted,
}

/// Why packets make no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// The bytes give no packets.
    Packet(packet::Error),
    /// A packet that only traced code can cause came while tracing was off.
    TracingOff,
    /// A packet cannot follow the ones before it.
    Misplaced,
    /// A PSB+ holds a packet that has no place in it.
    DamagedPsb,
    /// The trace states something that contradicts what it said before.
    Contradiction,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Packet(error) => return error.fmt(f),
            Self::TracingOff => "flow packet while tracing is off",
            Self::Misplaced => "packet out of place",
            Self::DamagedPsb => "damaged PSB+",
            Self::Contradiction => "the stated situation contradicts the trace before it",
        })
    }
}

impl core::error::Error for Error {}
