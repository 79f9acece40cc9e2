//! The ring that a debug store area points to.

use core::task::Poll;

use super::Layout;
use crate::buffer::extent::Extent;
use crate::buffer::{Ending, Fault, Format, InPlace, LendMemory, ReadMemory, Source, Stall};
use crate::buffer::{Trace, Windowed, Wrap};

/// The size of the largest buffer. A larger one is taken for damage.
const LARGEST: u64 = 1 << 32;

/// The BTS fields of a debug store area. All are linear addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Area {
    /// Where the buffer begins.
    pub base: u64,
    /// Where the next record would have gone.
    pub index: u64,
    /// Where the buffer ends. What makes no whole record is not used.
    pub maximum: u64,
}

impl Area {
    /// Reads the area at the linear `address`, which is the value of `IA32_DS_AREA`.
    pub fn read(memory: &mut impl ReadMemory, address: u64, layout: Layout) -> Option<Self> {
        let mut bytes = [0; 24];
        let fields = bytes.get_mut(..layout.record_size())?;
        // The area is aligned to four bytes, so no such read crosses a page.
        for (word, offset) in fields.as_chunks_mut::<4>().0.iter_mut().zip((0..24).step_by(4)) {
            let address = address.checked_add(offset).filter(|address| address % 4 == 0)?;
            memory.read(address, word).then_some(())?;
        }
        let words = layout.parse(fields)?;
        Some(Self { base: words.from, index: words.to, maximum: words.flags })
    }

    /// The size of the ring and the write position in it, if the hardware could have left them.
    pub fn ring(&self, layout: Layout) -> Option<(u64, u64)> {
        let size = layout.whole(self.maximum.checked_sub(self.base)?);
        let position = self.index.checked_sub(self.base)?;
        let is_sound = (1..=LARGEST).contains(&size) && position <= size;
        (is_sound && layout.whole(position) == position).then_some((size, position))
    }
}

/// One processor's BTS ring, read through memory that takes *linear* addresses.
///
/// Making one reads nothing and cannot fail. Whatever is wrong with the area or the memory is a
/// [`Stall::Lost`].
#[derive(Clone, Debug)]
pub struct AreaTrace<S> {
    source: S,
    layout: Layout,
    /// The address of the ring and its size.
    ring: Result<(u64, u64), Fault>,
    extent: Extent,
}

impl<'m, M: LendMemory<'m>> AreaTrace<InPlace<'m, M>> {
    /// Reads memory that holds still, with no copy.
    pub fn in_place(area: &Area, layout: Layout, wrap: Wrap, memory: M) -> Self {
        Self::new(area, layout, wrap, InPlace { memory, segment: &[] })
    }
}

impl<M: ReadMemory, W: AsRef<[u8]> + AsMut<[u8]>> AreaTrace<Windowed<M, W>> {
    /// Reads memory through `window`: an array such as `[0; 256]`, or a slice that is not empty.
    /// The largest power of two that fits in it is used, up to 4 KiB.
    pub fn windowed(area: &Area, layout: Layout, wrap: Wrap, memory: M, window: W) -> Self {
        Self::new(area, layout, wrap, Windowed { memory, window, filled: 0 })
    }
}

impl<S: Source> AreaTrace<S> {
    fn new(area: &Area, layout: Layout, wrap: Wrap, source: S) -> Self {
        let (ring, extent) = match area.ring(layout) {
            Some((size, position)) => {
                (Ok((area.base, size)), Extent::new(position, size, size + position, wrap))
            }
            // An invalid area is one lost record.
            None => (
                Err(Fault::Area { base: area.base }),
                Extent::new(0, 0, layout.record_size() as u64, Wrap::No),
            ),
        };
        Self { source, layout, ring, extent }
    }

    /// Loads the segment that holds `position`, which is in the extent, and returns its offset.
    fn load(&mut self, position: u64) -> Result<u64, Stall> {
        let Extent { start: oldest, end: newest, .. } = self.extent;
        let lost = |fault, end: u64| Stall::Lost { fault, resume: end - oldest };
        let (base, size) = self.ring.map_err(|fault| lost(fault, newest))?;
        let (lap, first, last) =
            if position < size { (0, oldest, size) } else { (size, size, newest) };

        // A piece that is aligned in memory never crosses a page.
        let capacity = u64::from(self.source.capacity());
        let within = (base + (position - lap)) & (capacity - 1);
        let start = position.saturating_sub(within).max(first);
        let end = (position + (capacity - within)).min(last);
        let address = base + (start - lap);
        match self.source.load(address, (end - start) as usize) {
            Some(()) => Ok(start - oldest),
            None => Err(lost(Fault::Unreadable { address }, end)),
        }
    }
}

impl<S: Source> Trace for AreaTrace<S> {
    fn size(&mut self) -> Poll<u64> {
        let Some(unchecked) = self.extent.unchecked() else {
            return Poll::Ready(self.extent.size());
        };
        let found = self.load(unchecked.start);
        self.extent.check(found.is_ok().then(|| self.source.segment()));
        Poll::Pending
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        if self.size().is_pending() {
            return Err(Stall::Busy);
        }
        self.load(self.extent.position(offset).ok_or(Stall::End(Ending::Complete))?)
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        self.source.segment()
    }

    fn wrapped(&self) -> bool {
        self.extent.wrapped()
    }

    #[inline(always)]
    fn format(&self) -> Format {
        Format::Bts(self.layout)
    }
}
