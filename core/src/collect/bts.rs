//! Recording with the Branch Trace Store, for processors without PT.
//!
//! ```
//! use ptrail::collect::Registers;
//! use ptrail::collect::bts::{Error, Levels, Saved, Store};
//!
//! static STORE: Store = Store::new();
//!
//! fn record(cpu: &mut impl Registers, zeroed: &'static mut [u8]) -> Result<(), Error> {
//!     STORE.start(cpu, zeroed.as_mut_ptr() as u64, zeroed.len() as u64, Levels::All)
//! }
//!
//! fn crash(cpu: &mut impl Registers) -> Option<Saved> {
//!     STORE.stop(cpu).ok().and_then(|()| STORE.read())
//! }
//! ```

use core::fmt;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, fence};

use super::Registers;
use crate::buffer::bts::{Area, Layout};
use crate::cpu::msr;

/// The bits of `DEBUGCTL`. Recording takes both `TR` and `BTS`, and a ring has no `BTINT`.
const RECORDING: u64 = 1 << 6 | 1 << 7;
const BTINT: u64 = 1 << 8;
const OFF_OS: u64 = 1 << 9;
const OFF_USR: u64 = 1 << 10;

/// A store names its layout by its place in here, from one.
const LAYOUTS: [Layout; 3] = [Layout::Bits32, Layout::Bits64, Layout::Compat];

/// The privilege levels that are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Levels {
    /// All of them.
    #[default]
    All,
    /// Level 0.
    Kernel,
    /// Those above 0.
    User,
}

/// Why BTS cannot be set up or stopped. No register was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// The processor has no BTS.
    Absent,
    /// Branches are being recorded already, or the processor has another debug store.
    InUse,
    /// The processor cannot filter by privilege level.
    Levels,
    /// The buffer is misaligned, too small, too large or out of reach.
    Buffer,
    /// The store was never started, or not on this processor.
    NotStarted,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Absent => "the processor has no BTS",
            Self::InUse => "the debug store is in use already",
            Self::Levels => "this processor cannot filter BTS by privilege level",
            Self::Buffer => {
                "a BTS buffer must be aligned to 4 bytes, hold from one record to 4 GiB, \
                 and lie at addresses that a record can hold"
            }
            Self::NotStarted => "the store was not started on this processor",
        })
    }
}

impl core::error::Error for Error {}

/// What a processor's BTS can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Support {
    /// The records that it writes in its present mode.
    pub layout: Layout,
    /// Whether it can filter by privilege level.
    pub filters_levels: bool,
}

impl Support {
    /// Asks CPUID, and reads only registers which that says exist.
    pub fn probe(registers: &mut (impl Registers + ?Sized)) -> Result<Self, Error> {
        const EXTENDED: u32 = 0x8000_0001;
        let has = |word: u64, bit: u32| word >> bit & 1 != 0;
        let [.., ecx, edx] = registers.cpuid(1, 0).map(u64::from);
        let (has_store, is_wide, filters_levels) = (has(edx, 21), has(ecx, 2), has(ecx, 4));
        if !has_store || has(registers.read_msr(msr::MISC_ENABLE), 11) {
            return Err(Error::Absent);
        }
        let in_long_mode = registers.cpuid(EXTENDED - 1, 0)[0] >= EXTENDED
            && has(registers.cpuid(EXTENDED, 0)[3].into(), 29)
            && has(registers.read_msr(msr::EFER), 10);
        let layout = match (in_long_mode, is_wide) {
            (true, _) => Layout::Bits64,
            (false, true) => Layout::Compat,
            (false, false) => Layout::Bits32,
        };
        Ok(Self { layout, filters_levels })
    }
}

/// What an [`AreaTrace`](crate::buffer::bts::AreaTrace) needs to read a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Saved {
    /// Where the ring is.
    pub area: Area,
    /// What its records are like.
    pub layout: Layout,
}

/// One processor's debug store area. All zeros is a new one.
///
/// From [`start`](Self::start) to [`release`](Self::release) it must not move. It and the buffer must
/// be mapped in every address space, with the accessed and dirty bits set.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Store {
    /// What the processor reads and writes: the BTS fields, and those of PEBS, which stay zero.
    fields: [AtomicU32; 31],
    layout: AtomicU32,
}

