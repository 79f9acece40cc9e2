//! A way out of the traced code and straight back, within a sprint: a TIP.PGD, padding and a TIP.PGE.
//!
//! Under an address filter there is one for each call of a library, and in a user-only trace for each
//! system call.

use core::ops::ControlFlow::{self, Break, Continue};

use super::cache::{Cache, Node, NodeId};
use super::engine::{State, Walk};
use super::returns::Returns;
use super::sprint::{Runner, Stop};
use super::{Detail, Sink};
use crate::cpu::Errata;
use crate::event::Kind;
use crate::packet::{TIP_PGD, TIP_PGE, ip_of, leading_pads};
use crate::x86::Class;

/// The address and the size of the packet that `bytes` begin with, if it is of this `kind`.
#[inline(always)]
fn address(kind: u8, bytes: &[u8], last_ip: u64) -> Option<(Option<u64>, usize)> {
    let (ip, size) = ip_of(kind, bytes.first_chunk()?)?;
    Some((ip.expand(last_ip), size))
}

impl Runner<'_> {
    /// Takes as much of a detour as `rest` begins with. It ends at the offset `end`.
    #[inline(always)]
    pub fn detour(
        &mut self,
        rest: &mut &[u8],
        end: u64,
        sink: &mut impl Sink,
    ) -> ControlFlow<Stop> {
        let node = self.nodes.get(self.id);
        let Some((to, size)) = address(TIP_PGD, rest, self.machine.last_ip) else {
            return Break(Stop::Stuck);
        };
        if !self.leaves_at_end(node, to) {
            return Break(Stop::Stuck);
        }
        let time = self.machine.switch(Kind::Disabled, to, end - rest.len() as u64).time;
        *rest = rest.get(size..).unwrap_or_default();
        let taken = self.walk.leave(node, to, self.cache, self.returns);
        let instructions = self.cache.instructions_of(node);
        let detail = Detail { instructions, time, space: &self.walk.space };
        if sink.block(&node.block(to, taken, self.walk), detail).is_break() {
            self.machine.queue.push_front();
            (self.walk.due, self.paused) = (1, (self.id, taken));
            return Break(Stop::PausedLeaving);
        }
        self.walk.state = State::Off;
        self.walk.report(time);
        sink.event(self.machine.queue.popped()).map_break(|()| Stop::PausedAtEvent)?;

        let back = rest.get(rest.first_chunk::<16>().map_or(0, leading_pads)..).unwrap_or_default();
        let Some((Some(ip), size)) = address(TIP_PGE, back, self.machine.last_ip) else {
            return Break(Stop::Stuck);
        };
        let next = self.cache.find_seldom(ip, self.walk.context);
        if next == NodeId::NONE {
            return Break(Stop::Stuck);
        }
        let resumed = self.walk.come_back(ip, self.cache, self.returns);
        (self.id, *rest) = (next, back.get(size..).unwrap_or_default());
        let event =
            self.machine.switch(Kind::Enabled { resumed }, Some(ip), end - back.len() as u64);
        sink.event(event).map_break(|()| Stop::PausedAtEvent)?;
        Continue(())
    }

    /// Whether a TIP.PGD `to` an address is in order, and can only come from the last instruction of
    /// `node`.
    #[inline(always)]
    fn leaves_at_end(&self, node: &Node, to: Option<u64>) -> bool {
        // A direct branch within the node leads to an instruction of the node.
        let is_far = |to: u64| i32::try_from(to.wrapping_sub(node.ip) as i64).is_err();
        self.outcomes.is_empty()
            && self.machine.is_on()
            && node.class.needs_trace()
            && to.map_or(!self.machine.has(Errata::SKL014), is_far)
    }
}

/// What going off and coming on do to the flow, for the steps too.
impl Walk {
    /// The last instruction of `node` has a TIP.PGD `to` an address for its packet. Says whether it was
    /// taken.
    #[inline(never)]
    pub fn leave(
        &mut self,
        node: &Node,
        to: Option<u64>,
        cache: &Cache,
        returns: &mut Returns,
    ) -> bool {
        // The commonest ways out have no use for it.
        let has_end = !matches!(node.class, Class::IndirectJump | Class::Return);
        let end = if has_end { cache.last_of(node).end() } else { 0 };
        returns.push(node.return_to);
        // A return to untraced code belongs to a call that was not traced either.
        if node.class == Class::Return && to.is_some() && returns.peek(cache.nodes()) == to {
            returns.pop();
        }
        self.switch_off(node.class, end);
        node.class != Class::Conditional || to != Some(end)
    }

    /// Notes how tracing went off, to know it when it comes back.
    #[inline(never)]
    pub fn switch_off(&mut self, class: Class, end: u64) {
        use Class::{Call, FarCall, IndirectCall, Interrupt, MovCr3};
        let comes_back = matches!(class, Call | IndirectCall | FarCall | Interrupt | MovCr3);
        self.resume_ip = comes_back.then_some(end);
        let is_near = class.is_branch() && !class.is_far();
        self.filtered |= is_near;
        self.interrupted_at_return &= !is_near;
        self.interrupted = false;
    }

    /// Follows the flow from the address of a TIP.PGE, and says whether it had left off there.
    #[inline(never)]
    pub fn come_back(&mut self, ip: u64, cache: &Cache, returns: &mut Returns) -> bool {
        // Then the return that pops this entry ran untraced.
        if self.filtered && returns.peek(cache.nodes()) == Some(ip) {
            let was_interrupted = core::mem::take(&mut self.interrupted_at_return);
            if !was_interrupted && !self.interrupted {
                returns.pop();
            }
        }
        self.start(ip);
        self.resume_ip.take() == Some(ip)
    }
}
