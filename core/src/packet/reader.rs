//! Packets from a trace, in bounded steps.

use core::task::{Poll, ready};

use super::cursor::{Cursor, LOOKAHEAD};
use super::parse::{Malformed, leading_pads};
use super::sync::{self, Backward, SyncTo};
use super::{Error, Packet, Parser};
use crate::buffer::{Ending, Stall, Trace};
use crate::cpu::Errata;

/// Why a step gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// It did its share of the work. Call [`Reader::fill`], and take another.
    Busy,
    /// The piece is used up.
    End(Ending),
}

/// What a step gave in place of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    Halt(Halt),
    /// The error is in [`Reader::error`].
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The position is at a packet boundary.
    InStep,
    /// Nothing but padding has been read.
    Fresh,
    Searching,
    SearchingBack,
}

/// Reads packets, and finds its way back to a PSB after an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reader {
    cursor: Cursor,
    pub parser: Parser,
    state: State,
    /// Whether another piece may follow this one.
    pub open_ended: bool,
    /// Whether this piece has been read to its end.
    pub used_up: bool,
    /// The last error and its offset.
    pub error: (Error, u64),
    backward: Backward,
    /// The PSB that [`sync`](Self::sync) chose last.
    chosen: Option<u64>,
    /// No search goes back before this, which is past the last PSB.
    search_floor: u64,
}

impl Reader {
    pub const fn new(errata: Errata) -> Self {
        Self {
            cursor: Cursor::START,
            parser: Parser::new(errata),
            state: State::Fresh,
            open_ended: false,
            used_up: false,
            error: (Error::NoSync, 0),
            backward: Backward::NONE,
            chosen: None,
            search_floor: 0,
        }
    }

    /// The offset of the first byte not yet read.
    #[inline(always)]
    pub const fn offset(&self) -> u64 {
        self.cursor.offset()
    }

    /// Gets more bytes from the trace, if they are needed.
    #[inline(always)]
    pub fn fill(&mut self, trace: &mut dyn Trace) {
        self.cursor.fill(trace);
    }

    /// Acts on a halt, and gives what it means to a request for the next item.
    #[inline(always)]
    pub fn answer<T>(&mut self, halt: Halt, trace: &mut dyn Trace) -> Poll<Option<T>> {
        if halt != Halt::Busy {
            return Poll::Ready(None);
        }
        self.fill(trace);
        Poll::Pending
    }

    /// The bytes at hand, if a packet outside any PEBS block begins them. Else none.
    #[inline(always)]
    pub fn packets_at_hand<'a>(&'a self, segment: &'a [u8]) -> &'a [u8] {
        let in_step = self.state == State::InStep && !self.parser.in_block();
        if in_step { self.cursor.bytes(segment) } else { &[] }
    }

    /// Moves past whole packets that the caller has read from the bytes at hand.
    #[inline(always)]
    pub const fn consume(&mut self, bytes: usize) {
        self.cursor.advance(bytes);
    }

    /// Stores the next packet and gives its size. With `skip_pads`, a run of PAD packets may be left
    /// out, or come as one.
    #[inline(always)]
    pub fn next(
        &mut self,
        segment: &[u8],
        skip_pads: bool,
        packet: &mut Packet,
    ) -> Result<usize, Miss> {
        if self.state != State::InStep {
            return Err(self.find_step(segment));
        }
        let mut bytes = self.cursor.bytes(segment);
        let mut pads = 0;
        if skip_pads && let Some(window) = bytes.first_chunk::<32>() {
            pads = leading_pads(window);
            bytes = bytes.get(pads..).unwrap_or_default();
        }
        let window = match bytes.first_chunk() {
            Some(window) => window,
            None if self.cursor.stall.is_some() => self.cursor.padded(),
            None => return Err(Miss::Halt(Halt::Busy)),
        };
        let parsed = self.parser.parse_window(window, bytes.len(), packet);
        self.cursor.advance(pads);
        let size = parsed.map_err(|malformed| self.reject(malformed))?;
        if matches!(packet, Packet::Psb) {
            self.search_floor = self.offset() + 1;
        }
        self.cursor.advance(size);
        Ok(size)
    }

    /// Gives up on the packets before the next PSB.
    const fn lose_step(&mut self) {
        self.state = State::Searching;
        self.parser.leave_block();
    }

    /// The same for packets that made no sense. They may have swallowed the start of that PSB.
    #[inline(never)]
    pub fn distrust(&mut self) {
        self.cursor.jump(self.offset().saturating_sub(15).max(self.search_floor));
        self.lose_step();
    }

    #[cold]
    fn reject(&mut self, malformed: Malformed) -> Miss {
        if malformed == Malformed::Truncated {
            return self.stalled();
        }
        let offset = self.offset();
        self.distrust();
        self.fail(malformed.into(), offset)
    }

