//! `ptrail export`, with a module for each family of formats.

mod capture;
mod flamegraph;
mod lldb;
mod perfetto;
mod raw;
mod slices;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;

use super::crash::FaultFlags;
use crate::input::Input;
use crate::input::values::number;
use crate::output::Output;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail export serial.log --to ptrail -o crash.ptrail
  ptrail export trace.pt --elf ./program --to ptrail -o trace.ptrail
  ptrail export crash.ptrail --to perfetto --tsc-mhz 2400 -o crash.pftrace
  ptrail export crash.ptrail --to flamegraph -o crash.svg
  ptrail export crash.ptrail --to lldb -o crash.bundle
  ptrail export crash.ptrail --to raw --core 1 -o core1.pt
  ptrail export crash.ptrail --to console --limit 65536 -o -";

/// Convert a trace to another format
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Export {
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Target,
    /// The file to write, or - for standard output. Only its owner can read it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The most bytes of a capture. The oldest trace is left out
    #[arg(long, value_name = "BYTES", value_parser = number::<u64>)]
    limit: Option<u64>,
    /// The frequency of the TSC, for Perfetto [default: the input's, or else 1000]
    #[arg(long, value_name = "MHZ")]
    tsc_mhz: Option<NonZeroU32>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fault: FaultFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// A capture file, with the code that ran and its symbols
    Ptrail,
    /// A capture as lines of text
    Console,
    /// The bytes of one stream's trace, oldest first
    Raw,
    /// A folder that LLDB's `trace load` reads
    Lldb,
    /// The calls over time, for Perfetto
    Perfetto,
    /// A flame graph of the instructions that ran, in SVG
    Flamegraph,
}

impl Export {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        if self.limit.is_some() && !matches!(self.to, Target::Ptrail | Target::Console) {
            return Err(Error::Usage("--limit is for --to ptrail and --to console".into()));
        }
        if self.tsc_mhz.is_some() && self.to != Target::Perfetto {
            return Err(Error::Usage("--tsc-mhz is for --to perfetto".into()));
        }
        let is_picture = matches!(self.to, Target::Perfetto | Target::Flamegraph);
        if !is_picture && self.fault != FaultFlags::default() {
            let misuse = "--fault and --no-trim are for --to perfetto and --to flamegraph";
            return Err(Error::Usage(misuse.into()));
        }
        let recording = if is_picture || self.to == Target::Lldb {
            self.input.open_with_binaries(out)?
        } else {
            self.input.open(out)?
        };
        if is_picture {
            recording.selection.refuse_counts("pictures")?;
        } else {
            recording.selection.refuse_cuts("this export")?;
        }
        match self.to {
            Target::Ptrail | Target::Console => capture::export(self, &recording, out),
            Target::Perfetto => perfetto::export(self, &recording, out),
            Target::Flamegraph => flamegraph::export(self, &recording, out),
            Target::Lldb => lldb::export(self, &recording, out),
            Target::Raw => raw::export(self, &recording, out),
        }
    }

    /// Has `write` fill the output.
    fn write<T>(
        &self,
        out: &mut Output,
        write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> Result<T> {
        if self.output.as_os_str() == "-" {
            return write(out).map_err(Error::Output);
        }
        ptrail_capture::write_whole(&self.output, write)
            .map_err(|cause| Error::file(&self.output, cause))
    }
}
