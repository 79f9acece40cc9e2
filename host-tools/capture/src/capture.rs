//! A capture in memory.

use ptrail::capture::{Code, Module, Patch, Reason, Stream, Symbol, ThreadName};
use ptrail::cpu::{SavedState, WallClock};
use ptrail::view::Switch;

use crate::Pieces;

/// All that a capture holds, borrowed.
#[derive(Clone, Debug, Default)]
pub struct Capture<'a> {
    /// What made it, such as `ptrail record`.
    pub producer: &'a str,
    /// Why it was made.
    pub reason: Option<Reason<'a>>,
    /// The trace of each CPU or thread. Their ids must differ.
    pub streams: Vec<Traced<'a>>,
    /// The code, in pieces of any size. Of two with the same scope and time, the later counts.
    pub code: Vec<Code<'a>>,
    /// The changes to it.
    pub patches: Vec<Patch<'a>>,
    /// Its names.
    pub symbols: Vec<Symbol<'a>>,
    /// The files that it came from.
    pub modules: Vec<Module<'a>>,
    /// The names of threads.
    pub threads: Vec<ThreadName<'a>>,
    /// What turns the TSC into the operating system's time.
    pub wall_clock: Option<WallClock>,
    /// The address of `__switch_to`, if switches are to be made exact there.
    pub switch_address: Option<u64>,
}

/// One stream and its trace.
#[derive(Clone, Debug)]
pub struct Traced<'a> {
    /// What was traced, and how.
    pub stream: Stream<'a>,
    /// The registers at the stop, if there were any.
    pub state: Option<SavedState>,
    /// The trace.
    pub trace: Pieces<'a>,
    /// For a CPU's stream, which thread ran when, in order of time.
    pub switches: Vec<Switch>,
}

impl<'a> Traced<'a> {
    /// A stream with no saved registers.
    pub const fn new(stream: Stream<'a>, trace: Pieces<'a>) -> Self {
        Self { stream, state: None, trace, switches: Vec::new() }
    }
}
