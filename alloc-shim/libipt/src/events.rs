//! `struct pt_event_decoder`

use alloc::boxed::Box;
use core::ffi::c_int;

use ptrail::Budget;
use ptrail::event::{Decoder, Kind};
use ptrail::packet::SyncTo;

use crate::abi::{Config, Error, Event, Options, Result};
use crate::boundary::{Room, answer, boxed, given};
use crate::sync::{Psbs, Seek};

/// It is always one event ahead, since status flags and offsets tell of the next one.
pub struct Events {
    config: Config,
    psbs: Psbs,
    /// Made at the first sync.
    decoder: Option<Decoder<&'static [u8]>>,
    /// An error lasts until the next sync.
    pub next: Result<Event>,
    /// The offset of that event or error.
    offset: u64,
}

impl Events {
    fn new(config: &Config) -> Option<Box<Self>> {
        boxed(|| Self::unsynchronised(config))
    }

    #[inline(always)]
    pub fn unsynchronised(config: &Config) -> Self {
        let (psbs, next) = (Psbs::default(), Err(Error::NO_SYNC));
        Self { config: *config, psbs, decoder: None, next, offset: 0 }
    }

    pub const fn config(&self) -> &Config {
        &self.config
    }

    pub fn offset(&self) -> Result<u64> {
        self.sync_offset().map(|_| self.offset)
    }

    pub fn sync_offset(&self) -> Result<u64> {
        self.psbs.sync_offset()
    }

    pub fn sync(&mut self, seek: Seek) -> Result {
        let (trace, position, mut psbs) = (self.config.trace(), self.offset().ok(), self.psbs);
        self.next = Err(Error::NO_SYNC);
        let status = psbs.seek(trace, seek, position, |psb| {
            let new = || Decoder::new(trace, &self.config.events(&Options::EVENTS));
            let decoder = self.decoder.get_or_insert_with(new);
            Budget::finish(|budget| decoder.sync(SyncTo::Offset(psb), budget));
            self.read();
            self.next.and(Ok(0))
        });
        self.psbs = psbs;
        status
    }

    /// Moves past the next event.
    #[inline(always)]
    pub fn advance(&mut self) {
        if self.next.as_ref().is_ok_and(Event::is_status) {
            self.psbs.passed = Some(self.offset);
        }
        self.read();
    }

    #[inline(never)]
    fn read(&mut self) {
        while let Some(event) = self.decoder.as_mut().and_then(Iterator::next) {
            self.offset = event.offset;
            if let Some(event) = Event::new(&event) {
                return self.next = Ok(event);
            } else if let Kind::Error(error) = event.kind {
                return self.next = Err(error.into());
            }
        }
        (self.next, self.offset) = (Err(Error::END), self.config.trace_size() as u64);
    }

    #[inline(always)]
    pub fn peek(&self) -> Result<&Event> {
        self.next.as_ref().map_err(|error| *error)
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
