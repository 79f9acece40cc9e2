//! What it takes to decode one trace in pieces, on several decoders at once.

use super::engine::State;
use super::{Checkpoint, Decoder, Gap, Reason, bts};

/// All of a [`Decoder`]'s state that bears on the items to come, in PT or BTS.
///
/// Two decoders of the same trace, code and configuration whose handovers are equal go on to deliver
/// the same items. One that was [`sync`](Decoder::sync)ed two PSBs earlier nearly always has that of
/// a decoder that has read everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    // Whole structures are compared, so a field that is not normalized here can only keep two
    // handovers apart, and never make them equal.
    place: Checkpoint,
    bts: bts::Place,
}

impl Handover {
    /// Leaves out where tracing went off. That bears only on whether it is said to have `resumed`,
    /// and a [`Coverage`](crate::view::Coverage) does not keep it.
    pub const fn forget_departure(&mut self) {
        self.place.walk.resume_ip = None;
    }
}

impl<T, C> Decoder<'_, T, C> {
    /// The state of a decoder whose sink has just paused at a [`Sync`](crate::event::Kind::Sync).
    pub fn handover(&self) -> Handover {
        let (mut place, mut bts) = (self.checkpoint(), self.engine.bts.clone());
        let sync = place.stream.machine.queue.popped().offset;
        place.stream.normalize();
        place.returns.normalize();
        bts.normalize();

        let walk = &mut place.walk;
        walk.jump(if walk.state == State::On { walk.ip } else { 0 });
        (walk.context, walk.came_from.1, walk.in_sprint) = (0, false, false);
        walk.guessed_at = walk.guessed_at.filter(|offset| *offset >= sync);
        if walk.outcomes.is_empty() {
            walk.outcomes_offset = 0;
        }
        if walk.state != State::On {
            walk.anchor();
        }
        if walk.silent_blocks == 0 {
            walk.loop_mark = 0;
        }
        // These three only keep the return ring in step, and the first to be set clears the others.
        if !walk.filtered || !self.engine.config.return_compression {
            (walk.filtered, walk.interrupted, walk.interrupted_at_return) = (false, false, false);
        }
        if walk.state != State::Lost && !walk.gap_is_news {
            place.gap =
                Gap { reason: Reason::EndlessLoop, offset: 0, ip: None, skipped: 0, time: None };
        }
        Handover { place, bts }
    }

    /// Goes on from where another decoder of the same trace stood, with its `code` as it was then.
    /// The cache is kept, so [`flush`](Self::flush) it if the code has changed in between.
    pub fn take_over(&mut self, handover: &Handover, code: C) {
        self.restore(&handover.place);
        self.code = code;
        self.engine.walk.code_valid.clone_from(&handover.place.walk.code_valid);
        self.engine.bts.clone_from(&handover.bts);
    }

    /// Just after a [`sync`](Self::sync), guesses that whatever a PSB+ need not state, such as the
    /// address space while tracing is off, is still as it was at an `earlier` place.
    pub fn assume(&mut self, earlier: &Handover) {
        let (walk, was) = (&mut self.engine.walk, &earlier.place.walk);
        (walk.mode, walk.space, walk.vmcs) = (was.mode, was.space, was.vmcs);
        walk.filtered = was.filtered;
        self.engine.stream.assume(&earlier.place.stream);
        self.engine.leave_context();
    }
}
