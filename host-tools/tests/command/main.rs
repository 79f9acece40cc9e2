//! The `ptrail` command, as its users run it.

mod corpus;
mod elf;
mod failures;
mod flags;
mod formats;
mod sample;
mod streams;
mod support;
