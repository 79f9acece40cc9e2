//! Setting BTS up, and stopping it.

use ptrail::collect::bts::{self, Error, Levels, Store};

use crate::boundary::{answer, out, shared};
use crate::bts::{Bts, LAYOUTS};
use crate::outcome::Outcome;
use crate::registers::Registers;

/// One processor's debug store area. Zero it before its first use. Until it is released it must not
/// move, and it and the ring must be mapped in every address space, accessed and dirty.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct BtsStore {
    /// For the processor and `ptrail_bts_read` alone.
    pub words: [u32; 32],
}

const _: () = assert!(size_of::<BtsStore>() == size_of::<Store>());

/// The privilege levels that BTS records.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum BtsLevels {
    /// All of them.
    All,
    /// Level 0.
    Kernel,
    /// Those above 0.
    User,
}

unsafe fn act(
    store: *mut BtsStore,
    registers: *const Registers,
    action: impl FnOnce(&Store, &mut Registers) -> Result<(), Error>,
) -> Outcome {
    answer(|| unsafe {
        Ok(match action(shared(store.cast())?, &mut Registers::given(registers)?) {
            Ok(()) => Outcome::Ok,
            Err(Error::Absent) => Outcome::NoBts,
            Err(Error::InUse) => Outcome::BtsInUse,
            Err(Error::Levels) => Outcome::BadConfig,
            Err(Error::Buffer) => Outcome::BadRing,
            Err(Error::NotStarted) => Outcome::NoRecording,
        })
    })
}

/// Starts to record this processor's `ptrail_bts_levels`, round and round, into the `size` zeroed
/// bytes at the linear address `ring`. It checks first, and after an error it has written nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_bts_start(
    store: *mut BtsStore,
    registers: *const Registers,
    ring: u64,
    size: u64,
    levels: u8,
) -> Outcome {
    // In the order of `BtsLevels`.
    let Some(&levels) = [Levels::All, Levels::Kernel, Levels::User].get(usize::from(levels)) else {
        return Outcome::Invalid;
    };
    unsafe { act(store, registers, |store, cpu| store.start(cpu, ring, size, levels)) }
}

/// Stops recording. It waits for nothing, and may be called in NMI context and more than once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_bts_stop(
    store: *mut BtsStore,
    registers: *const Registers,
) -> Outcome {
    unsafe { act(store, registers, Store::stop) }
}

/// Stops, and takes the store from the processor. It and the ring may then be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_bts_release(
    store: *mut BtsStore,
    registers: *const Registers,
) -> Outcome {
    unsafe { act(store, registers, Store::release) }
}

/// Where a store's records are. Any processor may ask. `traced` is left zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_bts_read(store: *const BtsStore, bts: *mut Bts) -> Outcome {
    answer(|| unsafe {
        let saved = shared(store.cast::<Store>())?.read();
        let bts::Saved { area, layout } = saved.ok_or(Outcome::NoRecording)?;
        let layout = LAYOUTS.iter().position(|known| *known == layout).unwrap_or(0) as u8;
        out(bts)?.write(Bts { area, traced: [0; 2], layout });
        Ok(Outcome::Ok)
    })
}
