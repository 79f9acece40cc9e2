//! A decoder's view of a timeline.

use ptrail::capture::{CELL, Scope};
use ptrail::cpu::AddressSpace;
use ptrail::image::{self, Travel};
use ptrail::view::Switch;

use super::{Timeline, Version, overlap};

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
    /// The number of the version that was read last.
    last_read: usize,
}

impl Timeline<'_> {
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
            last_read: 0,
        }
    }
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

impl<'a> Moment<'a> {
    /// The code from `address` on, if one record alone has ever had it and no patch is near. Nearly
    /// all code is like that.
    fn unrivalled(&mut self, space: &AddressSpace, address: u64) -> Option<&'a [u8]> {
        let (timeline, pid) = (self.timeline, self.pid());
        let has_it = |last: &Version<'_>| {
            (!last.is_contested
                && timeline.edits.is_empty()
                && last.place.scope.contains(pid, space))
                && address.wrapping_sub(last.place.address) < last.bytes.len() as u64
        };
        let mut room = usize::MAX;
        if !timeline.versions.get(self.last_read).is_some_and(has_it) {
            (self.last_read, room) = self.sole_holder(space, address)?;
        }
        let Version { place, bytes, .. } = &timeline.versions[self.last_read];
        let bytes = &bytes[(address - place.address) as usize..];
        let holds = place.from <= self.time && place.until.is_none_or(|until| self.time < until);
        holds.then(|| &bytes[..room.min(bytes.len())])
    }

    /// The number of that record, and how far it is to where another may begin.
    fn sole_holder(&self, space: &AddressSpace, address: u64) -> Option<(usize, usize)> {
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
        (holders == 1).then_some((holder, room))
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
