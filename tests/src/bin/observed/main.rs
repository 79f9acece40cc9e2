//! Checks a capture of the QEMU plugin against what is known of the run: the addresses that the
//! plugin observed, QEMU's own log of interrupts, and programs whose every step is listed.

mod history;
mod interrupts;
mod known;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ptrail::capture::Cause;
use ptrail_capture::Loaded;

use history::History;
use known::Known;

/// Fails unless each stream decodes to exactly the observed addresses.
#[derive(Parser)]
struct Arguments {
    capture: PathBuf,
    /// What the plugin was given as `observed`
    observed: PathBuf,
    /// There must be this many streams
    #[arg(long, default_value_t = 1)]
    streams: usize,
    /// Each stream must only be the end of what was observed
    #[arg(long)]
    wrapped: bool,
    /// The most overflows that there may be
    #[arg(long, default_value_t = 0)]
    overflows: usize,
    /// There must be exactly this many instructions
    #[arg(long)]
    instructions: Option<u64>,
    /// The kernel must run this many instructions once all CPUs have started
    #[arg(long, default_value_t = 0)]
    kernel_instructions: u64,
    /// There must be at least this many asynchronous transfers
    #[arg(long, default_value_t = 0)]
    transfers: usize,
    /// The transfers must be those of this `-d int` log, from its first in the kernel on
    #[arg(long)]
    log: Option<PathBuf>,
    /// A call through a null pointer must have killed the program, and end its thread's trace
    #[arg(long)]
    crashed: bool,
    /// How long the run took, to report its rate
    #[arg(long)]
    microseconds: Option<u64>,
    /// A build of known.S that ran once, on one CPU
    #[arg(long)]
    known: Vec<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let file = fs::read(&arguments.capture).context("the capture")?;
    let Loaded { capture, losses, .. } = Loaded::read(&file)?;
    ensure!(losses.is_empty(), "the capture is damaged: {losses:?}");
    let known = arguments.known.iter().map(|path| Known::read(path)).collect::<Result<Vec<_>>>()?;
    let streams = capture.streams.len();
    ensure!(streams == arguments.streams, "there are {streams} streams");

    let histories = History::of_each(&capture, &arguments.observed, arguments.wrapped, &known)?;
    let instructions: u64 = histories.iter().map(|history| history.instructions).sum();
    let transfers: usize = histories.iter().map(|history| history.transfers.len()).sum();
    let overflows: usize = histories.iter().map(|history| history.overflows).sum();
    println!(
        "{}: {instructions} instructions as observed; streams {streams}, transfers {transfers}, \
         overflows {overflows}",
        arguments.capture.display(),
    );
    ensure!(arguments.instructions.unwrap_or(instructions.max(1)) == instructions, "wrong count");
    ensure!(transfers >= arguments.transfers, "too few transfers");
    ensure!(overflows <= arguments.overflows, "too many overflows");

    if let Some(microseconds) = arguments.microseconds {
        println!("  {} million instructions a second", instructions / microseconds.max(1));
    }
    if arguments.crashed {
        let reason = capture.reason.context("the capture gives no reason")?;
        let told = (reason.cause, reason.number, reason.ip);
        ensure!(told == (Cause::SIGNAL, Some(11), Some(0)), "wrong reason: {reason:?}");
        let guilty = capture.streams.iter().position(|it| Some(it.stream.id) == reason.stream);
        let last = guilty.and_then(|guilty| histories[guilty].transfers.last());
        ensure!(last == Some(&0), "the trace ends at {last:x?}");
    }
    if arguments.kernel_instructions > 0 {
        let count = History::kernel_instructions_with_all_started(&histories);
        println!("  {count} of them are the kernel's, after the last CPU started");
        ensure!(count >= arguments.kernel_instructions, "that is too few");
    }
    if let Some(path) = &arguments.log {
        let log = fs::read_to_string(path).with_context(|| path.display().to_string())?;
        interrupts::compare(&log, &histories)?;
        println!("  the transfers are those of QEMU's log");
    }
    for (program, path) in known.iter().zip(&arguments.known) {
        program.compare(&histories).with_context(|| path.display().to_string())?;
        println!("  {} ran as listed", path.display());
    }
    Ok(())
}
