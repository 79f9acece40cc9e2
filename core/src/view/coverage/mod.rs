//! How often each edge was taken.

mod counters;
mod memo;

use core::ops::ControlFlow;

pub use counters::{Bitmap, Counters, Edge, EdgeTable};
use memo::{Memo, WINDOW};

use crate::Budget;
use crate::buffer::Trace;
use crate::event::{Event, Kind};
use crate::flow::{Block, Decoder, Detail, Gap, Handover, Progress, Rest, Sink};
use crate::image::Code;
use crate::packet::{self, FlowPackets};

/// How many bytes are decoded without the memo where it is of no use: after a CYC, since those make
/// every window differ, and among other packets while tracing is off.
const STRETCH: u64 = 4096;

/// Counts the edges of one trace after another, with the cache kept between them.
///
/// An *edge* leads from a branch that needs the trace to where it went: a conditional branch either
/// way, a return, an indirect or a far branch. Direct jumps and calls follow from those. Flow that
/// is only inferred does not count.
///
/// ```
/// # use core::mem::MaybeUninit;
/// use ptrail::Budget;
/// use ptrail::flow::{Config, Decoder, MIN_ARENA};
/// use ptrail::image::{Section, Sections};
/// use ptrail::view::{Bitmap, Coverage};
///
/// // `jnz` to itself, taken twice and then not.
/// let code = [Section::new(0x1000, &[0x75, 0xfe, 0xc3])];
/// let trace = [[0x02, 0x82].repeat(8), vec![0x02, 0x23, 0x31, 0x00, 0x10, 0b11100]].concat();
///
/// let (mut arena, mut memo, mut map) = ([MaybeUninit::uninit(); MIN_ARENA], [0; 1024], [0; 256]);
/// let decoder = Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&code))?;
/// let mut coverage = Coverage::new(decoder, Bitmap::new(&mut map), &mut memo);
/// coverage.run(&mut Budget::unlimited());
///
/// let bitmap = coverage.counters();
/// assert_eq!(bitmap.bytes()[bitmap.index(0x1000, 0x1000)], 2);
/// assert_eq!(bitmap.bytes()[bitmap.index(0x1000, 0x1002)], 1);
/// # Ok::<(), ptrail::flow::ArenaTooSmall>(())
/// ```
#[derive(Debug)]
pub struct Coverage<'a, T, C, K> {
    decoder: Decoder<'a, T, C>,
    tally: Tally<'a, K>,
}

/// Counts edges, and notes them in the memo while it records.
#[derive(Debug)]
struct Tally<'a, K> {
    counters: K,
    memo: Memo<'a>,
    gaps: u64,
    /// Whether to pause when tracing comes on.
    until_on: bool,
    /// The offset from which on a PSB+ ends the run, and that of the one that has.
    until_sync: u64,
    reached: Option<u64>,
}

impl<'a, T: Trace, C: Code, K: Counters> Coverage<'a, T, C, K> {
    /// Counts the edges that `decoder` has yet to deliver.
    ///
    /// `memo` remembers where stretches of packets lead, if returns are not compressed. Its size
    /// changes the speed and never the result: it may be empty, and a million words suit a large
    /// program.
    pub fn new(decoder: Decoder<'a, T, C>, counters: K, memo: &'a mut [u32]) -> Self {
        Self {
            decoder,
            tally: Tally {
                counters,
                memo: Memo::new(memo),
                gaps: 0,
                until_on: false,
                until_sync: u64::MAX,
                reached: None,
            },
        }
    }

    /// Counts until the trace or the piece ends, or the budget is spent. The counters are complete
    /// when it answers anything but [`Progress::OutOfBudget`].
    pub fn run(&mut self, budget: &mut Budget) -> Progress {
        if !self.decoder.can_rest() || self.tally.memo.is_useless() {
            return self.decoder.run(&mut Plain(&mut self.tally), budget);
        }
        while !budget.is_spent() {
            let progress = match self.decoder.rest() {
                Some(rest) => self.go_on_from(rest, budget),
                None => self.decode(1, budget),
            };
            let progress = self.tally.reached.map_or(progress, |_| Progress::Paused);
            if progress != Progress::OutOfBudget {
                self.tally.memo.pay_out(&mut self.tally.counters);
                return progress;
            }
        }
        Progress::OutOfBudget
    }

    /// Counts up to the first PSB+ at `offset` or later, and gives its offset. It gives `None` at
    /// the end of the trace. There the decoder has a [`handover`](Decoder::handover).
    pub fn run_to_sync(&mut self, offset: u64) -> Option<u64> {
        self.tally.until_sync = offset;
        self.run(&mut Budget::unlimited());
        self.tally.until_sync = u64::MAX;
        self.tally.reached.take()
    }

    /// As [`Decoder::take_over`]. The memo is kept.
    pub fn take_over(&mut self, handover: &Handover, code: C) {
        self.decoder.take_over(handover, code);
    }

