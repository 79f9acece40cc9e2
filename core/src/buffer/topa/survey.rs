//! The opening walk, which completes the route and lays the first marks.

use super::place::{Marks, Place};
use super::route::{Break, Region, Route};
use crate::buffer::{Flaw, Source, Wrap};
use crate::cpu::TopaEntry;

/// A walk from the oldest region to the newest that can pause after any step.
#[derive(Clone, Copy, Debug)]
pub struct Survey {
    /// The entry to read next.
    next: Place,
    /// An earlier entry. To meet it again is to be in a loop (Brent's method).
    trail: Place,
    /// The length of that loop in pages, once it is known.
    loop_pages: u32,
}

impl Survey {
    /// Sets the route's origin and starts there.
    #[inline(never)]
    pub fn begin(route: &mut Route, marks: &mut Marks, wrap: Wrap) -> Self {
        if wrap != Wrap::No {
            route.origin = route.last.at(0);
            return Self::at(route.origin);
        }
        marks.forget_from(0);
        if route.first.table() == 0 {
            route.origin = route.current.at(0);
            return Self::after_break(route, marks, route.origin, Flaw::NoFirstTable);
        }
        route.first.page = 0;
        route.origin = route.first;
        if route.first.same_entry(route.current) {
            route.current.page = 0;
        }
        Self::at(route.origin)
    }

    fn at(place: Place) -> Self {
        Self { next: place, trail: place, loop_pages: 0 }
    }

    /// Records a break, and starts afresh at the next table that the saved state names.
    #[inline(never)]
    fn after_break(route: &mut Route, marks: &mut Marks, place: Place, flaw: Flaw) -> Self {
        marks.forget_from(place.page);
        if place.page == 0 {
            route.oldest_flaw = Some(flaw);
        }
        let to_first = !route.first.is_reached()
            && route.first.table() != 0
            && !route.first.same_entry(route.current)
            && flaw != Flaw::SkipsFirstTable;
        let (slot, anchor) = match &mut route.breaks {
            [slot, _] if to_first => (slot, &mut route.first),
            [_, slot] => (slot, &mut route.current),
        };
        *slot = Some(Break { place, flaw });
        anchor.page = place.page + 1;
        Self::at(*anchor)
    }

    /// Reads four entries at most. Returns the newest region when it gets there.
    pub fn step(
        &mut self,
        route: &mut Route,
        marks: &mut Marks,
        wrap: &mut Wrap,
        source: &mut impl Source,
    ) -> Option<Region> {
        let from = self.next;
        let region = route.visit(from, source);
        if from.page == 0 {
            route.oldest_flaw = region.entry.err();
        }
        let linked = region.place.index() != from.index();
        let done = if route.current.is_reached() {
            // Every entry up to the write position is a region, so a flaw costs only its own.
            from.same_entry(route.last)
        } else if linked && region.place.same_entry(route.current) {
            if !route.enter_current_table(from) {
                *self = Self::after_break(route, marks, from, Flaw::SkipsFirstTable);
                return None;
            }
            region.place.same_entry(route.last)
        } else {
            if linked && !route.first.is_reached() && region.place.same_entry(route.first) {
                route.first.page = from.page;
            }
            if !self.may_pass(&region, route, marks, wrap, source) {
                return None;
            }
            false
        };
        if done {
            route.last.page = from.page;
            route.newest_flaw = region.entry.err();
            return Some(region);
        }
        self.next = region.place.next(region.end);
        marks.note(from.page, self.next);
        None
    }

    /// Whether the walk goes on past a region on the way to the current table. If not, the survey
    /// has been set to go on elsewhere.
    fn may_pass(
        &mut self,
        region: &Region,
        route: &mut Route,
        marks: &mut Marks,
        wrap: &mut Wrap,
        source: &mut impl Source,
    ) -> bool {
        let maybe_unwritten = *wrap == Wrap::Unknown && !route.first.is_reached();
        match region.entry {
            Err(flaw) => *self = Self::after_break(route, marks, region.place, flaw),
            // The hardware cannot have come round past a STOP.
            Ok(entry) if maybe_unwritten && entry.contains(TopaEntry::STOP) => {
                *wrap = Wrap::No;
                *self = Self::begin(route, marks, Wrap::No);
            }
            Ok(_) if self.loop_pages == 0 => return !self.meets_trail(route, region.place),
            Ok(_) if region.place.page < self.trail.page + self.loop_pages => return true,
            Ok(_) => {
                let trail = route.visit(self.trail, source);
                if trail.place.same_entry(region.place) {
                    *self = Self::after_break(route, marks, self.next, Flaw::Loop);
                } else {
                    self.trail = trail.place.next(trail.end);
                }
            }
        }
        false
    }

    /// Watches for a loop. By the time one shows, some regions have been counted twice. So the walk
    /// starts again with the trail one loop behind, and the two meet at the link that closes it.
    fn meets_trail(&mut self, route: &Route, place: Place) -> bool {
        let start = if route.breaks[0].is_some() { route.first } else { route.origin };
        let distance = place.page.saturating_sub(self.trail.page);
        let meets = distance != 0 && place.same_entry(self.trail);
        if meets {
            *self = Self { loop_pages: distance, ..Self::at(start) };
        } else if distance > self.trail.page.saturating_sub(start.page) {
            self.trail = place;
        }
        meets
    }
}
