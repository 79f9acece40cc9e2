//! Captured code against the file that it came from.

use std::collections::BTreeSet;
use std::path::Path;

use ptrail::capture::Scope;
use ptrail_capture::Capture;

use super::Report;
use crate::input::elf::Elf;

/// The most bytes in one line of differences.
const RUN: usize = 16;

impl Report {
    /// Compares the captured code, and what patches made of it, with each mapping of a file.
    pub fn compare(&mut self, path: &Path, mappings: &[Elf], capture: &Capture<'_>) {
        let code =
            capture.code.iter().map(|code| (code.scope, code.from, code.address, code.bytes));
        let patched =
            capture.patches.iter().map(|patch| (patch.scope, patch.time, patch.address, patch.new));
        let (mut compared, mut differing) = (0, BTreeSet::new());
        for (scope, time, address, bytes) in code.chain(patched) {
            let in_force = mappings.iter().filter(|elf| holds(elf, scope, time));
            for mapping in in_force.flat_map(|elf| &elf.mappings) {
                for (offset, captured) in (0..).zip(bytes) {
                    let address = address.wrapping_add(offset);
                    let place = usize::try_from(address.wrapping_sub(mapping.address)).ok();
                    let Some(original) = place.and_then(|at| mapping.bytes.get(at)) else {
                        continue;
                    };
                    compared += 1;
                    differing
                        .extend((original != captured).then_some((address, *captured, *original)));
                }
            }
        }

        let (path, differing) = (path.display(), Vec::from_iter(differing));
        match differing.first() {
            _ if compared == 0 => self.fail(format!(
                "{path} has none of the captured addresses; say where it was mapped with FILE@BASE"
            )),
            None => self.pass(format!("{compared} bytes of captured code equal {path}")),
            Some((first, ..)) => self.fail(format!(
                "the captured code differs from {path} in {} of {compared} bytes, first at {first:#x}",
                differing.len()
            )),
        }
        let runs = differing.chunk_by(|a, b| a.0.wrapping_add(1) == b.0);
        for run in runs.flat_map(|run| run.chunks(RUN)) {
            let captured: String = run.iter().map(|byte| format!(" {:02x}", byte.1)).collect();
            let original: String = run.iter().map(|byte| format!(" {:02x}", byte.2)).collect();
            self.lines
                .push(format!("             {:#x}: captured{captured}, file{original}", run[0].0));
        }
    }
}

/// Whether code that came to `scope` at `time` can be that of this mapping of the file.
fn holds(elf: &Elf, scope: Scope, time: u64) -> bool {
    fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
        a.zip(b).is_none_or(|(a, b)| a == b)
    }
    elf.module.as_ref().is_none_or(|module| {
        let own = module.scope;
        (agree(own.pid, scope.pid) && agree(own.cr3, scope.cr3))
            && (agree(own.non_root, scope.non_root) && agree(own.vmcs, scope.vmcs))
            // Live code is written with no time.
            && (time == 0 || module.from <= time)
            && module.until.is_none_or(|until| time < until)
    })
}
