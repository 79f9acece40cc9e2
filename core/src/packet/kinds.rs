//! The packets.

use super::{Ip, Tnt};

/// One packet. In each, `has_ip` says that a FUP follows and gives its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
#[repr(u8)]
pub enum Packet {
    /// Filler.
    Pad,
    /// One to six branch outcomes in one byte.
    Tnt(Tnt),
    /// Up to 47 branch outcomes in eight bytes.
    LongTnt(Tnt),
    /// The target of a branch or of an asynchronous transfer.
    Tip(Ip),
    /// Tracing comes on at this address.
    TipPge(Ip),
    /// Tracing goes off.
    TipPgd(Ip),
    /// The address at which something happened.
    Fup(Ip),
    /// `CS.L` with `LMA`, `CS.D` and the interrupt flag.
    ModeExec { long: bool, default_32: bool, interrupts: bool },
    /// A transaction begins (`inside`), commits (neither) or aborts.
    ModeTsx { inside: bool, aborted: bool },
    /// The address bits of CR3, and whether a guest is running.
    Pip { cr3: u64, non_root: bool },
    /// The address of the current VMCS.
    Vmcs(u64),
    /// Bits 55:0 of the time stamp counter.
    Tsc(u64),
    /// Bits 15:0 of the crystal clock at the last TSC packet, and the TSC ticks since its edge.
    Tma { crystal: u16, fast_counter: u16 },
    /// A TMA that erratum SKZ84 has spoiled.
    CorruptTma,
    /// Eight bits of the crystal clock.
    Mtc(u8),
    /// Core cycles since the previous CYC.
    Cyc(u64),
    /// The ratio of the core clock to the bus clock.
    Cbr(u8),
    /// A point at which decoding can begin. The packets up to PSBEND state the situation.
    Psb,
    /// The end of that statement.
    PsbEnd,
    /// The processor dropped packets.
    Ovf,
    /// Execution entered a stop range.
    TraceStop,
    /// Model-specific maintenance data.
    Mnt(u64),
    /// The operand of a `PTWRITE`.
    Ptw { payload: u64, size: ItemSize, has_ip: bool },
    /// Execution stopped, for a power event.
    ExStop { has_ip: bool },
    /// An `MWAIT` asked for a sleep state.
    Mwait(Mwait),
    /// The thread entered a sleep state.
    Pwre(PowerEntry),
    /// The core woke up.
    Pwrx(PowerExit),
    /// A block of PEBS items of one kind and size begins.
    Bbp { kind: u8, size: ItemSize },
    /// One item of the open block.
    Bip { id: u8, value: u64, size: ItemSize },
    /// The blocks end.
    Bep { has_ip: bool },
    /// Event Trace: a control-flow event of this kind.
    Cfe { kind: u8, vector: u8, has_ip: bool },
    /// Event Trace: data for the next CFE.
    Evd { kind: u8, value: u64 },
    /// A trigger fired.
    Trig { trigger: Trigger, has_ip: bool },
}

impl Packet {
    /// Whether the packet leaves a PEBS block open.
    #[inline(always)]
    pub(super) const fn fits_in_block(&self) -> bool {
        use Packet::{Bip, Cbr, CorruptTma, Cyc, ExStop, Fup, Mnt, Mtc, Pad, Pwre, Pwrx, Tma, Tsc};
        matches!(self, Pad | Bip { .. } | Fup(_) | Mnt(_))
            || matches!(self, Tsc(_) | Tma { .. } | CorruptTma | Mtc(_) | Cyc(_) | Cbr(_))
            || matches!(self, ExStop { .. } | Pwre(_) | Pwrx(_))
    }
}

/// The size of a PTW or BIP payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ItemSize {
    /// Four bytes.
    Four = 4,
    /// Eight bytes.
    Eight = 8,
}

/// The operands of an `MWAIT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Mwait {
    /// EAX.
    pub hints: u32,
    /// ECX.
    pub extensions: u32,
}

/// The sleep state that a thread entered, in the encoding of `MWAIT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PowerEntry {
    /// The C-state.
    pub state: u8,
    /// Its sub-state.
    pub sub_state: u8,
    /// Whether the hardware chose to sleep, with no instruction asking for it.
    pub by_hardware: bool,
}

/// How a core's sleep ended. C-states are in the encoding of `MWAIT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PowerExit {
    /// The C-state at waking.
    pub last_state: u8,
    /// The deepest C-state reached.
    pub deepest_state: u8,
    /// An interrupt woke it.
    pub by_interrupt: bool,
    /// A store to the monitored address woke it.
    pub by_store: bool,
    /// The hardware woke it.
    pub by_hardware: bool,
}

/// The triggers that fired at one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Trigger {
    /// One bit for each.
    pub bits: u8,
    /// How many instructions ran between the last packet with a place and this one.
    pub instructions: Option<u16>,
    /// Whether further triggers went unreported.
    pub multiple: bool,
}
