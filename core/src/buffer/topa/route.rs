//! The way through the tables from the oldest region to the newest, and one step along it.

use super::place::Place;
use crate::buffer::{Flaw, Source};
use crate::cpu::TopaEntry;

/// The most pages of output that are followed: 16 GiB. It also limits the entries visited.
pub const PAGE_LIMIT: u32 = 1 << 22;

/// An output region, or a stretch that is lost to a flaw.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// The region's entry, or the flawed one.
    pub place: Place,
    /// The page just past the region. It is greater than `place.page`.
    pub end: u32,
    pub entry: Result<TopaEntry, Flaw>,
}

/// A point where the chain cannot be followed. It stands for one page.
#[derive(Clone, Copy, Debug)]
pub struct Break {
    pub place: Place,
    pub flaw: Flaw,
}

/// The entries that the registers vouch for, in order. After damage the walk goes on at the next.
#[derive(Clone, Debug)]
pub struct Route {
    /// The oldest region: the one being written, or the very first if the ring has not wrapped.
    pub origin: Place,
    /// Entry 0 of the first table, or of table 0 if that is unknown.
    pub first: Place,
    /// Entry 0 of the current table.
    pub current: Place,
    /// The entry being written.
    pub last: Place,
    /// The write offset in the last region.
    pub offset: u32,
    /// What was wrong at `origin`.
    pub oldest_flaw: Option<Flaw>,
    /// What was wrong at `last`.
    pub newest_flaw: Option<Flaw>,
    /// What cut off the way to `first`, and the way to `current`.
    pub breaks: [Option<Break>; 2],
}

impl Route {
    pub fn anchors(&self) -> [&Place; 4] {
        [&self.origin, &self.first, &self.current, &self.last]
    }

    /// Takes `link` into the current table, unless that would pass by the first table.
    pub fn enter_current_table(&mut self, link: Place) -> bool {
        let unknown = self.first.table() == 0;
        // A first table that was not saved is still known if it is the only one.
        let only_table = unknown && link.table() == self.current.table();
        if only_table || self.first.same_entry(self.current) {
            self.first = self.current.at(link.page);
        }
        let sound = unknown || self.first.is_reached();
        if sound {
            self.current.page = link.page;
        }
        sound
    }

    /// The region at `place`, through an END link if there is one. It reads two entries at most.
    pub fn visit(&self, mut place: Place, source: &mut impl Source) -> Region {
        let page = place.page;
        if let Some(cut) = self.breaks.iter().flatten().find(|cut| cut.place.page == page) {
            return Region { place: cut.place, end: page + 1, entry: Err(cut.flaw) };
        }
        let entry = self.follow(&mut place, source);
        Region { place, end: page + entry.map_or(1, |entry| entry.size() / TopaEntry::PAGE), entry }
    }

    /// Reads the entry at `place`, and moves `place` along if that is a link.
    fn follow(&self, place: &mut Place, source: &mut impl Source) -> Result<TopaEntry, Flaw> {
        let named_by_registers = place.same_entry(self.last);
        let in_current_table = place.page >= self.current.page;
        // The current table has an allowance of its own, so that the newest regions survive.
        if place.page >= PAGE_LIMIT << u32::from(in_current_table) {
            return Err(Flaw::TooLong);
        }
        loop {
            let entry = validate(source.entry(place.address()).ok_or(Flaw::Unreadable)?)?;
            if !entry.contains(TopaEntry::END) {
                let being_written = named_by_registers || place.same_entry(self.last);
                let too_small = being_written && entry.size() < self.offset;
                return if too_small { Err(Flaw::TooSmall) } else { Ok(entry) };
            }
            // A link leads to an entry 0, so this also ends the loop in its second round.
            if place.index() == 0 || (place.page > self.current.page && !named_by_registers) {
                return Err(Flaw::MisplacedEnd);
            }
            *place = Place::new(entry.address(), 0, place.page);
        }
    }

    /// Like [`visit`](Self::visit), once the route is complete: a region that is flawed or does
    /// not fit is lost as far as the next entry that can be trusted.
    pub fn revisit(&self, place: Place, source: &mut impl Source) -> Region {
        let mut region = self.visit(place, source);
        // The trace's ends were placed without the write offset if these regions were lost. Should
        // one turn readable, it would show the wrong lap.
        let oldest_flaw = self.oldest_flaw.filter(|_| place.page == 0);
        if let Some(flaw) =
            oldest_flaw.or(self.newest_flaw.filter(|_| place.page == self.last.page))
        {
            (region.end, region.entry) = (place.page + 1, Err(flaw));
        }
        let pages = self.anchors().map(|anchor| anchor.page);
        let limit = pages.into_iter().filter(|&page| page > place.page).min();
        let limit = limit.unwrap_or(Place::UNREACHED);
        let before_last = (self.current.page..self.last.page).contains(&place.page);
        let next_is_last = region.place.next(0).same_entry(self.last);
        if region.end > limit || (before_last && next_is_last != (region.end == limit)) {
            region.entry = region.entry.and(Err(Flaw::Changed));
            region.end = limit;
        } else if region.entry.is_err() && !before_last {
            region.end = limit;
        }
        region
    }
}

/// What is wrong with an entry, as far as it shows alone.
pub fn validate(entry: TopaEntry) -> Result<TopaEntry, Flaw> {
    let link = entry.contains(TopaEntry::END);
    if !TopaEntry::all().contains(entry)
        || (link && entry.intersects(TopaEntry::STOP | TopaEntry::INT))
    {
        Err(Flaw::ReservedBits)
    } else if entry.address() == 0 {
        Err(Flaw::Null)
    } else if !link && entry.address() & u64::from(entry.size() - 1) != 0 {
        Err(Flaw::Misaligned)
    } else {
        Ok(entry)
    }
}
