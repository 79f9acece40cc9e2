//! Code that depends on the address space and on the time.

use std::ops::{Deref, Range};

use bytes::Bytes;
use ptrail::capture::{CELL, Code, Patch, Scope};
use ptrail::cpu::AddressSpace;
use ptrail::image::{self, Travel};
use ptrail::view::Switch;

use crate::index::{Index, last_of};

/// A [`Code`] record that may own its bytes.
#[derive(Clone, Debug)]
struct Version<'a> {
    place: Code<'static>,
    bytes: Held<'a>,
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
        Self { place: Code { scope, from, until, address, bytes: &[] }, bytes }
    }

    fn last(&self) -> u64 {
        last_of(self.place.address, self.bytes.len() as u64)
    }
}

/// For each of `versions`, whether its process may ever have other code at any of its addresses.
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
        Self::build(versions.collect(), &vec![true; code.len()], patches)
    }

    /// The same for mapped files, each given as a record and its bytes, which are not copied.
    ///
    /// A file that takes the place of nothing comes with no pass over a decoder's cache.
    pub fn of_files<'c>(
        files: impl Iterator<Item = (Code<'c>, Bytes)>,
        patches: &[Patch<'_>],
    ) -> Self {
        let versions: Vec<_> =
            files.map(|(at, bytes)| Version::new(at, Held::Shared(bytes))).collect();
        let contested = contested(&versions);
        Self::build(versions, &contested, patches)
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

    fn build(mut versions: Vec<Version<'a>>, contested: &[bool], patches: &[Patch<'_>]) -> Self {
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
        for (version, &is_contested) in versions.iter().zip(contested) {
            let (Code { from, until, address: first, .. }, last) = (version.place, version.last());
            for time in [Some(from), until].into_iter().flatten() {
                times.push(time);
                let is_stale = is_contested || Some(time) == until;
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
        let own = |Version { place, bytes }: Version<'_>| Version {
            place,
            bytes: Held::Shared(Bytes::copy_from_slice(&bytes)),
        };
        Timeline { versions: self.versions.into_iter().map(own).collect(), ..self }
    }

    /// Whether there is no code.
    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    /// The code of the process `pid` after the last change. A decoder moves it to the trace's time.
    pub fn at_end(&self, pid: Option<u32>) -> Moment<'_> {
        let epoch = self.changes.len();
        Moment {
            timeline: self,
            pid,
            switches: &[],
            running: None,
            kept: None,
            time: u64::MAX,
            epoch,
        }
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

/// The code of one process at one time.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    timeline: &'a Timeline<'a>,
    pid: Option<u32>,
    switches: &'a [Switch],
    running: Option<u32>,
    kept: Option<u32>,
    time: u64,
    epoch: usize,
}

impl<'a> Moment<'a> {
    /// The code of whichever process `switches` have running, and of its own where they have none.
    #[must_use]
    pub fn following(self, switches: &'a [Switch]) -> Self {
        let running = Switch::at(switches, self.time).0.map(|thread| thread.pid);
        Self { switches, running, ..self }
    }

    /// The process whose code it is.
    pub fn pid(&self) -> Option<u32> {
        self.running.or(self.pid)
    }

    /// Has this process run whatever the switches say, or with `None` follows them again.
    pub const fn keep_to(&mut self, pid: Option<u32>) {
        self.kept = pid;
    }

    /// The process that the switches have running.
    pub const fn running(&self) -> Option<u32> {
        self.running
    }

    /// The process that runs, the one that it keeps to, and whether it has yet to be moved to a time.
    pub const fn bearings(&self) -> (Option<u32>, Option<u32>, bool) {
        (self.running, self.kept, self.time == u64::MAX)
    }

    /// How many changes lie behind it. While this stays the same, so does the code.
    #[inline]
    pub const fn epoch(&self) -> usize {
        self.epoch
    }
}

impl Moment<'_> {
    /// The code from `address` on, if one record alone has ever had it and no patch is near. Nearly
    /// all code is like that.
    fn unrivalled(&self, space: &AddressSpace, address: u64) -> Option<&[u8]> {
        let (timeline, pid) = (self.timeline, self.pid());
        let (mut holders, mut holder, mut room) = (0, 0, usize::MAX);
        timeline.edit_index.visit(pid, address, |_| holders = 2);
        timeline.version_index.visit(pid, address, |number| {
            let version = &timeline.versions[number];
            match address.checked_sub(version.place.address) {
                Some(offset) if offset >= version.bytes.len() as u64 => {}
                _ if !version.place.scope.contains(pid, space) => {}
                Some(_) => (holders, holder) = (holders + 1, number),
                None => {
                    room = room.min((version.place.address - address).try_into().unwrap_or(room))
                }
            }
        });
        let Version { place, bytes } = timeline.versions.get(holder).filter(|_| holders == 1)?;
        let bytes = &bytes[(address - place.address) as usize..];
        let holds = place.from <= self.time && place.until.is_none_or(|until| self.time < until);
        holds.then(|| &bytes[..room.min(bytes.len())])
    }
}

