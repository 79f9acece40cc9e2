//! Every way in which a command can fail, and the exit status of each.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ptrail::flow::Gap;

use crate::message::printable;

/// The result of anything that a command does.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Error {
    /// The flags contradict each other or the input.
    #[error("{0}")]
    Usage(String),
    /// A file cannot be read, or does not hold what it should.
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    /// The output cannot be written.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    /// No stream has a point at which decoding can begin.
    #[error(
        "nothing was decoded: the input has no PSB packet, so it is no Intel PT or too short; raw BTS needs --bts"
    )]
    NoPsb,
    /// A BTS trace is empty, or all padding.
    #[error("nothing was decoded: the input has no BTS record")]
    NoRecords,
    /// No instruction was decoded, and code was missing first at this address.
    #[error(
        "nothing was decoded: no code at {0:#x}; \
         supply it with --elf FILE[@BASE] or --code FILE@ADDRESS"
    )]
    NoCode(u64),
    /// No instruction was decoded, and this was the first gap.
    #[error("nothing was decoded: {0}")]
    OnlyGaps(Gap),
    /// The trace is sound, but no packet in it proves that an instruction ran.
    #[error("nothing was decoded: no packet in the trace proves that an instruction ran")]
    NothingRan,
    /// Instructions ran, but none of those that were asked for.
    #[error("nothing was decoded: instructions ran, but none that the flags select")]
    NothingSelected,
    /// A capture fails a check, and this is the first.
    #[error("not verified: {0}")]
    Unverified(String),
    /// The system does not let a program be recorded.
    #[error("cannot record: {0}")]
    Recording(String),
    /// A recorded program failed, and its exit status becomes ours.
    #[error("the program ended with {how}")]
    Program { status: u8, how: String },
}

impl Error {
    /// What is wrong with the file at `path`.
    pub fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }

    /// Tells the user, and gives the exit status.
    pub fn report(&self) -> ExitCode {
        let status = match self {
            // The reader has seen all that it wants, as `head` does.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Self::Usage(_) => 2,
            Self::Program { status, .. } => *status,
            _ => 1,
        };
        // There is nowhere left to report a failure of standard error.
        let _ = writeln!(io::stderr(), "ptrail: {}", printable(&self.to_string()));
        ExitCode::from(status)
    }
}
