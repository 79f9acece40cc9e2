//! The last things that a processor did.
//!
//! A trace can only be decoded forwards. So the tail steps back over two PSBs and decodes from there
//! into a ring of records. If that leaves room, it goes back twice as far and decodes again, which
//! keeps the whole cost within a small multiple of the last pass.

mod history;
mod pass;

use core::task::{Poll, ready};

use history::History;
use pass::Pass;

use super::narrator::Narrator;
use super::probe::Probe;
use super::{Guest, Record, Site, Unit, What};
use crate::Budget;
use crate::buffer::Trace;
use crate::flow::{Decoder, Progress};
use crate::image::Code;
use crate::packet::SyncTo;

/// What a [`Tail`] is to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TailOptions<'a> {
    /// How finely the flow is told.
    pub unit: Unit,
    /// Whether repeats fold into [`What::Repeat`].
    pub fold: bool,
    /// The address of the faulting instruction. The tail then ends with the last fault or
    /// interrupt there, and leaves out the crash handler.
    pub fault: Option<u64>,
    /// How many bytes of trace to go back at most, give or take a PSB period. This bounds the work
    /// when the ring holds nothing but one loop, or when the fault is not in it.
    pub limit: u64,
    /// The guests whose TSC has an offset.
    pub guests: &'a [Guest],
}

impl TailOptions<'_> {
    /// Branches, folded, from the last mebibyte.
    pub const DEFAULT: Self =
        Self { unit: Unit::Branches, fold: true, fault: None, limit: 1 << 20, guests: &[] };
}

impl Default for TailOptions<'_> {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Why a tail begins where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Beginning {
    /// The storage had no room for more.
    Full,
    /// The trace has no more.
    Trace,
    /// The search reached [`TailOptions::limit`]. The first loop may have run more often than it says.
    Limit,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    New,
    /// So many PSBs are still to be stepped over.
    SteppingBack(u64),
    /// The last pass found the fault, and is to be repeated up to there.
    Returning,
    Decoding,
    /// The record of this age is the next whose code is looked at.
    Inspecting(usize),
    Done,
}

/// The end of a trace, in the caller's storage. Its cost does not depend on the size of the ring.
///
/// ```
/// use core::mem::MaybeUninit;
/// use ptrail::flow::{Config, Decoder};
/// use ptrail::image::{Section, Sections};
/// use ptrail::view::{Record, Report, Tail, TailOptions};
///
/// // `call rax` at 0x1000, and a trace in which that goes to address 0 and faults.
/// let code = [Section::new(0x1000, &[0xff, 0xd0])];
/// let packets = [0x02, 0x23, 0x99, 0x01, 0x31, 0x00, 0x10, 0x2d, 0, 0, 0x3d, 0, 0, 0x01];
/// let trace = [&[0x02, 0x82].repeat(8), &packets[..]].concat();
///
/// let mut arena = [MaybeUninit::uninit(); 16 << 10];
/// let mut decoder = Decoder::init(&mut arena, &Config::DEFAULT, &trace[..], Sections::new(&code))?;
/// let mut storage = [Record::BLANK; 32];
/// let mut tail = Tail::new(&mut storage, &TailOptions { fault: Some(0), ..TailOptions::DEFAULT });
/// tail.finish(&mut decoder);
/// assert!(Report::tail(&tail, &()).to_string().contains("the call at 0x1000 led there"));
/// # Ok::<(), ptrail::flow::ArenaTooSmall>(())
/// ```
#[derive(Debug)]
pub struct Tail<'a> {
    pass: Pass<'a>,
    phase: Phase,
    limit: u64,
    /// How many PSBs have been stepped over, and the offsets of the first and the last of them.
    psbs: u64,
    newest: u64,
    oldest: u64,
    /// Whether they have run out, so that passes begin with the trace.
    whole: bool,
}

impl<'a> Tail<'a> {
    /// A tail of as many records as `storage` holds. Folding can leave a few slots unused.
    #[inline]
    pub const fn new(storage: &'a mut [Record], options: &TailOptions<'a>) -> Self {
        let pass = Pass {
            narrator: Narrator::new(options.unit, options.guests),
            history: History::new(storage, options.fold),
            warm_up: 0,
            mode_known_at: None,
            space_known_at: None,
            fault: options.fault,
            fault_offset: None,
            trims: false,
            inferred_end: None,
        };
        let (phase, limit) = (Phase::New, options.limit);
        Self { pass, phase, limit, psbs: 0, newest: 0, oldest: 0, whole: false }
    }

    /// Works on the tail of the decoder's trace, wherever the decoder stood at first. After
    /// `Pending`, call again with the same decoder, and do not move it in between.
    pub fn poll<T: Trace, C: Code>(
        &mut self,
        decoder: &mut Decoder<'_, T, C>,
        budget: &mut Budget,
    ) -> Poll<()> {
        loop {
            match self.phase {
                Phase::Done => return Poll::Ready(()),
                _ if budget.is_spent() => return Poll::Pending,
                Phase::Decoding => match decoder.run(&mut self.pass, budget) {
                    Progress::OutOfBudget => {}
                    progress => self.end_pass(decoder, progress == Progress::Paused),
                },
                Phase::Inspecting(age) => self.inspect(age, decoder, budget),
                _ => ready!(self.seek(decoder, budget)),
            }
        }
    }

