//! A small safe wrapper over libipt, the peer of the differential tests and the benchmarks.

use std::ffi::{CStr, CString, c_int};
use std::mem::{size_of, zeroed};
use std::path::Path;
use std::ptr::null;

use libipt_sys::*;
pub use libipt_sys::{pt_block, pt_insn, pt_packet};
use ptrail::cpu::{AddressFilters, ClockParameters, RangeUse};

use crate::corpus::Capture;

const END_OF_TRACE: c_int = -(pt_error_code_pte_eos as c_int);
const EVENT_PENDING: c_int = pt_status_flag_pts_event_pending as c_int;
const AT_END: c_int = pt_status_flag_pts_eos as c_int;

/// What libipt is told about the processor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// The family, model and stepping, from which libipt chooses its errata.
    pub cpu: Option<(u16, u8, u8)>,
    /// The clock.
    pub clock: ClockParameters,
    /// The address ranges.
    pub filters: AddressFilters,
}

impl Setup {
    /// The setup for a capture of the corpus. It names a model with BDM70, which libipt needs.
    pub fn of(capture: &Capture) -> Self {
        let clock = capture.clock.map(|clock| ClockParameters {
            mtc_frequency: clock.mtc_freq,
            tsc_numerator: clock.cpuid_0x15_ebx,
            tsc_denominator: clock.cpuid_0x15_eax,
            nominal_ratio: clock.nom_freq,
            reference_tsc: 0,
        });
        Self { cpu: Some((6, 158, 0)), clock: clock.unwrap_or_default(), ..Self::default() }
    }

    fn config(&self, trace: &[u8]) -> pt_config {
        // SAFETY: zero is libipt's own initial value for every field.
        let mut config: pt_config = unsafe { zeroed() };
        config.size = size_of::<pt_config>();
        config.begin = trace.as_ptr_range().start.cast_mut();
        config.end = trace.as_ptr_range().end.cast_mut();
        config.mtc_freq = self.clock.mtc_frequency;
        config.cpuid_0x15_ebx = self.clock.tsc_numerator;
        config.cpuid_0x15_eax = self.clock.tsc_denominator;
        config.nom_freq = self.clock.nominal_ratio;
        if let Some((family, model, stepping)) = self.cpu {
            config.cpu = pt_cpu { vendor: pt_cpu_vendor_pcv_intel, family, model, stepping };
            // SAFETY: both pointers come from references.
            expect(unsafe { pt_cpu_errata(&mut config.errata, &config.cpu) });
        }
        let filter = &mut config.addr_filter;
        [
            (filter.addr0_a, filter.addr0_b),
            (filter.addr1_a, filter.addr1_b),
            (filter.addr2_a, filter.addr2_b),
            (filter.addr3_a, filter.addr3_b),
        ] = self.filters.0.map(|range| (range.first, range.last));
        filter.config.addr_cfg = self.filters.0.iter().rev().fold(0, |fields, range| {
            fields << 4
                | match range.purpose {
                    RangeUse::Unused => 0,
                    RangeUse::Filter => 1,
                    RangeUse::Stop => 2,
                }
        });
        config
    }
}

/// An error that libipt reported. Decoding went on at the next PSB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Where in the trace the decoder stood.
    pub offset: u64,
    /// libipt's words.
    pub message: String,
}

/// Code from file sections, held in libipt's section cache.
///
/// libipt's block cache belongs to the sections. The first decode with an image is therefore
/// cold, and every later one is warm.
pub struct Image {
    cache: *mut pt_image_section_cache,
    image: *mut pt_image,
}

impl Default for Image {
    fn default() -> Self {
        // SAFETY: the names are optional, and the results are checked before use.
        unsafe {
            let (cache, image) = (pt_iscache_alloc(null()), pt_image_alloc(null()));
            assert!(!cache.is_null() && !image.is_null(), "libipt is out of memory");
            // Under the default limit a section is unmapped, and loses its block cache, whenever
            // the flow leaves it.
            expect(pt_iscache_set_limit(cache, u64::MAX));
            Self { cache, image }
        }
    }
}

impl Image {
    /// The code of a capture of the corpus.
    pub fn of(capture: &Capture) -> Self {
        let mut image = Self::default();
        let file = capture.folder.join("code.bin");
        for section in &capture.sections {
            image.add(&file, section.offset, section.size, section.address, None);
        }
        image
    }

