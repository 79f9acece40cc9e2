//! What the instruction decoder and the block decoder share, which is all but their unit.

use alloc::boxed::Box;
use core::cell::{Cell, RefCell, RefMut};
use core::ffi::c_int;
use core::ptr::NonNull;

use ptrail::cpu::Mode;

use super::batch::{Content, Failure, Pending, Slot};
use super::session::{Mark, Session, Sight};
use super::unit::{Setting, Unit};
use crate::abi::{Asid, Config, EVENT_PENDING, Error, Event, EventType, IP_SUPPRESSED, Result};
use crate::boundary::{Name, Room, boxed};
use crate::image::Image;
use crate::sync::{Psbs, Seek};

/// What the events that the caller has had say.
#[derive(Clone, Copy)]
pub struct Situation {
    pub asid: Asid,
    pub ratio: Option<u32>,
    mode: Mode,
    speculative: bool,
}

impl Situation {
    const UNKNOWN: Self =
        Self { asid: Asid::ANY, ratio: None, mode: Mode::Bits64, speculative: false };
}

/// It is only ever borrowed shared, because an image's callback may ask it questions.
pub struct Flow<U> {
    /// Made at the first sync, so that an unused decoder costs next to nothing.
    session: RefCell<Option<Box<Session<U>>>>,
    image: Cell<NonNull<Image>>,
    own_image: NonNull<Image>,
    pub situation: Cell<Situation>,
    psbs: Cell<Psbs>,
    /// Whether the caller has asked for an offset or a time, and the last answer.
    watched: Cell<bool>,
    mark: Cell<Mark>,
    config: Config,
}

impl<U> Drop for Flow<U> {
    fn drop(&mut self) {
        self.set_image(None);
        // SAFETY: the decoder is the first user of its own image.
        unsafe { Image::release(self.own_image) }
    }
}

impl<U> Flow<U> {
    pub fn image(&self) -> NonNull<Image> {
        self.image.get()
    }

    pub fn set_image(&self, image: Option<&Image>) {
        let image = image.map_or(self.own_image, NonNull::from);
        let old = self.image.replace(image);
        // SAFETY: the decoder is a user of the image that is set, and counts once for its own.
        unsafe {
            if image != self.own_image {
                image.as_ref().retain();
            }
            if old != self.own_image {
                Image::release(old);
            }
        }
    }
}

impl<U: Unit> Flow<U> {
    pub fn new(config: &Config) -> Option<Box<Self>> {
        let image = Image::alloc(Name::default())?;
        let decoder = boxed(|| Self {
            session: RefCell::new(None),
            image: Cell::new(image),
            own_image: image,
            situation: Cell::new(Situation::UNKNOWN),
            psbs: Cell::default(),
            watched: Cell::new(false),
            mark: Cell::default(),
            config: *config,
        });
        if decoder.is_none() {
            // SAFETY: nothing else has it.
            unsafe { Image::release(image) }
        }
        decoder
    }

    pub const fn config(&self) -> &Config {
        &self.config
    }

