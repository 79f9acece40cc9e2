//! From the entries of a batch to instructions and blocks.

use core::ffi::c_int;

use ptrail::flow::Instruction;
use ptrail::x86::Class;

use super::batch::{Content, Entry};
use super::session::{Session, Sight};
use super::unit::{Setting, Unit};
use crate::abi::{Config, Options};
use crate::image::{Stretch, words};

/// A block ends before its count could overflow.
const LONGEST_BLOCK: u32 = u16::MAX as u32 - u8::MAX as u32;

/// The classes after which a block goes on, as bits.
#[derive(Clone, Copy)]
pub struct Passable(u32);

impl Passable {
    pub fn new(config: &Config, options: &Options) -> Self {
        let silent = (1 << Class::Conditional as u8) - 1;
        let ends = |option, class: Class| u32::from(config.has(option)) << class as u8;
        Self(
            silent
                & !ends(options.end_on_call, Class::Call)
                & !ends(options.end_on_jump, Class::Jump),
        )
    }

    #[inline(always)]
    const fn has(self, class: Class) -> bool {
        self.0 >> class as u8 & 1 != 0
    }
}

/// Whether all of a run lies within `stretch`.
#[inline(always)]
const fn lies_in(run: &Entry, stretch: &Stretch) -> bool {
    matches!(run.content, Content::Run) && stretch.holds(run.ip) && stretch.holds(run.last_ip)
}

/// The quick ways give a unit and the status, or else change nothing. They serve code in a section
/// that was used lately, and never reach the end of the batch.
impl Session {
    #[inline(always)]
    pub fn quick_instruction<U: Unit>(&mut self, setting: Setting) -> Option<(U, c_int)> {
        let index = self.entry;
        let mut rest = self.batch.at(index).instructions.clone()?;
        let instruction = rest.next()?;
        let stretch = self.pages.guess(instruction.ip);
        let mut unit = U::new(instruction.ip, stretch.isid, setting);
        unit.extend(1, instruction.ip, instruction.class);
        unit.set_code(instruction.length, words(stretch.code(instruction.ip)?), false);
        if rest.is_empty() {
            let status = Some(self.batch.at(index + 1).status).filter(|status| *status >= 0)?;
            self.entry = index + 1;
            return Some((unit, status.into()));
        }
        let run = self.batch.at_mut(index);
        (run.instructions, run.content) = (Some(rest), Content::Rest);
        Some((unit, run.status.into()))
    }

    #[inline(always)]
    pub fn quick_block<U: Unit>(
        &mut self,
        setting: Setting,
        passable: Passable,
    ) -> Option<(U, c_int)> {
        let (first, mut index) = (self.next(), self.entry + 1);
        let stretch = Some(self.pages.guess(first.ip)).filter(|it| lies_in(first, it))?;
        let (mut last, mut count) = (first, u32::from(first.count));
        while passable.has(last.class) && self.batch.at(index).content == Content::Run {
            let run = self.batch.at(index);
            if !lies_in(run, stretch) {
                let other = self.pages.guess(run.ip);
                if other.isid == stretch.isid || !other.holds(run.ip) {
                    return None;
                }
                break;
            }
            (last, count, index) = (run, count + u32::from(run.count), index + 1);
        }
        let status = Some(self.batch.at(index).status).filter(|status| *status >= 0)?;
        let mut unit = U::new(first.ip, stretch.isid, setting);
        unit.extend(count, last.last_ip, last.class);
        self.entry = index;
        Some((unit, status.into()))
    }

    /// The next instruction, if instructions are next.
    #[inline(always)]
    fn peek(&self) -> Option<Instruction> {
        self.next().instructions.clone()?.next()
    }

    /// The unit that begins with the next instruction, by the code as it is now. `None` if that turns
    /// out to have no instruction there.
    #[inline(always)]
    pub fn unit<U: Unit>(
        &mut self,
        setting: Setting,
        passable: Passable,
        sight: impl Fn() -> Sight,
    ) -> Option<U> {
        let (mut unit, mut count, mut redone) = (None::<U>, 0, false);
        while let Some(instruction) = self.peek() {
            let ip = instruction.ip;
            let isid = self.view.section(ip).map_or(0, |section| section.isid);
            if unit.is_some_and(|unit| unit.isid() != isid) {
                break;
            }
            let (run, stretch) = (self.batch.at(self.entry), self.pages.find(&self.view, ip));
            let (mut class, mut truncated) = (instruction.class, false);
            if U::IS_BLOCK && stretch.is_some_and(|stretch| lies_in(run, stretch)) {
                unit.get_or_insert(U::new(ip, isid, setting)).extend(
                    run.count.into(),
                    run.last_ip,
                    run.class,
                );
                (class, count) = (run.class, count + u32::from(run.count));
                self.advance(&sight);
            } else {
                let code = self.recall.confirm(&self.view, &instruction, setting.mode);
                // A callback that answers differently within one call gets its first answer followed.
                if code.is_none() && !core::mem::replace(&mut redone, true) {
                    self.redo(&sight(), true);
                    continue;
                }
                let bytes;
                (bytes, truncated) = code.unwrap_or_default();
                let unit = unit.get_or_insert(U::new(ip, isid, setting));
                unit.extend(1, ip, class);
                unit.set_code(instruction.length, bytes, truncated);
                (count, redone) = (count + 1, false);
                self.take_instruction(&sight);
            }
            if !U::IS_BLOCK || !passable.has(class) || truncated || count >= LONGEST_BLOCK {
                break;
            }
        }
        unit
    }

    #[inline(always)]
    fn take_instruction(&mut self, sight: impl Fn() -> Sight) {
        let run = self.batch.at_mut(self.entry);
        run.content = Content::Rest;
        if run.instructions.as_mut().is_none_or(|rest| rest.next().is_none() || rest.is_empty()) {
            self.advance(sight);
        }
    }
}
