//! The commands. Each has a module with its arguments and a `run` that writes to an [`Output`].

pub mod branches;
pub mod export;
pub mod flow;
pub mod info;
pub mod insns;
pub mod packets;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod record;
pub mod stats;
pub mod verify;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::Result;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  ptrail insns trace.pt --elf ./program       every instruction, with symbols
  ptrail branches trace.pt --elf ./program    only the branches that were taken
  ptrail stats trace.pt --elf ./program       how much ran, and what is missing
  ptrail packets trace.pt                     the packets, which need no code
  ptrail info serial.log                      what a capture or a console log holds
  ptrail verify crash.ptrail                  whether it replays as on the target

Numbers are decimal or 0x hex. The exit status is 0 if something was decoded, 1 if nothing
could be, and 2 for wrong usage.";

/// Decodes Intel Processor Trace
#[derive(Debug, Parser)]
#[command(name = "ptrail", bin_name = "ptrail", version, after_help = EXAMPLES)]
#[allow(missing_docs, reason = "each command's arguments carry its help")]
pub enum Command {
    Insns(insns::Insns),
    Branches(branches::Branches),
    Stats(stats::Stats),
    Packets(packets::Packets),
    Info(info::Info),
    Verify(verify::Verify),
    Export(export::Export),
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Record(record::Record),
}

impl Command {
    /// Runs the command. What it wrote is delivered even if it fails.
    pub fn run(&self, mut out: Output<'_>) -> Result {
        let result = match self {
            Self::Insns(command) => command.run(&mut out),
            Self::Branches(command) => command.run(&mut out),
            Self::Stats(command) => command.run(&mut out),
            Self::Packets(command) => command.run(&mut out),
            Self::Info(command) => command.run(&mut out),
            Self::Verify(command) => command.run(&mut out),
            Self::Export(command) => command.run(&mut out),
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            Self::Record(command) => command.run(&mut out),
        };
        out.finish().and(result)
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let result = Command::parse().run(Output::new(&mut io::stdout().lock(), &mut io::stderr()));
    result.map_or_else(|error| error.report(), |()| ExitCode::SUCCESS)
}
