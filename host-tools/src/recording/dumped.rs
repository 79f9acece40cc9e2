//! Code from a dump, through the page tables that its headers name.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use ptrail::collect::{Phase, Record};
use ptrail::cpu::{AddressSpace, Control, TopaEntry};
use ptrail::image::{Code, PageTables};

use super::{Bytes, Mapping, Memory};

const PAGE: u64 = 4096;

/// A page by its address, and by its CR3 unless it is the same under all.
type Page = (Option<u64>, u64);

/// The code in a dump.
///
/// The upper half of the addresses is the kernel's, and the same under every CR3. The lower half is
/// read only under a CR3 that a header names. Any other in the trace may be that of a process that
/// has ended, and its tables may by now be another's.
#[derive(Clone, Debug)]
pub struct DumpedCode {
    memory: Memory,
    /// Each CR3 with its tables, those most likely to be alive first.
    spaces: Vec<(u64, PageTables)>,
    /// The physical address of each page that has been read.
    used: Arc<Mutex<BTreeMap<Page, u64>>>,
}

impl DumpedCode {
    pub(crate) fn new(memory: Memory, records: impl Iterator<Item = Record>) -> Self {
        let mut records: Vec<_> = records.collect();
        records.sort_by_key(|record| (record.phase != Phase::Stopped, !record.phase.is_flushed()));
        let saved = records.iter().map(|record| (record.state.cr3, record.cr4));
        let labelled = records.iter().map(|record| (record.label.cr3, record.cr4));
        let filtered = records.iter().filter(|r| r.state.control.contains(Control::CR3_FILTER));
        let roots = saved.chain(labelled).chain(filtered.map(|r| (r.state.cr3_match, r.cr4)));
        let mut seen = HashSet::new();
        let roots = roots.filter(|&(cr3, cr4)| seen.insert((root(cr3), cr4)));
        let spaces = roots.map(|(cr3, cr4)| (root(cr3), PageTables::new(cr3, cr4))).collect();
        Self { memory, spaces, used: Arc::default() }
    }

    /// The pages that have been read so far.
    pub fn used(&self) -> Vec<Mapping> {
        let mapping = |(&(cr3, address), &physical): (&Page, &u64)| {
            let bytes = Bytes::copy_from_slice(self.memory.get(physical, PAGE as usize)?);
            Some(Mapping { cr3: cr3.into_iter().collect(), ..Mapping::new(address, bytes) })
        };
        self.used.lock().unwrap().iter().filter_map(mapping).collect()
    }

    fn page(&self, space: &AddressSpace, address: u64) -> Option<&[u8]> {
        let owner = if address >> 63 == 0 { Some(space.cr3?) } else { None };
        let mut spaces =
            self.spaces.iter().filter(|(cr3, _)| owner.is_none_or(|own| root(own) == *cr3));
        let physical =
            spaces.find_map(|(_, tables)| tables.translate(&mut &self.memory, address))?;
        self.used.lock().unwrap().insert((owner, address), physical);
        self.memory.get(physical, PAGE as usize)
    }
}

fn root(cr3: u64) -> u64 {
    cr3 & TopaEntry::ADDRESS.bits()
}

impl Code for &DumpedCode {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        // A guest's tables hold guest-physical addresses.
        let page = if space.non_root { None } else { self.page(space, address & !(PAGE - 1)) };
        let mut bytes = page.map_or(&[][..], |page| &page[(address % PAGE) as usize..]);
        std::io::Read::read(&mut bytes, buffer).unwrap_or(0)
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        let is_named = |&own: &u64| self.spaces.iter().any(|(cr3, _)| root(own) == *cr3);
        AddressSpace { cr3: space.cr3.filter(is_named), ..*space }
    }
}
