//! The modules of a bundle: the files that ran where they are at hand, and stand-ins for the rest.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment};
use ptrail::capture::Symbol;

use super::Bundle;
use super::executed::Executed;
use crate::command::export::stand_in;
use crate::input::Files;
use crate::input::lldb::description::{Big, Module, Uuid};
use crate::recording::{Binary, Recording};

pub(super) struct Modules<'a> {
    recording: &'a Recording,
    /// By process.
    symbols: BTreeMap<Option<u32>, Vec<Symbol<'a>>>,
    files: Files,
    /// Where in the bundle each original is.
    copies: BTreeMap<&'a Path, PathBuf>,
}

impl<'a> Modules<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let mut symbols: BTreeMap<_, Vec<_>> = BTreeMap::new();
        recording
            .symbols
            .records()
            .for_each(|it| symbols.entry(it.scope.pid).or_default().push(it));
        Self { recording, symbols, files: Files::default(), copies: BTreeMap::new() }
    }

    /// The modules of the process `pid`, which ran `code`.
    pub fn of_process(&mut self, bundle: &mut Bundle, pid: u32, code: &Executed) -> Vec<Module> {
        let is_own = |owner: Option<u32>| owner.is_none_or(|owner| owner == pid);
        let (mut modules, mut taken) = (Vec::new(), Vec::new());
        for binary in self.recording.binaries.iter().rev() {
            if is_own(binary.module.as_ref().and_then(|module| module.scope.pid)) {
                modules.extend(self.original(bundle, binary, code, &mut taken));
            }
        }
        let named = self.recording.image.modules.iter().filter(|it| is_own(it.scope.pid));
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in code.runs(|address| !taken.iter().any(|it| it.contains(&address))) {
            let module = named.clone().rfind(|it| run.0.wrapping_sub(it.address) < it.size);
            groups.entry(module.map_or("code", |it| &it.path)).or_default().push(run);
        }
        for (path, runs) in groups {
            for runs in runs.chunks(stand_in::MOST_RUNS) {
                let file = Some(self.stand_in(bundle, Some(pid), path, runs));
                let (system_path, load_address) = (path.into(), Big(runs[0].0));
                modules.push(Module { system_path, file, load_address, uuid: None });
            }
        }
        modules
    }

    /// Adds a file with `runs` in place of the one at `path`.
    pub fn stand_in(
        &self,
        bundle: &mut Bundle,
        pid: Option<u32>,
        path: &str,
        runs: &[(u64, Vec<u8>)],
    ) -> PathBuf {
        let owners = std::iter::once(None).chain(pid.map(Some));
        let symbols: Vec<_> =
            owners.filter_map(|it| self.symbols.get(&it)).flatten().copied().collect();
        bundle.add_module(path.as_ref(), stand_in::elf(runs, &symbols, &Default::default()).into())
    }

    /// The module of `binary`, if all that ran within its extent is its code, and none of that
    /// extent is `taken`.
    fn original(
        &mut self,
        bundle: &mut Bundle,
        binary: &'a Binary,
        code: &Executed,
        taken: &mut Vec<RangeInclusive<u64>>,
    ) -> Option<Module> {
        let path = Some(&*binary.path).filter(|path| Binary::is_plain_file(path))?;
        let bytes = self.files.read(path).ok()?;
        let file = object::File::parse(&bytes[..]).ok()?;
        let first = file.segments().next()?.address().wrapping_add(binary.shift);
        let ends = file.segments().map(|it| it.address().wrapping_add(it.size()));
        let last =
            ends.max()?.wrapping_add(binary.shift).checked_sub(1).filter(|it| *it >= first)?;
        let executable = file.segments().filter(|segment| segment.permissions().executable());
        let segments: Vec<_> =
            executable.filter_map(|it| Some((it.address(), it.data().ok()?))).collect();
        let agrees = |(address, byte): (u64, u8)| {
            let linked = address.wrapping_sub(binary.shift);
            segments
                .iter()
                .any(|(at, data)| data.get(linked.wrapping_sub(*at) as usize) == Some(&byte))
        };
        let mut ran = code.ran(first..=last).peekable();
        let is_free = taken.iter().all(|it| *it.end() < first || last < *it.start());
        if !(is_free && ran.peek().is_some() && ran.all(agrees)) {
            return None;
        }
        taken.push(first..=last);
        let copy =
            self.copies.entry(path).or_insert_with(|| bundle.add_module(path, bytes.clone()));
        Some(Module {
            system_path: binary
                .module
                .as_ref()
                .map_or(path.to_string_lossy().into(), |it| it.path.clone()),
            file: Some(copy.clone()),
            load_address: Big(first),
            uuid: file.build_id().ok().flatten().map(|id| Uuid(id.into())),
        })
    }
}
