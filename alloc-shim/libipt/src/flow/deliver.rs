//! From the entries of a batch to one instruction or block, however its code has to be read.

use super::batch::{Content, Entry};
use super::session::{Session, Sight};
use super::unit::{Setting, Unit};

/// A block ends before one more entry could make its count overflow.
const LONGEST_BLOCK: u32 = 1 << 15;

/// The unit of an entry that is a whole block.
#[inline(always)]
pub fn whole<U: Unit>(entry: &Entry, setting: Setting) -> U {
    let mut unit = U::new(entry.ip, entry.isid, setting);
    unit.extend(entry.count.into(), entry.last_ip, entry.class);
    unit
}

impl Session {
    /// The unit that begins with the next instruction, by the code as it is now. `None` if that turns
    /// out to have no instruction there.
    #[inline(always)]
    pub fn unit<U: Unit>(&mut self, setting: Setting, sight: impl Fn() -> Sight) -> Option<U> {
        let (mut unit, mut count, mut redone) = (U::new(0, 0, setting), 0, false);
        while self.next().has_code() {
            let entry = self.next();
            let instruction = entry.instructions().next();
            let (ip, isid) = instruction.map_or((entry.ip, entry.isid), |instruction| {
                (
                    instruction.ip,
                    self.view.section(instruction.ip).map_or(0, |section| section.isid),
                )
            });
            if count == 0 {
                unit = U::new(ip, isid, setting);
            } else if unit.isid() != isid {
                break;
            }
            let (class, truncated) = match instruction {
                None => {
                    debug_assert!(entry.content == Content::Block);
                    unit.extend(entry.count.into(), entry.last_ip, entry.class);
                    count += u32::from(entry.count);
                    (entry.class, false)
                }
                Some(instruction) => {
                    let code = self.recall.confirm(&self.view, &instruction, setting.mode);
                    // A callback that answers differently within one call gets its first answer followed.
                    if code.is_none() && !core::mem::replace(&mut redone, true) {
                        self.redo(&sight(), true);
                        continue;
                    }
                    let (bytes, truncated) = code.unwrap_or_default();
                    unit.extend(1, ip, instruction.class);
                    unit.set_code(instruction.length, bytes, truncated);
                    (count, redone) = (count + 1, false);
                    (instruction.class, truncated)
                }
            };
            if !self.batch.at_mut(self.entry).take_instruction() {
                self.advance(&sight);
            }
            let goes_on = U::IS_BLOCK && self.passable.is_some_and(|passable| passable.has(class));
            if !goes_on || truncated || count >= LONGEST_BLOCK {
                break;
            }
        }
        (count > 0).then_some(unit)
    }
}
