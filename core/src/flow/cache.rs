//! The nodes, in the part of the arena that the engine does not need.
//!
//! ```text
//! | hash table | steps ->        <- nodes |
//! ```
//!
//! A [`NodeId`] is a node's byte offset. It is good until [`Cache::clear`], and following one is not
//! checked, because that load is the critical path of the whole decoder. So whoever clears the cache
//! must drop every id: `Engine::flush` is the one place that does.

use core::marker::PhantomData;
use core::mem::{MaybeUninit, offset_of};

use super::engine::Walk;
use super::steps::LONGEST_STEP;
use super::{Block, Instruction, Instructions};
use crate::x86::Class;

const NODE_SIZE: u32 = size_of::<Node>() as u32;
const SLOT_SIZE: u32 = size_of::<NodeId>() as u32;

/// The table starts this small, so that a short decode in a large arena clears little memory.
const FIRST_SLOTS: u32 = 1 << 14;

/// More than this is left unused.
const LARGEST: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct NodeId(u32);

impl NodeId {
    pub const NONE: Self = Self(0);
    /// In the return ring, an entry that is kept as an address.
    pub const SPILLED: Self = Self(1);

    /// An even number.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// # Safety
    ///
    /// `bits` must be those of an id that is still good.
    #[inline]
    pub const unsafe fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    #[inline]
    pub const fn is_node(self) -> bool {
        self.0 > Self::SPILLED.0
    }
}

/// A run of code up to the next branch that needs the trace, through direct jumps and one call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Node {
    /// Where a conditional branch leads if it is not taken, and if it is. A node that needs no
    /// trace has its successor in both.
    pub next: [NodeId; 2],
    /// Where its call returns to.
    pub return_to: NodeId,
    /// The address of the last instruction, less `ip`.
    pub last: i32,
    pub ip: u64,
    /// The offset of its instructions.
    pub steps: u32,
    /// The mode and the address space.
    pub context: u16,
    /// Zero until the code has been read.
    pub count: u8,
    /// The class of the last instruction.
    pub class: Class,
}

/// No node straddles two cache lines.
#[repr(C, align(32))]
struct Aligned(Node);

impl Node {
    pub const fn unread(ip: u64, context: u16) -> Self {
        let (next, return_to) = ([NodeId::NONE; 2], NodeId::NONE);
        Self { next, return_to, last: 0, ip, steps: 0, context, count: 0, class: Class::Other }
    }

    #[inline]
    #[allow(clippy::indexing_slicing, reason = "a bool indexes two entries")]
    pub const fn after(&self, taken: bool) -> NodeId {
        self.next[taken as usize]
    }

    #[inline(always)]
    pub const fn block(&self, next: Option<u64>, taken: bool, walk: &Walk) -> Block {
        let (ip, last_ip, count, class) = (self.ip, self.last_ip(), self.count as u32, self.class);
        let (mode, speculative) = (walk.mode, walk.speculative);
        Block { ip, last_ip, next, count, class, taken, mode, speculative, inferred: false }
    }

    #[inline]
    pub const fn last_ip(&self) -> u64 {
        self.ip.wrapping_add_signed(self.last as i64)
    }
}

/// Follows ids, with one register.
#[derive(Clone, Copy)]
pub(super) struct Nodes<'a>(*const u8, PhantomData<&'a Cache>);

impl<'a> Nodes<'a> {
    #[inline(always)]
    pub const fn get(self, id: NodeId) -> &'a Node {
        debug_assert!(id.is_node());
        // SAFETY: an id is the offset of a node that `insert` wrote, as the module's text says.
        unsafe { &*self.0.add(id.0 as usize).cast() }
    }

    /// `get(id).after(taken)`, with nothing but one load between one id and the next.
    #[inline(always)]
    pub const fn after(self, id: NodeId, taken: bool) -> NodeId {
        let links =
            self.0.wrapping_add(offset_of!(Node, next) + taken as usize * SLOT_SIZE as usize);
        // SAFETY: as in `get`, and this is one of that node's two links.
        unsafe { links.add(id.0 as usize).cast::<NodeId>().read() }
    }
}

#[derive(Debug)]
pub(super) struct Cache {
    base: *mut u8,
    size: u32,
    /// How many slots of the table are in use: a power of two.
    slots: u32,
    table_end: u32,
    steps_end: u32,
    nodes_start: u32,
    /// Set whenever code is forgotten, for a view that relies on it to see and clear.
    pub forgot_code: bool,
}

// SAFETY: the pointer stands for a `&mut` to a part of the arena.
unsafe impl Send for Cache {}

