//! The inner loop for records: near branches between cached nodes, and nothing else.
//!
//! It gives exactly what steps would give. A node's first link is to the code that follows it, and
//! its second to where its branch went last.

use core::ops::ControlFlow;

use super::Stage;
use super::step::falls_through;
use super::transfer::can_reach;
use crate::Budget;
use crate::buffer::bts::{Layout, Record};
use crate::flow::cache::NodeId;
use crate::flow::engine::{Engine, State};
use crate::flow::step::Step;
use crate::flow::{Detail, Sink};

/// The most nodes between two records, which bounds the work for one.
const LONGEST_WAY: usize = 16;

impl Engine {
    /// Runs the records at hand, until one is out of the ordinary or the sink breaks. Its frame
    /// is its own, so that it does not lie under those of the steps.
    #[inline(never)]
    pub(super) fn sprint_bts(
        &mut self,
        segment: &[u8],
        layout: Layout,
        sink: &mut impl Sink,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        let (place, walk) = (&self.bts, &mut self.walk);
        let is_calm = place.stage == Stage::Read && place.waiting == Step::Nothing;
        if !is_calm || walk.state != State::On || walk.gap_is_news || walk.context == 0 {
            return ControlFlow::Continue(());
        }
        if walk.node == NodeId::NONE {
            walk.node = self.cache.find(walk.ip, walk.context);
        }
        let most = place.next_sync.saturating_sub(place.reader.offset()).min(budget.0);
        let bytes = place.reader.at_hand(segment);
        let bytes = bytes.get(..most as usize).unwrap_or(bytes);

        let (mut rest, mut id, mut flow) = (bytes, walk.node, ControlFlow::Continue(()));
        'records: while id != NodeId::NONE
            && let Some(record) = layout.parse(rest)
            && let Some((last, target)) = self.way(id, &record, layout)
        {
            loop {
                let (nodes, taken) = (self.cache.nodes(), id == last);
                let node = nodes.get(id);
                id = if taken { target } else { node.after(false) };
                if taken {
                    rest = rest.get(layout.record_size()..).unwrap_or_default();
                }
                let block = node.block(Some(nodes.get(id).ip), taken, &self.walk);
                let instructions = self.cache.instructions_of(node);
                flow = sink
                    .block(&block, Detail { instructions, time: None, space: &self.walk.space });
                if flow.is_break() {
                    let delivered = &mut self.delivered;
                    (delivered.block, delivered.steps, delivered.time) = (block, node.steps, None);
                    break 'records;
                }
                if taken {
                    break;
                }
            }
        }
        if id != NodeId::NONE {
            (self.walk.ip, self.walk.node) = (self.cache.node(id).ip, id);
        }
        let used = bytes.len() - rest.len();
        if used > 0 {
            self.bts.reader.consume(used);
        }
        budget.charge(used as u64);
        flow
    }

    /// The node that ends with the record's branch and the node at its target, if links lead from
    /// `id` to both.
    #[inline(always)]
    fn way(&mut self, mut id: NodeId, record: &Record, layout: Layout) -> Option<(NodeId, NodeId)> {
        for _ in 0..LONGEST_WAY {
            let node = self.cache.node(id);
            if node.last_ip() == record.from {
                let known = Some(node.after(true)).filter(|target| {
                    *target != NodeId::NONE && self.cache.node(*target).ip == record.to
                });
                return Some((id, known.or_else(|| self.link_target(id, record.to, layout))?));
            }
            id = match node.after(false) {
                NodeId::NONE => self.link_onward(id)?,
                next => next,
            };
        }
        None
    }

    /// Links a node to the cached one at `to`, if it ends with a near branch that can go there.
    #[inline(never)]
    fn link_target(&mut self, id: NodeId, to: u64, layout: Layout) -> Option<NodeId> {
        let node = self.cache.node(id);
        let fits = if node.class.has_target() {
            can_reach(&self.cache.last_of(node), to)
        } else {
            node.class.is_branch()
                && !node.class.is_far()
                && !self.enters_kernel(node.last_ip(), to)
        };
        let is_record = node.last_ip() | to != 0;
        self.link_to(
            id,
            true,
            (fits && is_record && layout.mode_at(to) == self.walk.mode).then_some(to)?,
        )
    }

    /// Links a node to the cached one that follows it, if it can be passed without a record.
    #[inline(never)]
    fn link_onward(&mut self, id: NodeId) -> Option<NodeId> {
        let node = self.cache.node(id);
        let end = self.cache.last_of(node).end();
        self.link_to(id, false, (falls_through(node.class) && node.ip < end).then_some(end)?)
    }

    #[inline(always)]
    fn link_to(&mut self, id: NodeId, taken: bool, ip: u64) -> Option<NodeId> {
        let next = Some(self.cache.find(ip, self.walk.context)).filter(|id| *id != NodeId::NONE)?;
        let [onward, target] = &mut self.cache.node_mut(id).next;
        *if taken { target } else { onward } = next;
        Some(next)
    }
}
