//! The files in which source lines are looked for.

use std::ops::Range;
use std::path::PathBuf;

use ptrail::cpu::AddressSpace;

use super::Module;

/// An ELF file, and where it was loaded.
#[derive(Clone, Debug)]
pub struct Binary {
    /// The file.
    pub path: PathBuf,
    /// The addresses of its code.
    pub code: Range<u64>,
    /// How far those are above the ones that it was linked for.
    pub shift: u64,
    /// The module that says in which process and when.
    pub module: Option<Module>,
}

impl Binary {
    /// Whether `address` was in it, in `space` of the process `pid` at the TSC `time`.
    pub fn holds(&self, pid: Option<u32>, space: &AddressSpace, time: u64, address: u64) -> bool {
        self.code.contains(&address)
            && self.module.as_ref().is_none_or(|module| {
                let mapped = module.from <= time && module.until.is_none_or(|until| time < until);
                mapped && module.scope.contains(pid, space)
            })
    }
}
