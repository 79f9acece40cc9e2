//! The modules of a process: the files that ran where they are at hand, and stand-ins for the rest.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use object::{Object, ObjectSegment};
use ptrail::capture::Symbol;

use super::Executed;
use super::stand_in::{self, Form};
use crate::files::{self, Files};
use crate::recording::{Binary, Bytes, Recording};

/// An ELF file with code of a process.
pub struct ModuleFile<'a> {
    /// What the input calls it.
    pub path: String,
    /// Where its first segment was.
    pub address: u64,
    pub bytes: Bytes,
    /// The binary that it is, unless it is a stand-in.
    pub original: Option<&'a Binary>,
}

pub struct Modules<'a> {
    recording: &'a Recording,
    /// By process.
    symbols: BTreeMap<Option<u32>, Vec<Symbol<'a>>>,
    files: Files,
    form: Form<'a>,
}

impl<'a> Modules<'a> {
    /// The modules of `recording`, whose stand-ins get this `form`.
    pub fn new(recording: &'a Recording, form: Form<'a>) -> Self {
        let mut symbols: BTreeMap<_, Vec<_>> = BTreeMap::new();
        recording
            .symbols
            .records()
            .for_each(|it| symbols.entry(it.scope.pid).or_default().push(it));
        Self { recording, symbols, files: Files::default(), form }
    }

    /// The modules of the process `pid`, which ran `code`.
    pub fn of_process(&mut self, pid: u32, code: &Executed) -> Vec<ModuleFile<'a>> {
        let is_own = |owner: Option<u32>| owner.is_none_or(|owner| owner == pid);
        let (mut modules, mut taken) = (Vec::new(), Vec::new());
        for binary in self.recording.binaries.iter().rev() {
            if is_own(binary.module.as_ref().and_then(|module| module.scope.pid)) {
                modules.extend(self.original(binary, code, &mut taken));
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
                let (address, bytes) = (runs[0].0, self.stand_in(Some(pid), runs));
                modules.push(ModuleFile { path: path.into(), address, bytes, original: None });
            }
        }
        modules
    }

    /// A file with `runs`, and with the symbols of the process `pid`.
    pub fn stand_in(&self, pid: Option<u32>, runs: &[(u64, Vec<u8>)]) -> Bytes {
        let owners = std::iter::once(None).chain(pid.map(Some));
        let symbols: Vec<_> =
            owners.filter_map(|it| self.symbols.get(&it)).flatten().copied().collect();
        stand_in::elf(runs, &symbols, &self.form).into()
    }

    /// The module of `binary`, if all that ran within its extent is its code, and none of that
    /// extent is `taken`.
    fn original(
        &mut self,
        binary: &'a Binary,
        code: &Executed,
        taken: &mut Vec<RangeInclusive<u64>>,
    ) -> Option<ModuleFile<'a>> {
        let path = Some(&*binary.path).filter(|path| files::is_plain(path))?;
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
        let named = binary.module.as_ref().map(|module| module.path.clone());
        let path = named.unwrap_or_else(|| path.to_string_lossy().into());
        Some(ModuleFile { path, address: first, bytes, original: Some(binary) })
    }
}
