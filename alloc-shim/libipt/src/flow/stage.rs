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
/// The engine's limit.
const LONGEST_RUN: usize = 64;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Staged<U> {
    pub unit: U,
    pub after: After,
}

/// How things stand once a staged instruction is delivered. It is one word, to be stored at once.
#[derive(Clone, Copy)]
pub struct After(i32);

impl After {
    #[inline(always)]
    fn new(status: i8, entry: u8, left: u8) -> Self {
        Self(i32::from(status) << 16 | i32::from(entry) << 8 | i32::from(left))
    }

    #[inline(always)]
    pub const fn status(self) -> c_int {
        self.0 >> 16
    }

    /// The next entry, and how many of its instructions are left. Zero stands for all.
    #[inline(always)]
    pub const fn position(self) -> (u8, u8) {
        ((self.0 >> 8) as u8, self.0 as u8)
    }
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
                let stretch = pages
                    .around(view, run.ip(), run.last_ip)
                    .filter(|_| run.ip() <= run.last_ip)?;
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
        let first = self.0.as_mut_ptr().cast::<Staged<U>>();
        let (mut place, mut end) = (first, None);
        while place <= first.wrapping_add(UNITS - LONGEST_RUN) {
            let (run, status) = (batch.at(entry), batch.at(entry.wrapping_add(1)).status);
            let Some(instructions) = run.run() else { break };
            let count = instructions.size_hint().0;
            if status < 0 || count.wrapping_sub(1) >= LONGEST_RUN {
                break;
            }
            let Some((source, isid)) = source_of(run) else { break };
            let mut after = After::new(run.status, entry, count as u8);
            instructions.clone().for_each(|instruction| {
                let mut unit = U::new(instruction.ip, isid, setting);
                // Any other class ends a run.
                unit.extend(1, instruction.ip, Class::Other);
                match code(source, &instruction) {
                    Some(bytes) => unit.set_code(instruction.length, bytes, false),
                    None => end = end.or(Some(place)),
                }
                after.0 -= 1;
                // SAFETY: there is room for the whole run.
                unsafe { place.write(Staged { unit, after }) };
                place = place.wrapping_add(1);
            });
            if end.is_some() {
                break;
            }
            entry += 1;
            // SAFETY: the run had an instruction.
            let last = unsafe { &mut *place.sub(1) };
            last.unit.extend(0, run.last_ip, run.class);
            last.after = After::new(status, entry, 0);
        }
        (end.unwrap_or(place).addr() - first.addr()) / size_of::<Staged<U>>()
    }
}
