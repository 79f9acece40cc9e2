//! The lines of a history, as the tail and the timeline keep them.

use super::Branch;
use crate::cpu::{AddressSpace, Mode};
use crate::event::Kind;
use crate::flow::{Block, Config, Gap, Instruction, Instructions, Recovery};

/// One thing that a processor did, with all that is needed to show it later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Record {
    /// What happened.
    pub what: What,
    /// The host's TSC by the last timing packet, once there has been one.
    pub time: Option<u64>,
    /// The address space in which it began.
    pub space: AddressSpace,
    /// The mode of the code.
    pub mode: Mode,
}

impl Record {
    /// A value to fill storage with.
    pub const BLANK: Self = Self {
        what: What::Repeat { records: 0, times: 0 },
        time: None,
        space: Config::DEFAULT.space,
        mode: Mode::Bits64,
    };
}

/// What a [`Record`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum What {
    /// A branch was taken.
    Branch(Branch),
    /// A block ran.
    Block(Block),
    /// An instruction ran. The flags are those of its block.
    Instruction { instruction: Instruction, speculative: bool, inferred: bool },
    /// The processor was at this address. For lack of code, its way on from there is unknown.
    Seen(u64),
    /// A fault, an interrupt or the like came `at` an instruction, which did not complete. It went
    /// `to` a handler, which may not be `traced`. Only the tail looks at the `site`.
    Interrupt { at: u64, to: Option<u64>, traced: bool, site: Site },
    /// The trace ends in a loop through this address that gives no packets, so its count is unknown.
    Spin(u64),
    /// The `records` before this one ran so many `times` in all. They have the times of the first
    /// round, and this one has that of the last. They may include shorter repeats.
    Repeat { records: usize, times: u64 },
    /// A guest began to run.
    VmEntry { vmcs: Option<u64> },
    /// The host took over, for a `reason` that only Event Trace gives.
    VmExit { reason: Option<u32>, qualification: Option<u64> },
    /// Another event that bears on the flow. Those that only restate the situation are left out.
    Event { kind: Kind, ip: Option<u64> },
    /// A part of the history is missing.
    Gap(Gap),
}

/// What the code is like where an interrupt came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Site {
    /// Nothing remarkable.
    Plain,
    /// There is none, as after a call through a null or wild pointer.
    NoCode,
    /// It is a loop that gives no packets, so its count is unknown.
    SilentLoop,
}

/// How finely the flow is told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Unit {
    /// Each taken branch.
    #[default]
    Branches,
    /// Each block.
    Blocks,
    /// Each instruction.
    Instructions,
    /// Branches where there is code, and the addresses in the packets where there is none.
    /// The decoder needs [`Unit::adapt`].
    Trail,
}

impl Unit {
    /// Changes in a decoder's configuration whatever this unit needs.
    pub const fn adapt(self, config: &mut Config) {
        if matches!(self, Self::Trail) {
            config.recovery = Recovery::NextIp;
        }
    }

    /// The part of `block` with this index.
    #[inline]
    pub(super) fn part(
        self,
        index: usize,
        block: &Block,
        mut instructions: Instructions<'_>,
    ) -> Option<What> {
        let Block { speculative, inferred, .. } = *block;
        match self {
            Self::Branches | Self::Trail => {
                Branch::in_block(block, instructions).nth(index).map(What::Branch)
            }
            Self::Blocks => (index == 0).then_some(What::Block(*block)),
            Self::Instructions => {
                let instruction = instructions.nth(index)?;
                Some(What::Instruction { instruction, speculative, inferred })
            }
        }
    }
}
