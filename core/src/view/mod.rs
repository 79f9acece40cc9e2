//! What people ask for, as thin layers over the blocks.
//!
//! Each view passes all events and gaps through.

mod branches;
mod instructions;

pub use branches::{Branch, Branches};
pub use instructions::{Executed, Instructions};

use crate::event::Event;
use crate::flow::Gap;

/// One thing that a view delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<T> {
    /// What the view is of.
    Flow(T),
    /// Something else happened.
    Event(Event),
    /// A part of the history is missing.
    Gap(Gap),
}
