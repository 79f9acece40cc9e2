//! What has been decoded ahead of the caller: an entry for each run and each event.
//!
//! A block of the engine's is a *run* here. For the instruction decoder each is straight. For the block
//! decoder it leads through direct branches, but never out of its section.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_int;
use core::mem::transmute;
use core::ops::ControlFlow::{self, Break, Continue};
use core::ptr::NonNull;

use ptrail::cpu::Mode;
use ptrail::event::{self, Control, Kind, Place, Transaction};
use ptrail::flow::{Block, Detail, Gap, Instructions, Reason, Sink};
use ptrail::x86::Class;

use crate::abi::{
    Asid, END_OF_TRACE, EVENT_PENDING, Error, Event, EventType, IP_SUPPRESSED, Result,
};
use crate::boundary::{array, list};

/// A byte indexes them all, with no check.
pub const ENTRIES: usize = 256;
const EVENTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Run,
    /// What is left of a run of which the caller has had a part.
    Rest,
    /// The next of [`Batch::events`].
    Event,
    /// [`Batch::failure`].
    Failure,
    /// The place after the last entry.
    Nothing,
}

#[derive(Clone)]
#[repr(C)]
pub struct Entry {
    pub last_ip: u64,
    pub content: Content,
    /// What the call before returns. What comes before a negative one is never staged.
    pub status: i8,
    pub class: Class,
    /// How many instructions the caller has had, if it is a rest.
    pub had: u8,
    /// They lie in the engine's cache, which is not emptied while there is a batch.
    instructions: Instructions<'static>,
}

impl Entry {
    pub const NOTHING: Self = Self {
        last_ip: 0,
        had: 0,
        class: Class::Other,
        content: Content::Nothing,
        status: Error::NO_SYNC.0 as i8,
        instructions: Instructions::NONE,
    };

    /// What is left of it, if it is a run. Any other entry may hold those of an earlier batch.
    #[inline(always)]
    pub fn run(&self) -> Option<&Instructions<'_>> {
        self.has_code().then_some(&self.instructions)
    }

    #[inline(always)]
    pub fn instructions(&self) -> Instructions<'_> {
        self.run().cloned().unwrap_or(Instructions::NONE)
    }

    /// The address of the next instruction of a run.
    #[inline(always)]
    pub const fn ip(&self) -> u64 {
        self.instructions.ip()
    }

    /// How many instructions a run has left.
    #[inline(always)]
    pub fn left(&self) -> u32 {
        self.instructions.size_hint().0 as u32
    }

    /// Takes one instruction off a run, and says whether any are left.
    #[inline(always)]
    pub fn take_instruction(&mut self) -> bool {
        if self.instructions().is_empty() {
            return false;
        }
        self.had = if self.content == Content::Rest { self.had + 1 } else { 1 };
        self.content = Content::Rest;
        self.instructions.next().is_some() && !self.instructions.is_empty()
    }

    #[inline(always)]
    pub const fn has_code(&self) -> bool {
        matches!(self.content, Content::Run | Content::Rest)
    }
}

pub struct Pending {
    pub event: Event,
    pub offset: u64,
    /// Whether it is to get the address of the instruction before it.
    pub wants_ip: bool,
}

/// What tells one gap from others.
pub type GapName = (Reason, Option<u64>);

#[derive(Clone, Copy)]
pub struct Failure {
    pub error: Error,
    pub offset: u64,
    /// An address at which there may have been no instruction to read.
    pub unread: Option<u64>,
    pub gap: Option<GapName>,
}

