//! perf.data with Intel PT or BTS: a file, a pipe, or the directory that `--kcore` makes.
//!
//! | Module | Job |
//! |---|---|
//! | `format` | bytes to records |
//! | `tasks` | the threads, their names, and which ran when on each CPU |
//! | `queues` | the pieces of trace to streams |
//! | `processes`, `kernel` | what code was where, each with the help of a `space` |
//! | `binaries` | the search for that code on this machine |
//! | `filters` | the address filters, in addresses |
//! | `facts` | what `ptrail info` says, and what every command notes |

mod binaries;
mod facts;
mod filters;
mod format;
mod kernel;
mod processes;
mod queues;
mod space;
mod tasks;

use std::path::{Path, PathBuf};

use binaries::Binaries;
use format::PerfFile;
pub use format::is_perf_data;
use tasks::Tasks;

use crate::files::{self, Files};
use crate::message::printable;
use crate::recording::{Bytes, Recording};
use crate::{Error, Result};

/// The flags that say where the binaries of a perf.data are.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Binaries of a perf.data")]
pub struct PerfFlags {
    /// perf's build-id cache [default: .debug in --symfs and in the home directory]
    #[arg(long, value_name = "DIR")]
    pub buildid_dir: Option<PathBuf>,
    /// Look for the binaries under this directory, and not under /
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
    /// The kernel that ran. KASLR is allowed for
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// Its symbols, from /proc/kallsyms or System.map. KASLR is allowed for
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
}

/// Whether `path` is a directory that `perf record --kcore` made.
pub fn is_directory(path: &Path) -> bool {
    files::is_plain(&path.join("data"))
}

/// Reads such a directory.
pub fn read_directory(path: &Path, flags: &PerfFlags, files: &mut Files) -> Result<Recording> {
    let data = path.join("data");
    read(&data, &files.read(&data)?, flags, files)
}

/// Reads the `bytes` of the perf.data at `path`, and the binaries that it names.
pub fn read(path: &Path, bytes: &Bytes, flags: &PerfFlags, files: &mut Files) -> Result<Recording> {
    let file = PerfFile::parse(bytes).map_err(|cause| Error::file(path, cause))?;
    let mut recording = Recording { wall_clock: file.unit.wall_clock, ..Recording::default() };
    let tasks = Tasks::of(&file);
    recording.streams = queues::streams(&file, &tasks).map_err(|cause| Error::file(path, cause))?;
    recording.threads = tasks.names.into_iter().collect();
    facts::note_doubts(&file, &mut recording);

    let mut binaries = Binaries::new(flags, &file.features)?;
    if file.unit.traces_kernel {
        let kcore_dir = path.ends_with("data").then(|| path.with_file_name("kcore_dir"));
        kernel::add(&file, kcore_dir, &mut binaries, files, &mut recording)?;
    }
    if file.unit.traces_user {
        let added = processes::add(&file, &mut binaries, &mut recording);
        added.map_err(|cause| Error::file(path, cause))?;
    }
    filters::apply(&file.unit.filter, &mut recording);
    facts::describe(&file, &mut recording);
    recording.notes.iter_mut().for_each(|note| *note = printable(note));
    Ok(recording)
}
