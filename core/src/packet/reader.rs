//! Packets from a trace, in bounded steps.

use core::task::Poll;

use super::cursor::{Cursor, LOOKAHEAD};
use super::parse::leading_pads;
use super::sync::{self, Backward, SyncTo};
use super::{Error, Packet, Parser};
use crate::buffer::{Ending, Stall, Trace};
use crate::cpu::Errata;

/// Why a step gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// It did its share of the work. Take another.
    Busy,
    /// The piece is used up.
    End(Ending),
}

impl Halt {
    /// A step's result as the answer to a request for the next item.
    #[inline]
    pub fn poll<T>(step: Result<T, Self>) -> Poll<Option<T>> {
        match step {
            Err(Self::Busy) => Poll::Pending,
            step => Poll::Ready(step.ok()),
        }
    }
}

/// A packet or an error, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    /// The offset of the first byte.
    pub offset: u64,
    /// The size of the packet, or zero for an error.
    pub size: usize,
    /// What is there.
    pub packet: Result<Packet, Error>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// Nothing but padding has been read.
    Fresh,
    /// The position is at a packet boundary.
    InStep,
    Searching,
    SearchingBack(Backward),
}

/// Reads packets, and finds its way back to a PSB after an error.
#[derive(Debug)]
pub(crate) struct Reader {
    cursor: Cursor,
    pub parser: Parser,
    state: State,
    /// Whether another piece may follow this one.
    pub open_ended: bool,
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
            chosen: None,
            search_floor: 0,
        }
    }

    /// The offset of the first byte not yet read.
    #[inline]
    pub const fn offset(&self) -> u64 {
        self.cursor.offset
    }

    /// The bytes at hand, if a packet outside any PEBS block begins them. Else none.
    #[inline]
    pub fn packets_at_hand<'a>(&'a self, trace: &'a (impl Trace + ?Sized)) -> &'a [u8] {
        let in_step = matches!(self.state, State::InStep) && !self.parser.in_block();
        if in_step { self.cursor.bytes(trace) } else { &[] }
    }

    /// Moves past whole packets that the caller has read from the bytes at hand.
    #[inline]
    pub const fn consume(&mut self, bytes: usize) {
        self.cursor.offset += bytes as u64;
    }

    /// Moves past a bounded run of PAD packets.
    #[inline]
    pub fn skip_padding(&mut self, trace: &(impl Trace + ?Sized)) {
        let bytes = self.packets_at_hand(trace);
        let mut skipped = 0;
        while let Some(window) = bytes.get(skipped..).and_then(<[u8]>::first_chunk) {
            let pads = leading_pads(window);
            skipped += pads;
            if pads < 8 || skipped >= 256 {
                break;
            }
        }
        self.consume(skipped);
    }

    #[inline]
    pub fn next(&mut self, trace: &mut (impl Trace + ?Sized)) -> Result<Located, Halt> {
        if !matches!(self.state, State::InStep) {
            return self.find_step(trace);
        }
        let short = self.cursor.bytes(trace).len() < LOOKAHEAD;
        let stall = if short { self.cursor.fill(trace).err() } else { None };
        let offset = self.cursor.offset;
        match (self.parser.parse(self.cursor.bytes(trace)), stall) {
            (Ok((packet, size)), _) => {
                self.consume(size);
                if matches!(packet, Packet::Psb) {
                    self.search_floor = offset + 1;
                }
                Ok(Located { offset, size, packet: Ok(packet) })
            }
            (Err(Error::Truncated), Some(stall)) => self.stalled(stall),
            (Err(error), _) => {
                // The packets just read may have been noise that swallowed the start of a PSB.
                self.cursor.jump(offset.saturating_sub(15).max(self.search_floor));
                Ok(self.fail(offset, error))
            }
        }
    }

    /// Gives up on the packets before the next PSB.
    pub const fn lose_step(&mut self) {
        self.state = State::Searching;
        self.parser.leave_block();
    }

    fn fail(&mut self, offset: u64, error: Error) -> Located {
        self.lose_step();
        Located { offset, size: 0, packet: Err(error) }
    }

    fn stalled(&mut self, stall: Stall) -> Result<Located, Halt> {
        match stall {
            Stall::Busy => Err(Halt::Busy),
            Stall::End(ending) => Err(Halt::End(ending)),
            Stall::Lost { fault, resume } => {
                self.cursor.offset = resume;
                self.search_floor = resume;
                Ok(self.fail(self.cursor.stalled_at(), Error::Buffer(fault)))
            }
        }
    }

    /// One step towards a PSB. It gives no packet, but perhaps an error.
    #[cold]
    fn find_step(&mut self, trace: &mut (impl Trace + ?Sized)) -> Result<Located, Halt> {
        if matches!(self.state, State::Fresh) {
            return self.begin(trace);
        }
        self.state = State::Searching;
        match sync::forward(&mut self.cursor, trace, u64::MAX, self.open_ended) {
            Ok(true) => self.state = State::InStep,
            Ok(false) => {}
            Err(stall) => return self.stalled(stall),
        }
        Err(Halt::Busy)
    }

    /// Skips the padding at the start, and says so if anything else comes before the first PSB.
    fn begin(&mut self, trace: &mut (impl Trace + ?Sized)) -> Result<Located, Halt> {
        let stall = self.cursor.fill(trace).err();
        if stall != Some(Stall::Busy) && trace.wrapped() {
            return Ok(self.fail(0, Error::Overwritten));
        }
        let bytes = self.cursor.bytes(trace);
        let padding = bytes.iter().take(512).take_while(|byte| **byte == 0).count();
        match stall {
            _ if padding > 0 => self.consume(padding),
            Some(Stall::Busy) => {}
            Some(stall @ Stall::End(_)) if self.open_ended => return self.stalled(stall),
            Some(stall) if bytes.is_empty() => return self.stalled(stall),
            _ if sync::starts_with_psb(bytes) => self.state = State::InStep,
            _ => return Ok(self.fail(self.cursor.offset, Error::NoSync)),
        }
        Err(Halt::Busy)
    }

    /// One step towards the chosen PSB. The answer is its offset, if there is one.
    ///
    /// Without one, reading goes on at the first PSB after the place where the search ended.
    pub fn sync(&mut self, trace: &mut (impl Trace + ?Sized), to: SyncTo) -> Poll<Option<u64>> {
        let found = match to {
            SyncTo::Next => {
                self.lose_step();
                let after_chosen = self.chosen.map_or(0, |chosen| chosen + 1);
                self.cursor.offset = self.cursor.offset.max(after_chosen);
                core::task::ready!(self.search_below(trace, u64::MAX))
            }
            SyncTo::Offset(offset) => {
                self.lose_step();
                self.cursor.jump(offset);
                match self.search_below(trace, offset.saturating_add(1)) {
                    Poll::Pending if self.cursor.offset == offset => return Poll::Pending,
                    Poll::Ready(found) => found,
                    Poll::Pending => None,
                }
            }
            SyncTo::Previous => core::task::ready!(self.search_back(trace)),
        };
        self.lose_step();
        if let Some(offset) = found {
            self.cursor.jump(offset);
            (self.state, self.chosen) = (State::InStep, found);
        }
        Poll::Ready(found)
    }

    fn search_below(&mut self, trace: &mut (impl Trace + ?Sized), limit: u64) -> Poll<Option<u64>> {
        match sync::forward(&mut self.cursor, trace, limit, self.open_ended) {
            Ok(true) => return Poll::Ready(Some(self.cursor.offset)),
            Err(Stall::End(_)) => return Poll::Ready(None),
            Err(Stall::Lost { resume, .. }) => self.cursor.offset = resume,
            Ok(false) | Err(Stall::Busy) => {}
        }
        Poll::Pending
    }

    fn search_back(&mut self, trace: &mut (impl Trace + ?Sized)) -> Poll<Option<u64>> {
        if let State::SearchingBack(search) = &mut self.state {
            return search.step(&mut self.cursor, trace);
        }
        let before = match self.chosen {
            Some(chosen) => chosen,
            None => self.cursor.absolute(core::task::ready!(trace.size())),
        };
        self.state = State::SearchingBack(Backward::before(before, &mut self.cursor));
        Poll::Pending
    }

    /// Goes on into a following piece. The last step must have given [`Halt::End`].
    pub const fn next_piece(&mut self, afresh: bool) {
        self.cursor.next_piece();
        if afresh {
            self.lose_step();
            (self.cursor.offset, self.state) = (self.end(), State::Fresh);
        }
    }

    /// The offset just past the last byte, once a step has given [`Halt::End`].
    pub const fn end(&self) -> u64 {
        self.cursor.stalled_at()
    }
}
