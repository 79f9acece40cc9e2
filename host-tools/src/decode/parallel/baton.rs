//! What passes from one flow decoder to the next, and how it is guessed.

use std::task::Poll;

use ptrail::Budget;
use ptrail::flow::Handover;
use ptrail::packet::SyncTo;

use crate::decode::Decoder;
use crate::recording::Code;

/// What a search for an earlier PSB may cost. It crosses a hole no faster than trace, and a guess can
/// do without it.
const SEARCH: Budget = Budget(1 << 19);

/// A decoder's state at a PSB, with the time to which it has taken the code.
#[derive(Clone, Debug)]
pub struct Baton<'d> {
    pub(super) handover: Handover,
    pub(super) code: Code<'d>,
    has_time: bool,
}

impl PartialEq for Baton<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.handover == other.handover && self.code.stage() == other.code.stage()
    }
}

impl<'d> Baton<'d> {
    pub(super) fn of(decoder: &Decoder<'d>) -> Self {
        let (handover, code) = (decoder.handover(), *decoder.code());
        Self { handover, code, has_time: decoder.time().is_some() }
    }

    pub(super) fn give_to(&self, decoder: &mut Decoder<'d>) {
        set_code(decoder, self.code);
        decoder.take_over(&self.handover, self.code);
    }
}

/// Gives the decoder the same code at another time.
pub(super) fn set_code<'d>(decoder: &mut Decoder<'d>, code: Code<'d>) {
    if std::mem::replace(decoder.code_mut(), code).stage().0 != code.stage().0 {
        decoder.flush();
    }
}

/// Moves to as many PSBs before the one at `offset` as it takes to learn the state there.
pub(super) fn step_back(decoder: &mut Decoder<'_>, offset: u64, earlier: Option<&Baton<'_>>) {
    decoder.rewind();
    let mut sync = |to| match decoder.sync(to, &mut { SEARCH }) {
        Poll::Ready(offset) => offset,
        Poll::Pending => None,
    };
    // The clock needs one period to measure a cycle, and another to come to the same time.
    let periods = if earlier.is_none_or(|baton| baton.has_time) { 2 } else { 1 };
    sync(SyncTo::Offset(offset));
    let start = (0..periods).map_while(|_| sync(SyncTo::Previous)).last();
    Budget::finish(|budget| decoder.sync(SyncTo::Offset(start.unwrap_or(offset)), budget));
    earlier.inspect(|baton| decoder.assume(&baton.handover));
}
