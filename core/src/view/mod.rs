//! What people ask for, as thin layers over the blocks.
//!
//! No view hides a gap.

mod branches;
mod calls;
mod coverage;
mod guests;
mod instructions;
mod narrator;
mod probe;
mod record;
mod records;
mod report;
mod rotate;
mod tail;
mod threads;
mod timeline;

pub use branches::{Branch, Branches};
pub use calls::{Calls, Change, Entrance, Frame, Stack, Step};
pub use coverage::{Bitmap, Counters, Coverage, Edge, EdgeTable};
pub use guests::Guest;
pub use instructions::{Executed, Instructions};
pub use record::{Record, Site, Unit, What};
pub use records::Records;
#[cfg(feature = "disasm")]
pub use report::Disassembly;
pub use report::{Annotate, Report, Role, Subject};
pub use tail::{Beginning, Tail, TailOptions};
pub use threads::{Execution, Executions, Passage, Switch, Thread, Threads, anticipate};
pub use timeline::{Feed, Lane, Moment, Timeline, reach, resolution};

use crate::event::Event;
use crate::flow::Gap;

/// One thing that a view delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Entry<T> {
    /// What the view is of.
    Flow(T),
    /// Something else happened.
    Event(Event),
    /// A part of the history is missing.
    Gap(Gap),
}
