//! Records to an `embedded-io` sink, under a limit on the size.

use core::fmt;

use embedded_io::{Error as _, ErrorKind, Write};
use postcard::ser_flavors::Flavor;
use serde::Serialize;

use super::frame::Framer;
use super::{End, Fields, Header, LONGEST_RECORD, MAGIC, VERSION};

/// How records are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Form {
    /// As a binary file.
    #[default]
    File,
    /// As lines of text. The sink is offered one whole line at a time.
    Console {
        /// What tells this dump from others in the same log. The low half of the TSC will do.
        dump: u32,
    },
}

/// What a [`Writer`] writes. The default is a file of any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Options {
    /// The form.
    pub form: Form,
    /// The most bytes that the sink is given.
    pub limit: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { form: Form::File, limit: u64::MAX }
    }
}

/// Why a record was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// It would pass the limit. The capture is still sound, and can be finished.
    Full,
    /// Its body has more than [`LONGEST_RECORD`] bytes.
    TooLong,
    /// The sink failed, now or earlier.
    Output(ErrorKind),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the capture has reached its size limit"),
            Self::TooLong => write!(f, "a record is longer than {LONGEST_RECORD} bytes"),
            Self::Output(kind) => write!(f, "cannot write the capture: {kind}"),
        }
    }
}

impl core::error::Error for Error {}

/// All of a writer but its sink, so that the code exists once for all sinks.
struct State {
    framer: Framer,
    number: u32,
    written: u64,
    limit: u64,
    limited: bool,
    failure: Option<ErrorKind>,
}

/// A sink with its type erased.
trait Sink {
    fn send(&mut self, bytes: &[u8]) -> Result<(), ErrorKind>;
}

impl<W: Write> Sink for W {
    /// `write_all` would panic on a sink that takes nothing.
    fn send(&mut self, mut bytes: &[u8]) -> Result<(), ErrorKind> {
        while !bytes.is_empty() {
            match self.write(bytes).map_err(|error| error.kind())? {
                0 => return Err(ErrorKind::WriteZero),
                count => bytes = bytes.get(count..).unwrap_or_default(),
            }
        }
        Ok(())
    }
}

/// Writes a capture: [`begin`](Self::begin), any records, then [`finish`](Self::finish).
pub struct Writer<W> {
    sink: W,
    state: State,
}

impl<W: Write> Writer<W> {
    /// A writer that has written nothing yet.
    pub const fn new(sink: W, options: Options) -> Self {
        let framer = Framer::new(match options.form {
            Form::File => None,
            Form::Console { dump } => Some(dump),
        });
        let limit = options.limit;
        let state = State { framer, number: 0, written: 0, limit, limited: false, failure: None };
        Self { sink, state }
    }

    /// Writes the start of the capture, which names the `producer`.
    pub fn begin(&mut self, producer: &str) -> Result<(), Error> {
        if !self.state.framer.is_console() {
            let [a, b, c, d, e, f, g, h] = MAGIC;
            let start = [a, b, c, d, e, f, g, h, VERSION];
            if self.room() < start.len() as u64 {
                return Err(Error::Full);
            }
            self.state.written += start.len() as u64;
            self.state.failure = self.sink.send(&start).err();
        }
        self.write(&Header { producer })
    }

    /// Writes one record, whole or not at all.
    pub fn write(&mut self, record: &impl Fields) -> Result<(), Error> {
        self.records(u64::MAX).write(record)
    }

    /// Writes the last record, for which room was kept, and flushes the sink.
    pub fn finish(&mut self) -> Result<(), Error> {
        let (end, ceiling) = (End { limited: self.state.limited }, self.state.limit);
        Records { sink: &mut self.sink, state: &mut self.state, ceiling }.write(&end)?;
        self.sink.flush().map_err(|error| Error::Output(error.kind()))
    }

    /// Says that something is left out on purpose, although the limit may never be reached.
    pub const fn mark_limited(&mut self) {
        self.state.limited = true;
    }

    /// How many bytes the sink has been given.
    pub const fn written(&self) -> u64 {
        self.state.written
    }

    /// How many more bytes records may take.
    pub const fn room(&self) -> u64 {
        const END_SIZE: usize = 2;
        let kept = self.state.written.saturating_add(self.state.framer.cost(END_SIZE));
        self.state.limit.saturating_sub(kept)
    }

    /// Gives the sink back.
    pub fn into_inner(self) -> W {
        self.sink
    }

    /// A way to write at most `allowance` more bytes.
    pub fn records(&mut self, allowance: u64) -> Records<'_> {
        let ceiling = self.state.written + self.room().min(allowance);
        Records { sink: &mut self.sink, state: &mut self.state, ceiling }
    }
}

impl<W> fmt::Debug for Writer<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("written", &self.state.written).finish_non_exhaustive()
    }
}

/// A borrowed [`Writer`] of any sink, with a share of its room.
pub struct Records<'a> {
    sink: &'a mut dyn Sink,
    state: &'a mut State,
    ceiling: u64,
}

impl Records<'_> {
    /// Writes one record, whole or not at all.
    #[inline(never)]
    pub fn write<F: Fields>(&mut self, record: &F) -> Result<(), Error> {
        let mut size = 0_usize;
        encode(record, &mut |bytes| size = size.saturating_add(bytes.len()));
        self.open(size)?;
        encode(record, &mut |bytes| self.put(bytes));
        self.state.failure.map_or(Ok(()), |kind| Err(Error::Output(kind)))
    }

    /// How many bytes of trace to put in a record: whole BTS records, and no more than a line.
    pub(super) const fn trace_chunk(&self, bts: bool) -> usize {
        match (self.state.framer.is_console(), bts) {
            (true, false) => 88,
            (true, true) => 72,
            (false, _) => 4080,
        }
    }

    fn open(&mut self, size: usize) -> Result<(), Error> {
        let state = &mut *self.state;
        if let Some(kind) = state.failure {
            return Err(Error::Output(kind));
        }
        if size > LONGEST_RECORD {
            return Err(Error::TooLong);
        }
        let fits = state.written.saturating_add(state.framer.cost(size)) <= self.ceiling;
        let Some(next) = state.number.checked_add(1).filter(|_| fits) else {
            state.limited = true;
            return Err(Error::Full);
        };
        state.framer.open(core::mem::replace(&mut state.number, next), size as u16);
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) {
        let State { framer, written, failure, .. } = &mut *self.state;
        framer.put(bytes, &mut |output| {
            if failure.is_none() {
                *written = written.saturating_add(output.len() as u64);
                *failure = self.sink.send(output).err();
            }
        });
    }
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("ceiling", &self.ceiling).finish_non_exhaustive()
    }
}

/// Hands the body of a record to `take`, a piece at a time.
#[inline(never)]
fn encode<F: Fields>(record: &F, take: &mut dyn FnMut(&[u8])) {
    // Only a flavor can fail, and this one does not.
    let _ = (F::KIND, record).serialize(&mut postcard::Serializer { output: Pieces(take) });
}

struct Pieces<'a>(&'a mut dyn FnMut(&[u8]));

impl Flavor for Pieces<'_> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        (self.0)(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
