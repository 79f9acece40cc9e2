//! What was recorded, whatever the format that it came in.

mod binary;
mod dumped;
mod found;
mod image;
mod mapped;
mod memory;
mod origin;
mod stream;
mod symbols;
mod threads;
mod viewpoint;

pub use binary::Binary;
pub use bytes::Bytes;
pub use dumped::DumpedCode;
pub use found::Found;
pub use image::{Code, Image, Mapping, Module, instruction_bytes};
pub use mapped::{Mapped, MappedFile, Poke};
pub use memory::Memory;
pub use origin::Origin;
pub use stream::{Source, Stream, StreamTrace};
pub use symbols::{Location, Names, Symbol, Symbols, shown_name};
pub use threads::{Selection, ThreadName, ThreadNames};
pub use viewpoint::{Placement, Viewpoint};

use std::collections::HashMap;

use ptrail::cpu::WallClock;

use crate::work::{Jobs, Progress};

/// Traces, with the code that ran and its names.
#[derive(Debug, Default)]
pub struct Recording {
    /// The trace of each CPU or thread.
    pub streams: Vec<Stream>,
    /// The code.
    pub image: Image,
    /// The names of the code.
    pub symbols: Symbols,
    /// The files that may have its source lines. A later one overlays an earlier one.
    pub binaries: Vec<Binary>,
    /// The modules whose files were looked for and not found. `--elf` supplies them.
    pub missing: Vec<Module>,
    /// By path, what to tell the user of a missing module, if there is more to say than `--elf`.
    pub remedies: HashMap<String, String>,
    /// The names of threads.
    pub threads: ThreadNames,
    /// What turns the TSC into the operating system's time.
    pub wall_clock: Option<WallClock>,
    /// The address of `__switch_to`, if switches are to be made exact there.
    pub switch_address: Option<u64>,
    /// The part of the flow that is wanted.
    pub selection: Selection,
    /// On how many threads it is decoded.
    pub jobs: Jobs,
    /// Where a decode shows how far it has come.
    pub progress: Progress,
    /// Why it was made, if the input says.
    pub reason: Option<Reason>,
    /// What its user should know before trusting it.
    pub notes: Vec<String>,
    /// What `info` says of an input that is no capture: names and their values.
    pub facts: Vec<(String, String)>,
    /// What the perf.data that it came from says of its events.
    pub perf_events: Option<PerfEvents>,
    /// The capture that it came from.
    pub capture: Option<Found>,
}

/// What shapes perf's output for a perf.data, beyond its trace.
#[derive(Clone, Debug)]
pub struct PerfEvents {
    /// What perf puts after `branches` and `instructions`, such as `:uH`.
    pub modifiers: String,
    /// The length of the longest name of an event.
    pub longest_name: usize,
    /// Whether the trace and the other records can be put in order of time.
    pub timed: bool,
    /// Whether the kernel was traced.
    pub traces_kernel: bool,
}

/// Whether `address` is in the upper half, where 64-bit kernels live.
pub const fn is_kernel(address: u64) -> bool {
    address >> 63 != 0
}

/// Why a recording was made.
#[derive(Clone, Debug)]
pub struct Reason {
    /// All of it in words, free of control characters.
    pub text: String,
    /// The stream in which it happened.
    pub source: Option<Source>,
    /// The address of the faulting instruction.
    pub ip: Option<u64>,
}
