//! The `ptrail` command, as its users run it.

mod capture;
mod corpus;
mod elf;
mod failures;
mod flags;
mod formats;
mod sample;
mod streams;
mod support;
