//! A recording's code as the files that other tools expect, and where those were mapped.
//!
//! A file that is at hand is used as it is. Any other is made from the code that ran. Where code
//! differs from its file, or changes, a page of its own is mapped over it.

mod executed;

use std::collections::{BTreeMap, BTreeSet};

use executed::{Area, Executed, Owner, PAGE};
pub use executed::{Change, Function, NO_PROCESS};
use ptrail::capture::Scope;
use ptrail::x86::MAX_LENGTH;

use crate::code_files::stand_in::{self, Form, HEADERS, MOST_RUNS};
use crate::decode::{Decoding, Order};
use crate::recording::{Bytes, Module, Recording, Viewpoint, is_kernel};
use crate::{Error, Result};

/// The name under which Linux maps its code into every process.
pub const VDSO: &str = "[vdso]";

/// A file's content.
#[derive(Clone, Debug)]
pub struct File {
    /// [`VDSO`], or else an absolute path that never leads upwards and is no other file's.
    pub path: String,
    pub build_id: Vec<u8>,
    pub content: Bytes,
}

/// The kernel's code.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// A core file of the code as it was first seen.
    pub core: Vec<u8>,
    /// Its first address, and its last.
    pub addresses: (u64, u64),
    pub functions: Vec<Function>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default)]
pub struct Binaries {
    pub files: Vec<File>,
    /// In order of time, each with a file offset unless it is the kernel's. Those that never ran
    /// have no file.
    pub modules: Vec<Module>,
    pub kernel: Option<Kernel>,
    /// Whether a guest ran.
    pub has_guest: bool,
}

impl Binaries {
    /// Decodes `recording` to find its code.
    pub fn of(recording: &Recording) -> Result<Self> {
        let sections = recording.image.sections();
        let mut executed = Executed::new(Viewpoint::new(recording, &sections));
        Decoding::new(recording).follow(Order::ByTime, &mut executed);
        if let Some(address) = executed.ambiguous {
            return Err(Error::Usage(format!(
                "the format has no way to tell apart the address spaces of this trace, which have \
                 different code at {address:#x}"
            )));
        }
        let mut binaries = Self { has_guest: executed.has_guest, ..Self::default() };
        binaries.assemble(&executed)?;
        binaries.modules.sort_by_key(|module| module.from);
        Ok(binaries)
    }

    fn assemble(&mut self, executed: &Executed<'_>) -> Result {
        // The path of each file that ran, and how far its code was moved to clear the headers.
        let mut moved = BTreeMap::new();
        for (owner, area) in &executed.areas {
            match owner {
                Owner::Kernel => self.kernel = Some(kernel(area, &executed.changes)?),
                Owner::File { path, build_id } => {
                    let (content, shift) = whole_file(area, build_id);
                    moved.insert((path, build_id), (self.add(path, build_id, content), shift));
                }
                Owner::Process(pid) => {
                    for (address, size) in area.runs() {
                        let pages = area.pages.range(address..=address + (size - 1));
                        let from = pages.map(|(_, page)| page.since).min().unwrap_or(0);
                        let place = Module {
                            scope: Scope::process(*pid),
                            from,
                            address,
                            size,
                            ..Module::default()
                        };
                        self.add_part(place, area, address, area.bytes(address, size));
                    }
                }
            }
        }
        for placement in &executed.viewpoint.placements {
            let mut module = placement.module.clone();
            let Module { path, build_id, .. } = &placement.module;
            if let Some((path, shift)) = moved.get(&(path, build_id)) {
                module.path.clone_from(path);
                module.file_offset = module.file_offset.map(|offset| offset.wrapping_add(*shift));
            }
            if self.kernel.is_none() || !is_kernel(module.address) {
                self.modules.push(module);
            }
        }
        self.add_changed_pages(executed);
        Ok(())
    }

