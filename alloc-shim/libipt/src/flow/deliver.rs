//! From an entry of a batch to one instruction or block, however its code has to be read.

use core::ffi::c_int;

use super::batch::{Content, Entry};
use super::session::{Session, Sight};
use super::unit::{Setting, Unit};

/// The block of a run that lies in the section `isid`.
#[inline(always)]
pub fn whole<U: Unit>(entry: &Entry, isid: c_int, setting: Setting) -> U {
    let mut unit = U::new(entry.ip(), isid, setting);
    unit.extend(entry.left(), entry.last_ip, entry.class);
    unit
}

impl Session {
    /// The unit that begins with the next instruction, by the code as it is now. `None` if that turns
    /// out to have no instruction there.
    #[inline(always)]
    pub fn unit<U: Unit>(&mut self, setting: Setting, sight: impl Fn() -> Sight) -> Option<U> {
        let entry = self.batch.at(self.entry);
        if U::IS_BLOCK
            && entry.content == Content::Run
            && let Some(isid) = self.pages.isid(&self.view, entry.ip())
        {
            let block = whole(entry, isid, setting);
            self.advance(sight);
            return Some(block);
        }
        let (mut unit, mut redone) = (None::<U>, false);
        while let Some(instruction) = self.next().instructions().next() {
            let isid = self.view.section(instruction.ip).map_or(0, |section| section.isid);
            if unit.is_some_and(|unit| unit.isid() != isid) {
                break;
            }
            let code = self.recall.confirm(&self.view, &instruction, setting.mode);
            // A callback that answers differently within one call gets its first answer followed.
            if code.is_none() && !core::mem::replace(&mut redone, true) {
                self.redo(&sight(), true);
                continue;
            }
            let (bytes, truncated) = code.unwrap_or_default();
            let unit = unit.get_or_insert_with(|| U::new(instruction.ip, isid, setting));
            unit.extend(1, instruction.ip, instruction.class);
            unit.set_code(instruction.length, bytes, truncated);
            redone = false;
            if !self.batch.at_mut(self.entry).take_instruction() {
                self.advance(sight);
                break;
            } else if !U::IS_BLOCK || truncated {
                break;
            }
        }
        unit
    }
}
