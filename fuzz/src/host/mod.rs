//! What the targets that run the `ptrail` command share.

mod commands;
mod folder;
pub mod samples;

pub use commands::run_a_command;
pub use folder::Folder;
