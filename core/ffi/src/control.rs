//! Setting the hardware up, and stopping it.

use ptrail::collect::{self, Config, Label, Processor, Record, Region};
use ptrail::cpu::{ControlField, Output, RangeUse};

use crate::boundary::{answer, array, exclusive, out, shared};
use crate::input::Memory;
use crate::outcome::Outcome;
use crate::registers::Registers;

/// One processor's recording, described in memory so that a dump or firmware can find it. Zero it
/// before its first use.
#[derive(Debug)]
#[repr(C, align(256))]
pub struct Header {
    /// For `ptrail_header_read` alone.
    pub words: [u64; 32],
}

const _: () = assert!(size_of::<Header>() == size_of::<collect::Header>());

/// A page for a ToPA table. It must stay as it is for as long as the trace is wanted.
#[derive(Debug)]
#[repr(C)]
pub struct Table {
    /// Its physical address.
    pub address: u64,
    /// The page's 512 entries.
    pub entries: *mut u64,
}

/// Asks CPUID whether there is PT, and what it can do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_probe(
    registers: *const Registers,
    processor: *mut Processor,
) -> Outcome {
    answer(|| unsafe {
        out(processor)?.write(Processor::probe(&mut Registers::given(registers)?)?);
        Ok(Outcome::Ok)
    })
}

/// Whether a ring may have several regions. If not, it takes one contiguous piece of memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_chains_regions(processor: *const Processor) -> bool {
    unsafe { shared(processor) }.is_ok_and(Processor::chains_regions)
}

/// The configuration for a kernel: all branches at privilege level 0, the shortest PSB period, which
/// is about 2 KiB, and MTC packets if the processor has them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_config_kernel(
    processor: *const Processor,
    config: *mut Config,
) -> Outcome {
    answer(|| unsafe {
        out(config)?.write(Config::KERNEL.with_mtc(shared(processor)?));
        Ok(Outcome::Ok)
    })
}

/// Traces only the code from `first` to `last`, and in the ranges of earlier calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_config_filter(
    config: *mut Config,
    first: u64,
    last: u64,
) -> Outcome {
    answer(|| {
        let Config { control, address_ranges, .. } = unsafe { exclusive(config) }?;
        let mut ranges = ControlField::ADDR_CFG.into_iter().zip(address_ranges);
        let unused = ranges.find(|(field, _)| control.field(*field) == 0);
        let (field, range) = unused.ok_or(Outcome::BadRange)?;
        (*control, *range) = (control.with_field(field, RangeUse::Filter as u8), [first, last]);
        Ok(Outcome::Ok)
    })
}

/// How many tables a ring of so many regions takes.
#[unsafe(no_mangle)]
pub extern "C" fn ptrail_tables_needed(regions: usize) -> usize {
    collect::tables_needed(regions)
}

/// Fills the tables so that output runs through the zeroed regions in order, round and round, with
/// no interrupt. The ring begins at the first table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_build_ring(
    processor: *const Processor,
    regions: *const Region,
    region_count: usize,
    tables: *const Table,
    table_count: usize,
) -> Outcome {
    answer(|| unsafe {
        let (regions, tables) = (array(regions, region_count)?, array(tables, table_count)?);
        let page = |table: &Table| {
            let entries = exclusive(table.entries.cast());
            entries.map(|entries| collect::Table { address: table.address, entries })
        };
        tables.iter().try_for_each(|table| page(table).map(drop))?;
        collect::build_ring(
            shared(processor)?,
            regions.iter().copied(),
            tables.iter().flat_map(page),
        )?;
        Ok(Outcome::Ok)
    })
}

/// The body of a call that acts on one processor's recording.
#[inline]
unsafe fn act(
    header: *mut Header,
    registers: *const Registers,
    action: impl FnOnce(&collect::Header, &mut Registers) -> Result<(), Outcome>,
) -> Outcome {
    answer(|| unsafe {
        action(shared(header.cast())?, &mut Registers::given(registers)?)?;
        Ok(Outcome::Ok)
    })
}

/// Starts to record this processor into the ring at the physical address `first_table`. It checks
/// first, and after an error it has written nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_start(
    header: *mut Header,
    registers: *const Registers,
    config: *const Config,
    first_table: u64,
    label: *const Label,
) -> Outcome {
    let output = Output::Topa { table: first_table, index: 0, offset: 0 };
    unsafe {
        act(header, registers, |header, cpu| {
            Ok(header.start(cpu, shared(config)?, output, *shared(label)?)?)
        })
    }
}

/// Switches tracing off until `ptrail_resume`, and saves the write position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_pause(header: *mut Header, registers: *const Registers) -> Outcome {
    unsafe { act(header, registers, |header, cpu| flushed(header.pause(cpu))) }
}

/// Goes on after a pause. It writes all registers anew, so it also serves after a sleep state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_resume(
    header: *mut Header,
    registers: *const Registers,
) -> Outcome {
    unsafe { act(header, registers, |header, cpu| Ok(header.resume(cpu)?)) }
}

/// The stop for a crash. It waits for nothing, and may be called in NMI context, in the middle of
/// any other call, and any number of times: the first result is kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_stop(header: *mut Header, registers: *const Registers) -> Outcome {
    unsafe { act(header, registers, |header, cpu| flushed(header.stop(cpu))) }
}

fn flushed(phase: collect::Phase) -> Result<(), Outcome> {
    match phase {
        collect::Phase::Idle => Err(Outcome::NoRecording),
        collect::Phase::Displaced => Err(Outcome::InUse),
        _ => Ok(()),
    }
}

/// Turns a stop into a pause, so that a machine that has survived can resume.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_rearm(header: *mut Header) -> Outcome {
    answer(|| {
        unsafe { shared(header.cast::<collect::Header>()) }?.rearm();
        Ok(Outcome::Ok)
    })
}

/// Stops, and erases the header. The ring's memory may then be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_release(
    header: *mut Header,
    registers: *const Registers,
) -> Outcome {
    unsafe {
        act(header, registers, |header, cpu| {
            header.release(cpu);
            Ok(())
        })
    }
}

/// What a header says. Any processor may ask.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_header_read(header: *const Header, record: *mut Record) -> Outcome {
    answer(|| unsafe {
        out(record)?.write(shared(header.cast::<collect::Header>())?.read()?);
        Ok(Outcome::Ok)
    })
}

/// Completes the record of a processor that was never stopped from what its registers still hold,
/// as after a warm reset. Another processor's record gives `PTRAIL_STATUS_NO_RECORDING`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_recover(
    record: *mut Record,
    registers: *const Registers,
    memory: *const Memory,
) -> Outcome {
    answer(|| unsafe {
        let mut memory = *shared(memory)?;
        memory.read.ok_or(Outcome::Null)?;
        exclusive(record)?.recover(&mut Registers::given(registers)?, &mut memory)?;
        Ok(Outcome::Ok)
    })
}
