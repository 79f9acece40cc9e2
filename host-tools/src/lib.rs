//! The library behind the `ptrail` command.
//!
//! | Module | Job |
//! |---|---|
//! | [`recording`] | what was recorded, whatever its format: streams of trace, code and symbols |
//! | [`input`] | files and flags to a recording, with one module for each format |
//! | [`decode`] | a recording through the core's decoders |
//! | [`output`] | the formats `text`, `addr` and `json`, shared by the commands |
//! | [`command`] | one module for each command |
//!
//! Every failure is an [`Error`], which also knows the exit status.

pub mod command;
pub mod decode;
mod error;
pub mod input;
pub mod output;
pub mod recording;

pub use error::{Error, Result};
