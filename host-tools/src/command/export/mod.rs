//! `ptrail export`, with a module for each family of formats.

mod capture;
mod raw;

use std::io::{self, Write};
use std::path::PathBuf;

use crate::input::Input;
use crate::input::values::number;
use crate::output::Output;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail export serial.log --to ptrail -o crash.ptrail
  ptrail export trace.pt --elf ./program --to ptrail -o trace.ptrail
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
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// A capture file, with the code that ran and its symbols
    Ptrail,
    /// A capture as lines of text
    Console,
    /// The bytes of one stream's trace, oldest first
    Raw,
}

impl Export {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        if self.limit.is_some() && !matches!(self.to, Target::Ptrail | Target::Console) {
            return Err(Error::Usage("--limit is for --to ptrail and --to console".into()));
        }
        let recording = self.input.open(out)?;
        match self.to {
            Target::Ptrail | Target::Console => capture::export(self, &recording, out),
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
            return write(&mut out.buffer).map_err(Error::Output);
        }
        ptrail_capture::write_whole(&self.output, write)
            .map_err(|cause| Error::file(&self.output, cause))
    }
}
