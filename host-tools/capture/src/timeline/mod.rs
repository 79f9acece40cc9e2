//! Code that depends on the address space and on the time.

mod moment;

use std::ops::{Deref, Range};

use bytes::Bytes;
pub use moment::Moment;
use ptrail::capture::{Code, Patch, Scope};

use crate::index::{Index, last_of};

/// A [`Code`] record that may own its bytes.
#[derive(Clone, Debug)]
struct Version<'a> {
    place: Code<'static>,
    bytes: Held<'a>,
    /// Whether its process may ever have other code at any of its addresses.
    is_contested: bool,
}

#[derive(Clone, Debug)]
enum Held<'a> {
    Borrowed(&'a [u8]),
    Shared(Bytes),
}

impl Deref for Held<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl<'a> Version<'a> {
    fn new(Code { scope, from, until, address, .. }: Code<'_>, bytes: Held<'a>) -> Self {
        Self { place: Code { scope, from, until, address, bytes: &[] }, bytes, is_contested: true }
    }

    fn last(&self) -> u64 {
        last_of(self.place.address, self.bytes.len() as u64)
    }
}

/// For each of `versions`, whether it is contested.
fn contested(versions: &[Version<'_>]) -> Vec<bool> {
    let hull = |of_all: bool| {
        let those = versions.iter().filter(|it| it.place.scope.pid.is_none() == of_all);
        those.fold((u64::MAX, 0), |hull, it| (hull.0.min(it.place.address), hull.1.max(it.last())))
    };
    let (of_all, of_some) = (hull(true), hull(false));
    let meets_others = |it: &Version<'_>| {
        let (first, last) = if it.place.scope.pid.is_none() { of_some } else { of_all };
        first <= it.last() && it.place.address <= last
    };
    let mut contested: Vec<_> = versions.iter().map(meets_others).collect();
    let mut order: Vec<_> = versions.iter().zip(0..).collect();
    order.sort_by_key(|(it, _)| (it.place.scope.pid, it.place.address));
    for process in order.chunk_by(|a, b| a.0.place.scope.pid == b.0.place.scope.pid) {
        let mut furthest = process[0];
        for &(version, number) in &process[1..] {
            if version.place.address <= furthest.0.last() {
                (contested[number], contested[furthest.1]) = (true, true);
            }
            furthest = std::cmp::max_by_key(furthest, (version, number), |(it, _)| it.last());
        }
    }
    contested
}

/// Of the records that hold at an address, the one with the highest rank counts.
pub(crate) fn rank(code: &Code<'_>) -> (u64, [bool; 4]) {
    let Scope { pid, cr3, non_root, vmcs } = code.scope;
    (code.from, [pid.is_some(), cr3.is_some(), vmcs.is_some(), non_root.is_some()])
}

/// A [`Patch`] record that owns its bytes.
#[derive(Clone, Debug)]
struct Edit {
    place: Patch<'static>,
    old: Vec<u8>,
    new: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
struct Change {
    time: u64,
    first: u64,
    last: u64,
}

/// All the code of a capture. [`at_end`](Self::at_end) gives a decoder's view of it.
#[derive(Clone, Debug, Default)]
pub struct Timeline<'a> {
    /// Each of these four is in order of time.
    versions: Vec<Version<'a>>,
    edits: Vec<Edit>,
    /// When any code comes, goes or changes.
    times: Vec<u64>,
    /// Those of them at which cached code goes stale.
    changes: Vec<Change>,
    version_index: Index,
    edit_index: Index,
    depends_on_cr3: bool,
}

impl<'a> Timeline<'a> {
    /// The history that these records tell.
    pub fn new(code: &[Code<'a>], patches: &[Patch<'_>]) -> Self {
        let versions = code.iter().map(|code| Version::new(*code, Held::Borrowed(code.bytes)));
        Self::build(versions.collect(), patches)
    }

