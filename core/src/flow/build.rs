//! Code to nodes.

use super::cache::{Node, NodeId};
use super::engine::Engine;
use super::steps::LONGEST_STEP;
use super::{Instruction, Reason};
use crate::cpu::AddressSpace;
use crate::image::{Code, PAGE};
use crate::x86::{self, Class};

/// The most instructions, and the most direct jumps and calls, in one node.
const MOST_INSTRUCTIONS: u8 = 64;
const MOST_JUMPS: u8 = 4;
pub(super) const MOST_STEP_BYTES: usize =
    1 + MOST_INSTRUCTIONS as usize + (MOST_JUMPS as usize + 1) * LONGEST_STEP;

/// The most silent nodes in a row that the sprint runs through, which bounds its work per packet.
const LONGEST_CHAIN: usize = 4;

/// How far a node's last instruction may be from its first, with room for a run of them.
const REACH: u64 = (1 << 31) - (1 << 10);

/// Why there is no instruction at an address.
#[derive(Clone, Copy)]
pub(super) enum NoCode {
    Missing(u64),
    Invalid,
}

impl From<NoCode> for Reason {
    fn from(no_code: NoCode) -> Self {
        match no_code {
            NoCode::Missing(address) => Self::MissingCode { address },
            NoCode::Invalid => Self::InvalidInstruction,
        }
    }
}

/// The code around an address.
#[derive(Debug)]
pub(super) struct Window {
    bytes: [u8; 64],
    address: u64,
    len: usize,
    /// The first and the last address at which the node may go on. Here they take no stack.
    span: (u64, u64),
}

impl Window {
    pub const fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn from(&self, address: u64) -> &[u8] {
        let start = usize::try_from(address.wrapping_sub(self.address)).unwrap_or(usize::MAX);
        self.bytes.get(start..self.len).unwrap_or_default()
    }

    /// Gets more of the code from `address` on, or names the first address that has none.
    #[inline(never)]
    pub fn extend(
        &mut self,
        code: &mut dyn Code,
        space: &AddressSpace,
        address: u64,
    ) -> Result<(), u64> {
        // What is held is read again, unless the page or the section ended there.
        let wanted = self.from(address).len() + 1;
        (self.address, self.len) = (address, 0);
        while self.len < wanted {
            let next = address.wrapping_add(self.len as u64);
            let end = self.bytes.len().min(self.len + (PAGE - next % PAGE) as usize);
            let room = self.bytes.get_mut(self.len..end).unwrap_or_default();
            match code.read(space, next, room).min(room.len()) {
                0 => return Err(next),
                count => self.len += count,
            }
        }
        Ok(())
    }
}

impl Engine {
    /// Looks up the node at the position, without reading any code.
    #[inline(never)]
    pub(super) fn look_up(&mut self, code: &dyn Code) {
        if self.walk.context == 0 {
            self.enter_context(code);
        }
        self.walk.node = self.cache.find_seldom(self.walk.ip, self.walk.context);
        if self.walk.came_from.0 != NodeId::NONE {
            self.link();
        }
    }

    /// The node at the position, with its code read.
    #[inline(always)]
    pub(super) fn fetch(&mut self, code: &mut dyn Code) -> Result<Node, NoCode> {
        if self.walk.node == NodeId::NONE || self.cache.node(self.walk.node).count == 0 {
            self.find_or_build(code)?;
        }
        Ok(*self.cache.node(self.walk.node))
    }

    #[inline(never)]
    fn find_or_build(&mut self, code: &mut dyn Code) -> Result<(), NoCode> {
        if self.walk.node == NodeId::NONE {
            self.look_up(code);
        }
        if self.walk.node == NodeId::NONE || self.cache.node(self.walk.node).count == 0 {
            return self.build(code);
        }
        Ok(())
    }

    /// Links the node that led here to the present one, once that has been read.
    #[inline(never)]
    fn link(&mut self) {
        let (to, (from, taken)) = (self.walk.node, self.walk.came_from);
        if from == NodeId::NONE || to == NodeId::NONE || self.cache.node(to).count == 0 {
            return;
        }
        self.walk.came_from.0 = NodeId::NONE;
        if self.cache.node(from).class.needs_trace() {
            let [not_taken_to, taken_to] = &mut self.cache.node_mut(from).next;
            *if taken { taken_to } else { not_taken_to } = to;
        } else if self.soon_needs_trace(to) {
            self.cache.node_mut(from).next = [to; 2];
        }
    }

