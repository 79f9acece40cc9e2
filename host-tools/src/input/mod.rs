//! Files and flags to a [`Recording`].
//!
//! Each format has a module whose `read` makes a recording, and [`read`] picks the module by the
//! content. The flags are then applied in the same way to every format.

pub mod capture;
mod code;
pub mod dump;
pub mod elf;
pub mod lldb;
pub mod modules;
mod named;
pub mod perf;
mod raw;
mod selection;
mod setup;
mod symbol_map;
pub mod values;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use code::{CodeFlags, ElfFile};
pub use perf::PerfFlags;
pub use selection::{SelectionFlags, TimeSpan};
pub use setup::{SetupFlags, address_filters};

use crate::files::Files;
use crate::output::Output;
use crate::recording::{Found, Recording};
use crate::work::Jobs;
use crate::{Error, Result};

/// The most streams of any input. Each sample of a perf.data may be one.
const MOST_STREAMS: usize = 1 << 20;

/// The arguments that every command which reads a trace takes.
#[derive(Clone, Debug, clap::Args)]
pub struct Input {
    /// The raw trace, capture, log, memory dump, perf.data or LLDB bundle, or - for standard input
    #[arg(value_name = "TRACE")]
    pub path: PathBuf,
    /// Which of a log's dumps or a memory dump's sessions, from 1 for the oldest [default: the newest]
    #[arg(long, value_name = "NUMBER")]
    pub dump: Option<usize>,
    /// Code to add to that of the input.
    #[command(flatten)]
    pub code: CodeFlags,
    /// Where the binaries of a perf.data are.
    #[command(flatten)]
    pub perf: PerfFlags,
    /// The streams to keep.
    #[command(flatten)]
    pub selection: SelectionFlags,
    /// What overrides the input's account of how it was traced.
    #[command(flatten)]
    pub setup: SetupFlags,
    /// How many threads decode.
    #[command(flatten)]
    pub jobs: Jobs,
}

impl Input {
    /// Reads the input, applies the flags, and notes what the user should know of it.
    pub fn open(&self, out: &mut Output) -> Result<Recording> {
        let recording = Recording { progress: out.progress.clone(), ..self.open_quietly()? };
        recording.notes.iter().for_each(|note| out.note(format_args!("{note}")));
        let is_empty = |found: &Found| found.load().capture.streams.is_empty();
        if recording.streams.is_empty() && recording.capture.as_ref().is_some_and(is_empty) {
            return Err(Error::file(&self.path, "the capture has no stream of trace"));
        }
        Ok(recording)
    }

    /// As [`open`](Self::open), with names and source lines from the binaries that the input names.
    pub fn open_with_binaries(&self, out: &mut Output) -> Result<Recording> {
        let mut recording = self.open(out)?;
        named::add_named_binaries(&mut recording);
        Ok(recording)
    }

    /// Whether no flag changes what the input holds.
    pub fn is_plain(&self) -> bool {
        (self.code.elf.is_empty() && self.code.code.is_empty() && self.code.symbols.is_empty())
            && (self.selection == Default::default() && self.setup == Default::default())
    }

    /// Tells whether the stream with some number in the capture of `recording` was asked for.
    pub fn included(&self, recording: &Recording) -> impl Fn(u32) -> bool + use<> {
        let kept: HashSet<_> = recording.streams.iter().filter_map(|stream| stream.id).collect();
        let is_all = self.selection == Default::default();
        move |id| is_all || kept.contains(&id)
    }

    /// Reads the input and applies the flags.
    pub fn open_quietly(&self) -> Result<Recording> {
        let mut files = Files::default();
        let mut recording = read(&self.path, self.dump, &self.perf, &mut files)?;
        if recording.streams.len() > MOST_STREAMS {
            return Err(Error::file(
                &self.path,
                format!("it has more than {MOST_STREAMS} streams"),
            ));
        }
        self.selection.apply(&mut recording)?;
        recording.streams.iter_mut().try_for_each(|stream| self.setup.apply(stream))?;
        self.code.apply(&mut recording, &mut files)?;
        recording.jobs = self.jobs;
        modules::note_missing(&mut recording);
        Ok(recording)
    }
}

/// Reads the recording at `path`, in whichever format it is. `dump` chooses among those of a log,
/// and `flags` say where the binaries of a perf.data are.
pub fn read(
    path: &Path,
    dump: Option<usize>,
    flags: &PerfFlags,
    files: &mut Files,
) -> Result<Recording> {
    if perf::is_directory(path) {
        return perf::read_directory(path, flags, files);
    }
    if let Some(path) = lldb::description_in(path) {
        return lldb::read(&path, &files.read(&path)?, files);
    }
    let bytes = files.read(path)?;
    if perf::is_perf_data(&bytes) {
        return perf::read(path, &bytes, flags, files);
    }
    if *flags != PerfFlags::default() {
        let flags = "--buildid-dir, --symfs, --vmlinux and --kallsyms";
        return Err(Error::Usage(format!("{flags} are only for a perf.data")));
    }
    if let Some(recording) = dump::read(path, &bytes, dump)? {
        return Ok(recording);
    }
    if bytes.starts_with(&object::elf::ELFMAG) {
        return Err(Error::file(path, "this is an ELF file and no trace; give code with --elf"));
    }
    if let Some(found) = capture::find(path, &bytes, dump)? {
        return Ok(capture::read(found));
    }
    if lldb::is_description(path, &bytes) {
        return lldb::read(path, &bytes, files);
    }
    // Raw trace has no signature, so it comes last.
    Ok(raw::read(bytes))
}
