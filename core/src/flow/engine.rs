//! The engine's state, and what keeps the cache in step with the code.

use core::ops::{Range, RangeInclusive};

use super::build::Window;
use super::cache::{Cache, Node, NodeId};
use super::contexts::Contexts;
use super::returns::Returns;
use super::{Block, Config, Detail, Gap, Recovery};
use crate::cpu::{AddressSpace, Mode};
use crate::event::Stream;
use crate::image::{Code, Travel};
use crate::packet::Tnt;
use crate::x86::MAX_LENGTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The flow is at `ip`.
    On,
    /// Tracing is off.
    Off,
    /// There is no flow to follow, and it would be no surprise to find one under way.
    Unknown,
    /// The flow is lost, and `gap` is open.
    Lost,
    /// The end has been reported.
    Finished,
}

/// Where the flow is. All of it starts afresh at a sync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Walk {
    pub state: State,
    pub ip: u64,
    /// The node at `ip`, if it has been looked up.
    pub node: NodeId,
    /// The node that led here and by which outcome, to be linked to `node`.
    pub came_from: (NodeId, bool),
    /// The outcomes still to be used, and the offset of their packet.
    pub outcomes: Tnt,
    pub outcomes_offset: u64,
    /// How many events at the front of the queue belong to the block before them.
    pub due: usize,
    /// Whether nothing has happened since the sink paused a sprint.
    pub in_sprint: bool,
    /// Whether a branch has to see one more event than are ready.
    pub wants_event: bool,
    pub mode: Mode,
    pub space: AddressSpace,
    /// The current VMCS, which counts only in a guest.
    pub vmcs: Option<u64>,
    /// The name of `mode` and `space`, or zero if they have changed since it was asked for.
    pub context: u16,
    pub speculative: bool,
    /// Whether the flow was picked up at a point that is not safe.
    pub guessing: bool,
    /// The offset of the last event that it was picked up at, which must not be tried for ever.
    pub guessed_at: Option<u64>,
    /// Where execution would go on if tracing came straight back.
    pub resume_ip: Option<u64>,
    /// Whether a near branch has ever switched tracing off, so that a return may switch it on.
    pub filtered: bool,
    /// Whether an interrupt switched tracing off last. Then it does not come back by a return, even
    /// if it comes back at a return address.
    pub interrupted: bool,
    /// Whether one did so at the youngest return address, and the flow has not been back there.
    pub interrupted_at_return: bool,
    /// How many instructions have run since the last packet with a place.
    pub since_anchor: u32,
    /// How many blocks have run since the trace last had a say, and a place to recognise a loop by.
    pub silent_blocks: u32,
    pub loop_mark: u64,
    /// Whether the open gap has something to report.
    pub gap_is_news: bool,
    /// Just past the time of the last event, or branch in a step: when the next tick is due.
    pub next_tick: u64,
    /// The times for which the code is right.
    pub code_valid: Range<u64>,
}

impl Walk {
    const START: Self = Self {
        state: State::Unknown,
        ip: 0,
        node: NodeId::NONE,
        came_from: (NodeId::NONE, false),
        outcomes: Tnt::EMPTY,
        outcomes_offset: 0,
        due: 0,
        in_sprint: false,
        wants_event: false,
        mode: Mode::Bits64,
        space: Config::DEFAULT.space,
        vmcs: None,
        context: 0,
        speculative: false,
        guessing: false,
        guessed_at: None,
        resume_ip: None,
        filtered: false,
        interrupted: false,
        interrupted_at_return: false,
        since_anchor: 0,
        silent_blocks: 0,
        loop_mark: 0,
        gap_is_news: false,
        next_tick: 0,
        code_valid: 0..0,
    };

    /// Moves to an address, and leaves looking up its node for later.
    #[inline]
    pub const fn jump(&mut self, ip: u64) {
        (self.ip, self.node, self.came_from.0) = (ip, NodeId::NONE, NodeId::NONE);
    }

    /// Follows the flow from an address that is certain.
    #[inline]
    pub const fn start(&mut self, ip: u64) {
        (self.state, self.guessing) = (State::On, false);
        self.jump(ip);
        self.anchor();
    }

    /// Notes that an event has reported this time, so that it needs no tick.
    #[inline]
    pub const fn report(&mut self, time: Option<u64>) {
        if let Some(time) = time {
            self.next_tick = time.saturating_add(1);
        }
    }

    /// Notes that the trace has just fixed the position.
    #[inline]
    pub const fn anchor(&mut self) {
        (self.since_anchor, self.silent_blocks) = (0, 0);
    }
}

/// The last block, with the offset of its steps and its time.
#[derive(Debug)]
pub(super) struct Delivered {
    pub block: Block,
    pub steps: u32,
    pub time: Option<u64>,
}

