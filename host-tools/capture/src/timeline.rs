//! Code that depends on the address space and on the time.

use std::borrow::Cow;
use std::ops::Range;

use ptrail::capture::{CELL, Code, Patch, Scope};
use ptrail::cpu::AddressSpace;
use ptrail::image::{self, Travel};

use crate::index::{Index, last_of};

/// A [`Code`] record that may own its bytes.
#[derive(Clone, Debug)]
struct Version<'a> {
    place: Code<'static>,
    bytes: Cow<'a, [u8]>,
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
    /// Each of these three is in order of time.
    versions: Vec<Version<'a>>,
    edits: Vec<Edit>,
    changes: Vec<Change>,
    version_index: Index,
    edit_index: Index,
    depends_on_cr3: bool,
}

impl<'a> Timeline<'a> {
    /// The history that these records tell.
    pub fn new(code: &[Code<'a>], patches: &[Patch<'_>]) -> Self {
        let mut versions: Vec<_> = (code.iter())
            .map(|&Code { scope, from, until, address, bytes }| Version {
                place: Code { scope, from, until, address, bytes: &[] },
                bytes: bytes.into(),
            })
            .collect();
        let mut edits: Vec<_> = (patches.iter())
            .map(|&Patch { scope, time, address, old, new }| Edit {
                place: Patch { scope, time, address, old: &[], new: &[] },
                old: old.into(),
                new: new.into(),
            })
            .collect();
        versions.sort_by_key(|version| rank(&version.place));
        edits.sort_by_key(|edit| edit.place.time);

        let change =
            |time, first, size: usize| Change { time, first, last: last_of(first, size as u64) };
        let mut changes = Vec::new();
        for code in code {
            let times = [Some(code.from), code.until].into_iter().flatten();
            changes.extend(times.map(|time| change(time, code.address, code.bytes.len())));
        }
        changes.extend(
            patches.iter().map(|p| change(p.time, p.address, p.old.len().max(p.new.len()))),
        );
        changes.retain(|change| change.time > 0);
        changes.sort_by_key(|change| change.time);

        let scopes =
            code.iter().map(|code| code.scope).chain(patches.iter().map(|patch| patch.scope));
        Self {
            version_index: Index::new(
                versions.iter().map(|v| (v.place.address, v.bytes.len() as u64)),
            ),
            edit_index: Index::new(
                edits.iter().map(|e| (e.place.address, e.old.len().max(e.new.len()) as u64)),
            ),
            depends_on_cr3: { scopes }.any(|scope| scope.cr3.is_some()),
            versions,
            edits,
            changes,
        }
    }

    /// The same, with a copy of the code.
    pub fn into_owned(self) -> Timeline<'static> {
        let own = |Version { place, bytes }: Version<'_>| Version {
            place,
            bytes: bytes.into_owned().into(),
        };
        Timeline { versions: self.versions.into_iter().map(own).collect(), ..self }
    }

    /// Whether there is no code.
    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    /// The code of the process `pid` after the last change. A decoder moves it to the trace's time.
    pub fn at_end(&self, pid: Option<u32>) -> Moment<'_> {
        Moment { timeline: self, pid, time: u64::MAX, epoch: self.changes.len() }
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

    /// The numbered code records that share a page with `address`, oldest first.
    pub(crate) fn code_near(&self, address: u64) -> impl Iterator<Item = (usize, Code<'_>)> {
        self.version_index.near(address).iter().map(|&number| (number, self.version(number)))
    }

    /// The numbered patches that share a page with `address`, oldest first.
    pub(crate) fn patches_near(
        &self,
        address: u64,
    ) -> impl DoubleEndedIterator<Item = (usize, Patch<'_>)> {
        self.edit_index.near(address).iter().map(|&number| (number, self.edit(number)))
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
    time: u64,
    epoch: usize,
}

impl Moment<'_> {
    /// The process whose code it is.
    pub const fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// How many changes lie behind it. While this stays the same, so does the code.
    #[inline]
    pub const fn epoch(&self) -> usize {
        self.epoch
    }
}

impl image::Code for Moment<'_> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        let (now, size) = (self.time, buffer.len().min(CELL));
        let visible = |scope: Scope| scope.contains(self.pid, space);
        // For each byte: since when its present mapping holds, and when the next replaces it.
        let (mut since, mut replaced) = ([None; CELL], [u64::MAX; CELL]);
        for (_, code) in self.timeline.code_near(address) {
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
            || self.timeline.patches_near(address).filter(|(_, patch)| visible(patch.scope));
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
            None => Travel::Arrived(
                changes[..is].last().map_or(0, |change| change.time)
                    ..changes.get(is).map_or(u64::MAX, |change| change.time),
            ),
        }
    }
}
