//! What has been decoded ahead of the caller, in the form in which the caller will get it.
//!
//! The engine is set to end its blocks at every branch, so each is a straight *run* of code.

use alloc::vec::Vec;
use core::ffi::c_int;
use core::ops::ControlFlow::{self, Break, Continue};

use ptrail::cpu::Mode;
use ptrail::event::{self, Control, Kind, Place};
use ptrail::flow::{Block, Detail, Gap, Instruction, Instructions, Reason, Sink};
use ptrail::x86::{Class, MAX_LENGTH};

use super::unit::{Setting, Unit};
use crate::abi::{
    Config, END_OF_TRACE, EVENT_PENDING, Error, Event, EventType, IP_SUPPRESSED, Result,
};
use crate::boundary::list;
use crate::image::{View, words};

/// A batch is full with this many slots, checks or events.
pub const SLOTS: usize = 384;
const EVENTS: usize = 48;
/// What may come on top: two runs of the engine's longest, and a failure.
pub const OVERRUN: usize = 2 * 64 + 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// A unit that is ready to be copied.
    Ready,
    /// A unit with instructions in [`Batch::checks`].
    Unchecked,
    /// The next of [`Batch::events`].
    Event,
    /// [`Batch::failure`], with whatever instructions lead up to it.
    Failure,
}

#[derive(Clone, Copy)]
pub struct Slot<U> {
    pub unit: U,
    /// The engine's items in this batch before the one in which it begins.
    pub item: u16,
    pub checks: u16,
    /// What the call before returns.
    pub status: i16,
    pub content: Content,
    /// Whether it begins within that item.
    pub inside: bool,
}

pub struct Pending {
    pub event: Event,
    pub offset: u64,
    /// Whether it is to get the address of the instruction before it.
    pub wants_ip: bool,
}

#[derive(Clone, Copy)]
pub struct Failure {
    pub error: Error,
    pub offset: u64,
    /// The address at which no instruction could be read.
    pub unread: Option<u64>,
    /// What tells its gap from others.
    pub gap: Option<(Reason, Option<u64>)>,
}

pub struct Batch<U> {
    pub slots: Vec<Slot<U>>,
    /// The instructions whose bytes are read only on delivery: those behind a callback, and those
    /// at the edge of a section.
    pub checks: Vec<Instruction>,
    pub events: Vec<Pending>,
    pub failure: Failure,
    pub view: View,
    pub mode: Mode,
    /// Whether tracing is on, and the time, after the last item.
    pub enabled: bool,
    pub time: Option<u64>,
    pub items: u16,
    /// The engine pauses after each item from this many on.
    pub pause_at: u16,
    /// The classes that a block goes on after, as bits.
    passable: u16,
    /// Whether the last unit goes on.
    pub open: bool,
    /// Whether the last unit is a branch that nothing in the trace answers.
    pub dangling: bool,
    /// Whether nothing may be added, since the flow or the meaning of addresses has changed.
    pub closed: bool,
    /// The gap that the caller has asked to get past. The engine reports it in pieces.
    pub skipping: Option<(Reason, Option<u64>)>,
}

impl<U: Unit> Batch<U> {
    pub fn new(config: &Config) -> Result<Self> {
        let mut passable = (1 << Class::Conditional as u8) - 1;
        passable &= !(u16::from(config.has(U::OPTIONS.end_on_call)) << Class::Call as u8);
        passable &= !(u16::from(config.has(U::OPTIONS.end_on_jump)) << Class::Jump as u8);
        Ok(Self {
            slots: list(SLOTS + OVERRUN)?,
            checks: list(SLOTS + OVERRUN)?,
            events: list(EVENTS + 1)?,
            failure: Failure { error: Error::NO_SYNC, offset: 0, unread: None, gap: None },
            view: View::empty(),
            mode: Mode::default(),
            enabled: false,
            time: None,
            items: 0,
            pause_at: 0,
            passable,
            open: false,
            dangling: false,
            closed: false,
            skipping: None,
        })
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.checks.clear();
        self.events.clear();
        (self.items, self.open, self.dangling, self.closed) = (0, false, false, false);
    }

