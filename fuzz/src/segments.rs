//! A trace with seams and a hole wherever the fuzzer wants them.

use std::task::Poll;

use ptrail::buffer::{Ending, Fault, Format, Stall, Trace};

use crate::Choices;

/// Bytes in segments of one size. Each is its own allocation, so the sanitizer guards both ends.
#[derive(Clone, Debug)]
pub struct Segments {
    parts: Vec<Box<[u8]>>,
    stride: u64,
    size: u64,
    current: Option<usize>,
    lost: Option<u64>,
    wrapped: bool,
    ending: Ending,
    format: Format,
}

impl Segments {
    /// All of `bytes` in one segment.
    pub fn whole(bytes: &[u8], format: Format) -> Self {
        Self::new(bytes, bytes.len(), format)
    }

    /// All of `bytes`, with seams.
    pub fn cut(bytes: &[u8], format: Format, choices: &mut Choices) -> Self {
        let stride = choices.up_to(99);
        Self::new(bytes, choices.pick(&[bytes.len(), stride, 8 * stride]), format)
    }

    /// With seams, and perhaps wrapped, stopped by the hardware, or with a segment lost.
    pub fn worn(bytes: &[u8], format: Format, choices: &mut Choices) -> Self {
        let (cut, lost) = (Self::cut(bytes, format, choices), u64::from(choices.any::<u8>()));
        Self {
            lost: choices.pick(&[None, None, Some(lost % (cut.parts.len() as u64 + 1))]),
            wrapped: choices.any(),
            ending: choices.pick(&[Ending::Complete, Ending::Stopped, Ending::Failed]),
            ..cut
        }
    }

    fn new(bytes: &[u8], stride: usize, format: Format) -> Self {
        Self {
            parts: bytes.chunks(stride.max(1)).map(Box::from).collect(),
            stride: stride.max(1) as u64,
            size: bytes.len() as u64,
            current: None,
            lost: None,
            wrapped: false,
            ending: Ending::Complete,
            format,
        }
    }
}

impl Trace for Segments {
    fn size(&mut self) -> Poll<u64> {
        Poll::Ready(self.size)
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        let index = offset / self.stride;
        self.current = None;
        if offset >= self.size {
            return Err(Stall::End(self.ending));
        } else if self.lost == Some(index) {
            let resume = self.size.min((index + 1) * self.stride);
            return Err(Stall::Lost { fault: Fault::Unreadable { address: 0 }, resume });
        }
        self.current = Some(index as usize);
        Ok(index * self.stride)
    }

    fn segment(&self) -> &[u8] {
        self.current.map_or(&[], |index| &self.parts[index])
    }

    fn wrapped(&self) -> bool {
        self.wrapped
    }

    fn format(&self) -> Format {
        self.format
    }
}