    /// Maps a part of `file` at `address`, under one CR3 value or under all. The file must not
    /// change afterwards.
    pub fn add(&mut self, file: &Path, offset: usize, size: usize, address: u64, cr3: Option<u64>) {
        const ANY: u64 = u64::MAX;
        let name = CString::new(file.as_os_str().as_encoded_bytes()).unwrap();
        let space = pt_asid { size: size_of::<pt_asid>(), cr3: cr3.unwrap_or(ANY), vmcs: ANY };
        let (offset, size) = (offset as u64, size as u64);
        // SAFETY: the cache and the image are alive, and libipt copies the name and the space.
        unsafe {
            let id = expect(pt_iscache_add_file(self.cache, name.as_ptr(), offset, size, address));
            expect(pt_image_add_cached(self.image, self.cache, id, &space));
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: no decoder outlives the call that borrowed this image.
        unsafe {
            pt_image_free(self.image);
            pt_iscache_free(self.cache);
        }
    }
}

/// libipt's two flow decoders have the same shape under different names.
macro_rules! flow_decoder {
    ($(#[$doc:meta])* $name:ident, $item:ty, $is_filled:expr,
     $alloc:ident, $free:ident, $set_image:ident, $sync:ident, $event:ident, $next:ident,
     $offset:ident) => {
        $(#[$doc])*
        pub fn $name(
            trace: &[u8],
            setup: &Setup,
            image: &mut Image,
            mut each: impl FnMut(&$item),
        ) -> Vec<Failure> {
            let mut failures = Vec::new();
            // SAFETY: the decoder is checked, and freed before the trace and the image are given
            // back. The items are plain data, and each is passed with its size.
            unsafe {
                let decoder = $alloc(&setup.config(trace));
                assert!(!decoder.is_null(), "libipt refused the configuration");
                expect($set_image(decoder, image.image));
                let (mut event, mut item): (pt_event, $item) = (zeroed(), zeroed());
                loop {
                    let mut status = $sync(decoder);
                    while status >= 0 {
                        if status & EVENT_PENDING != 0 {
                            status = $event(decoder, &mut event, size_of::<pt_event>());
                        } else if status & AT_END != 0 {
                            status = END_OF_TRACE;
                        } else {
                            item.iclass = pt_insn_class_ptic_unknown;
                            status = $next(decoder, &mut item, size_of::<$item>());
                            // An error can come with the last good item.
                            if $is_filled(&item) {
                                each(&item);
                            }
                        }
                    }
                    let mut offset = 0;
                    $offset(decoder, &mut offset);
                    if !goes_on(&mut failures, status, offset) {
                        break;
                    }
                }
                $free(decoder);
            }
            failures
        }
    };
}

flow_decoder! {
    /// Runs the instruction decoder over the whole trace.
    instructions, pt_insn, |insn: &pt_insn| insn.iclass != pt_insn_class_ptic_unknown,
    pt_insn_alloc_decoder, pt_insn_free_decoder, pt_insn_set_image, pt_insn_sync_forward,
    pt_insn_event, pt_insn_next, pt_insn_get_offset
}

flow_decoder! {
    /// Runs the block decoder over the whole trace. Empty blocks are left out.
    blocks, pt_block, |block: &pt_block| block.ninsn != 0,
    pt_blk_alloc_decoder, pt_blk_free_decoder, pt_blk_set_image, pt_blk_sync_forward,
    pt_blk_event, pt_blk_next, pt_blk_get_offset
}

/// Runs the packet decoder over the whole trace.
pub fn packets(trace: &[u8], setup: &Setup, mut each: impl FnMut(&pt_packet)) -> Vec<Failure> {
    let mut failures = Vec::new();
    // SAFETY: the decoder is checked, and freed before the trace is given back. The packet is
    // plain data, and is passed with its size.
    unsafe {
        let decoder = pt_pkt_alloc_decoder(&setup.config(trace));
        assert!(!decoder.is_null(), "libipt refused the configuration");
        let mut packet: pt_packet = zeroed();
        loop {
            let mut status = pt_pkt_sync_forward(decoder);
            while status >= 0 {
                status = pt_pkt_next(decoder, &mut packet, size_of::<pt_packet>());
                if status >= 0 {
                    each(&packet);
                }
            }
            let mut offset = 0;
            pt_pkt_get_offset(decoder, &mut offset);
            if !goes_on(&mut failures, status, offset) {
                break;
            }
        }
        pt_pkt_free_decoder(decoder);
    }
    failures
}

/// Notes the status that ended a stretch, and says whether to look for another PSB.
fn goes_on(failures: &mut Vec<Failure>, status: c_int, offset: u64) -> bool {
    if status == END_OF_TRACE {
        return false;
    }
    let failure = Failure { offset, message: message(status) };
    let stuck = failures.last() == Some(&failure);
    failures.push(failure);
    !stuck
}

fn message(status: c_int) -> String {
    // SAFETY: libipt returns a static string for every code.
    unsafe { CStr::from_ptr(pt_errstr(status.unsigned_abs())) }.to_string_lossy().into_owned()
}

fn expect(status: c_int) -> c_int {
    assert!(status >= 0, "libipt: {}", message(status));
    status
}
