//! `intel-pt.h`, as far as the target needs it.

use std::ffi::{c_char, c_int, c_void};

use ptrail_libipt as _;

/// Any of the library's objects.
pub type Handle = *mut c_void;
pub type ReadCode = unsafe extern "C" fn(*mut u8, usize, *const Asid, u64, *mut c_void) -> c_int;

/// `struct pt_config`
#[derive(Default)]
#[repr(C)]
pub struct Config {
    pub size: usize,
    pub begin: *mut u8,
    pub end: *mut u8,
    pub decode: [usize; 2],
    pub cpu: u64,
    pub errata: [u32; 16],
    pub tsc_ratio: [u32; 2],
    pub frequencies: [u8; 2],
    pub flags: [u32; 4],
    pub filters: [u64; 17],
}

/// `struct pt_asid`
#[repr(C)]
pub struct Asid {
    pub size: usize,
    pub cr3: u64,
    pub vmcs: u64,
}

/// `struct pt_insn`
#[repr(C)]
pub struct Instruction {
    pub ip: u64,
    isid: c_int,
    pub mode: c_int,
    class: c_int,
    pub raw: [u8; 15],
    pub size: u8,
    flags: u32,
}

/// A function that fills a structure of the size that it is told.
pub type Fill = unsafe extern "C" fn(Handle, *mut c_void, usize) -> c_int;

/// What the packet, event, instruction and block decoders have in common.
pub struct Common {
    pub alloc: unsafe extern "C" fn(*const Config) -> Handle,
    pub free: unsafe extern "C" fn(Handle),
    pub syncs: [unsafe extern "C" fn(Handle) -> c_int; 2],
    pub sync_set: unsafe extern "C" fn(Handle, u64) -> c_int,
    pub offsets: [unsafe extern "C" fn(Handle, *mut u64) -> c_int; 2],
    pub next: Fill,
    /// The size of what `next` gives.
    pub size: usize,
}

/// What the instruction and block decoders add.
pub struct Flow {
    pub resync: unsafe extern "C" fn(Handle) -> c_int,
    pub get_image: unsafe extern "C" fn(Handle) -> Handle,
    pub set_image: unsafe extern "C" fn(Handle, Handle) -> c_int,
    pub event: Fill,
    pub asid: Fill,
    pub time: unsafe extern "C" fn(Handle, *mut u64, *mut u32, *mut u32) -> c_int,
}

/// The function `$prefix$name`, which has the type that its place asks for.
macro_rules! function {
    ($prefix:literal $name:literal ($($argument:ty),*) $(-> $result:ty)?) => {{
        unsafe extern "C" {
            #[link_name = concat!($prefix, $name)]
            fn function($(_: $argument),*) $(-> $result)?;
        }
        function
    }};
}

macro_rules! common {
    ($prefix:literal, $size:expr) => {
        Common {
            alloc: function!($prefix "alloc_decoder"(*const Config) -> Handle),
            free: function!($prefix "free_decoder"(Handle)),
            syncs: [
                function!($prefix "sync_forward"(Handle) -> c_int),
                function!($prefix "sync_backward"(Handle) -> c_int),
            ],
            sync_set: function!($prefix "sync_set"(Handle, u64) -> c_int),
            offsets: [
                function!($prefix "get_offset"(Handle, *mut u64) -> c_int),
                function!($prefix "get_sync_offset"(Handle, *mut u64) -> c_int),
            ],
            next: function!($prefix "next"(Handle, *mut c_void, usize) -> c_int),
            size: $size,
        }
    };
}

macro_rules! flow {
    ($prefix:literal) => {
        Flow {
            resync: function!($prefix "resync"(Handle) -> c_int),
            get_image: function!($prefix "get_image"(Handle) -> Handle),
            set_image: function!($prefix "set_image"(Handle, Handle) -> c_int),
            event: function!($prefix "event"(Handle, *mut c_void, usize) -> c_int),
            asid: function!($prefix "asid"(Handle, *mut c_void, usize) -> c_int),
            time: function!($prefix "time"(Handle, *mut u64, *mut u32, *mut u32) -> c_int),
        }
    };
}

pub const PACKETS: Common = common!("pt_pkt_", 24);
pub const EVENTS: Common = common!("pt_evt_", 72);
pub const INSTRUCTIONS: (Common, Flow) =
    (common!("pt_insn_", size_of::<Instruction>()), flow!("pt_insn_"));
pub const BLOCKS: (Common, Flow) = (common!("pt_blk_", 56), flow!("pt_blk_"));

unsafe extern "C" {
    pub fn pt_alloc_encoder(config: *const Config) -> Handle;
    pub fn pt_free_encoder(encoder: Handle);
    pub fn pt_enc_sync_set(encoder: Handle, offset: u64) -> c_int;
    pub fn pt_enc_next(encoder: Handle, packet: *const [u64; 3]) -> c_int;

    pub fn pt_qry_alloc_decoder(config: *const Config) -> Handle;
    pub fn pt_qry_free_decoder(decoder: Handle);
    pub fn pt_qry_sync_forward(decoder: Handle, ip: *mut u64) -> c_int;
    pub fn pt_qry_sync_backward(decoder: Handle, ip: *mut u64) -> c_int;
    pub fn pt_qry_sync_set(decoder: Handle, ip: *mut u64, offset: u64) -> c_int;
    pub fn pt_qry_get_offset(decoder: Handle, offset: *mut u64) -> c_int;
    pub fn pt_qry_cond_branch(decoder: Handle, taken: *mut c_int) -> c_int;
    pub fn pt_qry_indirect_branch(decoder: Handle, ip: *mut u64) -> c_int;
    pub fn pt_qry_event(decoder: Handle, event: *mut c_void, size: usize) -> c_int;

    pub fn pt_iscache_alloc(name: *const c_char) -> Handle;
    pub fn pt_iscache_free(cache: Handle);
    pub fn pt_iscache_add_file(
        cache: Handle,
        path: *const c_char,
        offset: u64,
        size: u64,
        address: u64,
    ) -> c_int;
    pub fn pt_iscache_read(
        cache: Handle,
        buffer: *mut u8,
        size: u64,
        section: c_int,
        address: u64,
    ) -> c_int;

    pub fn pt_image_alloc(name: *const c_char) -> Handle;
    pub fn pt_image_free(image: Handle);
    pub fn pt_image_add_file(
        image: Handle,
        path: *const c_char,
        offset: u64,
        size: u64,
        asid: *const Asid,
        address: u64,
    ) -> c_int;
    pub fn pt_image_add_cached(
        image: Handle,
        cache: Handle,
        section: c_int,
        asid: *const Asid,
    ) -> c_int;
    pub fn pt_image_copy(image: Handle, from: Handle) -> c_int;
    pub fn pt_image_remove_by_filename(
        image: Handle,
        path: *const c_char,
        asid: *const Asid,
    ) -> c_int;
    pub fn pt_image_remove_by_asid(image: Handle, asid: *const Asid) -> c_int;
    pub fn pt_image_set_callback(
        image: Handle,
        read: Option<ReadCode>,
        context: *mut c_void,
    ) -> c_int;
    pub fn ptrail_image_keep_code(image: Handle, keep: c_int) -> c_int;
}
