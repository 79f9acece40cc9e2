//! Buffered output, with the few conversions that have to be fast.

use std::fmt;
use std::io::{self, Write};
use std::ops::ControlFlow;

use ptrail::view::{Report, Subject};

use crate::work::Progress;
use crate::{Error, Result};

/// How much is gathered for one write: what a pipe holds.
const CHUNK: usize = 64 << 10;

/// Where a command's results and notes go.
///
/// Formats append to [`buffer`](Self::buffer), which cannot fail. A failure to write is kept until
/// [`finish`](Self::finish), and meanwhile [`spill`](Self::spill) says to stop.
pub struct Output<'a> {
    /// The results that are not yet written.
    pub buffer: Vec<u8>,
    /// The bar that shares the screen with it.
    pub progress: Progress,
    outlet: Box<dyn Outlet + 'a>,
    chunk: usize,
    written: u64,
    failure: Option<io::Error>,
}

/// Takes an [`Output`]'s results and notes, in order.
pub trait Outlet {
    /// Takes the bytes in `buffer`, or the buffer itself in exchange for another.
    fn results(&mut self, buffer: &mut Vec<u8>) -> io::Result<()>;

    /// Takes the text of a note.
    fn note(&mut self, text: String) -> io::Result<()>;
}

/// What stands for standard output and standard error.
struct Streams<R, N>(R, N);

impl<R: Write, N: Write> Outlet for Streams<R, N> {
    fn results(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        self.0.write_all(buffer)?;
        self.0.flush()
    }

    fn note(&mut self, text: String) -> io::Result<()> {
        // The results are still wanted when the notes cannot be delivered.
        let _ = self.1.write_all(format!("ptrail: {text}\n").as_bytes());
        Ok(())
    }
}

impl<'a> Output<'a> {
    /// Output to what stands for standard output and standard error.
    pub fn new(results: &'a mut dyn Write, notes: &'a mut dyn Write) -> Self {
        Self::through(Streams(results, notes), Vec::with_capacity(2 * CHUNK), CHUNK)
    }

    /// Output that is thrown away.
    pub fn nowhere() -> Self {
        Self::through(Streams(io::sink(), io::sink()), Vec::new(), 0)
    }

    /// Output to `outlet`, whenever `buffer` has gathered `chunk` bytes.
    pub fn through(outlet: impl Outlet + 'a, buffer: Vec<u8>, chunk: usize) -> Self {
        let (outlet, progress) = (Box::new(outlet), Progress::default());
        Self { buffer, progress, outlet, chunk, written: 0, failure: None }
    }

    /// How many bytes of results it has been given.
    pub fn written(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Writes the buffer out if it is full, and breaks if there is no use in going on.
    #[inline]
    pub fn spill(&mut self) -> ControlFlow<()> {
        if self.buffer.len() >= self.chunk {
            self.deliver();
        }
        if self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Writes one of the core's reports.
    pub fn report(&mut self, report: &Report<'_, impl Subject>) {
        // The only error is the failure to write, which is kept.
        let _ = report.lines(&mut |line| {
            self.buffer.display(line).push(b'\n');
            self.spill().continue_value().ok_or(fmt::Error)
        });
    }

    /// Writes a line to the notes, after the results so far.
    pub fn note(&mut self, note: fmt::Arguments<'_>) {
        self.deliver();
        if self.failure.is_none() {
            self.failure = self.progress.around(|| self.outlet.note(note.to_string())).err();
        }
    }

    /// Writes what is left, and gives the first failure.
    pub fn finish(mut self) -> Result {
        self.progress.end();
        self.deliver();
        self.failure.map_or(Ok(()), |error| Err(Error::Output(error)))
    }

    /// Writes the results so far, and then those that were gathered in another `buffer`.
    pub fn pass_on(&mut self, buffer: &mut Vec<u8>) {
        self.deliver();
        std::mem::swap(&mut self.buffer, buffer);
        self.deliver();
        std::mem::swap(&mut self.buffer, buffer);
    }

    /// Writes the results so far.
    pub fn deliver(&mut self) {
        if self.failure.is_none() && !self.buffer.is_empty() {
            self.written += self.buffer.len() as u64;
            self.progress.give_way();
            self.failure = self.outlet.results(&mut self.buffer).err();
        }
        self.buffer.clear();
    }
}

/// For formats that are written as a stream. [`finish`](Output::finish) has the cause of a failure.
impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        let written = self.spill().map_continue(|()| bytes.len());
        written.continue_value().ok_or(io::ErrorKind::Other.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.deliver();
        self.write(&[]).map(drop)
    }
}

/// Appends to a buffer. `std::fmt` is many times slower than these.
pub trait Append {
    /// Text as it is.
    fn text(&mut self, text: &str) -> &mut Self;
    /// Lower-case hex, with no prefix or padding.
    fn hex(&mut self, value: u64) -> &mut Self;
    /// Decimal.
    fn decimal(&mut self, value: u64) -> &mut Self;
    /// This many spaces.
    fn spaces(&mut self, count: usize) -> &mut Self;
    /// Anything else.
    fn display(&mut self, value: impl fmt::Display) -> &mut Self;
}

/// How many digits [`Append::hex`] writes.
#[inline]
pub(super) fn hex_digits(value: u64) -> usize {
    (value | 1).ilog2() as usize / 4 + 1
}

/// The two hex digits of each byte.
static HEX: [[u8; 2]; 256] = {
    let (digits, mut table, mut byte) = (b"0123456789abcdef", [[0; 2]; 256], 0);
    while byte < 256 {
        table[byte] = [digits[byte >> 4], digits[byte & 0xf]];
        byte += 1;
    }
    table
};

impl Append for Vec<u8> {
    #[inline]
    fn text(&mut self, text: &str) -> &mut Self {
        self.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    fn hex(&mut self, value: u64) -> &mut Self {
        // Writing all sixteen digits and dropping the excess avoids a copy of variable length.
        let (digits, start) = (hex_digits(value), self.len());
        let pairs = (value << (64 - 4 * digits)).to_be_bytes().map(|byte| HEX[usize::from(byte)]);
        self.extend_from_slice(pairs.as_flattened());
        self.truncate(start + digits);
        self
    }

    #[inline]
    fn decimal(&mut self, value: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(value))
    }

    #[inline]
    fn spaces(&mut self, count: usize) -> &mut Self {
        self.resize(self.len() + count, b' ');
        self
    }

    fn display(&mut self, value: impl fmt::Display) -> &mut Self {
        fmt::write(&mut Letters(self), format_args!("{value}")).expect("memory takes any text");
        self
    }
}

/// The core's reports come a letter at a time, which `io::Write` is slow to take.
struct Letters<'a>(&'a mut Vec<u8>);

impl fmt::Write for Letters<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match *text.as_bytes() {
            [] => {}
            [byte] => self.0.push(byte),
            ref bytes => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn write_char(&mut self, letter: char) -> fmt::Result {
        if letter.is_ascii() {
            self.0.push(letter as u8);
            return Ok(());
        }
        self.write_str(letter.encode_utf8(&mut [0; 4]))
    }
}
