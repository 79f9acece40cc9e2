//! The packets of a whole trace.

use core::task::Poll;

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
        let offset = self.reader.offset();
        match self.reader.next(self.trace.segment(), false) {
            Ok((packet, size)) => Poll::Ready(Some(Located { offset, size, packet: Ok(packet) })),
            Err(Miss::Error) => {
                let (error, offset) = self.reader.error;
                Poll::Ready(Some(Located { offset, size: 0, packet: Err(error) }))
            }
            Err(Miss::Halt(halt)) => self.reader.answer(halt, &mut self.trace),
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
}
