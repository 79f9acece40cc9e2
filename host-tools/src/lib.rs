//! The library behind the `ptrail` command.
//!
//! | Module | Job |
//! |---|---|
//! | [`recording`] | what was recorded, whatever its format: streams of trace, code and symbols |
//! | [`input`] | files and flags to a recording, with one module for each format |
//! | [`decode`] | a recording through the core's decoders |
//! | [`work`] | how many threads decode, and the progress bar |
//! | [`thread`] | one thread's history, kept in memory, with a cursor |
//! | [`verify`] | a capture against its digests, iced-x86 and the binaries |
//! | [`output`] | the formats `text`, `addr` and `json`, shared by the commands |
//! | [`script`] | the samples and lines of `perf script` |
//! | [`perf_data`] | writes the records of a perf.data file |
//! | `record` | a running program to a capture, by perf events or by ptrace, on x86-64 Linux |
//! | `code_files` | the code that ran, as ELF files for debuggers |
//! | [`serve`] | a recording as a stopped process, for gdb and LLDB |
//! | [`style`] | the flags that shape the software tracer's output |
//! | [`command`] | one module for each command |
//!
//! Every failure is an [`Error`], which also knows the exit status.

mod code_files;
pub mod command;
pub mod decode;
mod error;
pub mod input;
pub mod output;
pub mod perf_data;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod record;
pub mod recording;
pub mod script;
pub mod serve;
pub mod style;
pub mod thread;
pub mod verify;
pub mod work;

pub use error::{Error, Result};
