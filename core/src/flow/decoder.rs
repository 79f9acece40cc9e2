//! The block decoder: the caller's memory, a trace and code, handed to the engine.

use core::fmt;
use core::mem::MaybeUninit;
use core::ops::RangeInclusive;
use core::ptr::NonNull;
use core::task::Poll;

use super::cache::{self, Cache};
use super::engine::{Engine, State};
use super::step::Step;
use super::{Config, Detail, Reason, Sink, bts};
use crate::Budget;
use crate::buffer::{Format, Trace};
use crate::cpu::AddressSpace;

use crate::event;
use crate::image::Code;
use crate::packet::{self, Halt, SyncTo};

/// The size of the smallest arena, at any alignment.
pub const MIN_ARENA: usize = size_of::<Engine>() + align_of::<Engine>() + cache::SMALLEST;

/// The size of an arena that caches about `blocks` different blocks.
///
/// A program of a few megabytes runs some 100,000 of them, and the last moments before a crash a
/// few hundred.
pub const fn arena_size(blocks: usize) -> usize {
    MIN_ARENA.saturating_add(blocks.saturating_mul(64))
}

/// The arena has fewer than [`MIN_ARENA`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ArenaTooSmall;

impl fmt::Display for ArenaTooSmall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the arena is smaller than {MIN_ARENA} bytes")
    }
}

impl core::error::Error for ArenaTooSmall {}

/// Why [`Decoder::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Progress {
    /// All of the trace has been delivered.
    End,
    /// The budget is spent. The next call goes on from here.
    OutOfBudget,
    /// The sink asked for a pause. The next call goes on from here.
    Paused,
    /// The piece is used up, and [`Decoder::expect_more`] has announced another.
    NeedsInput,
}

/// Turns a trace and its code into blocks, events and gaps.
///
/// Iterate over it, or [`run`](Self::run) it into a [`Sink`]. It starts at the first PSB unless it
/// is [`sync`](Self::sync)ed elsewhere. The crate's front page has an example.
pub struct Decoder<'a, T, C> {
    pub(super) engine: &'a mut Engine,
    arena: NonNull<[MaybeUninit<u8>]>,
    /// Whoever replaces it must restart the decoder.
    pub(crate) trace: T,
    pub(super) code: C,
}

// SAFETY: the pointer stands for the `&mut` that `init` was given.
unsafe impl<T: Send, C: Send> Send for Decoder<'_, T, C> {}

// SAFETY: the compiler refuses a constant that is not a valid value, which proves that an engine
// can be made in place by zeroing.
const _: Engine = unsafe { core::mem::zeroed() };

/// Builds an engine at the start of `arena`, with the rest as its cache.
///
/// # Safety
///
/// `arena` must be valid, and used for nothing else, for `'a`. It must have [`MIN_ARENA`] bytes.
#[inline(never)]
unsafe fn carve<'a>(arena: NonNull<[MaybeUninit<u8>]>, config: &Config) -> &'a mut Engine {
    let start = arena.cast::<u8>();
    let skip = start.addr().get().wrapping_neg() % align_of::<Engine>();
    let used = skip + size_of::<Engine>();
    // SAFETY: the engine's place is aligned and, like the rest, within the arena. Zeros
    // are a valid engine.
    let engine = unsafe {
        let place = start.add(skip).cast::<Engine>();
        place.write_bytes(0, 1);
        let engine = &mut *place.as_ptr();
        let mut rest = NonNull::slice_from_raw_parts(start.add(used).cast(), arena.len() - used);
        engine.cache = Cache::new(rest.as_mut());
        engine
    };
    engine.config = *config;
    engine.restart();
    engine
}

impl<'a, T: Trace, C: Code> Decoder<'a, T, C> {
    /// Builds a decoder inside `arena`, in place. All that it does not need becomes cache, whose
    /// size changes the speed and never the result.
    pub fn init(
        arena: &'a mut [MaybeUninit<u8>],
        config: &Config,
        trace: T,
        code: C,
    ) -> Result<Self, ArenaTooSmall> {
        if arena.len() < MIN_ARENA {
            return Err(ArenaTooSmall);
        }
        let arena = NonNull::from(arena);
        // SAFETY: the arena is large enough, and borrowed for `'a`.
        Ok(Self { engine: unsafe { carve(arena, config) }, arena, trace, code })
    }

