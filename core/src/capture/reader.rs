//! A capture file to records, in place.

use core::fmt;
use core::ops::Range;

use super::frame::MARKER;
use super::{LONGEST_RECORD, MAGIC, VERSION, checksum};

/// After this many wrong checksums the rest of a file is given up, which keeps reading linear.
const MOST_FAILURES: u32 = 4096;

/// Why bytes are no capture that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum OpenError {
    /// They do not begin with [`MAGIC`] and a version.
    NotACapture,
    /// They are of this version, which is not known.
    Version(u8),
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotACapture => f.write_str("it does not begin like a capture"),
            Self::Version(version) => {
                write!(f, "the capture is of version {version}, and only {VERSION} can be read")
            }
        }
    }
}

impl core::error::Error for OpenError {}

/// A record whose checksum is right. [`Record::parse`](super::Record::parse) reads its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Frame<'a> {
    /// How many records were written before it.
    pub number: u32,
    /// Its kind and its fields.
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// Gives `out` the frame as a file has it. The body must fit [`LONGEST_RECORD`].
    pub fn emit(&self, mut out: impl FnMut(&[u8])) {
        let mut framer = super::frame::Framer::new(None);
        framer.open(self.number, self.body.len() as u16);
        framer.put(self.body, &mut out);
    }
}

/// The offsets of bytes in a file that are no frame.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Damage(pub Range<usize>);

/// Iterates over the frames of a file, and finds the next one after damage.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    file: &'a [u8],
    offset: usize,
    failures: u32,
}

impl<'a> Reader<'a> {
    /// Checks the start of the file.
    pub fn new(file: &'a [u8]) -> Result<Self, OpenError> {
        match file.strip_prefix(&MAGIC).and_then(<[u8]>::first) {
            Some(&VERSION) => Ok(Self { file, offset: MAGIC.len() + 1, failures: 0 }),
            Some(&version) => Err(OpenError::Version(version)),
            None => Err(OpenError::NotACapture),
        }
    }

    /// The frame at the position, and its size.
    fn frame(&mut self) -> Option<(Frame<'a>, usize)> {
        let rest = self.file.get(self.offset..)?;
        let head @ [MARKER, a, b, number @ ..] = *rest.first_chunk::<7>()? else { return None };
        let size = usize::from(u16::from_le_bytes([a, b]));
        if !(1..=LONGEST_RECORD).contains(&size) || self.failures >= MOST_FAILURES {
            return None;
        }
        let (checked, after) = rest.split_at_checked(head.len() + size)?;
        if after.first_chunk() != Some(&checksum(checked).to_le_bytes()) {
            self.failures += 1;
            return None;
        }
        let (number, body) = (u32::from_le_bytes(number), checked.get(head.len()..)?);
        Some((Frame { number, body }, checked.len() + 4))
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Frame<'a>, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.offset;
        while self.offset < self.file.len() {
            match self.frame() {
                Some(_) if self.offset > start => break,
                Some((frame, size)) => {
                    self.offset += size;
                    return Some(Ok(frame));
                }
                None => self.offset += 1,
            }
        }
        (self.offset > start).then_some(Err(Damage(start..self.offset)))
    }
}