impl Store {
    /// A store that is not in use.
    pub const fn new() -> Self {
        Self { fields: [const { AtomicU32::new(0) }; _], layout: AtomicU32::new(0) }
    }

    fn address(&self) -> u64 {
        core::ptr::from_ref(self).expose_provenance() as u64
    }

    /// Starts to record this processor, round and round, into the `size` zeroed bytes at the linear
    /// address `buffer`. It checks first, and after an error it has written nothing.
    pub fn start(
        &self,
        registers: &mut (impl Registers + ?Sized),
        buffer: u64,
        size: u64,
        levels: Levels,
    ) -> Result<(), Error> {
        let Support { layout, filters_levels } = Support::probe(registers)?;
        let off = match levels {
            Levels::All => 0,
            _ if !filters_levels => return Err(Error::Levels),
            Levels::Kernel => OFF_USR,
            Levels::User => OFF_OS,
        };
        // With a threshold past the end there is no interrupt, and the buffer is a ring.
        let (is_wide, record) = (layout != Layout::Bits32, layout.record_size() as u64);
        let threshold =
            buffer.checked_add(layout.whole(size)).and_then(|end| end.checked_add(record));
        let threshold = threshold.filter(|end| is_wide || end >> 32 == 0).ok_or(Error::Buffer)?;
        let area = Area { base: buffer, index: buffer, maximum: threshold - record };
        if !buffer.is_multiple_of(4) || area.ring(layout).is_none() {
            return Err(Error::Buffer);
        }
        let (control, owner) =
            (registers.read_msr(msr::DEBUGCTL), registers.read_msr(msr::DS_AREA));
        if control & RECORDING != 0 || owner != 0 && owner != self.address() {
            return Err(Error::InUse);
        }

        let words = [area.base, area.index, area.maximum, threshold];
        let shift = usize::from(is_wide);
        for (index, field) in self.fields.iter().enumerate() {
            let word = words.get(index >> shift).copied().unwrap_or(0);
            field.store((word >> (32 * (index & shift))) as u32, SeqCst);
        }
        let number = LAYOUTS.iter().position(|known| *known == layout).unwrap_or(0) + 1;
        self.layout.store(number as u32, SeqCst);
        registers.write_msr(msr::DS_AREA, self.address());
        registers.write_msr(msr::DEBUGCTL, control & !(BTINT | OFF_OS | OFF_USR) | off | RECORDING);
        Ok(())
    }

    /// Stops recording. It waits for nothing, and may be called in NMI context and more than once.
    pub fn stop(&self, registers: &mut (impl Registers + ?Sized)) -> Result<(), Error> {
        // The registers may not even exist unless some store was started.
        if self.layout.load(SeqCst) == 0 || registers.read_msr(msr::DS_AREA) != self.address() {
            return Err(Error::NotStarted);
        }
        let control = registers.read_msr(msr::DEBUGCTL);
        registers.write_msr(msr::DEBUGCTL, control & !RECORDING);
        // The last records become visible to the other processors.
        fence(SeqCst);
        Ok(())
    }

    /// Stops, and takes the store from the processor. It and the buffer may then be freed.
    pub fn release(&self, registers: &mut (impl Registers + ?Sized)) -> Result<(), Error> {
        self.stop(registers)?;
        let control = registers.read_msr(msr::DEBUGCTL);
        registers.write_msr(msr::DEBUGCTL, control & !(OFF_OS | OFF_USR));
        registers.write_msr(msr::DS_AREA, 0);
        self.layout.store(0, SeqCst);
        Ok(())
    }

    /// Where the records are, once started. Any processor may ask, but only after a stop does the
    /// ring hold still.
    pub fn read(&self) -> Option<Saved> {
        let layout = *LAYOUTS.get((self.layout.load(SeqCst) as usize).checked_sub(1)?)?;
        let mut memory = |offset: u64, into: &mut [u8]| {
            let field = self.fields.get(offset as usize / 4);
            field.is_some_and(|field| {
                crate::copy_prefix(into, &field.load(SeqCst).to_le_bytes()) > 0
            })
        };
        Some(Saved { area: Area::read(&mut memory, 0, layout)?, layout })
    }
}
