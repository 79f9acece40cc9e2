//! A vCPU's registers, read as QEMU's debugger stub and its monitor read them.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};

use ptrail::cpu::Mode;

use crate::observe::{Registers, Segment};

#[repr(C)]
struct ByteArray {
    data: *mut u8,
    length: c_uint,
}

unsafe extern "C" {
    fn qemu_get_cpu(index: c_int) -> *mut c_void;
    fn x86_cpu_gdb_read_register(cpu: *mut c_void, into: *mut ByteArray, number: c_int) -> c_int;
    fn x86_cpu_dump_state(cpu: *mut c_void, into: *mut libc::FILE, flags: c_int);
    fn g_byte_array_new() -> *mut ByteArray;
    fn g_byte_array_unref(array: *mut ByteArray);
}

/// The numbers of registers in the debugger's protocol, counted from the last general one.
const IP: c_int = 0;
const CR3: c_int = 13;

/// One vCPU. Only its own thread may read its registers, and only between two blocks.
pub struct Cpu {
    state: NonNull<c_void>,
    general_registers: c_int,
    value: *mut ByteArray,
}

// SAFETY: the array is owned, and QEMU itself hands a vCPU from thread to thread.
unsafe impl Send for Cpu {}

impl Cpu {
    /// The vCPU `index` of a 64-bit target, if `wide`, or of a 32-bit one.
    ///
    /// # Safety
    ///
    /// The target must be x86, and no register may be read after the vCPU has exited.
    pub unsafe fn new(index: c_uint, wide: bool) -> Option<Self> {
        // SAFETY: neither function has a precondition.
        let (state, value) =
            unsafe { (NonNull::new(qemu_get_cpu(index as c_int))?, g_byte_array_new()) };
        Some(Self { state, general_registers: if wide { 16 } else { 8 }, value })
    }

    /// Tells this vCPU from the others that exist.
    pub fn identity(&self) -> usize {
        self.state.addr().get()
    }

    /// The [`identity`](Self::identity) of the vCPU that this thread is running.
    pub fn current() -> Option<usize> {
        // SAFETY: the symbol is a thread-local pointer, and `dlsym` finds this thread's copy.
        let current = unsafe {
            libc::dlsym(libc::RTLD_DEFAULT, c"current_cpu".as_ptr()).cast::<usize>().as_ref()
        };
        current.copied().filter(|identity| *identity != 0)
    }

    #[inline]
    fn read(&mut self, register: c_int) -> u64 {
        // SAFETY: the vCPU exists. QEMU appends the register, of 4 or 8 bytes, to the array.
        unsafe {
            (*self.value).length = 0;
            let number = self.general_registers + register;
            match x86_cpu_gdb_read_register(self.state.as_ptr(), self.value, number) {
                8 => (*self.value).data.cast::<u64>().read_unaligned(),
                4 => (*self.value).data.cast::<u32>().read_unaligned().into(),
                size => unreachable!("QEMU gave {size} bytes for register {number}"),
            }
        }
    }
}

#[cfg(feature = "emulated-pt")]
impl Cpu {
    /// The general register `number`, on entry to a block.
    pub fn general(&mut self, number: c_int) -> u64 {
        self.read(number - self.general_registers)
    }

    /// Sets the general register `number`, on entry to a block, which has yet to load any.
    pub fn set_general(&mut self, number: c_int, value: u64) {
        unsafe extern "C" {
            fn x86_cpu_gdb_write_register(cpu: *mut c_void, from: *const u8, n: c_int) -> c_int;
        }
        // SAFETY: the vCPU exists, and a general register has no more than eight bytes.
        unsafe {
            x86_cpu_gdb_write_register(self.state.as_ptr(), value.to_le_bytes().as_ptr(), number)
        };
    }
}

impl Registers for Cpu {
    #[inline]
    fn ip(&mut self) -> u64 {
        self.read(IP)
    }

    fn cr3(&mut self) -> u64 {
        self.read(CR3)
    }

    fn segment(&mut self) -> Segment {
        let mut text = [0u8; 4096];
        // SAFETY: the vCPU exists, and the stream is closed while its buffer is still there.
        let length = unsafe {
            let buffer = ptr::from_mut(&mut text).cast::<c_char>();
            let stream = libc::fmemopen(buffer.cast(), text.len(), c"w".as_ptr());
            assert!(!stream.is_null(), "out of memory");
            x86_cpu_dump_state(self.state.as_ptr(), stream, 0);
            let length = libc::ftell(stream);
            libc::fclose(stream);
            length as usize
        };
        let text = String::from_utf8_lossy(&text[..length]);
        parse_dump(&text).unwrap_or_else(|| panic!("QEMU's registers cannot be read:\n{text}"))
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        // SAFETY: the array is owned.
        unsafe { g_byte_array_unref(self.value) }
    }
}

/// Reads the text of `info registers`, the only place that shows the hidden part of CS.
fn parse_dump(text: &str) -> Option<Segment> {
    const DEFAULT_32: u64 = 1 << 22;
    let word = |label, index| {
        let word = text.split_once(label)?.1.split_ascii_whitespace().nth(index)?;
        u64::from_str_radix(word, 16).ok()
    };
    // The line has the selector, the base, the limit and the flags.
    let (mode, base) = match (text.starts_with("RAX="), word("\nCS =", 3)? & DEFAULT_32) {
        (true, _) => (Mode::Bits64, 0),
        (false, 0) => (Mode::Bits16, word("\nCS =", 1)?),
        (false, _) => (Mode::Bits32, word("\nCS =", 1)?),
    };
    Some(Segment { mode, base, user: word(" CPL=", 0)? != 0, smm: word(" SMM=", 0)? != 0 })
}