    /// Whether links lead from `id` to a branch that needs the trace. A silent loop never gets
    /// linked, so the sprint cannot hang in one.
    fn soon_needs_trace(&self, mut id: NodeId) -> bool {
        for _ in 0..LONGEST_CHAIN {
            let node = self.cache.node(id);
            if node.class.needs_trace() || node.next[0] == NodeId::NONE {
                return node.class.needs_trace();
            }
            id = node.next[0];
        }
        false
    }

    #[inline(never)]
    fn build(&mut self, code: &mut dyn Code) -> Result<(), NoCode> {
        if !self.cache.has_room(MOST_STEP_BYTES) {
            self.flush();
        }
        let mut node = Node::unread(self.walk.ip, self.walk.context);
        node.steps = self.cache.begin_steps();
        let (mut ip, mut jumps, mut has_call) = (node.ip, 0, false);
        let (mode, segment) = (self.walk.mode, self.config.segment);
        self.window.clear();
        // The addresses of all instructions have to stay within reach of the first.
        let (first, last) = code.span(ip).into_inner();
        self.window.span =
            (first.max(ip.saturating_sub(REACH)), last.min(ip.saturating_add(REACH)));
        while node.count == 0 || self.window.span.0 <= ip && ip <= self.window.span.1 {
            let address = ip.wrapping_add(segment.hidden_base(mode));
            let (size, next) = self.read_plain(address, &mut node, ip);
            let address = address.wrapping_add(size);
            ip = ip.wrapping_add(size);
            let decoded = match next {
                _ if node.count == MOST_INSTRUCTIONS => break,
                Ok(decoded) => Ok(decoded),
                Err(x86::Error::Invalid) => Err(NoCode::Invalid),
                Err(x86::Error::Truncated) => {
                    match self.window.extend(code, &self.walk.space, address) {
                        Ok(()) => continue,
                        Err(missing) => Err(NoCode::Missing(missing)),
                    }
                }
            };
            let instruction = match decoded {
                Ok(decoded) => located(&decoded, ip, segment.origin(mode, ip)),
                Err(reason) if node.count == 0 => return Err(reason),
                // The trace may leave before it gets that far.
                Err(_) => break,
            };
            if instruction.pushes() {
                if core::mem::replace(&mut has_call, true) {
                    break;
                }
                // Without compressed returns the ring is of no use, and stays empty.
                if self.config.return_compression {
                    node.return_to = self.cache.insert(instruction.end(), node.context);
                }
            }
            self.cache.push_step(&mut node, &instruction);
            ip = instruction.successor();
            let goes_on = match instruction.class {
                Class::Jump => !self.config.end_on_jump,
                Class::Call => !self.config.end_on_call,
                _ => false,
            };
            jumps += 1;
            if !goes_on || jumps == MOST_JUMPS {
                break;
            }
        }
        if self.walk.node == NodeId::NONE {
            self.walk.node = self.cache.insert(node.ip, node.context);
        }
        *self.cache.node_mut(self.walk.node) = node;
        self.link();
        Ok(())
    }

    /// Adds to `node` the instructions in the window from `address` on that mean nothing to the trace.
    /// Gives their size and what follows them.
    #[inline(always)]
    fn read_plain(
        &mut self,
        address: u64,
        node: &mut Node,
        ip: u64,
    ) -> (u64, Result<x86::Instruction, x86::Error>) {
        let (bytes, mode) = (self.window.from(address), self.walk.mode);
        let (mut rest, mut lengths) = (bytes, self.cache.lengths(MOST_INSTRUCTIONS - node.count));
        let next = loop {
            if rest.is_empty() {
                break Err(x86::Error::Truncated);
            }
            match x86::decode(rest, mode) {
                Ok(decoded) if decoded.class == Class::Other && lengths.push(decoded.length) => {
                    rest = rest.get(decoded.length.into()..).unwrap_or_default();
                }
                next => break next,
            }
        };
        let size = (bytes.len() - rest.len()) as u64;
        lengths.finish(node, ip.wrapping_add(size));
        (size, next)
    }
}

/// The instruction at `ip`, in a segment that begins at `origin`.
#[inline(always)]
fn located(decoded: &x86::Instruction, ip: u64, origin: u64) -> Instruction {
    let target = decoded.target(ip.wrapping_sub(origin)).map(|target| target.wrapping_add(origin));
    Instruction { ip, length: decoded.length, class: decoded.class, target }
}
