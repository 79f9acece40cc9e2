//! `struct pt_config`, and the errata.

use core::ffi::{c_int, c_void};
use core::mem::offset_of;
use core::ptr::NonNull;
use core::slice;

use ptrail::cpu::{AddressRange, ClockParameters, Errata, Model, RangeUse};
use ptrail::{event, flow};

use super::Error;
use crate::boundary::{Out, answer, given, read_sized};

/// The bits of `struct pt_errata`, lowest first.
const ERRATA: [Errata; 10] = [
    Errata::BDM70,
    Errata::BDM64,
    Errata::SKD007,
    Errata::SKD022,
    Errata::SKD010,
    Errata::SKL014,
    Errata::APL12,
    Errata::APL11,
    Errata::SKL168,
    Errata::SKZ84,
];

const INTEL: u32 = 1;

/// `struct pt_cpu`
#[derive(Clone, Copy)]
#[repr(C)]
struct Cpu {
    vendor: u32,
    model: Model,
}

impl Cpu {
    fn errata(&self) -> Errata {
        if self.vendor == INTEL { self.model.errata() } else { Errata::empty() }
    }
}

/// Fills in the payload of an unknown packet, and gives its size.
type DecodeUnknown =
    unsafe extern "C" fn(*mut [u64; 2], *const Config, *const u8, *mut c_void) -> c_int;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    size: usize,
    pub begin: *mut u8,
    end: *mut u8,
    pub decode: Option<DecodeUnknown>,
    pub decode_context: *mut c_void,
    cpu: Cpu,
    errata: [u32; 16],
    tsc_denominator: u32,
    tsc_numerator: u32,
    mtc_frequency: u8,
    nominal_ratio: u8,
    flags: [u32; 4],
    range_uses: u64,
    ranges: [[u64; 2]; 4],
    reserved: [u64; 8],
}

/// Where one kind of decoder has each option in `struct pt_conf_flags`. Zero if it lacks it.
pub struct Options {
    pub end_on_call: u32,
    pub end_on_jump: u32,
    ticks: u32,
    keep_calibration: u32,
    interrupt_flag: u32,
}

impl Options {
    pub const EVENTS: Self =
        Self { end_on_call: 0, end_on_jump: 0, ticks: 0, keep_calibration: 1, interrupt_flag: 2 };
    pub const INSTRUCTIONS: Self =
        Self { ticks: 1, keep_calibration: 2, interrupt_flag: 4, ..Self::EVENTS };
    pub const BLOCKS: Self =
        Self { end_on_call: 1, ticks: 2, end_on_jump: 4, keep_calibration: 8, interrupt_flag: 16 };
}

impl Config {
    /// A copy of the caller's, if that is good.
    ///
    /// # Safety
    ///
    /// `config` must be null, or as long as it says. Its trace must outlive the copy.
    #[inline(always)]
    pub unsafe fn read(config: *mut Self) -> Option<Self> {
        // SAFETY: all fields are integers or nullable pointers.
        let mut copy: Self = unsafe { core::mem::zeroed() };
        copy.size = unsafe { read_sized(NonNull::new(config)?, &mut copy) };
        let has_trace = !copy.begin.is_null() && copy.begin <= copy.end;
        (copy.size >= offset_of!(Self, decode) && has_trace).then_some(copy)
    }

    #[inline]
    pub fn trace_size(&self) -> usize {
        self.end.addr() - self.begin.addr()
    }

    #[inline]
    pub fn trace(&self) -> &'static [u8] {
        unsafe { slice::from_raw_parts(self.begin, self.trace_size()) }
    }

    pub fn has(&self, option: u32) -> bool {
        self.flags[0] & option != 0
    }

    pub fn errata(&self) -> Errata {
        let chosen = ERRATA.iter().enumerate().filter(|(bit, _)| self.errata[0] >> bit & 1 != 0);
        // libipt has no flag for this one.
        let by_model = self.cpu.errata() & Errata::FUP_WITH_NEXT_IP;
        chosen.fold(by_model, |all, (_, erratum)| all | *erratum)
    }

    pub fn events(&self, options: &Options) -> event::Config {
        let Self { mtc_frequency, tsc_numerator, tsc_denominator, nominal_ratio, .. } = *self;
        event::Config {
            errata: self.errata(),
            clock: ClockParameters {
                mtc_frequency,
                tsc_numerator,
                tsc_denominator,
                nominal_ratio,
                reference_tsc: 0,
            },
            restate: true,
            interrupt_flag: self.has(options.interrupt_flag),
            keep_calibration_on_overflow: self.has(options.keep_calibration),
        }
    }

    pub fn flow(&self, options: &Options) -> flow::Config {
        let (events, ticks) = (self.events(options), self.has(options.ticks));
        let mut config = flow::Config { events, ticks, ..flow::Config::DEFAULT };
        for (index, [first, last]) in self.ranges.into_iter().enumerate() {
            let purpose = match self.range_uses >> (4 * index) & 0xf {
                1 => RangeUse::Filter,
                2 => RangeUse::Stop,
                _ => RangeUse::Unused,
            };
            config.filters.0[index] = AddressRange { purpose, first, last };
        }
        config
    }
}

#[unsafe(no_mangle)]
extern "C" fn pt_cpu_errata(out: Out<[u32; 16]>, cpu: Option<&Cpu>) -> c_int {
    answer(|| {
        let errata = given(cpu)?.errata();
        given(out)?.write([0; 16])[0] = super::bits(ERRATA.map(|one| errata.contains(one))) as u32;
        if errata.is_empty() { Err(Error::BAD_CPU) } else { Ok(0) }
    })
}
