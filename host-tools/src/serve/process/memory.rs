//! The code, as the process's only memory.

use std::collections::BTreeMap;

use ptrail::image::Code;
use ptrail::x86::MAX_LENGTH;

use super::Process;

/// Debuggers read whole lines of up to this size, and the most that an instruction can take. They
/// decode nothing if any of that fails, so a line that is needed has no holes.
const LINE: u64 = 512;

/// What stands in such a hole: `int3`.
const FILLER: u8 = 0xcc;

impl Process<'_> {
    /// The bytes from `address` on, up to `size` or to the first that is not known. Code that ran
    /// is as it last ran, and the rest as it was at the end.
    pub(in crate::serve) fn read(&self, address: u64, size: u64) -> Vec<u8> {
        let Some(more) = size.checked_sub(1) else { return Vec::new() };
        let addresses = address..=address.saturating_add(more);
        let ran: BTreeMap<_, _> = self.code.ran(addresses.clone()).collect();
        let seen: BTreeMap<_, _> = self.code.known(addresses.clone()).collect();
        let sections = self.recording.image.sections();
        let mut code = self.recording.image.code(&sections, self.stop().who.pid);
        let mut at_end = |address| {
            let mut byte = [0];
            (code.read(&self.stop().space, address, &mut byte) == 1).then_some(byte[0])
        };
        let filler = |address: u64| {
            let line = address - address % LINE;
            let near = line.saturating_sub(MAX_LENGTH as u64)..=line + (LINE - 1);
            self.code.ran(near).next().map(|_| FILLER)
        };
        let byte = |address| {
            let byte = ran.get(&address).copied().or_else(|| at_end(address));
            byte.or(seen.get(&address).copied()).or_else(|| filler(address))
        };
        addresses.map_while(byte).collect()
    }
}
