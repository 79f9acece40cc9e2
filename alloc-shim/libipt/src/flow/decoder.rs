//! What the instruction decoder and the block decoder share, which is all but their unit.

use alloc::boxed::Box;
use core::cell::{Cell, RefCell, RefMut};
use core::ffi::c_int;
use core::ptr::{self, NonNull};

use ptrail::cpu::Mode;

use super::batch::{Content, Entry, Failure, Pending};
use super::deliver::whole;
use super::session::{Mark, Session, Sight};
use super::stage::{Stage, Staged};
use super::unit::{Setting, Unit};
use crate::abi::{Asid, Config, EVENT_PENDING, Error, Event, EventType, IP_SUPPRESSED, Result};
use crate::boundary::{Name, Room, boxed, empty_box};
use crate::image::{Image, Pages};
use crate::sync::{Psbs, Seek};

/// What the events that the caller has had say.
#[derive(Clone, Copy)]
pub struct Situation {
    pub asid: Asid,
    pub ratio: Option<u32>,
    setting: Setting,
}

impl Situation {
    const UNKNOWN: Self = {
        let setting = Setting { mode: Mode::Bits64, speculative: false };
        Self { asid: Asid::ANY, ratio: None, setting }
    };
}

static PARKED: Entry = Entry::NOTHING;

/// It is only ever borrowed shared, because an image's callback may ask it questions.
pub struct Flow<U> {
    /// The image's stamp for which `entry` and `next` hold.
    stamp: Cell<usize>,
    /// A block decoder's next entry, or else [`PARKED`]. The session's position may be behind it.
    entry: Cell<*const Entry>,
    /// The session's, unless `entry` is parked.
    pages: Cell<*const Pages>,
    /// An instruction decoder's next staged unit, the end of those that may simply be copied, and all
    /// of them. The session's position may be behind too.
    next: Cell<*const Staged<U>>,
    ready: Cell<*const Staged<U>>,
    staged: Cell<*const [Staged<U>]>,
    stage: RefCell<Option<Stage<U>>>,
    /// Made at the first sync, so that an unused decoder costs next to nothing.
    session: RefCell<Option<Box<Session>>>,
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
            entry: Cell::new(&PARKED),
            pages: Cell::new(ptr::null()),
            next: Cell::new(ptr::null()),
            ready: Cell::new(ptr::null()),
            stamp: Cell::new(0),
            staged: Cell::new(ptr::slice_from_raw_parts(ptr::null(), 0)),
            stage: RefCell::new(None),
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

