//! The memory that a tracer writes to.

use crate::StyleError;

/// A ring that overwrites its oldest bytes, or a buffer that grows.
#[derive(Clone, Debug)]
pub struct Output {
    memory: Vec<u8>,
    is_ring: bool,
    position: usize,
    wrapped: bool,
    written: u64,
}

impl Output {
    pub(crate) fn new(ring: Option<usize>) -> Result<Self, StyleError> {
        if ring == Some(0) {
            return Err(StyleError::RingSize);
        }
        let memory = bytemuck::allocation::try_zeroed_vec(ring.unwrap_or(0))
            .map_err(|()| StyleError::RingMemory)?;
        Ok(Self { memory, is_ring: ring.is_some(), position: 0, wrapped: false, written: 0 })
    }

    /// The memory as hardware would leave it. A ring starts out zeroed.
    pub fn memory(&self) -> &[u8] {
        &self.memory
    }

    /// Where in the memory the next byte goes.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Whether the write position has come round to the start of the ring.
    pub fn wrapped(&self) -> bool {
        self.wrapped
    }

    /// How many bytes were ever written, including those since overwritten or cleared.
    #[inline]
    pub fn written(&self) -> u64 {
        self.written
    }

    /// The bytes that are left, as an older and a newer part.
    pub fn parts(&self) -> [&[u8]; 2] {
        let (newer, older) = self.memory.split_at(self.position);
        [if self.wrapped { older } else { &[] }, newer]
    }

    /// The bytes that are left, oldest first.
    pub fn to_vec(&self) -> Vec<u8> {
        self.parts().concat()
    }

    /// Forgets the bytes so far and keeps the allocation, for a source that streams them to a file.
    pub fn clear(&mut self) {
        if self.is_ring {
            self.memory.fill(0);
        } else {
            self.memory.clear();
        }
        (self.position, self.wrapped) = (0, false);
    }

    #[inline]
    pub(crate) fn write(&mut self, mut bytes: &[u8]) {
        self.written += bytes.len() as u64;
        if self.is_ring {
            while let Some((head, rest)) = bytes.split_at_checked(self.memory.len() - self.position)
            {
                self.memory[self.position..].copy_from_slice(head);
                (self.position, self.wrapped, bytes) = (0, true, rest);
            }
            self.memory[self.position..][..bytes.len()].copy_from_slice(bytes);
        } else {
            self.memory.extend_from_slice(bytes);
        }
        self.position += bytes.len();
    }
}