    fn add_changed_pages(&mut self, executed: &Executed<'_>) {
        let mut changes: Vec<_> = executed.changes.iter().collect();
        changes.sort_by_key(|change| (change.view, change.time));
        for of_view in changes.chunk_by(|a, b| a.view == b.view) {
            let view = of_view[0].view;
            let Some(pid) = view.pid else { continue };
            let mut changed = BTreeMap::new();
            for at_once in of_view.chunk_by(|a, b| a.time == b.time) {
                let bytes =
                    at_once.iter().flat_map(|it| (it.address..).zip(it.new.iter().copied()));
                changed.extend(bytes.clone());
                for page in bytes.map(|(at, _)| at - at % PAGE).collect::<BTreeSet<_>>() {
                    let (owner, position) = executed.locate(view, page);
                    let area = &executed.areas[&owner];
                    // perf reads an instruction to its end from the file in which it begins.
                    let mut code = area.bytes(position, PAGE + MAX_LENGTH as u64);
                    for (at, byte) in changed.range(page..page + code.len() as u64) {
                        code[(at - page) as usize] = *byte;
                    }
                    let (scope, from) = (Scope::process(pid), at_once[0].time);
                    let place =
                        Module { scope, from, address: page, size: PAGE, ..Module::default() };
                    self.add_part(place, area, position, code);
                }
            }
        }
    }

    /// Makes a file of the `code` at `position` in `area`, and maps it at `place`.
    fn add_part(&mut self, place: Module, area: &Area, position: u64, code: Vec<u8>) {
        let pid = place.scope.pid.unwrap_or(NO_PROCESS);
        let name = format!("/code/{pid}-{:x}-{}", place.address, place.from);
        let path = self.add(&name, &[], area.stand_in(position, (PAGE, code), &[]));
        self.modules.push(Module { path, file_offset: Some(PAGE), ..place });
    }

    /// Adds a file, under its own `path` if it can have that, and gives the path that it got.
    fn add(&mut self, path: &str, build_id: &[u8], content: Bytes) -> String {
        let is_name = |part: &str| !matches!(part, "" | "." | ".." | ".debug") && part.len() < 256;
        let is_clean = path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name))
            && (path.len() < 2048 && !path.contains(['\0', '\\']) && !path.starts_with("/moved/"));
        let clashes = |other: &str| {
            let holds =
                |a: &str, b: &str| b.strip_prefix(a).is_some_and(|rest| rest.starts_with('/'));
            other == path || holds(other, path) || holds(path, other)
        };
        let can_stay = (is_clean && path != "/moved" || path == VDSO && build_id.len() > 1)
            && !self.files.iter().any(|file| clashes(&file.path));
        let path = if can_stay { path.into() } else { format!("/moved/{}", self.files.len()) };
        self.files.push(File { path: path.clone(), build_id: build_id.into(), content });
        path
    }
}

/// The content of a file, and how much further into it the code lies than it did.
fn whole_file(area: &Area, build_id: &[u8]) -> (Bytes, u64) {
    if let Some(original) = &area.original {
        return (original.clone(), 0);
    }
    let shift = if area.has_code_before(HEADERS) { PAGE } else { 0 };
    let start = area.mapped_from.unwrap_or(0).max(HEADERS.saturating_sub(shift));
    let end = area.pages.last_key_value().map_or(PAGE, |(page, _)| page + PAGE);
    (area.stand_in(start, (start + shift, area.bytes(start, end - start)), build_id), shift)
}

fn kernel(area: &Area, changes: &[Change]) -> Result<Kernel> {
    let runs = area.runs();
    if runs.len() > MOST_RUNS {
        return Err(Error::Usage("the code that ran is in too many pieces for one file".into()));
    }
    let parts: Vec<_> =
        runs.iter().map(|&(start, size)| (start, area.bytes(start, size))).collect();
    let first = runs.first().map_or(0, |(start, _)| *start);
    Ok(Kernel {
        core: stand_in::elf(&parts, &[], &Form::default()),
        addresses: (first, runs.last().map_or(0, |(start, size)| start + (size - 1))),
        functions: area.functions.values().cloned().collect(),
        changes: changes.iter().filter(|change| change.view.pid.is_none()).cloned().collect(),
    })
}
