//! Files and flags to a [`Recording`].
//!
//! Each format has a module whose `read` makes a recording, and [`read`] picks the module by the
//! content. The flags are then applied in the same way to every format.

mod code;
pub mod elf;
mod files;
mod raw;
mod selection;
mod setup;
pub mod values;

use std::path::{Path, PathBuf};

pub use code::CodeFlags;
pub use files::Files;
pub use selection::SelectionFlags;
pub use setup::{SetupFlags, address_filters};

use crate::recording::Recording;
use crate::{Error, Result};

/// The arguments that every command which reads a trace takes.
#[derive(Clone, Debug, clap::Args)]
pub struct Input {
    /// The trace, or - for standard input
    #[arg(value_name = "TRACE")]
    pub path: PathBuf,
    /// Code to add to that of the input.
    #[command(flatten)]
    pub code: CodeFlags,
    /// The streams to keep.
    #[command(flatten)]
    pub selection: SelectionFlags,
    /// What overrides the input's account of how it was traced.
    #[command(flatten)]
    pub setup: SetupFlags,
}

impl Input {
    /// Reads the input and applies the flags.
    pub fn open(&self) -> Result<Recording> {
        let mut files = Files::default();
        let mut recording = read(&self.path, &mut files)?;
        self.selection.apply(&mut recording.streams)?;
        recording.streams.iter_mut().try_for_each(|stream| self.setup.apply(stream))?;
        self.code.apply(&mut recording, &mut files)?;
        Ok(recording)
    }
}

/// Reads the recording at `path`, in whichever format it is.
pub fn read(path: &Path, files: &mut Files) -> Result<Recording> {
    let bytes = files.read(path)?;
    if bytes.starts_with(&object::elf::ELFMAG) {
        return Err(Error::file(path, "this is an ELF file and no trace; give code with --elf"));
    }
    // Raw trace has no signature, so it comes last.
    Ok(raw::read(bytes))
}
