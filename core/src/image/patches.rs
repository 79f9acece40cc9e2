//! Code that changed while it was traced.

use core::ops::RangeInclusive;

use super::{Code, Scope, Travel};
use crate::copy_prefix;
use crate::cpu::AddressSpace;

/// One change to code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Patch {
    /// The TSC from which the new bytes hold.
    pub time: u64,
    /// The address of the first byte.
    pub address: u64,
    length: u8,
    old: [u8; Self::LONGEST],
    new: [u8; Self::LONGEST],
}

impl Patch {
    /// The most bytes in one patch.
    pub const LONGEST: usize = 15;

    const BLANK: Self =
        Self { time: 0, address: 0, length: 0, old: [0; Self::LONGEST], new: [0; Self::LONGEST] };

    /// The patches for a change of any length, or `None` if `old` and `new` differ in length.
    pub fn split(
        time: u64,
        address: u64,
        old: &[u8],
        new: &[u8],
    ) -> Option<impl Iterator<Item = Self>> {
        let parts = old.chunks(Self::LONGEST).zip(new.chunks(Self::LONGEST));
        let patches = parts.scan(address, move |address, (old, new)| {
            let mut patch = Self { time, address: *address, ..Self::BLANK };
            copy_prefix(&mut patch.old, old);
            patch.length = copy_prefix(&mut patch.new, new) as u8;
            *address = address.wrapping_add(Self::LONGEST as u64);
            Some(patch)
        });
        (old.len() == new.len()).then_some(patches)
    }

    /// The bytes before the change.
    pub fn before(&self) -> &[u8] {
        self.old.get(..self.length.into()).unwrap_or_default()
    }

    /// The bytes after the change.
    pub fn after(&self) -> &[u8] {
        self.new.get(..self.length.into()).unwrap_or_default()
    }

    /// Puts `bytes`, which are one side of this patch, over the `code` read at `address`.
    fn overlay(&self, bytes: &[u8], address: u64, code: &mut [u8]) {
        let skip = |from: u64, to: u64| usize::try_from(to.saturating_sub(from)).ok();
        let bytes = skip(self.address, address).and_then(|skip| bytes.get(skip..));
        let code = skip(address, self.address).and_then(|skip| code.get_mut(skip..));
        copy_prefix(code.unwrap_or_default(), bytes.unwrap_or_default());
    }
}

/// Code as it was at each moment of the trace.
///
/// The code underneath may be the original, the live one or any state between, since the patches
/// have the bytes of both sides. A trace without times gets the newest state. Each read looks at
/// every patch.
#[derive(Clone, Debug)]
pub struct Patched<'a, C> {
    code: C,
    /// The patches in order of time, in the two parts of a ring.
    patches: [&'a [Patch]; 2],
    /// How many of them are in force.
    applied: usize,
    scope: Scope<'a>,
}

impl<'a, C> Patched<'a, C> {
    /// `code` under `patches`, or `None` if those are not in order of time.
    pub fn new(code: C, patches: &'a [Patch]) -> Option<Self> {
        let ordered = patches.is_sorted_by_key(|patch| patch.time);
        ordered.then_some(Self::of_parts(code, [patches, &[]]))
    }

    /// Confines the patches to some address spaces. For several scopes, wrap the code once for each.
    pub fn within(self, scope: Scope<'a>) -> Self {
        Self { scope, ..self }
    }

    const fn of_parts(code: C, patches: [&'a [Patch]; 2]) -> Self {
        Self { code, patches, applied: patches[0].len() + patches[1].len(), scope: Scope::ALL }
    }

    const fn count(&self) -> usize {
        self.patches[0].len() + self.patches[1].len()
    }

    fn nth(&self, index: usize) -> Option<&'a Patch> {
        let [older, newer] = self.patches;
        older.get(index).or_else(|| newer.get(index.wrapping_sub(older.len())))
    }
}

