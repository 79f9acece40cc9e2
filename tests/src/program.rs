//! Real programs to record, built from the sources in `tests/programs`.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// A built program, which is deleted when this is dropped.
pub struct Program {
    /// Where it is.
    pub path: PathBuf,
    _folder: TempDir,
}

impl Program {
    /// Builds `source` with the C compiler and these flags.
    pub fn build(source: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join(source).with_extension("");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(source);
        let status = Command::new("cc").arg(source).arg("-o").arg(&path).args(flags).status();
        assert!(status.unwrap().success());
        Self { path, _folder: folder }
    }

    /// Links statically where that can be done: the dynamic loader takes seconds to step through.
    pub fn with_libc(source: &str) -> Self {
        Self::with_libc_and(source, &[])
    }

    /// The same, with more flags.
    pub fn with_libc_and(source: &str, flags: &[&str]) -> Self {
        let archive = Command::new("cc").arg("-print-file-name=libc.a").output().unwrap().stdout;
        let linking = if archive.starts_with(b"/") { "-static" } else { "-no-pie" };
        Self::build(source, &[&["-pthread", linking], flags].concat())
    }
}
