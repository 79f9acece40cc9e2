//! From the entries of a batch to one instruction or block, however its code has to be read.

use ptrail::x86::Class;

use super::batch::Content;
use super::session::{Session, Sight};
use super::unit::{Setting, Unit};
use crate::abi::{Config, Options};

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
    pub const fn has(self, class: Class) -> bool {
        self.0 >> class as u8 & 1 != 0
    }
}

impl Session {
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
        while let Some(instruction) = self.next().instructions.clone().next() {
            let ip = instruction.ip;
            let isid = self.view.section(ip).map_or(0, |section| section.isid);
            if unit.is_some_and(|unit| unit.isid() != isid) {
                break;
            }
            let run = self.batch.at(self.entry);
            let (mut class, mut truncated) = (instruction.class, false);
            let whole = U::IS_BLOCK && run.content == Content::Run;
            if whole && self.pages.around(&self.view, ip, run.last_ip).is_some() {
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
        if run.instructions.next().is_none() || run.instructions.is_empty() {
            self.advance(sight);
        }
    }
}
