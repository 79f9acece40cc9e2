//! `ptrail man`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::CommandFactory;

use super::Command;
use crate::output::Output;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail man | man -l -
  ptrail man -o ~/.local/share/man/man1";

/// Print the man page, or install one for each command
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Man {
    /// Write ptrail.1, ptrail-tail.1 and the others into this folder, which is made if need be
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

impl Man {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let command = Command::command().disable_help_subcommand(true);
        match &self.output {
            None => clap_mangen::Man::new(command).render(&mut out.buffer).map_err(Error::Output),
            Some(folder) => install(command, folder).map_err(|error| Error::file(folder, error)),
        }
    }
}

/// Puts the pages in place only once all are written.
fn install(command: clap::Command, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let draft = tempfile::tempdir_in(folder)?;
    clap_mangen::generate_to(command, &draft)?;
    for page in fs::read_dir(&draft)? {
        let page = page?;
        fs::rename(page.path(), folder.join(page.file_name()))?;
    }
    Ok(())
}
