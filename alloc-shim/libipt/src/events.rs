//! `struct pt_event_decoder`

use alloc::boxed::Box;
use core::ffi::c_int;

use ptrail::Budget;
use ptrail::event::{Decoder, Kind};
use ptrail::packet::SyncTo;

use crate::abi::{Config, Error, Event, Options, Result};
use crate::boundary::{Room, answer, boxed, given};
use crate::sync::{Psbs, Seek};

/// How many events are decoded at a time.
const BATCH: usize = 16;

/// The events that have been decoded ahead of the caller.
struct Ahead {
    decoder: Decoder<&'static [u8]>,
    /// Each with its offset.
    events: [(Event, u64); BATCH],
    next: usize,
    count: usize,
    /// What comes after them, unless that is more events. It lasts until the next sync.
    error: Option<(Error, u64)>,
}

impl Ahead {
    #[inline(never)]
    fn read(&mut self, end: u64) {
        (self.next, self.count) = (0, 0);
        while self.error.is_none()
            && let Some(place) = self.events.get_mut(self.count)
        {
            let Some(event) = self.decoder.next() else {
                return self.error = Some((Error::END, end));
            };
            if let Some(shown) = Event::new(&event) {
                (*place, self.count) = ((shown, event.offset), self.count + 1);
            } else if let Kind::Error(error) = event.kind {
                self.error = Some((error.into(), event.offset));
            }
        }
    }

    #[inline(always)]
    fn peek(&self) -> Option<&(Event, u64)> {
        self.events.get(self.next).filter(|_| self.next < self.count)
    }
}

/// It always has the next event at hand, since status flags and offsets tell of that.
pub struct Events {
    /// Made at the first sync.
    ahead: Option<Box<Ahead>>,
    psbs: Psbs,
    config: Config,
}

impl Events {
    fn new(config: &Config) -> Option<Box<Self>> {
        boxed(|| Self::unsynchronised(config))
    }

    #[inline(always)]
    pub fn unsynchronised(config: &Config) -> Self {
        Self { config: *config, psbs: Psbs::default(), ahead: None }
    }

    pub const fn config(&self) -> &Config {
        &self.config
    }

    pub fn offset(&self) -> Result<u64> {
        let ahead = self.sync_offset().and(self.ahead.as_ref().ok_or(Error::NO_SYNC))?;
        let error = ahead.error.map(|(_, offset)| offset);
        ahead.peek().map(|(_, offset)| *offset).or(error).ok_or(Error::NO_SYNC)
    }

    pub fn sync_offset(&self) -> Result<u64> {
        self.psbs.sync_offset()
    }

    pub fn sync(&mut self, seek: Seek) -> Result {
        let (trace, position) = (self.config.trace(), self.offset().ok());
        let new = || {
            let decoder = Decoder::new(trace, &self.config.events(&Options::EVENTS));
            Ahead { decoder, events: Default::default(), next: 0, count: 0, error: None }
        };
        let ahead = match &mut self.ahead {
            Some(ahead) => ahead,
            none => none.insert(boxed(new).ok_or(Error::NO_MEMORY)?),
        };
        (ahead.count, ahead.error) = (0, Some((Error::NO_SYNC, position.unwrap_or(0))));
        self.psbs.seek(trace, seek, position, |psb| {
            Budget::finish(|budget| ahead.decoder.sync(SyncTo::Offset(psb), budget));
            ahead.error = None;
            ahead.read(trace.len() as u64);
            ahead.error.filter(|_| ahead.count == 0).map_or(Ok(0), |(error, _)| Err(error))
        })
    }

    #[inline(always)]
    pub fn peek(&self) -> Result<&Event> {
        let ahead = self.ahead.as_ref().ok_or(Error::NO_SYNC)?;
        let error = || ahead.error.map_or(Error::NO_SYNC, |(error, _)| error);
        ahead.peek().map(|(event, _)| event).ok_or_else(error)
    }

    /// Moves past the next event, which there must be.
    #[inline(always)]
    pub fn advance(&mut self) {
        let Some(ahead) = &mut self.ahead else { return };
        if let Some((_, offset)) = ahead.peek().filter(|(event, _)| event.is_status()) {
            self.psbs.passed = Some(*offset);
        }
        ahead.next += 1;
        if ahead.next == ahead.count {
            ahead.read(self.config.trace_size() as u64);
        }
    }
}

object_functions!(Events: pt_evt_alloc_decoder, pt_evt_free_decoder, pt_evt_get_config,
    pt_evt_get_offset, pt_evt_get_sync_offset);
sync_functions!(&mut Events: pt_evt_sync_forward, pt_evt_sync_backward, pt_evt_sync_set);

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_evt_next(it: Option<&mut Events>, out: *mut Event, size: usize) -> c_int {
    answer(|| {
        let events = given(it)?;
        unsafe { Room::new(out, size) }?.put(events.peek()?);
        events.advance();
        Ok(0)
    })
}
