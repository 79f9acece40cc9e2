//! A decoder's memory.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

/// The size of a huge page.
const HUGE: usize = 2 << 20;

/// Below this, a decode is too short to pay for clearing huge pages.
const LARGE: usize = 16 << 20;

/// Memory that takes room only where it is used. A large one asks for huge pages, since a decoder
/// fills it page after page and then reads it at random.
pub struct Arena {
    memory: Box<[MaybeUninit<u8>]>,
    start: usize,
    end: usize,
}

impl Arena {
    pub fn new(size: usize) -> Self {
        let mut memory = Box::new_uninit_slice(size);
        if size < LARGE {
            return Self { memory, start: 0, end: size };
        }
        // The cache grows from both ends, so both must be those of a page.
        let start = memory.as_ptr().align_offset(HUGE);
        let end = start + (size - start) / HUGE * HUGE;
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        // SAFETY: the range is this arena's, and the advice changes no byte.
        unsafe {
            nix::libc::madvise(
                memory[start..].as_mut_ptr().cast(),
                end - start,
                nix::libc::MADV_HUGEPAGE,
            );
        }
        Self { memory, start, end }
    }
}

impl Deref for Arena {
    type Target = [MaybeUninit<u8>];

    fn deref(&self) -> &Self::Target {
        &self.memory[self.start..self.end]
    }
}

impl DerefMut for Arena {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.memory[self.start..self.end]
    }
}
