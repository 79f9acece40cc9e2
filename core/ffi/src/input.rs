//! Where the trace is.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::task::Poll;

use ptrail::buffer::{self, OutputTrace, ReadMemory, Ring, Stall, Trace, Windowed};
use ptrail::cpu::SavedState;

use crate::boundary::{array, optional, place};
use crate::outcome::Outcome;

/// Physical memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Memory {
    /// Copies all `size` bytes, which lie in one 4 KiB page, and says whether that worked. The
    /// address may come from a damaged table, so it must be checked.
    pub read: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            address: u64,
            buffer: *mut u8,
            size: usize,
        ) -> bool,
    >,
    /// For the callback.
    pub context: *mut c_void,
}

impl ReadMemory for Memory {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        let (buffer, size) = (into.as_mut_ptr(), into.len());
        self.read.is_some_and(|read| unsafe { read(self.context, address, buffer, size) })
    }
}

/// Whether a ring has been filled and begun again.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Wrap {
    /// It has if anything but zeros follows the write position, which suits a zeroed ring. Flat
    /// bytes with a write position of 0 are a plain trace.
    Unknown,
    /// It has not.
    No,
    /// It has.
    Yes,
}

/// A trace: the ToPA chain or single range that `state` points to if `memory.read` is set, and
/// otherwise `bytes`. The bytes are borrowed, and the rest is copied.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Input {
    /// The registers at the stop. With `bytes` it may be null, and gives only the errata, the
    /// clocks, the filters and whether returns are compressed.
    pub state: *const SavedState,
    /// The memory that the registers point to.
    pub memory: Memory,
    /// A flat trace, or a flat ring.
    pub bytes: *const u8,
    /// How many bytes there are.
    pub size: usize,
    /// Where in `bytes` the next one would have gone.
    pub write_position: usize,
    /// A `ptrail_wrap`.
    pub wrap: u8,
}

/// What a page of trace is copied through.
pub(crate) type Window = [u8; 4096];

/// The trace of an [`Input`]. It is no trait object, so that the decoder's loop inlines `segment`.
#[expect(clippy::large_enum_variant, reason = "there is no heap")]
pub(crate) enum Source {
    Output(OutputTrace<Windowed<Memory, &'static mut Window>>),
    Flat(Ring<'static>),
}

impl Input {
    pub(crate) unsafe fn state(&self) -> Result<Option<&SavedState>, Outcome> {
        unsafe { optional(self.state) }
    }

    pub(crate) fn wrap(&self) -> Result<buffer::Wrap, Outcome> {
        // In the order of `Wrap`.
        let wraps = [buffer::Wrap::Unknown, buffer::Wrap::No, buffer::Wrap::Yes];
        wraps.get(usize::from(self.wrap)).copied().ok_or(Outcome::Invalid)
    }

    /// The write position among `size` flat bytes, and whether they have wrapped.
    pub(crate) fn flat_ring(&self, size: usize) -> Result<(usize, buffer::Wrap), Outcome> {
        Ok(match (self.write_position, self.wrap()?) {
            (0, buffer::Wrap::Unknown) => (size, buffer::Wrap::No),
            ring => ring,
        })
    }

    #[inline(never)]
    pub(crate) unsafe fn open(
        &self,
        slot: &'static mut MaybeUninit<Source>,
        window: &'static mut MaybeUninit<Window>,
    ) -> Result<&'static mut Source, Outcome> {
        let wrap = self.wrap()?;
        match (self.memory.read, unsafe { self.state() }?) {
            (Some(_), Some(state)) => {
                let window = window.write([0; _]);
                let open = || OutputTrace::windowed(state, wrap, self.memory, window);
                Ok(place(slot, || Source::Output(open())))
            }
            (None, _) if !self.bytes.is_null() => {
                let (position, wrap) = self.flat_ring(self.size)?;
                let ring = Ring::new(unsafe { array(self.bytes, self.size) }?, position, wrap);
                Ok(slot.write(Source::Flat(ring.ok_or(Outcome::Invalid)?)))
            }
            _ => Err(Outcome::Null),
        }
    }
}

macro_rules! either {
    ($source:ident, $trace:ident => $call:expr) => {
        match $source {
            Source::Output($trace) => $call,
            Source::Flat($trace) => $call,
        }
    };
}

impl Trace for Source {
    fn size(&mut self) -> Poll<u64> {
        either!(self, trace => trace.size())
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        either!(self, trace => trace.seek(offset))
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        either!(self, trace => trace.segment())
    }

    fn wrapped(&self) -> bool {
        either!(self, trace => trace.wrapped())
    }
}