/// All of a decoder's state. It lives at the start of the arena, and begins as zeros.
#[derive(Debug)]
pub(super) struct Engine {
    pub walk: Walk,
    pub cache: Cache,
    pub stream: Stream,
    pub returns: Returns,
    pub config: Config,
    contexts: Contexts,
    /// The context of the nodes in `returns`.
    returns_context: u16,

    pub delivered: Delivered,
    pub window: Window,
    /// The last gap, or the open one.
    pub gap: Gap,
    /// Only a BTS trace uses it, or resets it.
    pub bts: super::bts::Place,
}

impl Engine {
    /// Goes back to the beginning of a trace, and keeps the cache.
    #[inline(never)]
    pub fn restart(&mut self) {
        self.stream.reset(&self.config.events);
        self.stream.machine.trusts_psb = self.config.recovery == Recovery::SafePoint;
        self.forget_flow();
    }

    #[inline(never)]
    pub fn forget_flow(&mut self) {
        self.returns.clear();
        self.walk = Walk::START;
        (self.walk.space, self.walk.vmcs) = (self.config.space, self.config.space.vmcs);
    }

    /// The time of the next thing in the trace.
    #[inline(never)]
    pub fn time(&self) -> Option<u64> {
        let machine = &self.stream.machine;
        if machine.queue.is_empty() { machine.clock.time() } else { machine.queue.at(0).time }
    }

    /// The offset of the next thing in the trace.
    #[inline(never)]
    pub fn offset(&self) -> u64 {
        let queue = &self.stream.machine.queue;
        if !self.walk.outcomes.is_empty() {
            self.walk.outcomes_offset
        } else if queue.is_empty() {
            self.stream.reader.offset()
        } else {
            queue.at(0).offset
        }
    }

    #[inline]
    pub fn detail(&self) -> Detail<'_> {
        Detail {
            instructions: self.cache.instructions(
                self.delivered.steps,
                self.delivered.block.ip,
                self.delivered.block.count,
            ),
            time: self.delivered.time,
            space: &self.walk.space,
        }
    }

    /// Empties the cache. This is the only place that may, since it knows where all ids are.
    #[inline(never)]
    pub fn flush(&mut self) {
        self.returns.spill(self.cache.nodes());
        self.walk.jump(self.walk.ip);
        // The last block's steps go too.
        self.delivered.block.count = 0;
        self.cache.clear();
    }

    /// Makes the nodes with code at `changed` unread. They keep their ids, so links to them and the
    /// return ring stay good.
    pub fn invalidate(&mut self, changed: &RangeInclusive<u64>) {
        // A node also depends on the instruction after its last, and its code may lie a base away.
        let reach =
            self.config.segment.hidden_base(Mode::Bits16).saturating_add(2 * MAX_LENGTH as u64);
        let first = changed.start().saturating_sub(reach);
        let span = changed.end().saturating_sub(first);
        for id in self.cache.ids() {
            let node = self.cache.node(id);
            let is_near = |ip: u64| ip.wrapping_sub(first) <= span;
            let mut successors = self.cache.instructions_of(node).map(|it| it.successor());
            let stale = is_near(node.ip) || successors.any(is_near);
            let node = self.cache.node_mut(id);
            if stale {
                *node = Node::unread(node.ip, node.context);
            } else if !node.class.needs_trace() {
                // New code could close a silent loop through this link.
                node.next = [NodeId::NONE; 2];
            }
        }
        self.walk.jump(self.walk.ip);
        self.cache.forgot_code = true;
    }

    /// Takes changing code one change closer to the present time, and says whether it is there.
    #[inline(never)]
    pub fn catch_up(&mut self, code: &mut dyn Code) -> bool {
        self.time()
            .is_none_or(|time| self.walk.code_valid.contains(&time) || self.travel(time, code))
    }

    #[cold]
    fn travel(&mut self, time: u64, code: &mut dyn Code) -> bool {
        let passed = self.walk.next_tick.saturating_sub(1);
        match code.travel(if self.config.late_changes { passed } else { time }) {
            Travel::Changed(addresses) => {
                self.invalidate(&addresses);
                false
            }
            Travel::Arrived(times) => {
                self.walk.code_valid = times;
                // Another process may be running now.
                self.leave_context();
                true
            }
        }
    }

    /// Notes that the mode or the address space may have changed.
    #[inline]
    pub const fn leave_context(&mut self) {
        self.walk.context = 0;
        self.walk.jump(self.walk.ip);
    }

    #[inline(never)]
    pub fn enter_context(&mut self, code: &dyn Code) {
        let space = code.canonical(&self.walk.space);
        self.walk.context = loop {
            if let Some(name) = self.contexts.name(self.walk.mode, &space) {
                break name;
            }
            self.contexts.clear();
            self.flush();
        };
        if core::mem::replace(&mut self.returns_context, self.walk.context) != self.walk.context {
            self.returns.spill(self.cache.nodes());
        }
        self.returns.mode = self.walk.mode;
    }
}
