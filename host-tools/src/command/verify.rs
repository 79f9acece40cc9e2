//! `ptrail verify`.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::files::Files;
use crate::input::{ElfFile, capture};
use crate::message::printable;
use crate::output::{Append, Output};
use crate::recording::Module;
use crate::verify::Report;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail verify serial.log
  ptrail verify crash.ptrail --elf ./program

The exit status is 0 only if all holds.";

/// Check a capture: its checksums, the target's digests, and each step against iced-x86
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Verify {
    /// The capture or console log, or - for standard input
    #[arg(value_name = "CAPTURE")]
    path: PathBuf,
    /// Compare the captured code with this ELF file, whose first segment was mapped at BASE
    #[arg(long, value_name = "FILE[@BASE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(ElfFile::parse))]
    elf: Vec<ElfFile>,
    /// Which of a log's dumps, from 1 for the oldest [default: the newest]
    #[arg(long, value_name = "NUMBER")]
    dump: Option<usize>,
}

impl Verify {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let mut files = Files::default();
        let found = capture::find(&self.path, &files.read(&self.path)?, self.dump)?;
        let found = found.ok_or_else(|| {
            Error::file(
                &self.path,
                "this is no capture and holds none, so it has nothing to verify",
            )
        })?;
        found.choice().iter().for_each(|choice| out.note(format_args!("{choice}")));

        let loaded = found.load();
        let modules: Vec<_> = loaded.capture.modules.iter().map(Module::from).collect();
        let mut report = Report::of(&found, &loaded);
        for file in &self.elf {
            report.compare(&file.path, &file.load(&modules, &mut files)?, &loaded.capture);
        }
        for line in &report.lines {
            out.buffer.text(&printable(line)).text("\n");
        }
        match report.first_failure {
            Some(failure) => Err(Error::Unverified(failure)),
            None => {
                out.buffer.text("verified\n");
                Ok(())
            }
        }
    }
}