    /// The same for mapped files, each given as a record and its bytes, which are not copied.
    ///
    /// A file that takes the place of nothing comes with no pass over a decoder's cache.
    pub fn of_files<'c>(
        files: impl Iterator<Item = (Code<'c>, Bytes)>,
        patches: &[Patch<'_>],
    ) -> Self {
        let mut versions: Vec<_> =
            files.map(|(at, bytes)| Version::new(at, Held::Shared(bytes))).collect();
        let contested = contested(&versions);
        versions.iter_mut().zip(contested).for_each(|(it, is)| it.is_contested = is);
        Self::build(versions, patches)
    }

    /// The same, but what was cached of each range of addresses goes stale at its time. That is for
    /// a file whose place was taken by code that is not known.
    #[must_use]
    pub fn expiring(mut self, ranges: &[(u64, Range<u64>)]) -> Self {
        for (time, range) in ranges.iter().filter(|(time, _)| *time > 0) {
            let (time, first, last) = (*time, range.start, range.end.saturating_sub(1));
            self.changes.push(Change { time, first, last });
            self.times.push(time);
        }
        self.changes.sort_by_key(|change| change.time);
        self.times.sort();
        self
    }

    fn build(mut versions: Vec<Version<'a>>, patches: &[Patch<'_>]) -> Self {
        let mut edits: Vec<_> = (patches.iter())
            .map(|&Patch { scope, time, address, old, new }| Edit {
                place: Patch { scope, time, address, old: &[], new: &[] },
                old: old.into(),
                new: new.into(),
            })
            .collect();
        edits.sort_by_key(|edit| edit.place.time);
        let size_of = |edit: &Edit| edit.old.len().max(edit.new.len()) as u64;

        let (mut times, mut changes) = (Vec::new(), Vec::new());
        for version in &versions {
            let (Code { from, until, address: first, .. }, last) = (version.place, version.last());
            for time in [Some(from), until].into_iter().flatten() {
                times.push(time);
                let is_stale = version.is_contested || Some(time) == until;
                changes.extend(is_stale.then_some(Change { time, first, last }));
            }
        }
        for edit in &edits {
            let Patch { time, address: first, .. } = edit.place;
            times.push(time);
            changes.push(Change { time, first, last: last_of(first, size_of(edit)) });
        }
        times.retain(|time| *time > 0);
        times.sort_unstable();
        changes.retain(|change| change.time > 0);
        changes.sort_by_key(|change| change.time);
        versions.sort_by_key(|version| rank(&version.place));

        let scopes =
            versions.iter().map(|v| v.place.scope).chain(edits.iter().map(|e| e.place.scope));
        Self {
            version_index: Index::new(
                versions.iter().map(|v| (v.place.scope.pid, v.place.address, v.bytes.len() as u64)),
            ),
            edit_index: Index::new(
                edits.iter().map(|e| (e.place.scope.pid, e.place.address, size_of(e))),
            ),
            depends_on_cr3: { scopes }.any(|scope| scope.cr3.is_some()),
            versions,
            edits,
            times,
            changes,
        }
    }

    /// The same, with a copy of the code.
    pub fn into_owned(self) -> Timeline<'static> {
        let own = |Version { place, bytes, is_contested }: Version<'_>| Version {
            place,
            is_contested,
            bytes: Held::Shared(Bytes::copy_from_slice(&bytes)),
        };
        Timeline { versions: self.versions.into_iter().map(own).collect(), ..self }
    }

    /// Whether there is no code.
    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    /// The code records, oldest first.
    pub fn code(&self) -> impl Iterator<Item = Code<'_>> {
        (0..self.versions.len()).map(|number| self.version(number))
    }

    /// The patches, oldest first.
    pub fn patches(&self) -> impl Iterator<Item = Patch<'_>> {
        (0..self.edits.len()).map(|number| self.edit(number))
    }

    fn version(&self, number: usize) -> Code<'_> {
        let version = &self.versions[number];
        Code { bytes: &version.bytes, ..version.place }
    }

    fn edit(&self, number: usize) -> Patch<'_> {
        let edit = &self.edits[number];
        Patch { old: &edit.old, new: &edit.new, ..edit.place }
    }

    /// The numbered code records that `pid` may have on the page of `address`, oldest first.
    pub(crate) fn code_near(
        &self,
        pid: Option<u32>,
        address: u64,
    ) -> impl Iterator<Item = (usize, Code<'_>)> {
        self.version_index
            .near(pid, address)
            .into_iter()
            .map(|number| (number, self.version(number)))
    }

    /// The same for patches.
    pub(crate) fn patches_near(
        &self,
        pid: Option<u32>,
        address: u64,
    ) -> impl DoubleEndedIterator<Item = (usize, Patch<'_>)> {
        self.edit_index.near(pid, address).into_iter().map(|number| (number, self.edit(number)))
    }
}

/// Where `bytes`, which are at `address`, meet the window of `size` bytes at `window`: the places
/// in the window, and the bytes for them.
pub(crate) fn overlap(
    window: u64,
    size: usize,
    address: u64,
    bytes: &[u8],
) -> (Range<usize>, &[u8]) {
    let start = address.saturating_sub(window).min(size as u64) as usize;
    let bytes = &bytes[window.saturating_sub(address).min(bytes.len() as u64) as usize..];
    let count = bytes.len().min(size - start);
    (start..start + count, &bytes[..count])
}