impl Cache {
    /// An empty cache. `memory` must be at least [`SMALLEST`] bytes.
    ///
    /// # Safety
    ///
    /// The cache must not be used once the borrow of `memory` has ended.
    pub unsafe fn new(memory: &mut [MaybeUninit<u8>]) -> Self {
        // SAFETY: any bytes are a valid `MaybeUninit`.
        let (_, nodes, _) = unsafe { memory.align_to_mut::<MaybeUninit<Aligned>>() };
        let size = size_of_val(nodes).min(LARGEST) as u32;
        let most_slots = 1 << (size / 24).max(1).ilog2();
        let mut cache = Self {
            base: nodes.as_mut_ptr().cast(),
            size,
            slots: FIRST_SLOTS.min(most_slots),
            table_end: most_slots * SLOT_SIZE,
            steps_end: 0,
            nodes_start: 0,
            forgot_code: false,
        };
        cache.clear();
        cache
    }

    #[inline(never)]
    pub fn clear(&mut self) {
        (self.steps_end, self.nodes_start, self.forgot_code) = (self.table_end, self.size, true);
        self.clear_table();
    }

    fn clear_table(&mut self) {
        // SAFETY: the slots in use lie before `table_end`.
        unsafe { self.base.write_bytes(0, (self.slots * SLOT_SIZE) as usize) }
    }

    const fn len(&self) -> u32 {
        (self.size - self.nodes_start) / NODE_SIZE
    }

    /// Whether two more nodes and `steps` more bytes of steps fit.
    pub const fn has_room(&self, steps: usize) -> bool {
        (self.nodes_start - self.steps_end) as usize >= steps + 2 * NODE_SIZE as usize
            && self.len() + 2 <= self.table_end / SLOT_SIZE / 4 * 3
    }

    /// How many more times `has_room` is sure to say yes.
    pub fn spare(&self, steps: usize) -> usize {
        let slots = (self.table_end / SLOT_SIZE / 4 * 3).saturating_sub(self.len());
        let bytes = (self.nodes_start - self.steps_end) as usize;
        (bytes / (steps + 2 * NODE_SIZE as usize)).min(slots as usize / 2)
    }

    #[inline]
    fn address(&self, id: NodeId) -> *mut Node {
        debug_assert!((self.nodes_start..self.size).contains(&id.0));
        // SAFETY: an id is the offset of a node, as the module's text says.
        unsafe { self.base.add(id.0 as usize).cast() }
    }

