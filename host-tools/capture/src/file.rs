//! Output files that appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Has `write` fill a file that only its owner can read, and gives it the name `path` once that has
/// succeeded. A link is followed. A device or a pipe is written to, and never replaced.
pub fn write_whole<T>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|result| out.flush().map(|()| result))
    };
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return fill(&File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    let result = fill(file.as_file())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(result)
}
