//! Call stacks and the call trace.
//!
//! A call or a tail call is held *in transit* until an instruction runs that does more than pass
//! control on. So thunks and trampolines never become frames.

mod shapes;
mod stack;
mod walk;

use core::task::{Poll, ready};

pub use stack::{Entrance, Frame, Stack};
use walk::Walk;

use crate::Budget;
use crate::buffer::Trace;
use crate::cpu::{AddressSpace, Mode};
use crate::event::Kind;
use crate::flow::{Decoder, Gap, Item};
use crate::image::Code;

/// How many function addresses are remembered, to tell tail calls by.
const KNOWN_FUNCTIONS: usize = 64;

/// One change to the call stack. It is given together with the stack after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Change<'a> {
    /// The innermost frame is new.
    Enter,
    /// A jump `from` an address went `to` another function, which takes over the innermost frame.
    /// This is a guess by distance, unless that function was seen to be called.
    TailCall { from: u64, to: u64 },
    /// So many `frames` ended. More than one were unwound. None means that the call came before
    /// the trace, so that `to` reveals an older caller.
    Return { from: Option<u64>, to: Option<u64>, frames: usize },
    /// A return went `to` an address that follows no call: a trampoline, or a smashed stack.
    Diverted { from: u64, to: u64 },
    /// The flow went on in another task's frames. A `Return` follows.
    Switch,
    /// A part of the history is missing. All frames are now doubtful.
    Gap(&'a Gap),
}

/// A line of the call trace.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// What happened.
    pub change: Change<'a>,
    /// The stack after it.
    pub stack: &'a Stack<'a>,
    /// The TSC.
    pub time: Option<u64>,
    /// How many instructions have run.
    pub instructions: u64,
    /// The address space.
    pub space: &'a AddressSpace,
}

/// A call or a jump whose true target is not yet known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
struct Transit {
    held: Held,
    /// Where the held call or tail call is, and how far it has got.
    from: u64,
    to: u64,
    /// Whether nothing has run since a jump, and that jump's ends.
    jumped: bool,
    jump: (u64, u64),
    /// Whether the next `ret` is a retpoline's.
    in_retpoline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Held {
    Nothing,
    Call { length: u8 },
    TailCall,
}

impl Transit {
    const NONE: Self = Self {
        held: Held::Nothing,
        from: 0,
        to: 0,
        jumped: false,
        jump: (0, 0),
        in_retpoline: false,
    };
}

/// Follows the calls of one processor or thread. The depth is bounded by the caller's storage.
#[derive(Debug)]
pub struct Calls<'a> {
    stack: Stack<'a>,
    transit: Transit,
    /// Recent call targets, by a hash of their address.
    functions: [u64; KNOWN_FUNCTIONS],
    time: Option<u64>,
    /// The time before the item in hand, which is that of a call whose function only now begins.
    earlier: Option<u64>,
    instructions: u64,
    mode: Mode,
    end: Option<u64>,
    ended: bool,
}

impl<'a> Calls<'a> {
    /// When `storage` is full, its oldest quarter is forgotten.
    ///
    /// With a `fault_offset` from a [`Tail`](super::Tail), it ends before that fault is taken.
    pub const fn new(storage: &'a mut [Frame], fault_offset: Option<u64>) -> Self {
        Self {
            stack: Stack::new(storage),
            transit: Transit::NONE,
            functions: [u64::MAX; KNOWN_FUNCTIONS],
            time: None,
            earlier: None,
            instructions: 0,
            mode: Mode::Bits64,
            end: fault_offset,
            ended: false,
        }
    }

    /// The stack as it is now.
    pub const fn stack(&self) -> &Stack<'a> {
        &self.stack
    }

    /// How many instructions have run.
    pub const fn instructions(&self) -> u64 {
        self.instructions
    }

    /// Follows the decoder from where it stands to the end, and tells `observe` of each change.
    pub fn poll<T: Trace, C: Code>(
        &mut self,
        decoder: &mut Decoder<'_, T, C>,
        budget: &mut Budget,
        observe: &mut dyn FnMut(&Step<'_>),
    ) -> Poll<()> {
        while !self.ended {
            let item = ready!(decoder.poll_next(budget));
            self.take(decoder, item.as_ref(), observe);
            if item.is_none() {
                break;
            }
        }
        Poll::Ready(())
    }

    /// Follows the one `item` that `decoder` has just given, or with `None` the end of the flow.
    /// This lets a thread's stack go with it from one processor's decoder to another's.
    #[inline(always)]
    pub fn take<T: Trace, C: Code>(
        &mut self,
        decoder: &mut Decoder<'_, T, C>,
        item: Option<&Item>,
        observe: &mut dyn FnMut(&Step<'_>),
    ) {
        self.earlier = self.time;
        let mut walk = Walk { calls: self, decoder, observe };
        match item {
            Some(Item::Block(block)) => walk.block(block),
            Some(Item::Event(event)) => {
                let transfer =
                    matches!(event.kind, Kind::AsyncBranch { .. } | Kind::AsyncDisabled { .. });
                if transfer && Some(event.offset) == walk.calls.end {
                    walk.settle();
                    self.ended = true;
                } else {
                    walk.event(event);
                }
            }
            Some(Item::Gap(gap)) => walk.gap(gap),
            None => walk.settle(),
        }
    }

    /// Follows the decoder with no budget.
    pub fn finish<T: Trace, C: Code>(
        &mut self,
        decoder: &mut Decoder<'_, T, C>,
        observe: &mut dyn FnMut(&Step<'_>),
    ) -> &Stack<'a> {
        Budget::finish(|budget| self.poll(decoder, budget, observe));
        &self.stack
    }
}
