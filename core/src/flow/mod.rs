//! Events and code to blocks and gaps.
//!
//! The code is cut into *nodes*: runs of instructions up to the next branch that needs the trace.
//! They are cached in the caller's arena and linked to their successors on first use.
//!
//! The engine takes one `step` at a time, which can deal with anything. Between steps it `sprint`s:
//! it follows links and reads the frequent packets in one tight loop, and stops, with nothing half
//! done, at the first thing that is out of the ordinary.
//!
//! A trace of BTS records has steps and a sprint of its own, in `bts`, over the same nodes.

mod bind;
mod branch;
mod bts;
mod build;
mod cache;
mod checkpoint;
mod config;
mod contexts;
mod decoder;
mod detour;
mod engine;
mod gap;
mod handover;
mod item;
mod pull;
mod recover;
mod rest;
mod returns;
mod sprint;
mod step;
mod steps;

pub use bts::SYNC_PERIOD as BTS_SYNC_PERIOD;
pub use checkpoint::Checkpoint;
pub use config::{CodeSegment, Config, Recovery};
pub use decoder::{ArenaTooSmall, Decoder, MIN_ARENA, Progress, arena_size};
pub use gap::{Found, Gap, Reason};
pub use handover::Handover;
pub use item::{Block, Detail, Item, Sink};

pub(crate) use rest::Rest;
pub use steps::{Instruction, Instructions};
