//! What a caller needs to decode ahead of its own consumer, and to take that back.

use super::build::MOST_STEP_BYTES;
use super::cache::NodeId;
use super::engine::{Engine, State, Walk};
use super::returns::Returns;
use super::{Decoder, Found, Gap, Reason};
use crate::event::Stream;
use crate::image::Code;

/// A [`Decoder`]'s place in a PT trace and in the code. It holds nothing of the cache, so it stays
/// good when that is emptied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(super) walk: Walk,
    pub(super) stream: Stream,
    pub(super) returns: Returns,
    pub(super) gap: Gap,
}

impl<T, C> Decoder<'_, T, C> {
    /// The present place.
    pub fn checkpoint(&self) -> Checkpoint {
        let Engine { walk, stream, returns, gap, .. } = &*self.engine;
        let (walk, stream, returns) = (walk.clone(), stream.clone(), returns.clone());
        let mut place = Checkpoint { walk, stream, returns, gap: *gap };
        self.save(&mut place);
        place
    }

    /// The same, over an earlier place. That saves copying it.
    pub fn save(&self, place: &mut Checkpoint) {
        let engine = &*self.engine;
        place.walk.clone_from(&engine.walk);
        place.stream.clone_from(&engine.stream);
        place.returns.clone_from(&engine.returns);
        place.gap = engine.gap;
        place.returns.spill(engine.cache.nodes());
    }

    /// Goes back to a place in the same trace, which must be a single segment such as a slice.
    pub fn restore(&mut self, place: &Checkpoint) {
        let engine = &mut *self.engine;
        engine.walk.clone_from(&place.walk);
        engine.stream.clone_from(&place.stream);
        engine.returns.clone_from(&place.returns);
        engine.gap = place.gap;
        // The code may have travelled since.
        engine.walk.code_valid = 0..0;
        engine.leave_context();
    }

    /// Leaves out the first `count` instructions of the next block, which must have more.
    pub fn pass_over(&mut self, count: usize)
    where
        C: Code,
    {
        let engine = &mut *self.engine;
        let Ok(node) = engine.fetch(&mut self.code) else { return };
        let passed = engine.cache.instructions_of(&node).take(count);
        for instruction in passed {
            engine.returns.push(if instruction.pushes() { node.return_to } else { NodeId::NONE });
            engine.walk.jump(instruction.successor());
        }
    }

    /// Gives up on the flow as after a mismatch, and reports the gap in due course.
    pub fn abandon_flow(&mut self) {
        let (code, length, found) = (Default::default(), 0, Found::Other);
        self.engine.lose(Reason::Mismatch { code, length, found });
    }

    /// Whether tracing is on and the flow is being followed.
    pub fn is_following(&self) -> bool {
        self.engine.walk.state == State::On
    }

    /// Whether the last packet is used up, so that all further blocks are inferred.
    pub fn is_past_end(&self) -> bool {
        let (walk, stream) = (&self.engine.walk, &self.engine.stream);
        stream.reader.used_up
            && stream.machine.queue.is_empty()
            && walk.outcomes.is_empty()
            && walk.state != State::Lost
    }

    /// How many more blocks are sure to be cached before the cache has to be emptied.
    pub fn spare_blocks(&self) -> usize {
        self.engine.cache.spare(MOST_STEP_BYTES)
    }
}
