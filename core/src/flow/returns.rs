//! The processor's memory of return addresses, for compressed returns.

use super::cache::{NodeId, Nodes};
use crate::cpu::Mode;

/// As many entries as the hardware keeps.
const SIZE: usize = 64;

/// A ring of the nodes that calls return to. Popped entries are erased, so the depth need not be
/// counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Returns {
    top: usize,
    nodes: [NodeId; SIZE],
    /// The addresses of the entries that are `SPILLED`, and the modes of their calls.
    addresses: [u64; SIZE],
    modes: [Mode; SIZE],
    /// The mode of the entries that are nodes.
    pub mode: Mode,
}

#[allow(clippy::indexing_slicing, reason = "each index is reduced by the size")]
impl Returns {
    /// Pushes `node` unless it is `NONE`.
    #[inline(always)]
    pub fn push(&mut self, node: NodeId) {
        if node != NodeId::NONE {
            self.top = self.top.wrapping_add(1);
            self.nodes[self.top % SIZE] = node;
        }
    }

    #[inline(always)]
    pub const fn pop(&mut self) {
        self.nodes[self.top % SIZE] = NodeId::NONE;
        self.top = self.top.wrapping_sub(1);
    }

    #[inline(always)]
    pub const fn top(&self) -> NodeId {
        self.nodes[self.top % SIZE]
    }

    /// The address on top.
    #[inline(never)]
    pub fn peek(&self, nodes: Nodes<'_>) -> Option<u64> {
        match self.top() {
            NodeId::NONE => None,
            NodeId::SPILLED => Some(self.addresses[self.top % SIZE]),
            id => Some(nodes.get(id).ip),
        }
    }

    /// Whether the call on top ran in a wider mode than the code now does.
    pub fn is_too_wide(&self) -> bool {
        self.top() == NodeId::SPILLED && self.modes[self.top % SIZE].bits() > self.mode.bits()
    }

    #[inline(never)]
    pub fn clear(&mut self) {
        while self.top() != NodeId::NONE {
            self.pop();
        }
    }

    /// Puts a ring with no nodes into the one form of all that act as it does.
    pub fn normalize(&mut self) {
        let top = core::mem::take(&mut self.top) % SIZE;
        self.nodes.rotate_left(top);
        self.addresses.rotate_left(top);
        self.modes.rotate_left(top);
        self.mode = Mode::Bits64;
        for index in (0..SIZE).filter(|index| self.nodes[*index] == NodeId::NONE) {
            (self.addresses[index], self.modes[index]) = (0, Mode::Bits64);
        }
    }

    /// Turns the nodes into addresses, before they vanish or come to mean other code.
    #[inline(never)]
    pub fn spill(&mut self, nodes: Nodes<'_>) {
        // Spilled entries are always the oldest.
        let mut index = self.top % SIZE;
        while self.nodes[index % SIZE].is_node() {
            let id = core::mem::replace(&mut self.nodes[index % SIZE], NodeId::SPILLED);
            (self.addresses[index % SIZE], self.modes[index % SIZE]) =
                (nodes.get(id).ip, self.mode);
            index = index.wrapping_sub(1);
        }
    }
}
