//! Checks a chain of ToPA tables before the hardware trips over it.

use super::{Error, Processor};
use crate::buffer::{Fault, Flaw, PAGE_LIMIT, ReadMemory, validate};
use crate::cpu::{OutputFeatures, TopaEntry};

/// What a sound chain holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Chain {
    /// How many bytes of trace fit.
    pub capacity: u64,
    /// How many regions there are.
    pub regions: u32,
    /// Whether it ends in a STOP entry. If not, it is a ring.
    pub stops: bool,
    /// Whether an entry raises an interrupt, for which the caller needs a handler.
    pub interrupts: bool,
}

/// Follows the chain from `first_table` to its STOP entry, or round to `first_table` again.
///
/// It refuses what would halt `processor` with an output error. It also refuses what a reader
/// could not follow: address 0, a ring that leaves the first table out, and more than 16 GiB.
pub fn check_chain(
    processor: &Processor,
    first_table: u64,
    memory: &mut impl ReadMemory,
) -> Result<Chain, Error> {
    walk(processor, first_table, memory, |_| {})
}

/// [`check_chain`], which also shows each table to `visit`.
pub(super) fn walk(
    processor: &Processor,
    first_table: u64,
    memory: &mut impl ReadMemory,
    mut visit: impl FnMut(u64),
) -> Result<Chain, Error> {
    if !processor.capabilities.output.contains(OutputFeatures::TOPA) {
        return Err(Error::OutputKind);
    }
    if TopaEntry::link(first_table).is_none() || !processor.is_physical(first_table) {
        return Err(Error::Table(0));
    }
    let mut chain = Chain::default();
    let (mut table, mut index) = (first_table, 0);
    // A loop comes back to the table that was reached when the links were last a power of two.
    let (mut trail, mut links) = (first_table, 0u32);
    visit(table);
    // Each table adds a region, and the capacity is limited.
    loop {
        let fault = move |flaw| Error::Chain(Fault::Entry { table, index, flaw });
        let entry = read_entry(processor, table + 8 * u64::from(index), memory).map_err(fault)?;
        let is_link = entry.contains(TopaEntry::END);
        if is_link && index == 0 {
            return Err(fault(Flaw::MisplacedEnd));
        }
        if is_link && entry.address() == first_table {
            return Ok(chain);
        }
        if index > 0 && !processor.chains_regions() {
            return Err(Error::OneRegionOnly);
        }
        if is_link {
            if entry.address() == trail {
                return Err(fault(Flaw::SkipsFirstTable));
            }
            (table, index, links) = (entry.address(), 0, links + 1);
            if links.is_power_of_two() {
                trail = table;
            }
            visit(table);
            continue;
        }
        chain.capacity += u64::from(entry.size());
        if chain.capacity > u64::from(PAGE_LIMIT) * u64::from(TopaEntry::PAGE) {
            return Err(fault(Flaw::TooLong));
        }
        chain.regions += 1;
        chain.interrupts |= entry.contains(TopaEntry::INT);
        chain.stops |= entry.contains(TopaEntry::STOP);
        // A single entry needs its link even if it stops.
        if chain.stops && processor.chains_regions() {
            return Ok(chain);
        }
        index += 1;
    }
}

fn read_entry(
    processor: &Processor,
    address: u64,
    memory: &mut impl ReadMemory,
) -> Result<TopaEntry, Flaw> {
    let bits = memory.read_u64(address).ok_or(Flaw::Unreadable)?;
    let entry = validate(TopaEntry::from_bits_retain(bits))?;
    if processor.is_physical(entry.address()) { Ok(entry) } else { Err(Flaw::ReservedBits) }
}
