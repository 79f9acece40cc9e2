//! What the decoder delivers.

use core::ops::ControlFlow;

use super::{Gap, Instructions};
use crate::cpu::{AddressSpace, Mode};
use crate::event::Event;
use crate::x86::Class;

/// Instructions that ran one after another, with no event between them and no help from the trace.
///
/// A block can lead through direct jumps and calls. Where it ends depends on the code, the trace
/// and the configuration, and never on the arena or the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Block {
    /// The address of the first instruction.
    pub ip: u64,
    /// The address of the last instruction.
    pub last_ip: u64,
    /// Where the last instruction went, if that is known.
    pub next: Option<u64>,
    /// How many instructions there are. At least one.
    pub count: u32,
    /// The class of the last instruction.
    pub class: Class,
    /// Whether the last instruction is a branch that is known to have been taken.
    pub taken: bool,
    /// The mode of the code.
    pub mode: Mode,
    /// Whether it ran in a transaction, which may have been aborted later.
    pub speculative: bool,
    /// Whether it follows only from the code or from a guess. No packet proves that it ran.
    pub inferred: bool,
}

/// More about a block, which costs nothing unless it is read.
#[derive(Clone, Debug)]
pub struct Detail<'a> {
    /// Its instructions.
    pub instructions: Instructions<'a>,
    /// The TSC by the last timing packet before the packet that proves the block.
    pub time: Option<u64>,
    /// The address space that it ran in.
    pub space: &'a AddressSpace,
}

/// One thing that the decoder delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Item {
    /// Instructions ran.
    Block(Block),
    /// Something else happened.
    Event(Event),
    /// A part of the history is missing.
    Gap(Gap),
}

/// Takes items as the decoder finds them. `Break` pauses the decoder after the item.
///
/// This is the fastest way to decode: mark [`block`](Self::block) `#[inline]`, and it becomes part
/// of the decoder's inner loop.
pub trait Sink {
    /// Instructions ran.
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()>;

    /// Something else happened.
    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        let _ = event;
        ControlFlow::Continue(())
    }

    /// A part of the history is missing.
    fn gap(&mut self, gap: &Gap) -> ControlFlow<()>;
}