    pub fn is_full(&self) -> bool {
        self.slots.len() >= SLOTS || self.checks.len() >= SLOTS || self.events.len() >= EVENTS
    }

    #[inline(always)]
    fn push(&mut self, unit: U, content: Content, status: c_int, inside: bool) {
        let (item, status) = (self.items, status as i16);
        self.slots.push(Slot { unit, item, checks: 0, status, content, inside });
    }

    /// Pushes a slot that has no instructions.
    #[inline(always)]
    fn announce(&mut self, content: Content, flags: c_int) {
        let status = if self.enabled { flags } else { flags | IP_SUPPRESSED };
        self.push(U::default(), content, status, false);
    }

    /// The slot for the instructions from `ip` on.
    #[inline(always)]
    fn slot_for(&mut self, ip: u64, setting: Setting, inside: bool) -> Option<&mut Slot<U>> {
        if !(U::IS_BLOCK && self.open && self.slots.last()?.unit.isid() == setting.isid) {
            self.push(U::new(ip, setting), Content::Ready, 0, inside);
        }
        self.slots.last_mut()
    }

    /// Adds a run if it lies well within one section.
    #[inline(always)]
    fn add_mapped(&mut self, run: &Block, instructions: Instructions<'_>) -> Option<()> {
        let section = self.view.section(run.ip)?;
        let code = section.from(run.ip);
        code.get(run.last_ip.wrapping_sub(run.ip) as usize..)?.first_chunk::<MAX_LENGTH>()?;
        let setting = Setting { isid: section.isid, mode: run.mode, speculative: run.speculative };
        if U::IS_BLOCK {
            return self.slot_for(run.ip, setting, false).map(|slot| slot.unit.add_all(run));
        }
        let (item, content, mut count) = (self.items, Content::Ready, self.slots.len());
        for (place, instruction) in self.slots.spare_capacity_mut().iter_mut().zip(instructions) {
            let offset = instruction.ip.wrapping_sub(run.ip) as usize;
            let mut unit = U::new(instruction.ip, setting);
            unit.add(&instruction);
            unit.set_code(instruction.length, words(code.get(offset..)?.first_chunk()?), false);
            place.write(Slot { unit, item, checks: 0, status: 0, content, inside: offset > 0 });
            count += 1;
        }
        // SAFETY: the loop has written that many.
        unsafe { self.slots.set_len(count) };
        Some(())
    }

    /// Adds a run instruction by instruction, and says whether a block may go on after it.
    #[inline(never)]
    fn add_unchecked(&mut self, run: Block, instructions: Instructions<'_>) -> bool {
        for instruction in instructions {
            let section = self.view.section(instruction.ip);
            let isid = section.map_or(0, |section| section.isid);
            let whole =
                section.is_none_or(|it| it.from(instruction.ip).len() >= instruction.length.into());
            let setting = Setting { isid, mode: run.mode, speculative: run.speculative };
            if let Some(slot) = self.slot_for(instruction.ip, setting, instruction.ip != run.ip) {
                slot.unit.add(&instruction);
                (slot.content, slot.checks) = (Content::Unchecked, slot.checks + 1);
                self.checks.push(instruction);
            }
            self.open = whole;
        }
        self.open && self.checks.len() < SLOTS
    }

    /// Closes the batch with a failure. A branch that the trace does not answer is part of it.
    #[cold]
    fn fail(&mut self, failure: Failure, flags: c_int) {
        (self.failure, self.closed) = (failure, true);
        match self.slots.last_mut().filter(|_| self.dangling) {
            Some(slot) => slot.content = Content::Failure,
            None => self.announce(Content::Failure, flags),
        }
    }

    /// Closes the batch at the end of the trace, with the flow at `ip`.
    pub fn end(&mut self, offset: u64, ip: u64) {
        let walking = self.enabled && !self.dangling;
        let unread = Some(ip).filter(|ip| walking && self.view.fault(*ip, self.mode).is_some());
        self.fail(Failure { error: Error::END, offset, unread, gap: None }, END_OF_TRACE);
    }

