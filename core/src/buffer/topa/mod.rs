//! A chain of ToPA tables, unrolled into a line of pages.
//!
//! One [`Survey`] finds the [`Route`] from the oldest region to the newest. After that, a region
//! is found by walking forwards from the nearest place that is remembered.

mod place;
mod route;
mod survey;

use place::{Marks, Place};
pub use route::{PAGE_LIMIT, validate};
use route::{Region, Route};
use survey::Survey;

use super::extent::Extent;
use super::{Fault, Source, Span, Wrap};
use crate::cpu::TopaEntry;

const PAGE: u64 = TopaEntry::PAGE as u64;

/// The most entries that one call reads.
const READS_PER_CALL: u32 = 64;

#[derive(Clone, Debug)]
pub struct Chain {
    route: Route,
    marks: Marks,
    state: State,
    wrap: Wrap,
}

#[derive(Clone, Debug)]
enum State {
    New,
    Surveying(Survey),
    At(Region),
}

impl Chain {
    pub fn can_start_at(table: u64, index: u32) -> bool {
        is_table(table) && index < PAGE_LIMIT
    }

    /// The chain whose write position is `offset` in entry `index` of `table`.
    #[inline]
    pub fn new(table: u64, index: u32, offset: u32, first_table: u64, wrap: Wrap) -> Self {
        let unreached = |table, index| Place::new(table, index, Place::UNREACHED);
        let route = Route {
            origin: Place::NOWHERE,
            first: unreached(if is_table(first_table) { first_table } else { 0 }, 0),
            current: unreached(table, 0),
            last: unreached(table, index),
            offset,
            oldest_flaw: None,
            newest_flaw: None,
            breaks: [None; 2],
        };
        Self { route, marks: Marks::NONE, state: State::New, wrap }
    }

    pub fn is_surveyed(&self) -> bool {
        matches!(self.state, State::At(_))
    }

    /// Goes on with the opening walk, and sets `extent` when that is finished.
    #[inline(never)]
    pub fn survey(&mut self, source: &mut impl Source, extent: &mut Extent) {
        let Self { route, marks, state, wrap } = self;
        for _ in 0..READS_PER_CALL / 4 {
            match state {
                State::New => *state = State::Surveying(Survey::begin(route, marks, *wrap)),
                State::Surveying(survey) => {
                    if let Some(newest) = survey.step(route, marks, wrap, source) {
                        *state = State::At(newest);
                        *extent = self.extent();
                        return;
                    }
                }
                State::At(_) => break,
            }
        }
    }

    fn extent(&self) -> Extent {
        let Route { first, last, offset, oldest_flaw, newest_flaw, .. } = self.route;
        // The write offset means nothing in a region that is lost.
        let start = if oldest_flaw.is_some() { 0 } else { u64::from(offset) };
        let lap = if first.page <= last.page { position(first.page) } else { 0 };
        let end =
            position(last.page) + if newest_flaw.is_some() { PAGE } else { u64::from(offset) };
        Extent::new(start, lap, end, self.wrap)
    }

    /// The span that holds `target`, a position in the extent, or `None` to be asked again.
    pub fn locate(&mut self, target: u64, source: &mut impl Source) -> Option<Span> {
        let Self { route, marks, state: State::At(region), .. } = self else { return None };
        let page = (target / PAGE) as u32;
        for _ in 0..READS_PER_CALL / 2 {
            if (region.place.page..region.end).contains(&page) {
                return Some(span(region));
            }
            let ahead = region.end <= page;
            let mut from = if ahead { region.place.next(region.end) } else { route.origin };
            let mut consider = |place: &Place| {
                if (from.page..=page).contains(&{ place.page }) {
                    from = *place;
                }
            };
            // The common step, to the next region, has no use for the marks.
            if region.end != page {
                marks.0.iter().for_each(&mut consider);
            }
            route.anchors().into_iter().for_each(consider);
            if from.page == region.end {
                marks.note(region.place.page, from);
            }
            *region = route.revisit(from, source);
        }
        None
    }
}

fn is_table(address: u64) -> bool {
    address != 0 && TopaEntry::link(address).is_some()
}

fn position(page: u32) -> u64 {
    u64::from(page) * PAGE
}

fn span(&Region { place, end, entry }: &Region) -> Span {
    let fault = |flaw| Fault::Entry { table: place.table(), index: place.index(), flaw };
    Span {
        start: position(place.page),
        end: position(end),
        address: entry.map(TopaEntry::address).map_err(fault),
    }
}