    /// Gives the arena back. Dropping the decoder leaks nothing either.
    pub fn deinit(mut self) -> &'a mut [MaybeUninit<u8>] {
        // SAFETY: this is the borrow that `init` took, and the engine in it ends here.
        unsafe { self.arena.as_mut() }
    }

    /// Delivers items to `sink` until the trace ends, the budget is spent or the sink breaks.
    ///
    /// If the sink panics, the position is lost: [`sync`](Self::sync) or [`rewind`](Self::rewind).
    #[inline]
    pub fn run(&mut self, sink: &mut impl Sink, budget: &mut Budget) -> Progress {
        if let Format::Bts(layout) = self.trace.format() {
            return self.run_bts(layout, sink, budget);
        }
        let engine = &mut *self.engine;
        while !budget.is_spent() {
            if engine.can_sprint(&self.code) {
                if engine.sprint(self.trace.segment(), sink, budget).is_break() {
                    return Progress::Paused;
                } else if budget.is_spent() {
                    break;
                }
            }
            budget.charge(Budget::STEP);
            let ended = match engine.read_events(self.trace.segment()) {
                Ok(()) => None,
                Err(Halt::Busy) => {
                    engine.stream.reader.fill(&mut self.trace);
                    continue;
                }
                Err(Halt::End(_)) if engine.stream.reader.open_ended => {
                    return Progress::NeedsInput;
                }
                Err(Halt::End(ending)) => Some(ending),
            };
            let flow = match engine.step(ended, &mut self.code) {
                Step::Nothing => continue,
                Step::Block => sink.block(&engine.delivered.block, engine.detail()),
                Step::Event => sink.event(engine.stream.machine.queue.popped()),
                Step::Gap => sink.gap(&engine.gap),

                Step::End => return Progress::End,
            };
            if flow.is_break() {
                return Progress::Paused;
            }
        }
        Progress::OutOfBudget
    }

    /// More about the block that was just pulled, or that the sink just paused at.
    #[inline]
    pub fn detail(&self) -> Detail<'_> {
        self.engine.detail()
    }

    /// Moves to a PSB and gives its offset, or `None` if there is no such PSB. The cache is kept.
    /// After `Pending`, call again with the same `to`.
    pub fn sync(&mut self, to: SyncTo, budget: &mut Budget) -> Poll<Option<u64>> {
        self.engine.forget_flow();
        if let Format::Bts(layout) = self.trace.format() {
            return budget.drive(|| self.engine.sync_bts(&mut self.trace, layout, to));
        }
        budget.drive(|| self.engine.stream.sync(&mut self.trace, to))
    }

    /// Goes back to the beginning of the present piece, as a new decoder with the cache kept.
    pub fn rewind(&mut self) {
        self.engine.restart();
        bts::restart(self.engine, self.trace.format(), self.trace.format());
    }

    /// Starts on another trace of the same code, as a new decoder with the cache kept.
    pub fn restart<U: Trace>(self, trace: U) -> Decoder<'a, U, C> {
        self.engine.restart();
        bts::restart(self.engine, self.trace.format(), trace.format());
        Decoder { engine: self.engine, arena: self.arena, trace, code: self.code }
    }

    /// Says whether another piece may follow the present one. While one may, the decoder keeps a
    /// half-read packet, infers nothing past the end, and answers [`Progress::NeedsInput`].
    pub const fn expect_more(&mut self, more: bool) {
        self.engine.stream.reader.open_ended = more;
    }

    /// Goes on into the piece that follows, and returns the present one. Offsets run on.
    ///
    /// The two join up after [`Progress::NeedsInput`], unless `piece` has wrapped. Otherwise decoding
    /// starts afresh at its first PSB, and what was not yet read of the present piece is a gap.
    pub fn append(&mut self, mut piece: T) -> T {
        // An open trace knows whether it has wrapped.
        while piece.size().is_pending() {}
        if let Format::Bts(layout) = self.trace.format() {
            self.engine.append_bts(&mut self.trace, piece.wrapped(), layout);
            return core::mem::replace(&mut self.trace, piece);
        }
        let engine = &mut *self.engine;
        let (finished, used_up) =
            (engine.walk.state == State::Finished, engine.stream.reader.used_up);
        if finished || !used_up {
            engine.forget_flow();
            engine.stream.machine.skip();
        }
        if !used_up {
            engine.lose(Reason::Trace(event::Error::Packet(packet::Error::NoSync)));
        }
        engine.stream.reader.next_piece(used_up && !finished && !piece.wrapped());
        core::mem::replace(&mut self.trace, piece)
    }

    /// Forgets all cached code.
    pub fn flush(&mut self) {
        // A block that waits behind a gap has its instructions in the cache, which must stay.
        if self.trace.format() != Format::Pt && self.engine.bts.holds_a_block() {
            return self.invalidate(0..=u64::MAX);
        }
        self.engine.flush();
    }

    /// Forgets the cached code at these addresses, in every address space. It scans the cache.
    pub fn invalidate(&mut self, addresses: RangeInclusive<u64>) {
        self.engine.invalidate(&addresses);
    }

    /// The configuration.
    pub const fn config(&self) -> &Config {
        &self.engine.config
    }

    /// Whoever changes it must restart the decoder, which must not have cached anything.
    #[cfg(feature = "capture")]
    pub(crate) const fn config_mut(&mut self) -> &mut Config {
        &mut self.engine.config
    }

    /// The trace.
    pub const fn trace(&self) -> &T {
        &self.trace
    }

    /// The code.
    pub const fn code(&self) -> &C {
        &self.code
    }

    /// The code, to be changed. What is cached stays until [`invalidate`](Self::invalidate) or
    /// [`flush`](Self::flush).
    pub const fn code_mut(&mut self) -> &mut C {
        self.engine.leave_context();
        self.engine.walk.code_valid = 0..0;
        &mut self.code
    }

    /// The offset of the first packet that is not yet wholly delivered.
    pub fn offset(&self) -> u64 {
        if self.trace.format() == Format::Pt {
            self.engine.offset()
        } else {
            self.engine.bts.offset()
        }
    }

    /// The TSC at that packet, once a TSC packet has been seen.
    pub fn time(&self) -> Option<u64> {
        self.engine.time()
    }

    /// The address that the flow has reached, or had when it was last followed.
    pub const fn ip(&self) -> u64 {
        self.engine.walk.ip
    }

    /// The address space of the next block.
    pub const fn address_space(&self) -> &AddressSpace {
        &self.engine.walk.space
    }
}

impl<T, C> fmt::Debug for Decoder<'_, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").field("offset", &self.engine.offset()).finish_non_exhaustive()
    }
}
