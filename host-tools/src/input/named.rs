//! The binaries that a recording names, where this machine has the same build.

use std::collections::BTreeSet;
use std::path::Path;

use super::{elf, files};
use crate::recording::{Module, Recording};

/// Adds the symbols and source lines of each such binary that no flag has given. Their code is not
/// used: the recording alone says what ran.
pub fn add_named_binaries(recording: &mut Recording) {
    let Recording { image, symbols, binaries, .. } = recording;
    let is_given = |address: &u64| binaries.iter().any(|given| given.code.contains(address));
    let wanted = image.modules.iter().filter(|m| !m.build_id.is_empty() && !is_given(&m.address));
    let paths: BTreeSet<_> = wanted.map(|module| Path::new(&module.path)).collect();
    let mut found = Vec::new();
    for path in paths {
        let Some(bytes) = files::map_plain(path) else { continue };
        let Some(id) = elf::build_id(&bytes) else { continue };
        let same_build =
            |module: &&Module| Path::new(&module.path) == path && module.build_id == id;
        let modules: Vec<_> = image.modules.iter().filter(same_build).cloned().collect();
        if modules.is_empty() {
            continue;
        }
        for elf in elf::read_as_loaded(&bytes, path, &modules).into_iter().flatten() {
            if elf.module.is_some() {
                binaries.insert(0, elf.binary(path));
                found.extend(elf.symbols);
            }
        }
    }
    symbols.underlay(found);
}
