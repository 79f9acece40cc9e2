//! The `ptrail` command, as its users run it.

mod bts;
mod capture;
mod corpus;
mod coverage;
mod crash;
mod dump;
mod elf;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod every_command;
mod failures;
mod flags;
mod formats;
mod gaps;
mod limits;
mod manual;
mod parallel;
mod perf_input;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod record;
mod sample;
mod saved;
mod script;
mod serve;
mod streams;
mod support;
mod threads;
