//! `ptrail export`, with a module for each family of formats.

mod binaries;
mod capture;
mod flamegraph;
mod lldb;
mod perf;
mod perfetto;
mod raw;
mod slices;

use std::io::{self, Write};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use super::crash::FaultFlags;
use crate::input::Input;
use crate::input::values::number;
use crate::output::Output;
use crate::recording::Bytes;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail export serial.log --to ptrail -o crash.ptrail
  ptrail export trace.pt --elf ./program --to ptrail -o trace.ptrail
  ptrail export crash.ptrail --to perfetto --tsc-mhz 2400 -o crash.pftrace
  ptrail export run.ptrail --to perf -o perf.data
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
    /// For perf: write overlapping snapshots, each with about so many new bytes
    #[arg(long, value_name = "BYTES")]
    snapshots: Option<NonZeroUsize>,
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
    /// A folder that Linux perf reads, with the code that ran
    Perf,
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
        if self.snapshots.is_some() && self.to != Target::Perf {
            return Err(Error::Usage("--snapshots is for --to perf".into()));
        }
        let is_picture = matches!(self.to, Target::Perfetto | Target::Flamegraph);
        if !is_picture && self.fault != FaultFlags::default() {
            let misuse = "--fault and --no-trim are for --to perfetto and --to flamegraph";
            return Err(Error::Usage(misuse.into()));
        }
        let recording = if is_picture || matches!(self.to, Target::Lldb | Target::Perf) {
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
            Target::Perf => perf::export(self, &recording, out),
            Target::Raw => raw::export(self, &recording, out),
        }
    }

    /// Makes the output a folder of `files`, which appears whole or not at all. It takes the place
    /// of an empty one, and of nothing else. Only its owner can enter it.
    fn write_directory(&self, files: &[(PathBuf, Bytes)]) -> Result {
        let write = || {
            let path = self.output.canonicalize().or_else(|_| std::path::absolute(&self.output))?;
            if path.exists() && !path.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
                return Err(io::Error::other("this format needs a new or empty folder"));
            }
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            let mut directory = builder.tempdir_in(path.parent().unwrap_or(&path))?;
            for (name, content) in files {
                let file = directory.path().join(name);
                file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
                ptrail_capture::write_whole(&file, |file| file.write_all(content))?;
            }
            std::fs::rename(directory.path(), path)?;
            directory.disable_cleanup(true);
            Ok(())
        };
        write().map_err(|cause| Error::file(&self.output, cause))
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