    #[inline(always)]
    pub const fn nodes(&self) -> Nodes<'_> {
        Nodes(self.base, PhantomData)
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        self.nodes().get(id)
    }

    #[inline]
    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        // SAFETY: `insert` wrote the node.
        unsafe { &mut *self.address(id) }
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        let size = self.size;
        (1..=self.len()).map(move |index| NodeId(size - index * NODE_SIZE))
    }

    /// The node for `ip` in `context` or `NONE`, and the slot for it.
    #[inline]
    fn probe(&self, ip: u64, context: u16) -> (NodeId, *mut NodeId) {
        let key = ip ^ u64::from(context) << 20;
        let mut index = (crate::scatter(key) >> 35) as u32;
        loop {
            // SAFETY: the index is reduced to the slots in use, all of which are initialised.
            let (id, slot) = unsafe {
                let slot = self.base.cast::<NodeId>().add((index & (self.slots - 1)) as usize);
                (slot.read(), slot)
            };
            // The table is never full, so this ends.
            if id == NodeId::NONE || (self.node(id).ip == ip && self.node(id).context == context) {
                return (id, slot);
            }
            index += 1;
        }
    }

    #[inline]
    pub fn find(&self, ip: u64, context: u16) -> NodeId {
        self.probe(ip, context).0
    }

    /// The same, for where a copy of the search is not worth its size.
    #[inline(never)]
    pub fn find_seldom(&self, ip: u64, context: u16) -> NodeId {
        self.find(ip, context)
    }

    /// The node for `ip` in `context`, unread if it is new. There must be room.
    #[inline(never)]
    pub fn insert(&mut self, ip: u64, context: u16) -> NodeId {
        if self.len() * 2 >= self.slots && self.slots * SLOT_SIZE < self.table_end {
            self.grow();
        }
        let (mut id, slot) = self.probe(ip, context);
        if id == NodeId::NONE {
            debug_assert!(self.nodes_start - self.steps_end >= NODE_SIZE);
            self.nodes_start -= NODE_SIZE;
            id = NodeId(self.nodes_start);
            // SAFETY: the caller has seen to the room, and `probe` gave a slot of the table.
            unsafe {
                self.address(id).write(Node::unread(ip, context));
                slot.write(id);
            }
        }
        id
    }

    #[cold]
    fn grow(&mut self) {
        self.slots = (self.slots * 4).min(self.table_end / SLOT_SIZE);
        self.clear_table();
        for id in self.ids() {
            let node = self.node(id);
            // SAFETY: `probe` gives a slot of the table.
            unsafe { self.probe(node.ip, node.context).1.write(id) }
        }
    }

    /// Begins the steps of a node, and gives their offset. There must be room.
    #[inline]
    pub fn begin_steps(&mut self) -> u32 {
        // SAFETY: the caller has seen to the room.
        unsafe { self.base.add(self.steps_end as usize).write(0) };
        self.steps_end += 1;
        self.steps_end
    }

    /// Appends a step to `node`, whose steps are the newest. There must be room for the longest.
    #[inline(always)]
    pub fn push_step(&mut self, node: &mut Node, instruction: &Instruction) {
        debug_assert!((self.nodes_start - self.steps_end) as usize >= LONGEST_STEP);
        // SAFETY: the caller has seen to the room.
        unsafe {
            let step = self.base.add(self.steps_end as usize);
            step.write(instruction.header());
            step.add(1).cast::<u64>().write_unaligned(instruction.target.unwrap_or(0).to_le());
        }
        self.end_with(node, self.steps_end, instruction.ip, instruction.class);
        node.count += 1;
        self.steps_end += if instruction.target.is_some() { LONGEST_STEP as u32 } else { 1 };
    }

    /// Makes the step at `offset` the last of `node`.
    #[inline(always)]
    fn end_with(&mut self, node: &mut Node, offset: u32, ip: u64, class: Class) {
        // SAFETY: `begin_steps` took the byte before the node's steps.
        unsafe { self.base.add(node.steps as usize - 1).write((offset - node.steps) as u8) };
        (node.last, node.class) = (ip.wrapping_sub(node.ip) as i32, class);
    }

    /// Begins to append at `most` so many steps of instructions that mean nothing to the trace.
    /// There must be room.
    #[inline(always)]
    pub fn lengths(&mut self, most: u8) -> Lengths<'_> {
        debug_assert!(self.nodes_start - self.steps_end >= most.into());
        // SAFETY: the caller has seen to the room.
        let next = unsafe { self.base.add(self.steps_end as usize) };
        Lengths { cache: self, next, count: 0, most: most.into() }
    }

    /// The first `count` instructions of the node whose steps are at `offset` and began at `ip`.
    /// Like an id, the offset is good until the cache is cleared.
    #[inline(always)]
    pub fn instructions(&self, offset: u32, ip: u64, count: u32) -> Instructions<'_> {
        debug_assert!(count == 0 || (self.table_end..=self.steps_end - count).contains(&offset));
        // SAFETY: `push_step` wrote that node's steps.
        unsafe { Instructions::new(self.base.add(offset as usize), ip, count) }
    }

    /// The last instruction of a node, or one of no length if the node is unread.
    #[inline(never)]
    pub fn last_of(&self, node: &Node) -> Instruction {
        if node.count == 0 {
            return Instruction { ip: node.ip, length: 0, class: Class::Other, target: None };
        }
        // SAFETY: `push_step` wrote the last step, and where it is.
        unsafe {
            let skip = self.base.add(node.steps as usize - 1).read();
            self.instructions(node.steps + u32::from(skip), node.last_ip(), 1).read()
        }
    }

    #[inline]
    pub fn instructions_of(&self, node: &Node) -> Instructions<'_> {
        self.instructions(node.steps, node.ip, node.count.into())
    }
}

/// Steps that are nothing but a length, written in a loop that does little else.
pub(super) struct Lengths<'a> {
    cache: &'a mut Cache,
    next: *mut u8,
    count: usize,
    most: usize,
}

impl Lengths<'_> {
    /// Appends a step, and says whether it fitted.
    #[inline(always)]
    pub fn push(&mut self, length: u8) -> bool {
        if self.count == self.most {
            return false;
        }
        // SAFETY: there is room for `most`.
        unsafe { self.next.add(self.count).write(length) };
        self.count += 1;
        true
    }

    /// Gives the steps to `node`. The last instruction ends at `end`.
    #[inline(always)]
    pub fn finish(self, node: &mut Node, end: u64) {
        let Some(last) = self.count.checked_sub(1) else { return };
        // SAFETY: `push` wrote it.
        let ip = end.wrapping_sub(unsafe { self.next.add(last).read() }.into());
        self.cache.end_with(node, self.cache.steps_end + last as u32, ip, Class::Other);
        self.cache.steps_end += self.count as u32;
        node.count += self.count as u8;
    }
}

/// Enough for a node of the largest size, however the memory is aligned.
pub(super) const SMALLEST: usize = 256;
