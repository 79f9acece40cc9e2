//! The trace that the output registers point to.

use core::task::Poll;

use super::extent::Extent;
use super::source::{InPlace, Source, Windowed};
use super::topa::Chain;
use super::{Ending, Fault, LendMemory, ReadMemory, Span, Stall, Trace, Wrap};
use crate::cpu::{Output, SavedState, TopaEntry};

/// One processor's output, a single range or a ToPA chain, found from its saved registers.
///
/// Making one reads nothing and cannot fail. The first calls walk the tables and answer "busy",
/// and whatever is wrong with the registers, the tables or the memory is a [`Stall::Lost`].
///
/// ```
/// use ptrail::buffer::{OutputTrace, Trace, Wrap};
/// use ptrail::cpu::{Output, SavedState};
///
/// let ram = [7; 0x2000];
/// let mut state = SavedState::default();
/// state.set_output(Output::Range { base: 0x1000, mask: 0xfff, offset: 100 });
///
/// let memory = |address: u64, _size: usize| ram.get(usize::try_from(address).ok()?..);
/// let mut trace = OutputTrace::in_place(&state, Wrap::Unknown, memory);
/// while trace.size().is_pending() {}
/// assert!(trace.wrapped());
/// assert_eq!((trace.seek(4095), trace.segment().len()), (Ok(3996), 100));
/// ```
#[derive(Clone, Debug)]
pub struct OutputTrace<S> {
    source: S,
    layout: Layout,
    extent: Extent,
    ending: Ending,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is no heap to put the chain on")]
enum Layout {
    Range { base: u64, mask: u32 },
    Chain(Chain),
    Invalid(Fault),
}

impl<'m, M: LendMemory<'m>> OutputTrace<InPlace<'m, M>> {
    /// Reads memory that holds still, with no copy.
    #[inline]
    pub fn in_place(state: &SavedState, wrap: Wrap, memory: M) -> Self {
        Self::new(state, wrap, InPlace { memory, segment: &[] })
    }
}

impl<M: ReadMemory, W: AsRef<[u8]> + AsMut<[u8]>> OutputTrace<Windowed<M, W>> {
    /// Reads memory through `window`: an array such as `[0; 256]`, or a slice that is not empty.
    /// The largest power of two that fits in it is used, up to 4 KiB.
    #[inline]
    pub fn windowed(state: &SavedState, wrap: Wrap, memory: M, window: W) -> Self {
        Self::new(state, wrap, Windowed { memory, window, filled: 0 })
    }
}

impl<S: Source> OutputTrace<S> {
    #[inline]
    fn new(state: &SavedState, wrap: Wrap, source: S) -> Self {
        let invalid = Layout::Invalid(Fault::Registers {
            base: state.output_base,
            mask: state.output_mask_ptrs as u32,
        });
        // An invalid layout is one lost page.
        let mut extent = Extent::new(0, 0, TopaEntry::PAGE.into(), Wrap::No);
        let layout = match state.output() {
            Output::Range { base, mask, offset } => {
                let (start, size) = (u64::from(offset), u64::from(mask) + 1);
                if base != 0 && size.is_power_of_two() && base & u64::from(mask) == 0 {
                    extent = Extent::new(start, size, size + start, wrap);
                    Layout::Range { base, mask }
                } else {
                    invalid
                }
            }
            Output::Topa { table, index, offset } if Chain::can_start_at(table, index) => {
                Layout::Chain(Chain::new(table, index, offset, state.first_table, wrap))
            }
            Output::Topa { .. } => invalid,
            Output::Transport => Layout::Invalid(Fault::Transport),
        };
        Self { source, layout, extent, ending: state.status.into() }
    }

    /// Loads the segment that holds `position`, which is in the extent, and returns its offset.
    fn load(&mut self, position: u64) -> Result<u64, Stall> {
        let Extent { start: oldest, end: newest, .. } = self.extent;
        let span = match &mut self.layout {
            Layout::Range { base, mask } => {
                let start = position & !u64::from(*mask);
                Span { start, end: start + u64::from(*mask) + 1, address: Ok(*base) }
            }
            Layout::Chain(chain) => chain.locate(position, &mut self.source).ok_or(Stall::Busy)?,
            Layout::Invalid(fault) => Span { start: 0, end: newest, address: Err(*fault) },
        };
        let lost = |fault, end: u64| Stall::Lost { fault, resume: end.min(newest) - oldest };
        let base = span.address.map_err(|fault| lost(fault, span.end))?;

        // A span is aligned to its size, or to a page, both in memory and as a position. So an
        // aligned piece of it never crosses a page.
        let capacity = u64::from(self.source.capacity());
        let piece = position & !(capacity - 1);
        let start = piece.max(span.start).max(oldest);
        let end = (piece + capacity).min(span.end).min(newest);
        let address = base + (start - span.start);
        match self.source.load(address, (end - start) as usize) {
            Some(()) => Ok(start - oldest),
            None => Err(lost(Fault::Unreadable { address }, end)),
        }
    }

    /// Goes on with the opening walk, if there is one to finish.
    #[inline]
    fn surveying(&mut self) -> bool {
        match &mut self.layout {
            Layout::Chain(chain) if !chain.is_surveyed() => {
                chain.survey(&mut self.source, &mut self.extent);
                true
            }
            _ => false,
        }
    }

    /// Seeks, or first checks one more segment for zeros. Kept apart from the opening walk, so
    /// that their stack frames do not add up.
    #[inline(never)]
    fn find(&mut self, offset: u64) -> Result<u64, Stall> {
        let unchecked = self.extent.unchecked().map(|unchecked| unchecked.start);
        let position = unchecked.or(self.extent.position(offset));
        let found = self.load(position.ok_or(Stall::End(self.ending))?);
        if unchecked.is_none() || matches!(found, Err(Stall::Busy)) {
            return found;
        }
        self.extent.check(found.is_ok().then(|| self.source.segment()));
        Err(Stall::Busy)
    }
}

impl<S: Source> Trace for OutputTrace<S> {
    #[inline]
    fn size(&mut self) -> Poll<u64> {
        if self.surveying() {
            return Poll::Pending;
        }
        if self.extent.unchecked().is_some() {
            let _busy = self.find(0);
            return Poll::Pending;
        }
        Poll::Ready(self.extent.size())
    }

    #[inline]
    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        if self.surveying() { Err(Stall::Busy) } else { self.find(offset) }
    }

    fn segment(&self) -> &[u8] {
        self.source.segment()
    }

    fn wrapped(&self) -> bool {
        self.extent.wrapped()
    }
}
