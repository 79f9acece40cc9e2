//! Every byte of code that ran, with the time from which it holds.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::stream::Times;
use crate::record::recorded::Run;

#[derive(Clone, Copy)]
struct Version {
    byte: u8,
    from: u64,
    last_use: u64,
}

#[derive(Default)]
pub(super) struct CodeLog {
    latest: FxHashMap<u64, Version>,
    /// By time and address.
    history: BTreeMap<(u64, u64), u8>,
}

impl CodeLog {
    /// Notes an instruction of a module that holds from `loaded`, and gives the time from which the
    /// instruction does.
    pub fn note(&mut self, address: u64, bytes: &[u8], loaded: u64, times: Times) -> u64 {
        let placed = || (address..).zip(bytes.iter().copied());
        let versions = placed().filter_map(|(at, byte)| Some((self.latest.get(&at)?, byte)));
        let from = versions
            .map(|(old, byte)| if old.byte == byte { old.from } else { times.after(old.last_use) })
            .fold(loaded, u64::max);
        let now = times.now.max(from);
        for (at, byte) in placed() {
            match self.latest.get_mut(&at) {
                Some(old) if old.byte == byte => old.last_use = old.last_use.max(now),
                _ => {
                    self.latest.insert(at, Version { byte, from, last_use: now });
                    self.history.insert((from, at), byte);
                }
            }
        }
        from
    }

    /// Whether different bytes ran at one address.
    pub fn has_changed(&self) -> bool {
        self.history.len() > self.latest.len()
    }

    pub fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::<(u64, u64, Vec<u8>)>::new();
        for (&(from, address), &byte) in &self.history {
            match runs.last_mut() {
                Some((time, start, bytes))
                    if (*time, *start + bytes.len() as u64) == (from, address) =>
                {
                    bytes.push(byte);
                }
                _ => runs.push((from, address, vec![byte])),
            }
        }
        let run = |(from, address, bytes): (_, _, Vec<u8>)| Run {
            from,
            until: None,
            address,
            bytes: bytes.into(),
        };
        runs.into_iter().map(run).collect()
    }
}
