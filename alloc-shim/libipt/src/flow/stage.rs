//! Units that are made ahead from the batch's next entries, so that a call has only to copy one.
//!
//! The stage is a cache: making it changes nothing else, and it can be dropped at any time.

use alloc::boxed::Box;
use core::ffi::c_int;
use core::mem::MaybeUninit;

use ptrail::flow::{Instruction, Instructions};

use super::batch::{Content, ENTRIES, Entry};
use super::deliver::Passable;
use super::session::Session;
use super::unit::{Setting, Unit};
use crate::abi::Result;
use crate::boundary::array;
use crate::image::{Stretch, words};

const UNITS: usize = 256;
const LONGEST_RUN: usize = 64;

#[derive(Clone, Copy)]
pub struct Staged<U> {
    pub unit: U,
    /// What the call that delivers it returns.
    pub status: i8,
    /// The entry that is next after it, and how many of that one's instructions are then left. Zero
    /// stands for all.
    pub entry: u8,
    pub left: u8,
}

pub struct Stage<U>(Box<[MaybeUninit<Staged<U>>; UNITS]>);

/// What has been staged.
pub struct Scene<'a, U> {
    pub units: &'a [Staged<U>],
    /// Whether each has to be held against the callback on delivery.
    pub unconfirmed: bool,
}

impl<U: Unit> Stage<U> {
    pub fn new() -> Result<Self> {
        array(MaybeUninit::uninit()).map(Self)
    }

    /// Stages as many of the next units as are plain. It stops short of the batch's last entry, and
    /// of the one before an error.
    #[inline(never)]
    pub fn set(
        &mut self,
        session: &mut Session,
        setting: Setting,
        passable: Passable,
    ) -> Scene<'_, U> {
        let (view, first) = (&session.view, session.next());
        let by_callback = first.has_code() && view.section(first.last_ip).is_none();
        let unconfirmed = by_callback && !view.keeps_code();
        let count = match (U::IS_BLOCK, by_callback) {
            (true, true) if unconfirmed || view.has_sections() => 0,
            (true, true) => {
                self.blocks(&session.batch.entries, session.entry, setting, passable, |_| Some(0))
            }
            (true, false) => {
                let Session { batch, pages, view, entry, .. } = session;
                let isid = |run: &Entry| Some(pages.around(view, run.ip, run.last_ip)?.isid);
                self.blocks(&batch.entries, *entry, setting, passable, isid)
            }
            (false, true) => self.recalled_instructions(session, setting),
            (false, false) => self.mapped_instructions(session, setting),
        };
        // SAFETY: that many have been written.
        Scene { units: unsafe { self.0[..count].assume_init_ref() }, unconfirmed }
    }

    #[inline(always)]
    fn blocks(
        &mut self,
        entries: &[Entry; ENTRIES],
        mut index: u8,
        setting: Setting,
        passable: Passable,
        mut isid_of: impl FnMut(&Entry) -> Option<c_int>,
    ) -> usize {
        let mut staged = 0u8;
        let mut run = &entries[usize::from(index)];
        'blocks: while run.content == Content::Run
            && let Some(isid) = isid_of(run)
        {
            let (ip, mut count) = (run.ip, 0);
            let last = loop {
                let last = run;
                (count, index) = (count + u32::from(last.count), index + 1);
                run = &entries[usize::from(index)];
                if !passable.has(last.class) || run.content != Content::Run {
                    break last;
                }
                match isid_of(run) {
                    Some(next) if next == isid => {}
                    Some(_) => break last,
                    None => break 'blocks,
                }
            };
            if run.status < 0 {
                break;
            }
            let mut unit = U::new(ip, isid, setting);
            unit.extend(count, last.last_ip, last.class);
            self.0[usize::from(staged)].write(Staged {
                unit,
                status: run.status,
                entry: index,
                left: 0,
            });
            staged += 1;
        }
        staged.into()
    }

    /// `source_of` a run is where `code` finds the bytes of its instructions, and their section's number.
    #[inline(always)]
    fn instructions<S: Copy>(
        &mut self,
        (entries, mut index): (&[Entry; ENTRIES], u8),
        setting: Setting,
        mut source_of: impl FnMut(&Entry) -> Option<(S, c_int)>,
        code: impl Fn(S, &Instruction) -> Option<[u64; 2]>,
    ) -> usize {
        let mut staged = 0;
        loop {
            let (run, after) =
                (&entries[usize::from(index)], &entries[usize::from(index.wrapping_add(1))]);
            let Some(room) =
                self.0.get_mut(staged..).and_then(<[_]>::first_chunk_mut::<LONGEST_RUN>)
            else {
                return staged;
            };
            let plain = run.has_code() && after.status >= 0;
            let Some((source, isid)) = plain.then(|| source_of(run)).flatten() else {
                return staged;
            };
            let (mut rest, mut places) = (run.instructions.clone(), room.iter_mut());
            let mut stage = |rest: &mut Instructions<'_>, status, entry| {
                let (instruction, place) = (rest.next()?, places.next()?);
                let mut unit = U::new(instruction.ip, isid, setting);
                unit.extend(1, instruction.ip, instruction.class);
                unit.set_code(instruction.length, code(source, &instruction)?, false);
                place.write(Staged { unit, status, entry, left: rest.size_hint().0 as u8 });
                staged += 1;
                Some(())
            };
            // With the last one outside the loop, only the loop's end is hard to predict.
            while rest.size_hint().0 > 1 {
                if stage(&mut rest, run.status, index).is_none() {
                    return staged;
                }
            }
            index += 1;
            if stage(&mut rest, after.status, index).is_none() {
                return staged;
            }
        }
    }

    #[inline(always)]
    fn mapped_instructions(&mut self, session: &mut Session, setting: Setting) -> usize {
        let Session { batch, pages, view, entry, .. } = session;
        let stretch =
            |run: &Entry| pages.around(view, run.ip, run.last_ip).map(|it| (*it, it.isid));
        let code = |stretch: Stretch, it: &Instruction| {
            // SAFETY: a run is straight, so all of it lies in the stretch that holds both its ends.
            Some(words(unsafe { stretch.code(it.ip) }))
        };
        self.instructions((&batch.entries, *entry), setting, stretch, code)
    }

    /// Only what a callback has given is ever recalled.
    #[inline(never)]
    fn recalled_instructions(&mut self, session: &Session, setting: Setting) -> usize {
        let position = (&*session.batch.entries, session.entry);
        self.instructions(position, setting, |_| Some(((), 0)), |(), it| session.recall.bytes(it))
    }
}
