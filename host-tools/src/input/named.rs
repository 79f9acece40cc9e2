//! The binaries that a recording names, where this machine has the same build.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::modules::ModuleFile;
use crate::files;
use crate::recording::{Module, Recording};

/// Adds the symbols and source lines of each such binary that no flag has given. Their code is not
/// used: the recording alone says what ran.
pub fn add_named_binaries(recording: &mut Recording) {
    // For each start of a given binary's code, the furthest end of those up to it.
    let spans: BTreeSet<_> =
        recording.binaries.iter().map(|it| (it.code.start, it.code.end)).collect();
    let mut given = BTreeMap::new();
    let mut furthest = 0;
    for (start, end) in spans {
        furthest = end.max(furthest);
        given.insert(start, furthest);
    }
    let is_given = |at: u64| given.range(..=at).next_back().is_some_and(|(_, end)| at < *end);

    let mut builds: BTreeMap<_, Vec<&Module>> = BTreeMap::new();
    let modules = std::mem::take(&mut recording.image.modules);
    for module in modules.iter().filter(|module| !module.build_id.is_empty()) {
        builds.entry((Path::new(&module.path), &module.build_id)).or_default().push(module);
    }
    builds.retain(|_, modules| !modules.iter().all(|module| is_given(module.address)));

    // The binaries that were given come last, so that they overlay these.
    let overlays = std::mem::take(&mut recording.binaries);
    let mut opened = HashMap::new();
    for ((path, id), modules) in builds {
        let open = || ModuleFile::new(path, files::map_plain(path)?).ok();
        let file = opened.entry(files::identity(path)).or_insert_with(open);
        if let Some(file) = file.as_ref().filter(|file| file.build_id() == *id) {
            modules.into_iter().for_each(|module| file.lend_names(recording, module));
        }
    }
    recording.binaries.extend(overlays);
    recording.image.modules = modules;
}
