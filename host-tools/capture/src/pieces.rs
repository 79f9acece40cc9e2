//! A trace that is in pieces, of which some may be missing.

use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::task::Poll;

use bytes::Bytes;
use ptrail::buffer::{Ending, Fault, Stall, Trace};

#[derive(Clone, Debug)]
struct Piece<'a> {
    offsets: Range<u64>,
    bytes: Result<Content<'a>, Fault>,
}

#[derive(Clone, Debug)]
enum Content<'a> {
    Plain(Cow<'a, [u8]>),
    Shared(Bytes),
}

impl Deref for Content<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

/// A trace, oldest byte first, in pieces and holes.
#[derive(Clone, Debug, Default)]
pub struct Pieces<'a> {
    pieces: Vec<Piece<'a>>,
    current: usize,
    /// Whether older trace was overwritten.
    pub wrapped: bool,
    /// Why the trace ends.
    pub ending: Ending,
}

impl<'a> Pieces<'a> {
    /// The trace made of `parts`, such as the older and the newer half of a ring.
    pub fn new(parts: impl IntoIterator<Item = &'a [u8]>, wrapped: bool) -> Self {
        let mut trace = Self { wrapped, ..Self::default() };
        parts.into_iter().for_each(|part| trace.push(part));
        trace
    }

    /// A copy of any trace.
    pub fn copy_of(mut trace: impl Trace) -> Self {
        let mut copy = Self::default();
        loop {
            let end = copy.end();
            match trace.seek(end) {
                Ok(start) => copy.append(&trace.segment()[(end - start) as usize..]),
                Err(Stall::Busy) => {}
                Err(Stall::Lost { fault, resume }) => copy.skip_to(resume, fault),
                Err(Stall::End(ending)) => {
                    return Self { wrapped: trace.wrapped(), ending, ..copy };
                }
            }
        }
    }

    /// Adds bytes at the end.
    pub fn push(&mut self, bytes: impl Into<Cow<'a, [u8]>>) {
        self.push_content(Content::Plain(bytes.into()));
    }

    /// Adds bytes that stay where they are, such as a part of a mapped file.
    pub fn share(&mut self, bytes: Bytes) {
        self.push_content(Content::Shared(bytes));
    }

    fn push_content(&mut self, bytes: Content<'a>) {
        let start = self.end();
        if !bytes.is_empty() {
            let offsets = start..start + bytes.len() as u64;
            self.pieces.push(Piece { offsets, bytes: Ok(bytes) });
        }
    }

    /// Adds a copy of `bytes` to the last piece, because a decoder is faster on few pieces.
    pub fn append(&mut self, bytes: &[u8]) {
        if let Some(Piece { offsets, bytes: Ok(Content::Plain(last)) }) = self.pieces.last_mut() {
            last.to_mut().extend(bytes);
            offsets.end += bytes.len() as u64;
        } else {
            self.push(bytes.to_vec());
        }
    }

    /// Adds a hole from the end up to the offset `end`, if that lies beyond it.
    pub fn skip_to(&mut self, end: u64, fault: Fault) {
        let start = self.end();
        match self.pieces.last_mut() {
            Some(Piece { offsets, bytes: Err(last) }) if *last == fault => {
                offsets.end = offsets.end.max(end);
            }
            _ if end <= start => {}
            _ => self.pieces.push(Piece { offsets: start..end, bytes: Err(fault) }),
        }
    }

    /// The offset just past the newest byte.
    pub fn end(&self) -> u64 {
        self.pieces.last().map_or(0, |piece| piece.offsets.end)
    }

    /// The offsets of each piece, with its bytes or the reason why there are none.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, Result<&[u8], Fault>)> {
        self.within(0..u64::MAX)
    }

    /// How many bytes there are outside the holes.
    pub fn held(&self) -> usize {
        self.iter().map(|(_, bytes)| bytes.map_or(0, <[u8]>::len)).sum()
    }

    /// The pieces that meet `offsets`, cut down to them.
    pub fn within(
        &self,
        offsets: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, Result<&[u8], Fault>)> {
        let first = self.pieces.partition_point(|piece| piece.offsets.end <= offsets.start);
        self.pieces[first..].iter().map_while(move |Piece { offsets: own, bytes }| {
            let part = own.start.max(offsets.start)..own.end.min(offsets.end);
            let place = |offset: u64| (offset - own.start) as usize;
            (!part.is_empty()).then(|| match bytes {
                Ok(bytes) => (part.clone(), Ok(&bytes[place(part.start)..place(part.end)])),
                Err(fault) => (part, Err(*fault)),
            })
        })
    }

    /// A copy that has only what lies in `kept`, which is in order.
    pub(crate) fn only(&self, kept: &[Range<u64>]) -> Pieces<'static> {
        let mut copy = Pieces { pieces: Vec::new(), ..*self };
        for (offsets, bytes) in kept.iter().flat_map(|offsets| self.within(offsets.clone())) {
            copy.skip_to(offsets.start, Fault::NotCaptured);
            match bytes {
                Ok(bytes) => copy.append(bytes),
                Err(fault) => copy.skip_to(offsets.end, fault),
            }
        }
        copy.skip_to(self.end(), Fault::NotCaptured);
        copy
    }

    /// The same trace, owning its bytes.
    pub fn into_owned(self) -> Pieces<'static> {
        let own = |Piece { offsets, bytes }: Piece<'_>| Piece {
            offsets,
            bytes: bytes.map(|content| match content {
                Content::Plain(bytes) => Content::Plain(bytes.into_owned().into()),
                Content::Shared(bytes) => Content::Shared(bytes),
            }),
        };
        Pieces { pieces: self.pieces.into_iter().map(own).collect(), ..self }
    }

    /// The same trace, without a copy of its bytes.
    pub fn borrowed(&self) -> Pieces<'_> {
        let piece = |(offsets, bytes): (_, Result<_, _>)| Piece {
            offsets,
            bytes: bytes.map(|bytes| Content::Plain(Cow::Borrowed(bytes))),
        };
        Pieces { pieces: self.iter().map(piece).collect(), ..*self }
    }
}

impl Trace for Pieces<'_> {
    fn size(&mut self) -> Poll<u64> {
        Poll::Ready(self.end())
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        self.current = self.pieces.partition_point(|piece| piece.offsets.end <= offset);
        let piece = self.pieces.get(self.current).ok_or(Stall::End(self.ending))?;
        match piece.bytes {
            Ok(_) => Ok(piece.offsets.start),
            Err(fault) => Err(Stall::Lost { fault, resume: piece.offsets.end }),
        }
    }

    #[inline]
    fn segment(&self) -> &[u8] {
        self.pieces
            .get(self.current)
            .and_then(|piece| piece.bytes.as_deref().ok())
            .unwrap_or_default()
    }

    fn wrapped(&self) -> bool {
        self.wrapped
    }
}
