//! Short names for pairs of a mode and an address space, to key nodes by.

use crate::cpu::{AddressSpace, Mode};

const RECENT: u16 = 16;

/// Names the most recent contexts. One that has dropped out gets a new name when it comes back, and
/// its old nodes lie unused until the cache is recycled.
#[derive(Debug)]
pub(super) struct Contexts {
    /// Each context is at its name modulo the size.
    recent: [[u64; 2]; RECENT as usize],
    last_name: u16,
}

impl Contexts {
    /// The name of a context, which is never zero, or `None` if the names have run out.
    pub fn name(&mut self, mode: Mode, space: &AddressSpace) -> Option<u16> {
        // No real CR3 or VMCS uses its low five bits, or has all the others set.
        let flags = (mode as u64) << 1 | u64::from(space.non_root);
        let context = [space.cr3.unwrap_or(!7) ^ flags, space.vmcs.unwrap_or(!7)];
        let mut name = self.last_name;
        while name > self.last_name.saturating_sub(RECENT) {
            if self.recent.get(usize::from(name % RECENT)) == Some(&context) {
                return Some(name);
            }
            name -= 1;
        }
        self.last_name = self.last_name.checked_add(1)?;
        *self.recent.get_mut(usize::from(self.last_name % RECENT))? = context;
        Some(self.last_name)
    }

    pub const fn clear(&mut self) {
        self.last_name = 0;
    }
}
