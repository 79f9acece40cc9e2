//! `ptrail completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;
use crate::Result;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  ptrail completions bash > ~/.local/share/bash-completion/completions/ptrail
  ptrail completions zsh > ~/.zfunc/_ptrail
  ptrail completions fish > ~/.config/fish/completions/ptrail.fish";

/// Print a script with which a shell completes the commands and flags
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        // Into the buffer, because the generator panics if a write fails.
        clap_complete::generate(self.shell, &mut Command::command(), "ptrail", &mut out.buffer);
        Ok(())
    }
}