pub struct Batch {
    /// A box, but `free` points into it.
    entries: NonNull<[Entry; ENTRIES]>,
    /// The first free entry, and the one at which the engine pauses. As indexes they would cost its
    /// inner loop a tenth more instructions.
    free: *mut Entry,
    pause: *const Entry,
    pub events: Vec<Pending>,
    pub failure: Failure,
    /// What addresses mean in the whole batch.
    pub context: (Asid, Mode),
    /// Whether tracing is on, and the time, after the last item.
    pub enabled: bool,
    pub time: Option<u64>,
    /// Whether the last item ends in a branch that nothing in the trace answers.
    pub dangling: bool,
    /// Whether it has paused at a run.
    pub at_run: bool,
    /// Whether nothing may be added: the flow has ended, addresses have changed their meaning, or an
    /// item has gone without an entry.
    pub closed: bool,
    /// The gap that the caller has asked to get past. The engine reports it in pieces.
    pub skipping: Option<GapName>,
    /// libipt's two decoders announce some things differently.
    for_blocks: bool,
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: `new` made it of a box.
        drop(unsafe { Box::from_raw(self.entries.as_ptr()) });
    }
}

impl Batch {
    pub fn new(for_blocks: bool) -> Result<Self> {
        let events = list(EVENTS)?;
        let entries = NonNull::from(Box::leak(array(Entry::NOTHING)?));
        Ok(Self {
            entries,
            free: entries.as_ptr().cast(),
            pause: entries.as_ptr().cast(),
            events,
            failure: Failure { error: Error::NO_SYNC, offset: 0, unread: None, gap: None },
            context: (Asid::ANY, Mode::default()),
            enabled: false,
            time: None,
            dangling: false,
            at_run: false,
            closed: false,
            skipping: None,
            for_blocks,
        })
    }

    /// Where an entry is, which stays so for as long as the batch lives.
    #[inline(always)]
    pub const fn place(&self, index: u8) -> *mut Entry {
        self.entries.as_ptr().cast::<Entry>().wrapping_add(index as usize)
    }

    #[inline(always)]
    pub const fn at(&self, index: u8) -> &Entry {
        // SAFETY: the batch owns an entry for each index.
        unsafe { &*self.place(index) }
    }

    #[inline(always)]
    pub const fn at_mut(&mut self, index: u8) -> &mut Entry {
        // SAFETY: as above.
        unsafe { &mut *self.place(index) }
    }

    /// The entries before `index`.
    pub fn before(&self, index: u8) -> impl DoubleEndedIterator<Item = &Entry> {
        (0..index).map(|index| self.at(index))
    }

    #[inline(always)]
    pub fn len(&self) -> u8 {
        self.index_of(self.free)
    }

    /// Has the engine pause when there are `len` entries, which must be more than now and leave two.
    pub const fn pause_at(&mut self, len: u8) {
        self.pause = self.place(len);
    }

    /// Takes the first free entry, and says whether the engine has to pause after it.
    #[inline(always)]
    fn add(&mut self) -> (&mut Entry, bool) {
        let entry = self.free;
        self.free = entry.wrapping_add(1);
        // SAFETY: the engine pauses while there is room.
        (unsafe { &mut *entry }, self.pause == self.free)
    }

    /// The index of the entry at `place`.
    #[inline(always)]
    pub fn index_of(&self, place: *const Entry) -> u8 {
        ((place.addr() - self.entries.as_ptr().addr()) / size_of::<Entry>()) as u8
    }

    pub fn clear(&mut self) {
        self.events.clear();
        (self.free, self.closed) = (self.place(0), false);
    }

    /// Marks the end of the entries.
    pub fn seal(&mut self) {
        *self.at_mut(self.len()) = Entry::NOTHING;
    }

    /// Adds an entry that has no instructions.
    #[inline(always)]
    fn announce(&mut self, content: Content, status: c_int) {
        let status = if self.enabled || status < 0 { status } else { status | IP_SUPPRESSED };
        let (entry, _) = self.add();
        (entry.content, entry.status) = (content, status as i8);
    }

    /// Closes the batch with a failure. A branch that the trace does not answer comes with its error.
    #[cold]
    fn fail(&mut self, failure: Failure, status: c_int) {
        self.announce(Content::Failure, if self.dangling { failure.error.0 } else { status });
        (self.failure, self.closed, self.dangling) = (failure, true, false);
    }

    /// Closes the batch at the end of the trace, with the flow at `ip`.
    pub fn end(&mut self, offset: u64, ip: u64) {
        let unread = Some(ip).filter(|_| self.enabled && !self.dangling);
        self.fail(Failure { error: Error::END, offset, unread, gap: None }, END_OF_TRACE);
    }

