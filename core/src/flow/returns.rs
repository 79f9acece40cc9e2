//! The processor's memory of return addresses, for compressed returns.

use core::hint::select_unpredictable;

use super::cache::{Cache, NodeId};

/// As many entries as the hardware keeps.
const SIZE: usize = 64;

/// A ring of the nodes that calls return to. Popped entries are erased, so the depth need not be
/// counted.
#[derive(Debug)]
pub(super) struct Returns {
    pub nodes: Ring,
    pub top: usize,
    /// The addresses of the entries that are `SPILLED`.
    addresses: [u64; SIZE],
}

/// The entries, and a spare one. The index of the top is apart, so that it can live in a register.
#[derive(Debug)]
pub(super) struct Ring([NodeId; SIZE + 1]);

#[allow(clippy::indexing_slicing, reason = "each index is reduced by the size")]
impl Ring {
    #[inline]
    pub const fn get(&self, index: usize) -> NodeId {
        self.0[index % SIZE]
    }

    /// Pushes `node` unless it is `NONE`, and gives the new top. A node without a call writes the
    /// spare entry, so that this takes no branch.
    #[inline]
    pub fn push(&mut self, top: usize, node: NodeId) -> usize {
        let top = top.wrapping_add(usize::from(node != NodeId::NONE));
        self.0[select_unpredictable(node != NodeId::NONE, top % SIZE, SIZE)] = node;
        top
    }

    /// Pops an entry, and gives the new top.
    #[inline]
    pub const fn pop(&mut self, top: usize) -> usize {
        self.0[top % SIZE] = NodeId::NONE;
        top.wrapping_sub(1)
    }
}

#[allow(clippy::indexing_slicing, reason = "each index is reduced by the size")]
impl Returns {
    pub const EMPTY: Self =
        Self { nodes: Ring([NodeId::NONE; SIZE + 1]), top: 0, addresses: [0; SIZE] };

    #[inline]
    pub fn push(&mut self, node: NodeId) {
        self.top = self.nodes.push(self.top, node);
    }

    #[inline]
    pub fn peek(&self, cache: &Cache) -> Option<u64> {
        match self.nodes.get(self.top) {
            NodeId::NONE => None,
            NodeId::SPILLED => Some(self.addresses[self.top % SIZE]),
            id => Some(cache.node(id).ip),
        }
    }

    #[inline]
    pub const fn pop(&mut self) {
        self.top = self.nodes.pop(self.top);
    }

    pub fn clear(&mut self) {
        while self.nodes.get(self.top) != NodeId::NONE {
            self.pop();
        }
    }

    /// Turns the nodes into addresses, before they vanish or come to mean other code.
    pub fn spill(&mut self, cache: &Cache) {
        // Spilled entries are always the oldest.
        let mut index = self.top;
        while self.nodes.get(index).is_node() {
            self.addresses[index % SIZE] = cache.node(self.nodes.get(index)).ip;
            self.nodes.0[index % SIZE] = NodeId::SPILLED;
            index = index.wrapping_sub(1);
        }
    }
}
