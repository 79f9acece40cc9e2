//! The packets of a whole trace.

use core::task::Poll;

use super::skim::skim;
use super::{Error, Miss, Packet, Reader, SyncTo};
use crate::Budget;
use crate::buffer::Trace;
use crate::cpu::Errata;

/// A packet or an error, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Located {
    /// The offset of the first byte.
    pub offset: u64,
    /// The size of the packet, or zero for an error.
    pub size: usize,
    /// What is there.
    pub packet: Result<Packet, Error>,
}

/// Iterates over the packets of a trace, from its first PSB. After an error it goes on at the next.
///
/// ```
/// use ptrail::cpu::Errata;
/// use ptrail::packet::{Decoder, Packet};
///
/// let trace = [[0x02, 0x82].repeat(8), vec![0x02, 0x23]].concat();
/// let packets: Vec<_> = Decoder::new(&trace[..], Errata::empty()).map(|at| at.packet).collect();
/// assert_eq!(packets, [Ok(Packet::Psb), Ok(Packet::PsbEnd)]);
/// ```
#[derive(Debug)]
pub struct Decoder<T> {
    trace: T,
    reader: Reader,
}

impl<T: Trace> Decoder<T> {
    /// A decoder at the start of `trace`.
    pub const fn new(trace: T, errata: Errata) -> Self {
        Self { trace, reader: Reader::new(errata) }
    }

    /// Moves to a PSB and gives its offset, or `None` if there is no such PSB.
    /// After `Pending`, call again with the same `to`.
    pub fn sync(&mut self, to: SyncTo, budget: &mut Budget) -> Poll<Option<u64>> {
        budget.drive(|| self.reader.sync(&mut self.trace, to))
    }

    /// The next packet or error, or `None` at the end.
    #[inline]
    pub fn poll_next(&mut self, budget: &mut Budget) -> Poll<Option<Located>> {
        budget.drive(|| self.step())
    }

    #[inline(always)]
    fn step(&mut self) -> Poll<Option<Located>> {
        let (offset, bytes) =
            (self.reader.offset(), self.reader.packets_at_hand(self.trace.segment()));
        match bytes.first_chunk().and_then(|window| self.reader.parser.frequent_packet(window)) {
            Some((packet, size)) => {
                self.reader.consume(size);
                Poll::Ready(Some(Located { offset, size, packet: Ok(packet) }))
            }
            None => self.rare_step(),
        }
    }

    #[inline(never)]
    fn rare_step(&mut self) -> Poll<Option<Located>> {
        let (offset, mut packet) = (self.reader.offset(), Packet::Pad);
        match self.reader.next(self.trace.segment(), false, &mut packet) {
            Ok(size) => Poll::Ready(Some(Located { offset, size, packet: Ok(packet) })),
            Err(Miss::Error) => {
                let (error, offset) = self.reader.error;
                Poll::Ready(Some(Located { offset, size: 0, packet: Err(error) }))
            }
            Err(Miss::Halt(halt)) => self.reader.answer(halt, &mut self.trace),
        }
    }

    /// Folds all items, of which `run` takes as many as it can from the bytes at hand, and says how
    /// many bytes that was.
    #[inline(always)]
    fn fold_runs<B, S>(
        mut self,
        mut value: B,
        state: &mut S,
        run: impl Fn(&mut S, B, &Reader, &[u8]) -> (B, usize),
        other: impl Fn(&mut S, B, Located) -> B,
    ) -> B {
        loop {
            let bytes = self.reader.packets_at_hand(self.trace.segment());
            let used;
            (value, used) = run(state, value, &self.reader, bytes);
            self.reader.consume(used);
            match self.rare_step() {
                Poll::Ready(Some(item)) => value = other(state, value, item),
                Poll::Ready(None) => return value,
                Poll::Pending => {}
            }
        }
    }
}

impl<T: Trace> Iterator for Decoder<T> {
    type Item = Located;

    #[inline(always)]
    fn next(&mut self) -> Option<Located> {
        loop {
            if let Poll::Ready(item) = self.step() {
                return item;
            }
        }
    }

    #[inline]
    fn fold<B, F: FnMut(B, Located) -> B>(self, start: B, mut step: F) -> B {
        let frequent = |step: &mut F, mut value, reader: &Reader, bytes: &[u8]| {
            let mut used = 0;
            while let Some(window) = bytes.get(used..).and_then(<[u8]>::first_chunk)
                && let Some((packet, size)) = reader.parser.frequent_packet(window)
            {
                let offset = reader.offset() + used as u64;
                value = step(value, Located { offset, size, packet: Ok(packet) });
                used += size;
            }
            (value, used)
        };
        self.fold_runs(start, &mut step, frequent, |step, value, item| step(value, item))
    }

    /// Several times as fast as reading the packets, since most need only their size.
    fn count(self) -> usize {
        if self.reader.parser.errata.contains(Errata::SKD007) {
            return self.fold(0, |count, _| count.saturating_add(1));
        }
        let skim = |(): &mut (), count: usize, _: &Reader, bytes: &[u8]| {
            let (packets, used) = skim(bytes);
            (count.saturating_add(packets), used)
        };
        self.fold_runs(0, &mut (), skim, |(), count, _| count.saturating_add(1))
    }
}
