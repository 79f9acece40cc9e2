//! What has been decoded ahead of the caller: an entry for each run or block, and each event.
//!
//! The engine is set to end its blocks at every branch, so each is a straight *run* of code.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_int;
use core::mem::transmute;
use core::ops::ControlFlow::{self, Break, Continue};

use ptrail::cpu::Mode;
use ptrail::event::{self, Control, Kind, Place, Transaction};
use ptrail::flow::{Block, Detail, Gap, Instructions, Reason, Sink};
use ptrail::x86::Class;

use super::joiner::Run;
use crate::abi::{
    Asid, END_OF_TRACE, EVENT_PENDING, Error, Event, EventType, IP_SUPPRESSED, Result,
};
use crate::boundary::{array, list};

/// A byte indexes them all, with no check.
pub const ENTRIES: usize = 256;
const EVENTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Whole runs in one section, joined. It has no `instructions`.
    Block,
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
#[repr(C, align(64))]
pub struct Entry {
    pub ip: u64,
    pub last_ip: u64,
    pub isid: c_int,
    pub count: u16,
    pub content: Content,
    /// What the call before returns. What comes before a negative one is never staged.
    pub status: i8,
    pub class: Class,
    /// They lie in the engine's cache, which is not emptied while there is a batch.
    instructions: Instructions<'static>,
}

impl Entry {
    pub const NOTHING: Self = Self {
        isid: 0,
        ip: 0,
        last_ip: 0,
        count: 0,
        class: Class::Other,
        content: Content::Nothing,
        status: Error::NO_SYNC.0 as i8,
        instructions: Instructions::NONE,
    };

    /// What is left of it, if it is a run. Any other entry may hold those of an earlier batch.
    #[inline(always)]
    pub fn run(&self) -> Option<&Instructions<'_>> {
        matches!(self.content, Content::Run | Content::Rest).then_some(&self.instructions)
    }

    #[inline(always)]
    pub fn instructions(&self) -> Instructions<'_> {
        self.run().cloned().unwrap_or(Instructions::NONE)
    }

    /// Takes one instruction off a run, and says whether any are left.
    #[inline(always)]
    pub fn take_instruction(&mut self) -> bool {
        if self.instructions().is_empty() {
            return false;
        }
        self.content = Content::Rest;
        self.instructions.next().is_some() && !self.instructions.is_empty()
    }

    #[inline(always)]
    pub const fn has_code(&self) -> bool {
        matches!(self.content, Content::Block | Content::Run | Content::Rest)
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
    pub entries: Box<[Entry; ENTRIES]>,
    pub len: u8,
    /// The engine pauses after this many more items.
    pub pause_in: u8,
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

impl Batch {
    pub fn new(for_blocks: bool) -> Result<Self> {
        Ok(Self {
            entries: array(Entry::NOTHING)?,
            len: 0,
            pause_in: 0,
            events: list(EVENTS)?,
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

    #[inline(always)]
    pub fn at(&self, index: u8) -> &Entry {
        &self.entries[usize::from(index)]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, index: u8) -> &mut Entry {
        &mut self.entries[usize::from(index)]
    }

    /// The index of the entry at `place`.
    #[inline(always)]
    pub fn index_of(&self, place: *const Entry) -> u8 {
        ((place.addr() - self.entries.as_ptr().addr()) / size_of::<Entry>()) as u8
    }

    pub fn clear(&mut self) {
        self.events.clear();
        (self.len, self.closed) = (0, false);
    }

    /// Marks the end of the entries.
    pub fn seal(&mut self) {
        *self.at_mut(self.len) = Entry::NOTHING;
    }

    #[inline(always)]
    pub fn add(&mut self, run: Run, instructions: Instructions<'_>) {
        let entry = self.at_mut(self.len);
        (entry.ip, entry.last_ip, entry.count) = (run.ip, run.last_ip, run.count.into());
        (entry.content, entry.status, entry.class) = (Content::Run, 0, run.class);
        // SAFETY: see the field.
        entry.instructions =
            unsafe { transmute::<Instructions<'_>, Instructions<'static>>(instructions) };
        self.len += 1;
    }

    /// Adds an entry that has no instructions.
    #[inline(always)]
    fn announce(&mut self, content: Content, status: c_int) {
        let status = if self.enabled || status < 0 { status } else { status | IP_SUPPRESSED };
        let entry = self.at_mut(self.len);
        (entry.content, entry.status) = (content, status as i8);
        self.len += 1;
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
        self.add(Run::new(run), detail.instructions);
        self.pause_in -= 1;
        if self.pause_in == 0 || run.inferred {
            (self.at_run, self.dangling) = (true, Run::new(run).dangling);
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
        self.pause_in -= 1;
        if self.closed || self.pause_in == 0 { Break(()) } else { Continue(()) }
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