    /// The session, if the decoder is synchronised and not in a callback.
    #[inline(always)]
    fn session(&self, unsynchronised: Error) -> Result<RefMut<'_, Session<U>>> {
        let session = self.session.try_borrow_mut().map_err(|_| Error::BAD_LOCK)?;
        let synchronised = |it: &&mut Session<U>| it.next().is_some();
        RefMut::filter_map(session, |it| it.as_deref_mut().filter(synchronised))
            .map_err(|_| unsynchronised)
    }

    fn sight(&self) -> Sight {
        let Situation { asid, mode, .. } = self.situation.get();
        Sight { image: self.image(), asid, mode, watched: self.watched.get() }
    }

    #[inline(always)]
    fn sees_image(&self, session: &Session<U>) -> bool {
        // SAFETY: the decoder is one of the image's users.
        unsafe { self.image().as_ref() }.stamp() == session.batch.view.stamp()
    }

    pub fn sync_offset(&self) -> Result<u64> {
        self.psbs.get().sync_offset()
    }

    pub fn offset(&self) -> Result<u64> {
        self.sync_offset()?;
        let failure = self.session(Error::NO_SYNC).ok().and_then(|session| session.failure());
        Ok(failure.map_or_else(|| self.mark().offset, |failure| failure.offset))
    }

    /// The caller's place. Whoever asks once will ask again, so from now on each slot gets its mark.
    pub fn mark(&self) -> Mark {
        self.watched.set(true);
        if let Ok(mut session) = self.session(Error::NO_SYNC) {
            self.update_mark(&mut session);
        }
        self.mark.get()
    }

    fn update_mark(&self, session: &mut Session<U>) {
        if session.mark().is_none() {
            session.rewind();
            session.fill(&self.sight());
        }
        self.mark.set(session.mark().unwrap_or_default());
    }

    pub fn sync(&self, seek: Seek) -> Result {
        let mut session = self.session.try_borrow_mut().map_err(|_| Error::BAD_LOCK)?;
        let session = match &mut *session {
            Some(session) => session,
            none => {
                let new = Session::new(&self.config)?;
                none.insert(boxed(|| new).ok_or(Error::NO_MEMORY)?)
            }
        };
        let offset = match session.failure() {
            Some(failure) => failure.offset,
            None if session.next().is_some() => session.rewind(),
            None => self.mark.get().offset,
        };
        session.batch.clear();
        self.mark.set(Mark { offset, time: None });
        self.situation.set(Situation::UNKNOWN);
        let mut psbs = self.psbs.get();
        let status = psbs.seek(self.config.trace(), seek, psbs.chosen.and(Some(offset)), |psb| {
            session.start(psb);
            session.fill(&self.sight());
            Self::first_status(session)
        });
        self.psbs.set(psbs);
        status
    }

    pub fn resync(&self) -> Result {
        let mut session = self.session(Error::NO_SYNC)?;
        session.skip();
        session.fill(&self.sight());
        Self::first_status(&session)
    }

    /// The status after a sync, which has failed if it has found no flow and nothing else.
    fn first_status(session: &Session<U>) -> Result {
        let status = session.status();
        let has_flow = status >= 0 && status & (EVENT_PENDING | IP_SUPPRESSED) == 0;
        session.failure().filter(|_| !has_flow).map_or(Ok(status), |failure| Err(failure.error))
    }

    /// The next unit if it is ready, and the status.
    #[inline(always)]
    pub fn next_if_ready(&self, room: &Room<U>) -> Option<c_int> {
        let mut session = self.session.try_borrow_mut().ok()?;
        let session = session.as_deref_mut()?;
        let [slot, after] = session.batch.slots.get(session.slot..)?.first_chunk()?;
        if slot.content != Content::Ready || !self.sees_image(session) {
            return None;
        }
        let status = after.status.into();
        room.put(&slot.unit);
        session.slot += 1;
        Some(status)
    }

    pub fn next(&self, room: &Room<U>) -> Result {
        let session = &mut *self.session(U::UNSYNCHRONISED)?;
        if !self.sees_image(session) {
            session.rewind();
            session.fill(&self.sight());
        }
        let mut unit = U::default();
        if !self.confirm(session, &mut unit) {
            self.read_again(session, &mut unit);
        }
        let Slot { content, checks, status, .. } = *session.next().ok_or(Error::NO_SYNC)?;
        match content {
            Content::Ready | Content::Unchecked => {
                room.put(&unit);
                session.check += usize::from(checks);
                Ok(session.advance(|| self.sight()))
            }
            Content::Failure => {
                room.put(&unit);
                Err(session.batch.failure.error)
            }
            // An empty block announces the event.
            Content::Event if U::IS_BLOCK => {
                room.put(&unit);
                Ok(c_int::from(status) | EVENT_PENDING)
            }
            Content::Event if c_int::from(status) & IP_SUPPRESSED != 0 => Err(Error::NOT_ENABLED),
            Content::Event => Err(Error::BAD_QUERY),
        }
    }

    #[cold]
    fn read_again(&self, session: &mut Session<U>, unit: &mut U) {
        session.rewind();
        session.flush();
        session.fill(&self.sight());
        // A callback that answers differently within one call gets its first answer followed.
        self.confirm(session, unit);
    }

    /// Completes the next slot's unit, and says whether it fits the code as that is now.
    #[inline(always)]
    fn confirm(&self, session: &mut Session<U>, unit: &mut U) -> bool {
        if self.watched.get() {
            self.update_mark(session);
        }
        let Session { batch, recall, slot, check, .. } = session;
        let slot = &batch.slots[*slot];
        let mut fits = true;
        *unit = slot.unit;
        for instruction in &batch.checks[*check..][..slot.checks.into()] {
            fits &= recall.confirm(&batch.view, instruction, batch.mode, unit);
        }
        if let (Content::Failure, Failure { unread: Some(ip), .. }) = (slot.content, batch.failure)
        {
            let Situation { mode, speculative, .. } = self.situation.get();
            *unit = U::new(ip, Setting { isid: 0, mode, speculative });
            match batch.view.fault(ip, mode) {
                Some(error) => batch.failure.error = error,
                None => fits = false,
            }
        }
        fits
    }

    pub fn event(&self, room: &Room<Event>) -> Result {
        let unsynchronised = if U::IS_BLOCK { Error::NO_SYNC } else { Error::BAD_QUERY };
        let session = &mut *self.session(unsynchronised)?;
        match session.next().map(|slot| (slot.content, c_int::from(slot.status))) {
            Some((Content::Event, _)) => {}
            Some((Content::Failure, status)) if U::IS_BLOCK && status != 0 => {
                return Err(session.batch.failure.error);
            }
            _ => return Err(Error::BAD_QUERY),
        }
        let Pending { event, offset, wants_ip } = &session.batch.events[session.event];
        self.note(event, *offset);
        if *wants_ip {
            let mut event = *event;
            event.place_at(session.last_ip());
            room.put(&event);
        } else {
            room.put(event);
        }
        session.event += 1;
        Ok(session.advance(|| self.sight()))
    }

    #[inline(always)]
    fn note(&self, event: &Event, offset: u64) {
        if event.is_status() {
            self.psbs.update(|psbs| Psbs { passed: Some(offset), ..psbs });
        }
        let (mut situation, [first, second, ..]) = (self.situation.get(), event.variant);
        match event.kind {
            EventType::Paging | EventType::AsyncPaging => situation.asid.cr3 = first,
            EventType::Vmcs | EventType::AsyncVmcs => situation.asid.vmcs = first,
            EventType::Cbr => situation.ratio = Some(first as u32),
            EventType::Tsx => situation.speculative = second & 1 != 0,
            EventType::ExecMode => {
                situation.mode = [Mode::Bits16, Mode::Bits32, Mode::Bits64][first as usize - 1];
            }
            _ => return,
        }
        self.situation.set(situation);
    }
}
