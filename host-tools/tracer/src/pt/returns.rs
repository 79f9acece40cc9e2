//! The processor's memory of calls, for return compression.

const CAPACITY: usize = 64;

/// The 64 youngest return addresses.
pub(super) struct Returns {
    addresses: [u64; CAPACITY],
    top: usize,
    depth: usize,
}

impl Returns {
    pub const EMPTY: Self = Self { addresses: [0; CAPACITY], top: 0, depth: 0 };

    #[inline]
    pub fn push(&mut self, address: u64) {
        self.top = (self.top + 1) % CAPACITY;
        self.addresses[self.top] = address;
        self.depth = CAPACITY.min(self.depth + 1);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u64> {
        self.depth = self.depth.checked_sub(1)?;
        let address = self.addresses[self.top];
        self.top = (self.top + CAPACITY - 1) % CAPACITY;
        Some(address)
    }

    pub fn clear(&mut self) {
        self.depth = 0;
    }
}