    /// Finds the tail, with no budget.
    pub fn finish<T: Trace, C: Code>(&mut self, decoder: &mut Decoder<'_, T, C>) -> &[Record] {
        Budget::finish(|budget| self.poll(decoder, budget));
        self.records()
    }

    /// The records, oldest first. There are none until the work is done.
    pub fn records(&self) -> &[Record] {
        if matches!(self.phase, Phase::Done) { self.pass.history.records() } else { &[] }
    }

    /// Why there are no older records.
    pub const fn beginning(&self) -> Beginning {
        match (self.pass.history.dropped > 0, self.whole) {
            (true, _) => Beginning::Full,
            (false, true) => Beginning::Trace,
            (false, false) => Beginning::Limit,
        }
    }

    /// The faulting address that was given.
    pub const fn fault(&self) -> Option<u64> {
        self.pass.fault
    }

    /// The offset in the trace of the fault, if that was found. The records then end with it.
    pub const fn fault_offset(&self) -> Option<u64> {
        self.pass.fault_offset
    }

    /// One move towards the place where the next pass begins.
    #[inline(never)]
    fn seek<T: Trace, C: Code>(
        &mut self,
        decoder: &mut Decoder<'_, T, C>,
        budget: &mut Budget,
    ) -> Poll<()> {
        match self.phase {
            Phase::New => {
                decoder.rewind();
                self.phase = Phase::SteppingBack(2);
                return Poll::Ready(());
            }
            Phase::SteppingBack(left) => match ready!(decoder.sync(SyncTo::Previous, budget)) {
                Some(offset) => {
                    (self.newest, self.oldest) = (self.newest.max(offset), offset);
                    self.psbs += 1;
                    if left > 1 && !self.is_at_limit() {
                        self.phase = Phase::SteppingBack(left - 1);
                        return Poll::Ready(());
                    }
                }
                None => self.whole = true,
            },
            _ if self.whole => {}
            _ => _ = ready!(decoder.sync(SyncTo::Offset(self.oldest), budget)),
        }
        if self.whole {
            decoder.rewind();
        }
        self.pass.history.clear();
        (self.pass.mode_known_at, self.pass.space_known_at) = (None, None);
        self.pass.narrator.begin(decoder.address_space());
        (self.pass.warm_up, self.phase) = (if self.whole { 0 } else { 2 }, Phase::Decoding);
        Poll::Ready(())
    }

    const fn is_at_limit(&self) -> bool {
        self.newest - self.oldest > self.limit
    }

    #[inline(never)]
    fn end_pass<T: Trace, C: Code>(&mut self, decoder: &mut Decoder<'_, T, C>, at_fault: bool) {
        let can_go_back = !self.whole && !self.is_at_limit();
        let pass = &mut self.pass;
        // The trace may have changed or failed since an earlier pass found the fault.
        pass.fault_offset.take_if(|_| pass.trims && !at_fault);
        if pass.fault_offset.is_some() && !pass.trims {
            (pass.trims, self.phase) = (true, Phase::Returning);
        } else if can_go_back && !pass.is_enough() {
            self.phase = Phase::SteppingBack(self.psbs);
        } else {
            let Record { space, mode, .. } = &pass.narrator.record;
            if let Some(ip) = pass.inferred_end
                && Probe::new(decoder, space, *mode).site(ip) == Site::SilentLoop
            {
                forget_inferred_count(&mut pass.history);
                pass.narrator.record.what = What::Spin(ip);
                pass.keep();
            } else if pass.narrator.end(decoder.ip()) {
                pass.keep();
            }
            pass.history.straighten();
            self.phase = Phase::Inspecting(0);
        }
    }

    #[inline(never)]
    fn inspect<T: Trace, C: Code>(
        &mut self,
        age: usize,
        decoder: &mut Decoder<'_, T, C>,
        budget: &mut Budget,
    ) {
        self.phase = Phase::Inspecting(age + 1);
        budget.charge(1);
        match self.pass.history.get_mut(age) {
            Some(Record { what: What::Interrupt { at, site, .. }, space, mode, .. }) => {
                *site = Probe::new(decoder, space, *mode).site(*at);
                budget.charge(Budget::STEP);
            }
            Some(_) => {}
            None => self.phase = Phase::Done,
        }
    }
}

/// The decoder goes round a silent loop a few times before it notices. That is no count to show.
fn forget_inferred_count(history: &mut History<'_>) {
    let (mut age, mut surplus, mut count) = (0, 0, 0);
    while let Some(record) = history.get(age) {
        age += 1;
        let (class, inferred) = match &record.what {
            What::Repeat { .. } => {
                count = age;
                continue;
            }
            What::Branch(branch) => (branch.class, branch.inferred),
            What::Block(block) => (block.class, block.inferred),
            What::Instruction { instruction, inferred, .. } => (instruction.class, *inferred),
            _ => break,
        };
        if !inferred || class.needs_trace() {
            break;
        }
        surplus = count;
    }
    history.pop(surplus);
}
