//! The block decoder's sink, which joins runs in one section into libipt's blocks as they come.

use core::ffi::c_int;
use core::ops::ControlFlow::{self, Break, Continue};

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap, Instructions, Sink};
use ptrail::x86::Class;

use super::batch::{Batch, Content};
use crate::abi::{Config, Options};
use crate::image::{Pages, View};

/// The classes after which a block goes on, as bits.
#[derive(Clone, Copy)]
pub struct Passable(u32);

impl Passable {
    pub const NONE: Self = Self(0);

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

/// It becomes part of the engine's inner loop, so it leaves all that is rare to its owner.
pub struct Joiner<'a> {
    pub batch: &'a mut Batch,
    pages: &'a mut Pages,
    passable: Passable,
    /// The section in which the last block goes on.
    open: c_int,
    /// The last run, if it has paused the engine and has no entry yet.
    pub left_over: Option<Run>,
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
    pub fn new(batch: &'a mut Batch, pages: &'a mut Pages, passable: Passable) -> Self {
        Self { batch, pages, passable, open: NO_SECTION, left_over: None }
    }

    /// Adds a run that lies in the section `isid`.
    #[inline(always)]
    fn join(&mut self, run: Run, isid: c_int) {
        let entry = if isid == self.open {
            let entry = self.batch.at_mut(self.batch.len.wrapping_sub(1));
            entry.count += u16::from(run.count);
            entry
        } else {
            self.batch.len += 1;
            let entry = self.batch.at_mut(self.batch.len - 1);
            (entry.ip, entry.isid, entry.count) = (run.ip, isid, run.count.into());
            (entry.content, entry.status) = (Content::Block, 0);
            entry
        };
        (entry.last_ip, entry.class) = (run.last_ip, run.class);
        self.open = if self.passable.has(run.class) { isid } else { NO_SECTION };
    }

    /// Adds the run that was left over.
    pub fn settle(&mut self, run: Run, view: &View, instructions: Instructions<'_>) {
        (self.batch.at_run, self.batch.dangling) = (true, run.dangling);
        if let Some(stretch) = self.pages.around(view, run.ip, run.last_ip) {
            let isid = stretch.isid;
            self.join(run, isid);
        } else if view.has_sections() {
            self.close();
            self.batch.add(run, instructions);
        } else {
            self.pages.cover(run.ip);
            self.join(run, 0);
        }
    }

    /// Ends the last block.
    const fn close(&mut self) {
        self.open = NO_SECTION;
    }
}

impl Sink for Joiner<'_> {
    #[inline(always)]
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        let run = Run::new(block);
        self.batch.pause_in -= 1;
        match self.pages.known(run.ip, run.last_ip) {
            Some(stretch) if self.batch.pause_in > 0 && !block.inferred => {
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
        self.close();
        self.batch.event(event)
    }

    #[inline(always)]
    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.close();
        self.batch.gap(gap)
    }
}
