//! The library behind the `ptrail` command.
//!
//! Each module imports only those above it.
//!
//! | Module | Job |
//! |---|---|
//! | [`message`] | text from an input, made fit for a message |
//! | `error` | every failure is an [`Error`], which also knows the exit status |
//! | [`files`] | the bytes of files, pipes and standard input |
//! | [`work`] | how many threads decode, and the progress bar |
//! | [`recording`] | what was recorded, whatever its format: streams of trace, code and symbols |
//! | [`output`] | the formats `text`, `addr` and `json`, shared by the commands |
//! | [`decode`] | a recording through the core's decoders |
//! | [`thread`] | one thread's history, kept in memory, with a cursor |
//! | [`input`] | files and flags to a recording, with one module for each format |
//! | [`verify`] | a capture against its digests, iced-x86 and the binaries |
//! | [`perf_data`] | writes the records of a perf.data file |
//! | [`script`] | the samples and lines of `perf script` |
//! | [`style`] | the flags that shape the software tracer's output |
//! | `record` | a running program to a capture, by perf events or by ptrace, on x86-64 Linux |
//! | `code_files` | the code that ran, as ELF files for debuggers |
//! | [`serve`] | a recording as a stopped process, for gdb and LLDB |
//! | [`command`] | one module for each command |

mod code_files;
pub mod command;
pub mod decode;
mod error;
pub mod files;
pub mod input;
pub mod message;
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
