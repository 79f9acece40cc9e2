//! The block decoder's sink, which joins runs in one section into libipt's blocks as they come.

use core::ffi::c_int;
use core::ops::ControlFlow::{self, Break, Continue};

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Instructions, Sink};
use ptrail::x86::Class;

use super::batch::{Batch, Content, Entry};
use crate::abi::{Config, Options};
use crate::image::Pages;

/// The classes after which a block goes on, as bits.
#[derive(Clone, Copy)]
pub struct Passable(u32);

impl Passable {
    pub fn new(config: &Config, options: &Options) -> Self {
        let ends = |option, class: Class| u32::from(config.has(option)) << class as u8;
        Self(!ends(options.end_on_call, Class::Call) & !ends(options.end_on_jump, Class::Jump))
    }

    #[inline(always)]
    pub const fn has(self, class: Class) -> bool {
        !class.needs_trace() && self.0 >> class as u8 & 1 != 0
    }
}

/// No section has this number.
const NO_SECTION: c_int = -1;

/// It becomes part of the engine's inner loop, so it leaves all that is rare to its owner, and keeps
/// what that loop needs of the batch to itself.
pub struct Joiner<'a> {
    batch: &'a mut Batch,
    pages: &'a Pages,
    /// The batch's first free entry, and its `pause_in`.
    free: *mut Entry,
    pause_in: u32,
    passable: Passable,
    /// The section in which the last block goes on.
    open: c_int,
    /// The last run, if it has paused the engine and has no entry yet.
    left_over: Option<Run>,
}

/// What a joiner leaves to the next.
#[derive(Clone, Copy)]
pub struct Seam {
    open: c_int,
    pub left_over: Option<Run>,
}

impl Seam {
    pub const CLOSED: Self = Self { open: NO_SECTION, left_over: None };
}

/// What a block needs of a run.
#[derive(Clone, Copy)]
pub struct Run {
    pub ip: u64,
    pub last_ip: u64,
    pub count: u8,
    pub class: Class,
    /// Whether it ends in a branch that nothing in the trace answers.
    pub dangling: bool,
}

impl Run {
    #[inline(always)]
    pub fn new(run: &Block) -> Self {
        let (Block { ip, last_ip, class, .. }, count) = (*run, run.count as u8);
        Self { ip, last_ip, count, class, dangling: run.inferred && run.next.is_none() }
    }
}

impl<'a> Joiner<'a> {
    #[inline(always)]
    pub fn new(batch: &'a mut Batch, pages: &'a Pages, passable: Passable, seam: Seam) -> Self {
        let (free, open) = (core::ptr::null_mut(), seam.open);
        let mut joiner = Self { batch, pages, free, pause_in: 0, passable, open, left_over: None };
        joiner.load();
        joiner
    }

    #[inline(always)]
    pub fn finish(mut self) -> Seam {
        self.store();
        Seam { open: self.open, left_over: self.left_over }
    }

    #[inline(always)]
    fn load(&mut self) {
        self.free = self.batch.entries.as_mut_ptr().wrapping_add(self.batch.len.into());
        self.pause_in = self.batch.pause_in.into();
    }

    #[inline(always)]
    fn store(&mut self) {
        (self.batch.len, self.batch.pause_in) =
            (self.batch.index_of(self.free), self.pause_in as u8);
    }

    /// Lets the batch take an item that ends the block.
    #[inline(always)]
    fn pass_on(&mut self, take: impl FnOnce(&mut Batch) -> ControlFlow<()>) -> ControlFlow<()> {
        self.store();
        let flow = take(self.batch);
        self.load();
        self.open = NO_SECTION;
        flow
    }

    /// Adds a run that lies in the section `isid`.
    #[inline(always)]
    fn join(&mut self, run: Run, isid: c_int) {
        // SAFETY: a batch takes fewer items than it has entries, and an open block is its last entry.
        let entry = unsafe {
            if isid == self.open {
                let entry = &mut *self.free.sub(1);
                entry.count += u16::from(run.count);
                entry
            } else {
                let entry = &mut *self.free;
                self.free = self.free.add(1);
                (entry.ip, entry.isid, entry.count) = (run.ip, isid, run.count.into());
                (entry.content, entry.status) = (Content::Block, 0);
                entry
            }
        };
        (entry.last_ip, entry.class) = (run.last_ip, run.class);
        self.open = if self.passable.has(run.class) { isid } else { NO_SECTION };
    }

    /// Adds a run that was left over, to the section `isid` or else with its instructions.
    pub fn settle(mut self, run: Run, isid: Option<c_int>, instructions: Instructions<'_>) -> Seam {
        (self.batch.at_run, self.batch.dangling) = (true, run.dangling);
        match isid {
            Some(isid) => self.join(run, isid),
            None => {
                _ = self.pass_on(|batch| {
                    batch.add(run, instructions);
                    Continue(())
                });
            }
        }
        self.finish()
    }
}

impl Sink for Joiner<'_> {
    #[inline(always)]
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        let run = Run::new(block);
        self.pause_in -= 1;
        match self.pages.known(run.ip, run.last_ip) {
            Some(stretch) if self.pause_in > 0 && !block.inferred => {
                self.join(run, stretch.isid);
                Continue(())
            }
            _ => {
                self.left_over = Some(run);
                Break(())
            }
        }
    }

    #[inline(always)]
    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.pass_on(|batch| batch.event(event))
    }

    #[inline(always)]
    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.pass_on(|batch| batch.gap(gap))
    }
}
