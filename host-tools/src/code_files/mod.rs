//! The code that ran, as the ELF files in which a debugger expects it.

mod executed;
mod modules;
pub mod stand_in;

use std::path::Path;

pub use executed::Executed;
pub use modules::{ModuleFile, Modules};

/// The name of the file at `path`, which comes from the input, made safe to create.
pub fn safe_name(path: &Path) -> String {
    let name = path.file_name().map_or("code".into(), |name| name.to_string_lossy());
    let safe = |c: char| if c.is_alphanumeric() || "+-. []".contains(c) { c } else { '_' };
    name.chars().take(60).map(safe).collect()
}