impl<C: Code> Code for Patched<'_, C> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        let count = self.code.read(space, address, buffer).min(buffer.len());
        if !self.scope.contains(space) {
            return count;
        }
        let code = buffer.get_mut(..count).unwrap_or_default();
        // Those to come are undone from the newest back, and then those in force are done in order.
        for index in (self.applied..self.count()).rev().chain(0..self.applied) {
            if let Some(patch) = self.nth(index) {
                let bytes = if index < self.applied { patch.after() } else { patch.before() };
                patch.overlay(bytes, address, code);
            }
        }
        count
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        if self.scope == Scope::ALL { self.code.canonical(space) } else { *space }
    }

    fn span(&self, address: u64) -> RangeInclusive<u64> {
        self.code.span(address)
    }

    fn travel(&mut self, time: u64) -> Travel {
        let (last, next) = (self.nth(self.applied.wrapping_sub(1)), self.nth(self.applied));
        let changed = if let Some(patch) = last.filter(|patch| patch.time > time) {
            self.applied -= 1;
            patch
        } else if let Some(patch) = next.filter(|patch| patch.time <= time) {
            self.applied += 1;
            patch
        } else {
            let (from, to) = (last.map_or(0, |p| p.time), next.map_or(u64::MAX, |p| p.time));
            return match self.code.travel(time) {
                Travel::Arrived(times) => Travel::Arrived(times.start.max(from)..times.end.min(to)),
                changed => changed,
            };
        };
        let last_byte = changed.address.saturating_add(changed.length.saturating_sub(1).into());
        Travel::Changed(changed.address..=last_byte)
    }

    fn patch(&self, space: &AddressSpace, index: usize) -> Option<&Patch> {
        let own = if self.scope.contains(space) { self.count() } else { 0 };
        index.checked_sub(own).map_or_else(|| self.nth(index), |rest| self.code.patch(space, rest))
    }
}

/// The newest `N` patches, for a kernel to append to wherever it changes its text.
///
/// It has no lock of its own: the one that guards the text will do.
#[derive(Clone, Debug)]
pub struct PatchLog<const N: usize> {
    slots: [Patch; N],
    next: usize,
    newest_time: u64,
    complete_from: Option<u64>,
}

impl<const N: usize> PatchLog<N> {
    /// An empty log.
    pub const fn new() -> Self {
        Self { slots: [Patch::BLANK; N], next: 0, newest_time: 0, complete_from: None }
    }

    /// Notes a change, and says whether it could: `old` and `new` must be equally long. A `time`
    /// before the last one counts as that one.
    #[must_use]
    pub fn append(&mut self, time: u64, address: u64, old: &[u8], new: &[u8]) -> bool {
        let time = time.max(self.newest_time);
        let Some(patches) = Patch::split(time, address, old, new) else { return false };
        self.newest_time = time;
        for patch in patches {
            let dropped =
                self.slots.get_mut(self.next).map_or(patch, |slot| core::mem::replace(slot, patch));
            if dropped.length > 0 {
                self.complete_from = Some(dropped.time);
            }
            self.next = if self.next + 1 >= N { 0 } else { self.next + 1 };
        }
        true
    }

    /// If patches have dropped out, the time before which the code may be wrong.
    pub const fn complete_from(&self) -> Option<u64> {
        self.complete_from
    }

    /// The patches, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Patch> {
        self.parts().into_iter().flatten()
    }

    /// The live `code` under these patches.
    pub fn over<C>(&self, code: C) -> Patched<'_, C> {
        Patched::of_parts(code, self.parts())
    }

    fn parts(&self) -> [&[Patch]; 2] {
        let (newer, older) = self.slots.split_at_checked(self.next).unwrap_or_default();
        [if older.first().is_some_and(|patch| patch.length > 0) { older } else { &[] }, newer]
    }
}

impl<const N: usize> Default for PatchLog<N> {
    fn default() -> Self {
        Self::new()
    }
}
