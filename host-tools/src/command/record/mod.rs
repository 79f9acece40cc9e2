//! `ptrail record`.

mod relay;

use std::ffi::OsString;
use std::fs;
use std::io;
use std::num::NonZeroU32;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ptrail_capture::write_whole;
use ptrail_tracer::BtsStyle;
use tempfile::NamedTempFile;

use self::relay::Relay;
use crate::output::{Output, printable};
use crate::record::{MOST_BUFFERS, Outcome, Recorded, Recorder, Setup, Stepper, Technique};
use crate::style::StyleFlags;
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  ptrail record --backend software -o run.ptrail -- ./program its arguments
  ptrail record --backend software --ring 65536 -o crash.ptrail -- ./program

The exit status is the program's, or 128 plus the signal that killed it. Ctrl-C goes to the
program, and a second one kills it. The capture is written either way.";

/// Run a program and save a capture of its user code
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Record {
    /// What makes the trace
    #[arg(long)]
    backend: Option<Backend>,
    /// The capture to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also write the observed addresses, as `insns --format addr` should print them
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    /// Also write them for each thread, to FOLDER/TID
    #[arg(long, value_name = "FOLDER")]
    truth_dir: Option<PathBuf>,
    /// Give a stream to each of N simulated CPUs, and none to the threads
    #[arg(long, value_name = "N")]
    cpus: Option<NonZeroU32>,
    /// Also record the processes that the program starts
    #[arg(long)]
    children: bool,
    /// Write BTS records in place of PT
    #[arg(long, conflicts_with = "PtFlags")]
    bts: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    style: StyleFlags,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Backend {
    /// Single-step by ptrace, and emulate the hardware. Slow, and works on any x86-64 Linux
    Software,
}

impl Record {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let Some(Backend::Software) = self.backend else {
            return Err(Error::Usage(
                "the only back end is the software one, which single-steps the program and is \
                 very slow; choose it with --backend software"
                    .into(),
            ));
        };
        let setup = self.setup()?;
        // A long recording must not be lost to a mistake in a path.
        draft(&self.output)?;
        self.truth.as_deref().map(draft).transpose()?;
        if let Some(folder) = &self.truth_dir {
            fs::create_dir_all(folder).map_err(|error| Error::file(folder, error))?;
            draft(&folder.join("0"))?;
        }

        let program = Path::new(&self.command[0]);
        let recorded = self.record(setup).map_err(|error| Error::file(program, error))?;
        recorded.capture().save(&self.output).map_err(|error| Error::file(&self.output, error))?;
        self.truth.iter().try_for_each(|path| save_truth(recorded.truth(), path))?;
        for (folder, thread) in self.truth_dir.iter().cycle().zip(&recorded.threads) {
            save_truth(thread.truth.iter().copied(), &folder.join(thread.thread.tid.to_string()))?;
        }

        warn(&recorded, out);
        out.note(format_args!("wrote {}", printable(&self.output.to_string_lossy())));
        verdict(recorded.outcome)
    }

    fn setup(&self) -> Result<Setup> {
        if self.truth.as_ref() == Some(&self.output) {
            return Err(Error::Usage("--truth and --output name the same file".into()));
        }
        let technique = match self.bts {
            true => Technique::Bts(BtsStyle { ring: self.style.ring, ..BtsStyle::default() }),
            false => Technique::Pt(self.style.style()?),
        };
        let mut setup = Setup::new(technique).map_err(|error| Error::Usage(error.to_string()))?;
        setup.truth = self.truth.is_some() || self.truth_dir.is_some();
        self.cpus.map_or(Some(setup), |cpus| setup.per_cpu(cpus)).ok_or_else(|| {
            Error::Usage(format!(
                "--cpus takes {MOST_BUFFERS} at most, and needs PT with TSC packets to tell which \
                 thread ran when"
            ))
        })
    }

    fn record(&self, setup: Setup) -> io::Result<Recorded> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        let mut stepper = Stepper::launch(command)?;
        if self.children {
            stepper.follow_children();
        }
        self.cpus.inspect(|&cpus| stepper.take_turns(cpus));
        let _relay = Relay::to(stepper.process());
        let mut recorder =
            Recorder::software(setup, stepper.process()).map_err(io::Error::other)?;
        loop {
            if let Some(outcome) = stepper.step(&mut |seen| recorder.observe(seen))? {
                return Ok(recorder.finish(outcome));
            }
        }
    }
}

/// A temporary file that can take the place of `path`.
fn draft(path: &Path) -> Result<NamedTempFile> {
    // Renaming would replace a device such as /dev/null, and not write to it.
    if path.exists() && !path.is_file() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(Error::file(path, "this is not a regular file"));
    }
    NamedTempFile::new_in(path.with_file_name(".")).map_err(|error| Error::file(path, error.kind()))
}

fn save_truth(mut truth: impl Iterator<Item = u64>, path: &Path) -> Result {
    write_whole(path, |file| truth.try_for_each(|address| writeln!(file, "{address:x}")))
        .map_err(|error| Error::file(path, error))
}

fn warn(recorded: &Recorded, out: &mut Output) {
    recorded.warnings.iter().for_each(|warning| out.note(format_args!("{}", printable(warning))));
    if let count @ 1.. = recorded.outcome.children {
        out.note(format_args!("child processes ran, and are not in the capture: {count}"));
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
