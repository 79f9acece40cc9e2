//! `ptrail record`.

mod backend;
mod relay;

use std::ffi::OsString;
use std::fs;
use std::num::NonZeroU32;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::libc::EPERM;
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use ptrail_capture::write_whole;
use tempfile::NamedTempFile;

use self::backend::{Backend, Choice};
use self::relay::Relay;
use crate::message::printable;
use crate::output::Output;
use crate::record::{Outcome, Recorded, Stepper};
use crate::style::{StyleFlags, ring};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail record -o run.ptrail -- ./program its arguments
  ptrail record --ring 65536 -o crash.ptrail --pid 1234
  ptrail record --backend software -o run.ptrail -- ./program

The exit status is the program's, or 128 plus the signal that killed it. Ctrl-C goes to the
program, and a second one kills it. With --pid, Ctrl-C ends the recording and the process runs on.
The capture is written either way.";

/// Run a program, or attach to one, and save a capture of its user code
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Record {
    /// What makes the trace
    #[arg(long, default_value = "perf")]
    backend: Choice,
    /// The capture to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Record this running process, until it ends or Ctrl-C
    #[arg(long, conflicts_with = "command", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// Also record the processes that it starts
    #[arg(long)]
    children: bool,
    /// Give a stream to each CPU, and none to the threads
    #[arg(long, conflicts_with = "bts")]
    per_cpu: bool,
    /// Do so for N simulated CPUs, with the software back end [default: 2]
    #[arg(long, value_name = "N", conflicts_with = "bts")]
    cpus: Option<NonZeroU32>,
    /// The size of each buffer from which the hardware's trace is copied as it comes
    #[arg(long, value_name = "BYTES", value_parser = ring, conflicts_with = "ring")]
    buffer: Option<usize>,
    /// Also write the observed addresses, as `insns --format addr` should print them
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    /// Also write them for each thread, to FOLDER/TID
    #[arg(long, value_name = "FOLDER")]
    truth_dir: Option<PathBuf>,
    /// Write BTS records in place of PT
    #[arg(long, conflicts_with = "PtFlags")]
    bts: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    style: StyleFlags,
}

impl Record {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let backend = Backend::choose(self)?;
        self.check_paths()?;
        let recorded = self.record(backend, out)?;
        recorded.capture().save(&self.output).map_err(|error| Error::file(&self.output, error))?;
        self.truth.iter().try_for_each(|path| save_truth(recorded.truth(), path))?;
        for (folder, thread) in self.truth_dir.iter().cycle().zip(&recorded.threads) {
            save_truth(thread.truth.iter().copied(), &folder.join(thread.thread.tid.to_string()))?;
        }

        warn(&recorded, out);
        out.note(format_args!("wrote {}", printable(&self.output.to_string_lossy())));
        verdict(recorded.outcome)
    }

    /// A long recording must not be lost to a mistake in a path.
    fn check_paths(&self) -> Result {
        if self.truth.as_ref() == Some(&self.output) {
            return Err(Error::Usage("--truth and --output name the same file".into()));
        }
        draft(&self.output)?;
        self.truth.as_deref().map(draft).transpose()?;
        if let Some(folder) = &self.truth_dir {
            fs::create_dir_all(folder).map_err(|error| Error::file(folder, error))?;
            draft(&folder.join("0"))?;
        }
        Ok(())
    }

    fn record(&self, backend: Backend, out: &mut Output) -> Result<Recorded> {
        let (stepper, relay) = match self.pid {
            // A request to end must find a handler as soon as the process is held.
            Some(pid) => {
                let relay = Relay::none();
                (Stepper::attach(pid.cast_unsigned()), relay)
            }
            None => {
                let mut command = Command::new(&self.command[0]);
                command.args(&self.command[1..]);
                let stepper = Stepper::launch(command);
                let relay = Relay::to(stepper.as_ref().map_or(0, Stepper::process));
                (stepper, relay)
            }
        };
        let mut stepper = stepper.map_err(|error| match (self.pid, error.raw_os_error()) {
            (_, Some(EPERM)) => Error::Recording(
                "no permission for ptrace: set kernel.yama.ptrace_scope to 0, or run with \
                 CAP_SYS_PTRACE; the process must be yours, and have no debugger attached"
                    .into(),
            ),
            (Some(pid), _) => Error::Recording(format!("process {pid}: {error}")),
            (None, _) => Error::file(Path::new(&self.command[0]), error),
        })?;
        // Each thread or process takes a descriptor. The program has started with the old limit.
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most));
        if self.children {
            stepper.follow_children();
        }
        if let Some(pid) = self.pid {
            out.note(format_args!("attached to process {pid}; Ctrl-C ends the recording"));
        }
        backend.record(stepper, || relay.is_asked_to_leave())
    }
}

/// A temporary file that can take the place of `path`.
fn draft(path: &Path) -> Result<NamedTempFile> {
    // Renaming would replace a device such as /dev/null, and not write to it.
    if path.exists() && !path.is_file() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(Error::file(path, "this is not a regular file"));
    }
    NamedTempFile::new_in(path.with_file_name(".")).map_err(|error| Error::file(path, error))
}

fn save_truth(mut truth: impl Iterator<Item = u64>, path: &Path) -> Result {
    write_whole(path, |file| truth.try_for_each(|address| writeln!(file, "{address:x}")))
        .map_err(|error| Error::file(path, error))
}

fn warn(recorded: &Recorded, out: &mut Output) {
    recorded.warnings.iter().for_each(|warning| out.note(format_args!("{}", printable(warning))));
    if let count @ 1.. = recorded.outcome.children {
        out.note(format_args!(
            "child processes ran, and are not in the capture without --children: {count}"
        ));
    }
    if let count @ 1.. = recorded.strays {
        out.note(format_args!(
            "steps that the code does not explain, shown as interrupts in place of what ran: {count}"
        ));
    }
    if recorded.ambiguous_code {
        out.note(format_args!(
            "code changed while it ran, and the trace has no time: what ran before a change will \
             not decode; record PT with TSC packets"
        ));
    }
}

fn verdict(Outcome { status, fatal, .. }: Outcome) -> Result {
    let mut how = status.to_string();
    if let Some(fatal) = fatal {
        how += &format!(", in thread {} at {:#x}", fatal.thread, fatal.ip);
    }
    match status.signal().map(|signal| 128 + signal).or(status.code()) {
        None | Some(0) => Ok(()),
        Some(status) => Err(Error::Program { status: status as u8, how }),
    }
}
