//! Keeps the items that a [`Selection`] asks for.

use ptrail::flow::{Block, Detail};
use ptrail::view::Thread;

use crate::recording::Selection;

pub(super) struct Selector<'a> {
    selection: &'a Selection,
    /// Whether it asks for everything.
    is_all: bool,
    /// How many instructions are still to be skipped, and to be kept.
    skip: u64,
    count: u64,
    left_out_proof: bool,
}

impl<'a> Selector<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let (skip, count) = (selection.skip, selection.count.unwrap_or(u64::MAX));
        let is_all = *selection == Selection::default();
        Self { selection, is_all, skip, count, left_out_proof: false }
    }

    /// Whether everything is wanted.
    pub const fn is_all(&self) -> bool {
        self.is_all
    }

    /// Whether nothing more is wanted.
    #[inline]
    pub const fn is_done(&self) -> bool {
        self.count == 0
    }

    /// Whether an instruction that is proven was not wanted.
    pub const fn has_left_out_proof(&self) -> bool {
        self.left_out_proof
    }

    /// Whether an event or a gap is wanted.
    pub fn has_moment(&self, thread: Option<Thread>, time: Option<u64>) -> bool {
        self.skip == 0 && self.selection.has_thread(thread) && self.selection.has_time(time)
    }

    /// The selection, once the instructions that it skips are past.
    pub fn in_force(&self) -> Option<&'a Selection> {
        (self.skip == 0).then_some(self.selection)
    }

    /// The part of `block` that is wanted. `detail` is cut to match.
    #[inline]
    pub fn cut(
        &mut self,
        thread: Option<Thread>,
        block: &Block,
        detail: &mut Detail<'_>,
    ) -> Option<Block> {
        if self.is_all {
            return Some(*block);
        }
        let wanted = self.selection.has_thread(thread) && self.selection.has_time(detail.time);
        let part = if wanted { self.count_off(block, detail) } else { None };
        self.left_out_proof |= part.is_none() && !block.inferred;
        part
    }

    /// Only proven instructions count, so that the numbers are those of `--format addr`.
    fn count_off(&mut self, block: &Block, detail: &mut Detail<'_>) -> Option<Block> {
        if block.inferred {
            return (self.skip == 0).then_some(*block);
        }
        let skipped = self.skip.min(block.count.into());
        let kept = self.count.min(u64::from(block.count) - skipped);
        (self.skip, self.count) = (self.skip - skipped, self.count - kept);
        if kept == 0 || kept == u64::from(block.count) {
            return (kept > 0).then_some(*block);
        }
        detail.instructions.by_ref().take(skipped as usize).for_each(drop);
        let mut rest = detail.instructions.clone();
        let (ip, last) = (rest.clone().next()?.ip, rest.nth(kept as usize - 1)?);
        detail.instructions.truncate(kept as u32);
        let (next, taken) = match rest.next() {
            Some(next) => (Some(next.ip), last.class.is_branch()),
            None => (block.next, block.taken),
        };
        let (last_ip, class, count) = (last.ip, last.class, kept as u32);
        Some(Block { ip, last_ip, next, count, class, taken, ..*block })
    }
}
