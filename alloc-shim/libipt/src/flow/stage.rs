//! Instructions that are made ahead from the batch's next runs, so that a call has only to copy one.
//!
//! The stage is a cache: setting it changes nothing else, and it can be dropped at any time.

use alloc::boxed::Box;
use core::ffi::c_int;
use core::mem::MaybeUninit;

use ptrail::flow::Instruction;
use ptrail::x86::Class;

use super::batch::{Batch, Entry};
use super::session::Session;
use super::unit::{Setting, Unit};
use crate::abi::Result;
use crate::boundary::array;
use crate::image::{Stretch, words};

const UNITS: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Staged<U> {
    pub unit: U,
    pub after: After,
}

/// How things stand once a staged instruction is delivered.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub struct After {
    /// How many instructions are left of the next entry. Zero stands for all.
    pub left: u8,
    pub entry: u8,
    pub status: i16,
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

    /// Stages the next instructions whose bytes are at hand. It stops short of the batch's last run,
    /// and of the one before an error.
    #[inline(never)]
    pub fn set(&mut self, session: &mut Session, setting: Setting) -> Scene<'_, U> {
        let by_callback = session.view.section(session.next().last_ip).is_none();
        let Session { batch, pages, view, recall, entry, .. } = session;
        let count = if by_callback {
            // Only what a callback has given is ever recalled.
            self.fill((batch, *entry), setting, |_| Some(((), 0)), |(), it| recall.bytes(it))
        } else {
            let stretch = |run: &Entry| {
                let stretch =
                    pages.around(view, run.ip, run.last_ip).filter(|_| run.ip <= run.last_ip)?;
                Some((*stretch, stretch.isid))
            };
            // SAFETY: a run is straight, so all of it lies in the stretch that holds both its ends.
            let code =
                |stretch: Stretch, it: &Instruction| Some(words(unsafe { stretch.code(it.ip) }));
            self.fill((batch, *entry), setting, stretch, code)
        };
        // SAFETY: that many have been written.
        let units = unsafe { self.0[..count].assume_init_ref() };
        Scene { units, unconfirmed: by_callback && !view.keeps_code() }
    }

    /// `source_of` a run is where `code` finds the bytes of its instructions, and their section's number.
    #[inline(never)]
    fn fill<S: Copy>(
        &mut self,
        (batch, mut entry): (&Batch, u8),
        setting: Setting,
        mut source_of: impl FnMut(&Entry) -> Option<(S, c_int)>,
        code: impl Fn(S, &Instruction) -> Option<[u64; 2]>,
    ) -> usize {
        let mut staged = 0;
        loop {
            let (run, status) = (batch.at(entry), batch.at(entry.wrapping_add(1)).status.into());
            let mut rest = run.instructions();
            let count = rest.size_hint().0;
            let places = self.0.get_mut(staged..staged + count).filter(|_| status >= 0);
            let Some([body @ .., last]) = places else { return staged };
            let Some((source, isid)) = source_of(run) else { return staged };
            let mut unit = |is_last: bool| {
                // SAFETY: it is called once for each of them.
                let instruction = unsafe { rest.next().unwrap_unchecked() };
                let mut unit = U::new(instruction.ip, isid, setting);
                // Any other class ends a run.
                unit.extend(
                    1,
                    instruction.ip,
                    if is_last { instruction.class } else { Class::Other },
                );
                unit.set_code(instruction.length, code(source, &instruction)?, false);
                Some(unit)
            };
            let mut after = After { left: count as u8, entry, status: run.status.into() };
            for place in body {
                let Some(unit) = unit(false) else {
                    return staged + count - usize::from(after.left);
                };
                after.left -= 1;
                place.write(Staged { unit, after });
            }
            let Some(unit) = unit(true) else { return staged + count - 1 };
            (staged, entry) = (staged + count, entry + 1);
            last.write(Staged { unit, after: After { left: 0, entry, status } });
        }
    }
}