    fn fail(&mut self, error: Error, offset: u64) -> Miss {
        self.lose_step();
        self.error = (error, offset);
        Miss::Error
    }

    /// The bytes at hand are used up. The next step asks the trace again, since it may have grown.
    #[inline(never)]
    fn stalled(&mut self) -> Miss {
        match self.cursor.stall.take() {
            None | Some(Stall::Busy) => Miss::Halt(Halt::Busy),
            Some(Stall::End(ending)) => {
                // After a stop, nothing can follow on.
                self.open_ended &= ending == Ending::Complete;
                self.used_up = true;
                Miss::Halt(Halt::End(ending))
            }
            Some(Stall::Lost { fault, resume }) => {
                self.cursor.jump(resume);
                self.search_floor = resume;
                self.fail(Error::Buffer(fault), self.cursor.stalled_at())
            }
        }
    }

    /// One step towards a PSB.
    #[cold]
    fn find_step(&mut self, segment: &[u8]) -> Miss {
        if self.state == State::Fresh
            && let Some(miss) = self.begin(segment)
        {
            return miss;
        }
        self.state = State::Searching;
        if sync::forward(&mut self.cursor, segment, u64::MAX, self.open_ended) {
            self.state = State::InStep;
            return Miss::Halt(Halt::Busy);
        }
        self.stalled()
    }

    /// Skips the padding at the start, and says so if anything else comes before the first PSB.
    fn begin(&mut self, segment: &[u8]) -> Option<Miss> {
        let bytes = self.cursor.bytes(segment);
        let padding =
            bytes.first_chunk::<16>().map_or(usize::from(bytes.first() == Some(&0)), leading_pads);
        let undecided = match self.cursor.stall {
            None => bytes.len() < LOOKAHEAD,
            Some(Stall::End(_)) if self.open_ended => true,
            Some(_) => bytes.is_empty(),
        };
        if self.cursor.wrapped {
            Some(self.fail(Error::Overwritten, self.offset()))
        } else if padding > 0 {
            self.cursor.advance(padding);
            Some(Miss::Halt(Halt::Busy))
        } else if undecided {
            Some(self.stalled())
        } else {
            (!sync::starts_with_psb(bytes)).then(|| self.fail(Error::NoSync, self.offset()))
        }
    }

    /// One step towards the chosen PSB. The answer is its offset, if there is one.
    ///
    /// Without one, reading goes on at the first PSB after the place where the search ended.
    pub fn sync(&mut self, trace: &mut dyn Trace, to: SyncTo) -> Poll<Option<u64>> {
        let found = ready!(match to {
            SyncTo::Next => {
                let after_chosen = self.chosen.map_or(0, |chosen| chosen + 1);
                self.search(trace, self.offset().max(after_chosen), u64::MAX)
            }
            SyncTo::Offset(offset) => {
                // The position stays within the piece, since the next one begins there.
                let end = self.cursor.absolute(ready!(trace.size()));
                self.search(trace, offset.min(end), offset.saturating_add(1))
            }
            SyncTo::Previous => self.search_back(trace),
        });
        self.lose_step();
        if let Some(offset) = found {
            self.cursor.jump(offset);
            (self.state, self.chosen) = (State::InStep, found);
        }
        Poll::Ready(found)
    }

    fn search(&mut self, trace: &mut dyn Trace, from: u64, limit: u64) -> Poll<Option<u64>> {
        self.lose_step();
        self.cursor.jump(from);
        sync::step(&mut self.cursor, trace, limit, self.open_ended)
    }

    fn search_back(&mut self, trace: &mut dyn Trace) -> Poll<Option<u64>> {
        if self.state == State::SearchingBack {
            return self.backward.step(&mut self.cursor, trace);
        }
        let before = match self.chosen {
            Some(chosen) => chosen,
            None => self.cursor.absolute(ready!(trace.size())),
        };
        self.backward = Backward::before(before, &mut self.cursor);
        self.state = State::SearchingBack;
        Poll::Pending
    }

    /// Forgets what has no bearing on the packets to come.
    pub const fn normalize(&mut self) {
        self.cursor.normalize();
        (self.error, self.backward, self.chosen) = ((Error::NoSync, 0), Backward::NONE, None);
        if !self.parser.in_block() {
            self.parser = Parser::new(self.parser.errata);
        }
    }

    /// Goes on into a following piece: in mid-packet if it joins on, and else at its first PSB.
    pub fn next_piece(&mut self, joins: bool) {
        self.used_up = false;
        self.cursor.next_piece(joins);
        if !joins {
            self.lose_step();
            self.state = State::Fresh;
        }
    }

    /// The offset just past the last byte, once a step has given [`Halt::End`].
    pub const fn end(&self) -> u64 {
        self.cursor.stalled_at()
    }
}