    /// The session at the caller's position, if the decoder is synchronised and not in a callback.
    #[inline(always)]
    fn session(&self, unsynchronised: Error) -> Result<RefMut<'_, Session>> {
        let session = self.session.try_borrow_mut().map_err(|_| Error::BAD_LOCK)?;
        let synchronised = |it: &&mut Session| it.is_synchronised();
        let session = RefMut::filter_map(session, |it| it.as_deref_mut().filter(synchronised));
        let mut session = session.map_err(|_| unsynchronised)?;
        if U::IS_BLOCK && !ptr::eq(self.entry.get(), &PARKED) {
            session.entry = session.batch.index_of(self.entry.get());
        } else if !U::IS_BLOCK && self.next.get() != self.staged.get().cast() {
            // SAFETY: the staged unit before the next one has been delivered.
            let (entry, left) = unsafe { &*self.next.get().sub(1) }.after.position();
            session.go_to(entry, left);
        }
        Ok(session)
    }

    /// Must come before the session moves by any other means than the quick ways.
    #[inline(always)]
    fn clear_stage(&self) {
        if U::IS_BLOCK { self.entry.set(&PARKED) } else { self.show(&[], false) }
    }

    #[inline(always)]
    fn show(&self, units: &[Staged<U>], unconfirmed: bool) {
        let ends = units.as_ptr_range();
        self.staged.set(units);
        self.next.set(ends.start);
        self.ready.set(if unconfirmed { ends.start } else { ends.end });
    }

    /// Prepares the quick way for what is next, and gives the status that announces it.
    #[inline(always)]
    fn restage(&self, session: &mut Session) -> c_int {
        self.stamp.set(session.view.stamp());
        if U::IS_BLOCK {
            self.entry.set(session.batch.place(session.entry));
            self.pages.set(&*session.pages);
        } else if session.next().has_code()
            && let Some(stage) = &mut *self.stage.borrow_mut()
        {
            let scene = stage.set(session, self.situation.get().setting);
            self.show(scene.units, scene.unconfirmed);
        }
        session.status()
    }

    fn sight(&self) -> Sight {
        let Situation { asid, setting, .. } = self.situation.get();
        Sight { image: self.image(), context: (asid, setting.mode), watched: self.watched.get() }
    }

    #[inline(always)]
    fn image_stamp(&self) -> usize {
        // SAFETY: the decoder is one of the image's users.
        unsafe { self.image().as_ref() }.stamp()
    }

    pub fn sync_offset(&self) -> Result<u64> {
        self.psbs.get().sync_offset()
    }

    pub fn offset(&self) -> Result<u64> {
        self.sync_offset()?;
        let failure = self.session(Error::NO_SYNC).ok().and_then(|session| session.failure());
        Ok(failure.map_or_else(|| self.mark().offset, |failure| failure.offset))
    }

    /// The caller's place. Whoever asks once will ask again, so from now on each entry gets its mark.
    pub fn mark(&self) -> Mark {
        self.watched.set(true);
        if let Ok(mut session) = self.session(Error::NO_SYNC) {
            self.update_mark(&mut session);
        }
        self.mark.get()
    }

    #[inline(always)]
    fn update_mark(&self, session: &mut Session) {
        if session.mark().is_none() {
            self.clear_stage();
            session.redo(&self.sight(), false);
        }
        self.mark.set(session.mark().unwrap_or_default());
    }

    pub fn sync(&self, seek: Seek) -> Result {
        if self.session(Error::NO_SYNC).is_err_and(|error| error == Error::BAD_LOCK) {
            return Err(Error::BAD_LOCK);
        }
        self.clear_stage();
        let mut session = self.session.borrow_mut();
        let session = match &mut *session {
            Some(session) => session,
            none => {
                // The session's arena comes last, since it takes what memory is left.
                let stage = (!U::IS_BLOCK).then(Stage::new).transpose()?;
                let new = empty_box().ok_or(Error::NO_MEMORY)?;
                let new = Box::write(new, Session::new(&self.config, &U::OPTIONS, U::IS_BLOCK)?);
                self.stage.replace(stage);
                none.insert(new)
            }
        };
        let offset = session.stop().unwrap_or(self.mark.get().offset);
        self.mark.set(Mark { offset, time: None });
        self.situation.set(Situation::UNKNOWN);
        let mut psbs = self.psbs.get();
        let status = psbs.seek(self.config.trace(), seek, psbs.chosen.and(Some(offset)), |psb| {
            session.start(psb, &self.sight());
            Self::first_status(session)
        });
        self.psbs.set(psbs);
        status
    }

    pub fn resync(&self) -> Result {
        let mut session = self.session(Error::NO_SYNC)?;
        self.clear_stage();
        session.skip(&self.sight());
        Self::first_status(&session)
    }

    /// The status after a sync, which has failed if it has found no flow and nothing else.
    fn first_status(session: &Session) -> Result {
        let status = session.status();
        let has_flow = status >= 0 && status & (EVENT_PENDING | IP_SUPPRESSED) == 0;
        session.failure().filter(|_| !has_flow).map_or(Ok(status), |failure| Err(failure.error))
    }

    /// Delivers the next unit if it has only to be copied, and gives the status.
    #[inline(always)]
    pub fn next_if_ready(&self, room: &Room<U>) -> Option<c_int> {
        if self.image_stamp() != self.stamp.get() {
            return None;
        } else if !U::IS_BLOCK {
            return (self.next.get() < self.ready.get()).then(|| self.take_staged(room));
        }
        // SAFETY: the session stays as it is while `entry` points into it, and no batch ends with a run.
        let (entry, after, pages) = unsafe {
            let entry = Some(&*self.entry.get()).filter(|entry| entry.content == Content::Run)?;
            (entry, &*self.entry.get().add(1), &*self.pages.get())
        };
        // After the last run the next batch is due.
        let status = Some(after.status).filter(|status| *status >= 0)?;
        let isid = pages.known(entry.ip())?.isid;
        self.entry.set(self.entry.get().wrapping_add(1));
        room.put(&whole(entry, isid, self.situation.get().setting));
        Some(status.into())
    }

    /// There must be a staged unit.
    #[inline(always)]
    fn take_staged(&self, room: &Room<U>) -> c_int {
        // SAFETY: the stage stays as it is for as long as `next` points into it.
        let Staged { unit, after } = unsafe { &*self.next.get() };
        self.next.set(self.next.get().wrapping_add(1));
        let status = after.status();
        room.put(unit);
        status
    }

    #[inline(always)]
    pub fn next(&self, room: &Room<U>) -> Result {
        if self.watched.get() {
            self.mark();
        }
        let (next, staged) = (self.next.get(), self.staged.get());
        if !U::IS_BLOCK
            && next < staged.cast::<Staged<U>>().wrapping_add(staged.len())
            && self.image_stamp() == self.stamp.get()
            && let Ok(session) = self.session.try_borrow_mut()
            && let Some(session) = &*session
            // SAFETY: as in `take_staged`.
            && (next < self.ready.get() || unsafe { &*next }.unit.is_current(&session.view))
        {
            return Ok(self.take_staged(room));
        }
        self.next_unstaged(room)
    }

    #[inline(never)]
    fn next_unstaged(&self, room: &Room<U>) -> Result {
        let session = &mut *self.session(U::UNSYNCHRONISED)?;
        self.clear_stage();
        if self.image_stamp() != session.view.stamp() {
            session.redo(&self.sight(), false);
        }
        if session.next().content == Content::Failure {
            self.try_again(session);
        }
        match session.unit(self.situation.get().setting, || self.sight()) {
            Some(unit) => room.put(&unit),
            None => return self.no_unit(session, room),
        }
        Ok(self.restage(session))
    }

    /// Reads code again that was missing, since a callback may have it now.
    #[cold]
    fn try_again(&self, session: &mut Session) {
        let mode = self.situation.get().setting.mode;
        let Failure { unread, gap, .. } = session.batch.failure;
        // At the end of the trace, the flow also stops in a loop that it would never leave.
        if gap.is_some() && unread.is_some_and(|ip| session.view.fault(ip, mode).is_none()) {
            session.redo(&self.sight(), true);
        }
    }

    #[inline(never)]
    fn no_unit(&self, session: &Session, room: &Room<U>) -> Result {
        let (failure, setting) = (session.failure(), self.situation.get().setting);
        let unread = failure.and_then(|failure| failure.unread);
        room.put(&U::new(unread.unwrap_or(0), 0, setting));
        let fault = unread.and_then(|ip| session.view.fault(ip, setting.mode));
        match fault.or(failure.map(|failure| failure.error)) {
            Some(error) => Err(error),
            // An empty block announces the event.
            None if U::IS_BLOCK => Ok(session.status() | EVENT_PENDING),
            None if session.status() & IP_SUPPRESSED != 0 => Err(Error::NOT_ENABLED),
            None => Err(Error::BAD_QUERY),
        }
    }

    #[inline(always)]
    pub fn event(&self, room: &Room<Event>) -> Result {
        let unsynchronised = if U::IS_BLOCK { Error::NO_SYNC } else { Error::BAD_QUERY };
        let session = &mut *self.session(unsynchronised)?;
        match session.next().content {
            Content::Event => {}
            Content::Failure if U::IS_BLOCK && session.status() != 0 => {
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
        self.clear_stage();
        session.advance(|| self.sight());
        Ok(self.restage(session))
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
            EventType::Tsx => situation.setting.speculative = second & 1 != 0,
            EventType::Overflow => situation.setting.speculative = false,
            EventType::ExecMode => {
                situation.setting.mode =
                    [Mode::Bits16, Mode::Bits32, Mode::Bits64][first as usize - 1];
            }
            _ => return,
        }
        self.situation.set(situation);
    }
}
