//! Short names for pairs of a mode and an address space, to key nodes by.

use crate::cpu::{AddressSpace, Mode};

const RECENT: usize = 8;

/// Names the most recent contexts. One that has dropped out gets a new name when it comes back, and
/// its old nodes lie unused until the cache is recycled.
#[derive(Debug)]
pub(super) struct Contexts {
    /// Most recent first. A name of zero marks an empty place.
    recent: [Context; RECENT],
    last_name: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Context {
    cr3: u64,
    vmcs: u64,
    non_root: bool,
    mode: Mode,
    name: u16,
}

impl Contexts {
    pub const EMPTY: Self = {
        let unused = Context { cr3: 0, vmcs: 0, non_root: false, mode: Mode::Bits16, name: 0 };
        Self { recent: [unused; RECENT], last_name: 0 }
    };

    /// The name of a context, or `None` if the names have run out.
    pub fn name(&mut self, mode: Mode, space: &AddressSpace) -> Option<u16> {
        // No real CR3 or VMCS has its low bits set.
        let (cr3, vmcs) = (space.cr3.unwrap_or(u64::MAX), space.vmcs.unwrap_or(u64::MAX));
        let wanted = Context { cr3, vmcs, non_root: space.non_root, mode, name: 0 };
        let mut moving = wanted;
        for place in &mut self.recent {
            core::mem::swap(place, &mut moving);
            if moving.name != 0 && (Context { name: 0, ..moving }) == wanted {
                self.recent[0].name = moving.name;
                return Some(moving.name);
            }
        }
        self.last_name = self.last_name.checked_add(1)?;
        self.recent[0].name = self.last_name;
        Some(self.last_name)
    }

    pub fn clear(&mut self) {
        self.recent.iter_mut().for_each(|context| context.name = 0);
        self.last_name = 0;
    }
}
