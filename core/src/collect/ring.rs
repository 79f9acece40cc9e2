//! Lays a ring of ToPA tables over the caller's memory.

use super::{Error, Processor};
use crate::cpu::{Output, OutputFeatures, TopaEntry};

/// A table's last entry is its link.
const REGIONS_PER_TABLE: usize = 511;

/// Physically contiguous memory for trace. The caller zeroes it, so that a reader can tell whether
/// the ring has wrapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Region {
    /// Its physical address, which is a multiple of its size.
    pub address: u64,
    /// A power of two from 4 KiB to 128 MiB.
    pub size: u32,
}

/// A page for a ToPA table. It must stay as it is for as long as the trace is wanted.
#[derive(Debug)]
pub struct Table<'t> {
    /// Its physical address.
    pub address: u64,
    /// The page itself.
    pub entries: &'t mut [u64; 512],
}

/// How many tables a ring of so many regions takes.
pub const fn tables_needed(regions: usize) -> usize {
    regions.div_ceil(REGIONS_PER_TABLE)
}

/// Fills `tables` so that output runs through `regions` in order, round and round, with no
/// interrupt. The result is the start of the ring, for [`Header::start`](super::Header::start).
///
/// A processor that does not [chain regions](Processor::chains_regions) takes exactly one.
pub fn build_ring<'t>(
    processor: &Processor,
    regions: impl IntoIterator<Item = Region>,
    tables: impl IntoIterator<Item = Table<'t>>,
) -> Result<Output, Error> {
    if !processor.capabilities.output.contains(OutputFeatures::TOPA) {
        return Err(Error::OutputKind);
    }
    let reachable = |entry: &TopaEntry| processor.is_physical(entry.address());
    let mut regions = regions.into_iter().enumerate().peekable();
    regions.peek().ok_or(Error::NoRegions)?;

    let mut first = None;
    let mut open_link: Option<&mut u64> = None;
    for (number, Table { address, entries }) in tables.into_iter().enumerate() {
        let link = TopaEntry::link(address).filter(reachable).ok_or(Error::Table(number))?;
        let first = *first.get_or_insert(link);
        if let Some(slot) = open_link.take() {
            *slot = link.bits().to_le();
        }
        entries.fill(0);
        for (used, slot) in entries.iter_mut().enumerate() {
            let Some((index, region)) = regions.next_if(|_| used < REGIONS_PER_TABLE) else {
                *slot = first.bits().to_le();
                open_link = Some(slot);
                break;
            };
            if index > 0 && !processor.chains_regions() {
                return Err(Error::OneRegionOnly);
            }
            let entry = TopaEntry::region(region.address, region.size).filter(reachable);
            *slot = entry.ok_or(Error::Region(index))?.bits().to_le();
        }
        if regions.peek().is_none() {
            return Ok(Output::Topa { table: first.address(), index: 0, offset: 0 });
        }
    }
    Err(Error::TooFewTables)
}