impl image::Code for Moment<'_> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        if let Some(bytes) = self.unrivalled(space, address) {
            let size = bytes.len().min(buffer.len());
            buffer[..size].copy_from_slice(&bytes[..size]);
            return size;
        }
        let (now, size) = (self.time, buffer.len().min(CELL));
        let pid = self.pid();
        let visible = |scope: Scope| scope.contains(pid, space);
        // For each byte: since when its present mapping holds, and when the next replaces it.
        let (mut since, mut replaced) = ([None; CELL], [u64::MAX; CELL]);
        for (_, code) in self.timeline.code_near(pid, address) {
            let (places, bytes) = overlap(address, size, code.address, code.bytes);
            if places.is_empty() || !visible(code.scope) {
                continue;
            }
            if code.from > now {
                replaced[places].iter_mut().for_each(|time| *time = code.from.min(*time));
            } else if code.until.is_none_or(|until| now < until) {
                buffer[places.clone()].copy_from_slice(bytes);
                since[places].fill(Some(code.from));
            }
        }
        // A byte is what the last patch made it, or else what the next one found.
        let patches =
            || self.timeline.patches_near(pid, address).filter(|(_, patch)| visible(patch.scope));
        let ahead = patches().rev().filter(|(_, patch)| patch.time > now);
        for (_, patch) in ahead.chain(patches().filter(|(_, patch)| patch.time <= now)) {
            let bytes = if patch.time > now { patch.old } else { patch.new };
            let (places, bytes) = overlap(address, size, patch.address, bytes);
            for (place, byte) in places.zip(bytes) {
                if since[place].is_some_and(|since| (since..replaced[place]).contains(&patch.time))
                {
                    buffer[place] = *byte;
                }
            }
        }
        since.iter().take_while(|since| since.is_some()).count()
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        AddressSpace { cr3: space.cr3.filter(|_| self.timeline.depends_on_cr3), ..*space }
            .in_process(self.running)
    }

    fn travel(&mut self, time: u64) -> Travel {
        let changes = &self.timeline.changes;
        let (was, is) = (self.epoch, changes.partition_point(|change| change.time <= time));
        (self.time, self.epoch) = (time, is);
        // One range for all that was crossed, since each costs the decoder a pass over its cache.
        let crossed =
            changes[was.min(is)..was.max(is)].iter().map(|change| (change.first, change.last));
        match crossed.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
            Some((first, last)) => Travel::Changed(first..=last),
            None => {
                let (thread, first, last) = Switch::at(self.switches, time);
                self.running = self.kept.or(thread.map(|thread| thread.pid));
                let times = &self.timeline.times;
                let (past, ahead) = times.split_at(times.partition_point(|at| *at <= time));
                let start = past.last().map_or(first, |at| first.max(*at));
                let end = last.saturating_add(1);
                Travel::Arrived(start..ahead.first().map_or(end, |at| end.min(*at)))
            }
        }
    }
}