    /// The decoder.
    pub const fn decoder(&self) -> &Decoder<'a, T, C> {
        &self.decoder
    }

    /// Leaps over the windows that the memo has, and records the next.
    #[inline]
    fn go_on_from(&mut self, rest: Rest, budget: &mut Budget) -> Progress {
        let Tally { counters, memo, .. } = &mut self.tally;
        if core::mem::take(self.decoder.rests_are_stale()) || memo.is_full() {
            memo.pay_out(counters);
            memo.clear();
        }
        let ahead = self.decoder.ahead();
        let (leapt, rest) = memo.follow(rest, budget.share_of(ahead, WINDOW));
        let window = ahead.get(leapt..).and_then(<[u8]>::first_chunk::<WINDOW>).copied();
        if leapt > 0 {
            budget.charge(leapt as u64);
            // SAFETY: the memo holds no stale rests.
            unsafe { self.decoder.leap(leapt, rest) };
        }
        let Some(window) = window else { return self.decode(1, budget) };
        if budget.is_spent() {
            return Progress::OutOfBudget;
        }
        let FlowPackets { size, padded, before_cyc } = packet::flow_packets(&window);
        if padded == 0 {
            self.tally.until_on = !rest.is_on();
            let bytes = if before_cyc || !rest.is_on() { STRETCH.min(budget.0) } else { 1 };
            let progress = self.decode(bytes, budget);
            self.tally.until_on = false;
            return if progress == Progress::Paused { Progress::OutOfBudget } else { progress };
        }

        self.tally.memo.begin();
        let end = self.decoder.offset() + size as u64;
        let to = loop {
            let left = end.checked_sub(self.decoder.read());
            if left == Some(0)
                && let Some(to) = self.decoder.rest()
            {
                break to;
            }
            // Any amount of code may lie between two packets.
            let goes_on = self.tally.memo.is_recording() && !budget.is_spent();
            let Some(left) = left.filter(|_| goes_on) else {
                self.tally.memo.abandon();
                return Progress::OutOfBudget;
            };
            if let progress @ (Progress::End | Progress::NeedsInput) =
                self.decode(left.max(1), budget)
            {
                self.tally.memo.abandon();
                return progress;
            }
        };
        // If the rests have gone stale, the memo is cleared before it is used again.
        self.tally.memo.finish(rest, &window, padded, to);
        // SAFETY: the decoder has just given this rest.
        unsafe { self.decoder.leap(padded - size, to) };
        Progress::OutOfBudget
    }

    /// Decodes about `bytes`, or takes one step.
    #[inline(never)]
    fn decode(&mut self, bytes: u64, budget: &mut Budget) -> Progress {
        let mut share = Budget(bytes);
        let progress = self.decoder.run(&mut self.tally, &mut share);
        budget.charge((bytes - share.0).max(Budget::STEP));
        progress
    }

    /// Starts on another trace of the same code. The counters go on from where they are.
    pub fn restart<U: Trace>(mut self, trace: U) -> Coverage<'a, U, C, K> {
        self.tally.memo.pay_out(&mut self.tally.counters);
        self.tally.gaps = 0;
        let Self { decoder, tally } = self;
        Coverage { decoder: decoder.restart(trace), tally }
    }

    /// How many gaps this trace has had. Any edges in them are missing.
    pub const fn gaps(&self) -> u64 {
        self.tally.gaps
    }

    /// The counters.
    pub const fn counters(&self) -> &K {
        &self.tally.counters
    }

    /// Sets all counts to zero.
    pub fn reset(&mut self) {
        self.tally.memo.pay_out(&mut self.tally.counters);
        self.tally.counters.reset();
    }

    /// The decoder, to append a piece or to tell it of changed code. The memo is emptied.
    pub fn decoder_mut(&mut self) -> &mut Decoder<'a, T, C> {
        self.tally.memo.pay_out(&mut self.tally.counters);
        self.tally.memo.clear();
        &mut self.decoder
    }

    /// Gives the decoder and the counters back.
    pub fn deinit(mut self) -> (Decoder<'a, T, C>, K) {
        self.tally.memo.pay_out(&mut self.tally.counters);
        (self.decoder, self.tally.counters)
    }
}

impl Block {
    /// The edge that ends the block, if one does: the address of the branch and where it went.
    #[inline(always)]
    pub fn edge(&self) -> Option<(u64, u64)> {
        let to = self.next.filter(|_| self.class.needs_trace() && !self.inferred)?;
        Some((self.last_ip, to))
    }
}

impl<K: Counters> Tally<'_, K> {
    #[inline(always)]
    fn count(&mut self, block: &Block) -> Option<u32> {
        let (from, to) = block.edge()?;
        let slot = self.counters.slot(from, to);
        self.counters.add(slot, 1);
        Some(slot)
    }

    fn end_at(&mut self, event: &Event) -> ControlFlow<()> {
        if event.offset < self.until_sync || !matches!(event.kind, Kind::Sync { .. }) {
            return ControlFlow::Continue(());
        }
        self.reached = Some(event.offset);
        ControlFlow::Break(())
    }
}

impl<K: Counters> Sink for Tally<'_, K> {
    #[inline(always)]
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        if let Some(slot) = self.count(block) {
            self.memo.note(slot);
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        if !matches!(event.kind, Kind::Enabled { .. } | Kind::Disabled) {
            self.memo.abandon();
        }
        self.end_at(event)?;
        let is_on =
            matches!(event.kind, Kind::Enabled { .. } | Kind::Sync { .. }) && event.ip.is_some();
        if is_on && self.until_on { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        self.gaps = self.gaps.saturating_add(1);
        self.memo.abandon();
        ControlFlow::Continue(())
    }
}

/// The same with no memo.
struct Plain<'t, 'a, K>(&'t mut Tally<'a, K>);

impl<K: Counters> Sink for Plain<'_, '_, K> {
    #[inline(always)]
    fn block(&mut self, block: &Block, _: Detail<'_>) -> ControlFlow<()> {
        self.0.count(block);
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.0.end_at(event)
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.0.gap(gap)
    }
}
