//! Points at which one word tells all of a decoder's state that decides the flow to come.
//!
//! From equal words, equal flow packets give equal blocks and lead to equal words again. So a view
//! that remembers what some packets gave may leap over them the next time.

use super::Decoder;
use super::cache::NodeId;
use super::engine::State;
use crate::buffer::{Format, Trace};
use crate::image::Code;

/// The node that the flow is at, or else the context that it will come back in, and the bits of the
/// last address that a packet can leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rest(pub u64);

impl Rest {
    /// Whether tracing is on.
    pub const fn is_on(self) -> bool {
        self.0 & 1 == 0
    }
}

impl<T: Trace, C: Code> Decoder<'_, T, C> {
    /// The state of a decoder that [`can_rest`](Self::can_rest), if nothing is half done.
    #[inline]
    pub(crate) fn rest(&mut self) -> Option<Rest> {
        let engine = &mut *self.engine;
        let (walk, machine) = (&engine.walk, &engine.stream.machine);
        if !walk.outcomes.is_empty() {
            return None;
        }
        let upper_bits = i32::try_from(machine.last_ip as i64 >> 16).ok()?;
        let place = if machine.is_on() {
            (walk.since_anchor == 0 && engine.can_sprint(&self.code))
                .then(|| engine.walk.node.bits())?
        } else if machine.is_off() && walk.state == State::Off && engine.is_settled() {
            if walk.context == 0 {
                engine.enter_context(&self.code);
            }
            u32::from(engine.walk.context) << 1 | 1
        } else {
            return None;
        };
        Some(Rest((upper_bits as u64) << 32 | u64::from(place)))
    }

    /// Whether the decoder ever rests: not with BTS, nor if the return ring is part of its state.
    pub(crate) fn can_rest(&self) -> bool {
        self.trace.format() == Format::Pt && !self.engine.config.return_compression
    }

    /// Whether earlier rests have lost their meaning. It is for the caller to clear.
    pub(crate) const fn rests_are_stale(&mut self) -> &mut bool {
        &mut self.engine.cache.forgot_code
    }

    /// The offset of the first byte that has not been read.
    pub(crate) const fn read(&self) -> u64 {
        self.engine.stream.reader.offset()
    }

    /// The bytes that follow a rest, as far as they are at hand.
    pub(crate) fn ahead(&self) -> &[u8] {
        self.engine.stream.reader.packets_at_hand(self.trace.segment())
    }

    /// Moves from a rest past `bytes` of flow packets, to the rest that they lead to.
    ///
    /// # Safety
    ///
    /// `to` must be a rest of this decoder that is not stale.
    pub(crate) unsafe fn leap(&mut self, bytes: usize, to: Rest) {
        let engine = &mut *self.engine;
        let (place, on) = (to.0 as u32, to.is_on());
        engine.stream.leap(bytes, (to.0 as i64 >> 32 << 16) as u64, on);
        (engine.walk.state, engine.walk.resume_ip) = (State::Off, None);
        if on {
            // SAFETY: the cache has not been emptied since the id was taken.
            let id = unsafe { NodeId::from_bits(place) };
            engine.walk.start(engine.cache.node(id).ip);
            engine.walk.node = id;
        }
    }
}
