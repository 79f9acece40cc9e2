//! The output formats, each written once for all commands.
//!
//! [`describe`] turns packets and events into names and fields, so that a format knows how to show
//! a field and nothing of what there is to show.

mod addr;
mod annotation;
pub mod describe;
mod json;
mod listing;
mod source;
mod text;
mod writer;

use std::sync::Arc;

use ptrail::cpu::{AddressSpace, Mode};
use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap};
use ptrail::view::{Branch, Thread};

pub use addr::Addr;
pub use annotation::{Annotation, ColorFlag};
pub use json::Json;
pub use listing::Listing;
pub(crate) use listing::Rendered;
pub use text::Text;
pub use writer::{Append, Outlet, Output};

use crate::recording::{Recording, Source};
use describe::Field;

/// A format for the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Symbols and disassembly, with events and gaps in their place
    Text,
    /// Proven addresses alone, in hex; gaps go to standard error
    Addr,
    /// JSON Lines
    Json,
}

/// A format for what is no list of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    /// For people
    Text,
    /// For programs
    Json,
}

/// All that a [`Printer`] keeps of one item and that shows in a later one. Each uses a part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    source: Option<Source>,
    thread: Option<Thread>,
    /// The title of the thread that runs, until it has a line to show.
    pub unnamed: Option<Arc<str>>,
    /// The title last shown.
    named: Option<Arc<str>>,
    /// The mode last shown, and the address space of the last block.
    mode: Option<Mode>,
    space: AddressSpace,
}

/// Shows the flow in one format.
pub trait Printer {
    /// What follows is from the stream of `source`, which may be `one_of_several`.
    fn stream(&mut self, out: &mut Output, source: Option<Source>, one_of_several: bool);

    /// What follows in a CPU's stream is from `thread`, which people know by this `title`.
    fn thread(&mut self, thread: Option<Thread>, title: Arc<str>);

    /// What follows is from this block of the process `pid`, for code and symbols that depend on it.
    fn enter(&mut self, _pid: Option<u32>, _detail: &Detail<'_>) {}

    /// The same for an event at the TSC `time`, in the address space of the last block.
    fn enter_event(&mut self, _pid: Option<u32>, _time: Option<u64>) {}

    /// What it remembers.
    fn memory(&self) -> Memory;

    /// Goes on as the printer that remembered this would.
    fn recall(&mut self, memory: &Memory);

    /// Shows each instruction of a block.
    fn instructions(&mut self, out: &mut Output, block: &Block, detail: Detail<'_>);

    /// Shows a taken branch.
    fn branch(&mut self, out: &mut Output, branch: &Branch, time: Option<u64>);

    /// Shows an event, or leaves it out.
    fn event(&mut self, out: &mut Output, event: &Event);

    /// Shows a gap.
    fn gap(&mut self, out: &mut Output, gap: &Gap);
}

/// Shows packets too.
pub trait PacketPrinter: Printer {
    /// Shows what lies at `offset` in the trace.
    fn packet(&mut self, out: &mut Output, offset: u64, name: &str, fields: &[Field<'_>]);
}

impl Format {
    /// The printer of this format. Text has times only with `timestamps`.
    pub fn printer<'a>(self, listing: Listing<'a>, timestamps: bool) -> Box<dyn Printer + 'a> {
        match self {
            Self::Text => Box::new(Text::new(listing, timestamps)),
            Self::Addr => Box::new(Addr::default()),
            Self::Json => Box::new(Json::new(listing)),
        }
    }
}

impl ReportFormat {
    /// The packet printer of this format.
    pub fn printer<'a>(self, recording: &'a Recording) -> Box<dyn PacketPrinter + 'a> {
        let listing = Listing::new(recording, &[]);
        match self {
            Self::Text => Box::new(Text::new(listing, false)),
            Self::Json => Box::new(Json::new(listing)),
        }
    }
}
