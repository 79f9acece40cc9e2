//! A heap over a fixed buffer, for code that insists on one where there is no operating system.
//!
//! ```
//! use core::alloc::{GlobalAlloc, Layout};
//! use core::mem::MaybeUninit;
//! use ptrail_heap::Heap;
//!
//! // In a program with no other allocator, add `#[global_allocator]`.
//! static HEAP: Heap = Heap::new();
//! static mut BUFFER: [MaybeUninit<u8>; 64 << 10] = [MaybeUninit::uninit(); _];
//!
//! // SAFETY: nothing else refers to the buffer.
//! HEAP.init(unsafe { &mut *&raw mut BUFFER })?;
//! assert!(!unsafe { HEAP.alloc(Layout::new::<[u64; 100]>()) }.is_null());
//! assert_eq!(HEAP.used(), 800);
//! # Ok::<(), ptrail_heap::Error>(())
//! ```

#![no_std]

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::mem::MaybeUninit;

use spinning_top::RawSpinlock;
use talc::source::Manual;
use talc::{DefaultBinning, TalcLock};

/// An allocator whose memory is one buffer. Before it has that, and when that is full, it gives null.
///
/// Each call takes a spin lock, so an interrupt handler must not use it if the code that it
/// interrupts may.
pub struct Heap(TalcLock<RawSpinlock, Manual>);

impl Heap {
    /// The size of the smallest buffer, at any alignment. The heap's own tables take about that much.
    pub const MIN_BUFFER: usize = talc::min_first_heap_size::<DefaultBinning>();

    /// A heap with no memory yet.
    pub const fn new() -> Self {
        Self(TalcLock::new(Manual))
    }

    /// Hands the buffer over, for good. After an error the heap is as it was.
    pub fn init(&self, buffer: &'static mut [MaybeUninit<u8>]) -> Result<(), Error> {
        let mut talc = self.0.lock();
        if talc.counters().claimed_bytes > 0 {
            return Err(Error::HasBuffer);
        }
        if buffer.len() < Self::MIN_BUFFER {
            return Err(Error::TooSmall);
        }
        // SAFETY: the buffer is borrowed for ever, so nothing else touches it.
        let end = unsafe { talc.claim(buffer.as_mut_ptr().cast(), buffer.len()) };
        end.map(drop).ok_or(Error::TooSmall)
    }

    /// How many bytes are allocated now, without the heap's overhead.
    pub fn used(&self) -> usize {
        self.0.lock().counters().allocated_bytes
    }
}

impl Default for Heap {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: each method passes its caller's promises on to the same method of another allocator.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { self.0.realloc(block, layout, size) }
    }
}

/// Why a [`Heap`] refused a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// It has one already.
    HasBuffer,
    /// The buffer has fewer than [`Heap::MIN_BUFFER`] bytes.
    TooSmall,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HasBuffer => f.write_str("the heap has its buffer already"),
            Self::TooSmall => write!(f, "a heap needs at least {} bytes", Heap::MIN_BUFFER),
        }
    }
}

impl core::error::Error for Error {}