    #[inline(always)]
    fn count_item(&mut self) -> bool {
        self.items += 1;
        self.items >= self.pause_at
    }
}

impl<U: Unit> Sink for Batch<U> {
    #[inline(always)]
    fn block(&mut self, run: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let mapped = self.add_mapped(run, detail.instructions.clone()).is_some();
        let may_go_on = mapped || self.add_unchecked(*run, detail.instructions);
        self.open = U::IS_BLOCK && may_go_on && self.passable >> run.class as u8 & 1 != 0;
        let full = self.slots.len() >= SLOTS || !mapped && self.checks.len() >= SLOTS;
        if self.count_item() || full || run.inferred {
            (self.time, self.dangling) = (detail.time, run.inferred && run.next.is_none());
            return Break(());
        }
        Continue(())
    }

    #[inline(never)]
    fn event(&mut self, event: &event::Event) -> ControlFlow<()> {
        (self.time, self.open, self.dangling) = (event.time, false, false);
        let (mut event, mut wants_ip, mut enabled) = (*event, false, self.enabled);
        match event.kind {
            // A PSB+ changes nothing, so the flags before it agree with it already.
            Kind::Sync { cut_short } => {
                enabled = event.ip.is_some() || cut_short && enabled;
                (self.enabled, self.skipping) = (enabled, None);
                if event.ip.is_some() {
                    event.kind = Kind::Enabled { resumed: true };
                }
            }
            Kind::Enabled { .. } | Kind::Overflow => {
                (enabled, self.skipping) = (event.ip.is_some(), None);
            }
            Kind::Disabled | Kind::AsyncDisabled { .. } => enabled = false,
            Kind::Mode(mode) => self.closed = mode != self.mode,
            Kind::Paging { cr3, .. } => self.closed = cr3 != self.view.asid().cr3,
            Kind::Vmcs(vmcs) => self.closed = vmcs != self.view.asid().vmcs,
            Kind::Ptwrite { .. }
            | Kind::Control(
                Control::InterruptReturn | Control::VmEntry | Control::UserInterruptReturn,
            ) => wants_ip = enabled && event.ip.is_none() && event.place == Place::After,
            _ => {}
        }
        if let Some(shown) = Event::new(&event) {
            self.events.push(Pending { event: shown, offset: event.offset, wants_ip });
            // libipt's block decoder announces that one only with an empty block.
            let quiet = U::IS_BLOCK && shown.is_status() && shown.kind == EventType::Disabled;
            self.announce(Content::Event, if quiet { 0 } else { EVENT_PENDING });
        }
        self.enabled = enabled;
        if self.count_item() || self.closed || self.is_full() { Break(()) } else { Continue(()) }
    }

    #[cold]
    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        let Gap { reason, offset, ip, time, .. } = *gap;
        if let Reason::Overflow { resume: ip } = reason {
            let (kind, place) = (Kind::Overflow, Place::Here);
            return self.event(&event::Event { kind, ip, place, status: false, offset, time });
        }
        if self.enabled || self.skipping != Some((reason, ip)) {
            let in_trace = matches!(reason, Reason::Trace(_));
            let no_code = matches!(reason, Reason::MissingCode { .. } | Reason::InvalidInstruction);
            let (error, unread) = (reason.into(), ip.filter(|_| no_code));
            self.dangling &= !in_trace;
            let flags = if in_trace { EVENT_PENDING } else { 0 };
            self.fail(Failure { error, offset, unread, gap: Some((reason, ip)) }, flags);
            // libipt's instruction decoder reports damage with the last thing before it.
            if let Some(slot) = self.slots.last_mut().filter(|_| in_trace && !U::IS_BLOCK) {
                slot.status = error.0 as i16;
            }
        }
        (self.open, self.items) = (false, self.items + 1);
        Break(())
    }
}
