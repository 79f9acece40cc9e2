//! The commands. Each has a module with its arguments and a `run` that writes to an [`Output`].

pub mod branches;
pub mod calls;
pub mod completions;
pub mod coverage;
pub mod crash;
pub mod export;
pub mod flow;
pub mod info;
pub mod insns;
pub mod man;
pub mod packets;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod record;
pub mod script;
pub mod serve;
pub mod stacks;
pub mod stats;
pub mod tail;
pub mod verify;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::Result;
use crate::output::Output;
use crate::work::Progress;

const EXAMPLES: &str = "\
Examples:
  ptrail tail crash.ptrail                    how each CPU or thread got to the crash
  ptrail calls crash.ptrail                   the calls and returns, indented
  ptrail insns trace.pt --elf ./program       every instruction, with symbols
  ptrail branches trace.pt --elf ./program    only the branches that were taken
  ptrail script perf.data --itrace=b          the lines that `perf script` prints
  ptrail stats trace.pt --elf ./program       how much ran, and what is missing
  ptrail coverage trace.pt --elf ./program    how often each edge was taken
  ptrail packets trace.pt                     the packets, which need no code
  ptrail info serial.log                      what a capture or a console log holds
  ptrail verify crash.ptrail                  whether it replays as on the target

Numbers are decimal or 0x hex. The exit status is 0 if something was decoded, 1 if nothing
could be, and 2 for wrong usage.";

/// Record, decode and verify Intel Processor Trace and BTS
#[derive(Debug, Parser)]
#[command(name = "ptrail", bin_name = "ptrail", version, after_help = EXAMPLES)]
#[allow(missing_docs, reason = "each command's arguments carry its help")]
pub enum Command {
    Tail(tail::Tail),
    Calls(calls::Calls),
    Insns(insns::Insns),
    Branches(branches::Branches),
    Script(script::Script),
    Stats(stats::Stats),
    Coverage(coverage::Coverage),
    Packets(packets::Packets),
    Info(info::Info),
    Verify(verify::Verify),
    Export(export::Export),
    Serve(serve::Serve),
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Record(record::Record),
    Completions(completions::Completions),
    Man(man::Man),
}

impl Command {
    /// Runs the command. What it wrote is delivered even if it fails.
    pub fn run(&self, mut out: Output<'_>) -> Result {
        let result = match self {
            Self::Tail(command) => command.run(&mut out),
            Self::Calls(command) => command.run(&mut out),
            Self::Insns(command) => command.run(&mut out),
            Self::Branches(command) => command.run(&mut out),
            Self::Script(command) => command.run(&mut out),
            Self::Stats(command) => command.run(&mut out),
            Self::Coverage(command) => command.run(&mut out),
            Self::Packets(command) => command.run(&mut out),
            Self::Info(command) => command.run(&mut out),
            Self::Verify(command) => command.run(&mut out),
            Self::Export(command) => command.run(&mut out),
            Self::Serve(command) => command.run(&mut out),
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            Self::Record(command) => command.run(&mut out),
            Self::Completions(command) => command.run(&mut out),
            Self::Man(command) => command.run(&mut out),
        };
        out.finish().and(result)
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    // At the limit on a file's size, a write then fails as on a full disk, and its draft is removed.
    // An ignored signal would do the same, but a recorded program would inherit that.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    let (mut results, mut notes) = (io::stdout().lock(), io::stderr());
    let mut out = Output::new(&mut results, &mut notes);
    out.progress = Progress::on_terminal();
    let result = Command::parse().run(out);
    result.map_or_else(|error| error.report(), |()| ExitCode::SUCCESS)
}
