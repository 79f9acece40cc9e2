//! What narrows a trace: the process's control group, and address ranges.

use std::ffi::CString;
use std::fs::File;
use std::path::Path;

use procfs_core::process::{MMapPath, MemoryMap};
use procfs_core::{FromRead, ProcessCGroups};
use ptrail::cpu::{AddressFilters, AddressRange, RangeUse};

use super::PerfError;

/// The folder of the control group by which perf knows a process, if there is one.
pub(super) fn cgroup(sysfs: &Path, process: u32) -> Option<File> {
    let groups = ProcessCGroups::from_file(format!("/proc/{process}/cgroup")).ok()?.0;
    let root = sysfs.join("fs/cgroup");
    // Perf follows the unified hierarchy unless its controller has one of its own.
    let own = groups.iter().find(|group| group.controllers.iter().any(|it| it == "perf_event"));
    let group = own.or_else(|| groups.iter().find(|group| group.hierarchy == 0))?;
    let is_hybrid = own.is_none() && !root.join("cgroup.controllers").exists();
    let hierarchy = if is_hybrid { "unified".into() } else { group.controllers.join(",") };
    File::open(root.join(hierarchy).join(group.pathname.trim_start_matches('/'))).ok()
}

/// The kernel's form of `filters`. It takes user addresses only as offsets in a file, so each range
/// must lie in one file that `maps` has.
pub fn filter_text(filters: &AddressFilters, maps: &[MemoryMap]) -> Result<CString, PerfError> {
    let describe = |&AddressRange { purpose, first, last }: &AddressRange| {
        let refuse = |why| PerfError::Unsupported(format!("the range {first:#x}-{last:#x} {why}"));
        let map = maps.iter().find(|map| map.address.0 <= first && last < map.address.1);
        let Some(map @ MemoryMap { pathname: MMapPath::Path(path), .. }) = map else {
            return Err(refuse("must lie in one mapping of a file that is loaded at the start"));
        };
        let path = path.to_str().filter(|path| !path.contains([' ', ',', '\n', '\u{fffd}']));
        let path = path.ok_or_else(|| refuse("is in a file whose path the kernel cannot take"))?;
        let action = if purpose == RangeUse::Stop { "stop" } else { "filter" };
        let (offset, size) = (first - map.address.0 + map.offset, last - first + 1);
        Ok(format!("{action} {offset:#x}/{size:#x}@{path}"))
    };
    let used = filters.0.iter().filter(|range| range.purpose != RangeUse::Unused);
    let text = used.map(describe).collect::<Result<Vec<_>, _>>()?.join(",");
    Ok(CString::new(text).expect("a path has no NUL"))
}