    /// Notes what an event does to the flow, and says whether tracing is on after it.
    #[inline(always)]
    fn follow(&mut self, event: &event::Event) -> bool {
        let (asid, mode) = &self.context;
        match event.kind {
            // A PSB+ changes nothing, so the flags before it agree with it already.
            Kind::Sync { cut_short } => {
                self.enabled = event.ip.is_some() || cut_short && self.enabled;
                self.skipping = None;
            }
            Kind::Enabled { .. } | Kind::Overflow => {
                self.skipping = None;
                return event.ip.is_some();
            }
            Kind::Disabled | Kind::AsyncDisabled { .. } => return false,
            Kind::Mode(new) => self.closed = new != *mode,
            Kind::Paging { cr3, .. } => self.closed = cr3 != asid.cr3,
            Kind::Vmcs(vmcs) => self.closed = vmcs != asid.vmcs,
            // To place these the engine may have cached code ahead, for which a batch has room once.
            Kind::Transaction(Transaction::Aborted) => self.closed = true,
            Kind::Ptwrite { .. } => self.closed = event.ip.is_none(),
            _ => {}
        }
        self.enabled
    }
}

/// Whether libipt fills in the address of the instruction that caused the event.
fn wants_ip(event: &event::Event) -> bool {
    use Control::{InterruptReturn, UserInterruptReturn, VmEntry};
    matches!(
        event.kind,
        Kind::Ptwrite { .. } | Kind::Control(InterruptReturn | VmEntry | UserInterruptReturn)
    ) && event.ip.is_none()
        && event.place == Place::After
}

impl Sink for Batch {
    #[inline(always)]
    fn block(&mut self, run: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let (entry, is_due) = self.add();
        (entry.content, entry.status) = (Content::Run, 0);
        (entry.last_ip, entry.class) = (run.last_ip, run.class);
        // SAFETY: see the field.
        entry.instructions =
            unsafe { transmute::<Instructions<'_>, Instructions<'static>>(detail.instructions) };
        if is_due || run.inferred {
            core::hint::cold_path();
            (self.at_run, self.dangling) = (true, run.inferred && run.next.is_none());
            return Break(());
        }
        Continue(())
    }

    #[inline(never)]
    fn event(&mut self, event: &event::Event) -> ControlFlow<()> {
        (self.time, self.dangling) = (event.time, false);
        let enabled = self.follow(event);
        if let Some(mut shown) = Event::new(event) {
            let mut status = EVENT_PENDING;
            match shown.kind {
                EventType::Enabled if event.status => shown.mark_resumed(),
                // It is announced only by an empty block.
                EventType::Disabled if event.status && self.for_blocks => status = 0,
                _ => {}
            }
            let wants_ip = enabled && wants_ip(event);
            self.events.push(Pending { event: shown, offset: event.offset, wants_ip });
            self.announce(Content::Event, status);
            self.closed |= self.events.len() == EVENTS;
        } else {
            self.closed = true;
        }
        self.enabled = enabled;
        if self.closed || self.pause == self.free { Break(()) } else { Continue(()) }
    }

    #[cold]
    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        let Gap { reason, offset, ip, time, .. } = *gap;
        if let Reason::Overflow { resume: ip } = reason {
            let (kind, place) = (Kind::Overflow, Place::Here);
            return self.event(&event::Event { kind, ip, place, status: false, offset, time });
        }
        self.closed = true;
        if self.enabled || self.skipping != Some((reason, ip)) {
            let error = Error::from(reason);
            let (status, unread) = match reason {
                Reason::Trace(_) if self.for_blocks => (EVENT_PENDING, None),
                // Damage is reported with the last thing before it.
                Reason::Trace(_) => (error.0, None),
                Reason::MissingCode { .. } | Reason::InvalidInstruction => (0, ip),
                _ => (0, None),
            };
            self.fail(Failure { error, offset, unread, gap: Some((reason, ip)) }, status);
        }
        Break(())
    }
}
