//! The perf back end, as far as it can be tested with no tracing hardware.

mod attributes;
mod live;
mod rings;

use std::fs;
use std::path::Path;

use tempfile::TempDir;

/// A sysfs tree with these files for `pmu`.
fn sysfs(pmu: &str, files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    let write = |path: &Path, text: &str| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    let folder = root.path().join("bus/event_source/devices").join(pmu);
    files.iter().for_each(|(name, text)| write(&folder.join(name), text));
    for shared in ["devices", "fs"] {
        std::os::unix::fs::symlink(Path::new("/sys").join(shared), root.path().join(shared))
            .unwrap();
    }
    root
}
