//! The capture, which takes the trace and the code that it ran off the machine.

use core::ffi::{c_char, c_void};
use core::mem::MaybeUninit;
use core::task::Poll;

use embedded_io::ErrorKind;
use ptrail::buffer::Trace;
use ptrail::capture::{self, Exporter, Form, Live, Registers, Writer};
use ptrail::cpu::SavedState;
use ptrail::flow::{self, Config};

use crate::boundary::{
    Buffer, Object, Tagged, answer, budget_of, close, object, open, or_unlimited, out, place, room,
    shared, text,
};
use crate::bts::{self, Bts};
use crate::code::Code;
use crate::input::{Input, Source, Window};
use crate::outcome::Outcome;

/// Where a capture goes, and in what form.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Output {
    /// Takes all `size` bytes, and says whether that worked. On a console they are one whole line
    /// with its line feed, and no NUL.
    pub write:
        Option<unsafe extern "C" fn(context: *mut c_void, bytes: *const u8, size: usize) -> bool>,
    /// For the callback.
    pub context: *mut c_void,
    /// The most bytes to write, or 0 for no limit.
    pub limit: u64,
    /// On a console, what tells this capture from others in the log. The low half of the TSC will do.
    pub dump: u32,
    /// Whether to write lines of text, and not a binary file.
    pub console: bool,
}

impl embedded_io::ErrorType for Output {
    type Error = ErrorKind;
}

impl embedded_io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let (start, size) = (bytes.as_ptr(), bytes.len());
        let taken = self.write.is_some_and(|write| unsafe { write(self.context, start, size) });
        if taken { Ok(size) } else { Err(ErrorKind::Other) }
    }

    fn flush(&mut self) -> Result<(), ErrorKind> {
        Ok(())
    }
}

/// What led to a capture.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Trigger {
    /// Someone asked for it.
    Request = 0,
    /// A processor exception was fatal.
    Exception = 3,
    /// The software gave up.
    Panic = 4,
    /// A watchdog fired.
    Watchdog = 5,
}

/// Why a capture is made.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Reason {
    /// The words of whoever noticed, or null.
    pub message: *const c_char,
    /// For an exception, the address of the faulting instruction.
    pub ip: u64,
    /// With `has_vector`, the exception's vector.
    pub vector: u32,
    /// The processor on which it happened, unless it is a request.
    pub cpu: u32,
    /// A `ptrail_trigger`.
    pub trigger: u8,
    /// Whether `vector` is known.
    pub has_vector: bool,
}

/// One processor's part of a capture.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Stream {
    /// Its trace.
    pub input: Input,
    /// The most bytes that it may take of the output, or 0 for all that is left.
    pub allowance: u64,
    /// The processor's number. No two streams may have the same.
    pub cpu: u32,
    /// Whether the processor never stopped tracing, so that its write position is unknown.
    pub unflushed: bool,
    /// Whether software wrote the trace.
    pub emulated: bool,
}

/// Writes a capture, each stream's newest trace first.
pub struct Export {
    writer: &'static mut Writer<Output>,
    /// It borrows the parts, so they are reached only while there is none.
    running: &'static mut Option<capture::Export<'static>>,
    parts: *mut Parts,
}

struct Parts {
    exporter: MaybeUninit<Exporter<'static, Live<Code, Code>>>,
    stream: MaybeUninit<capture::Stream<'static>>,
    source: MaybeUninit<Source>,
    records: MaybeUninit<bts::Source>,
    window: MaybeUninit<Window>,
}

impl Export {
    /// Drops the stream that is unfinished, if one is.
    fn give_up(&mut self) {
        if self.running.is_some() {
            self.writer.mark_limited();
            *self.running = None;
        }
    }
}

impl Object for Export {
    const TAG: u32 = u32::from_le_bytes(*b"ptEX");
}

/// The size of a buffer for an export that caches about `blocks` different blocks. With 0 it is the
/// least that will do. A small one forgets what code it has written, and may write it again.
#[unsafe(no_mangle)]
pub extern "C" fn ptrail_export_size(blocks: usize) -> usize {
    let own = room::<Tagged<Export>>()
        + room::<Writer<Output>>()
        + room::<Option<capture::Export<'_>>>()
        + room::<Parts>();
    flow::arena_size(blocks).saturating_add(own + capture::MIN_ARENA - flow::MIN_ARENA)
}

/// Builds an export in `buffer`, and writes the start of the capture, which names the `producer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_export_init(
    buffer: *mut c_void,
    size: usize,
    output: *const Output,
    code: *const Code,
    producer: *const c_char,
    exporter: *mut *mut Export,
) -> Outcome {
    answer(|| unsafe {
        let (output, code, handle) = (shared(output)?, Code::checked(code)?, out(exporter)?);
        output.write.ok_or(Outcome::Null)?;
        let mut buffer = Buffer::new(buffer, size, ptrail_export_size(0))?;
        let (slot, running) = (buffer.take()?, buffer.take()?.write(None));
        let form = if output.console { Form::Console { dump: output.dump } } else { Form::File };
        let options = capture::Options { form, limit: or_unlimited(output.limit) };
        let writer = place(buffer.take()?, || Writer::new(*output, options));
        // Each of the parts may be uninitialised.
        let parts = buffer.take::<Parts>()?.assume_init_mut();
        parts.exporter.write(Exporter::init(buffer.0, Live::new(*code, *code))?);
        writer.begin(text(producer))?;
        handle.write(open(slot, || Export { writer, running, parts }));
        Ok(Outcome::Ok)
    })
}

/// Says why the capture is made. `ptrail tail` takes the faulting address from here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_export_reason(
    exporter: *mut Export,
    reason: *const Reason,
) -> Outcome {
    answer(|| unsafe {
        let (export, reason) = (object(exporter)?, shared(reason)?);
        let faulted = reason.trigger == Trigger::Exception as u8;
        export.writer.write(&capture::Reason {
            cause: capture::Cause(reason.trigger),
            number: reason.has_vector.then_some(reason.vector),
            stream: (reason.trigger != Trigger::Request as u8).then_some(reason.cpu),
            ip: faulted.then_some(reason.ip),
            address: None,
            message: text(reason.message),
        })?;
        Ok(Outcome::Ok)
    })
}

/// How many more bytes the limit allows, to be shared among the streams. A bad handle gives 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_export_room(exporter: *mut Export) -> u64 {
    unsafe { object(exporter) }.map_or(0, |export| export.writer.room())
}

/// Begins a stream, for `ptrail_export_run` to write. An unfinished one is given up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_export_stream(
    exporter: *mut Export,
    stream: *const Stream,
) -> Outcome {
    answer(|| unsafe {
        let (export, given) = (object(exporter)?, shared(stream)?);
        export.give_up();
        let (parts, state) = (&mut *export.parts, given.input.state()?);
        let source = given.input.open(&mut parts.source, &mut parts.window)?;
        state.map_or(Ok(()), |state| write_registers(export.writer, given.cpu, state))?;
        let stream = match state {
            Some(state) => place(&mut parts.stream, || capture::Stream::of_cpu(given.cpu, state)),
            None => place(&mut parts.stream, || capture::Stream::pt(given.cpu, &Config::DEFAULT)),
        };
        begin(export.running, parts.exporter.assume_init_mut(), stream, source, given);
        Ok(Outcome::Ok)
    })
}

/// Like `ptrail_export_stream`, for BTS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_export_stream_bts(
    exporter: *mut Export,
    stream: *const Stream,
    bts: *const Bts,
) -> Outcome {
    answer(|| unsafe {
        let (export, given, bts) = (object(exporter)?, shared(stream)?, shared(bts)?);
        export.give_up();
        let parts = &mut *export.parts;
        let source = bts.open(&given.input, &mut parts.records, &mut parts.window)?;
        // The exporter takes the format from the trace.
        let stream = place(&mut parts.stream, || capture::Stream::pt(given.cpu, &bts.config()));
        begin(export.running, parts.exporter.assume_init_mut(), stream, source, given);
        Ok(Outcome::Ok)
    })
}

#[inline(never)]
fn write_registers(
    writer: &mut Writer<Output>,
    cpu: u32,
    state: &SavedState,
) -> Result<(), Outcome> {
    Ok(writer.write(&Registers::new(cpu, state))?)
}

#[inline(never)]
fn begin(
    running: &mut Option<capture::Export<'static>>,
    exporter: &'static mut Exporter<'static, Live<Code, Code>>,
    stream: &'static mut capture::Stream<'static>,
    source: &'static mut dyn Trace,
    given: &Stream,
) {
    stream.cpu = Some(given.cpu);
    (stream.unflushed, stream.emulated) = (given.unflushed, given.emulated);
    *running = Some(exporter.export(stream, source, or_unlimited(given.allowance)));
}

/// Writes the stream that was begun, until all of it is written or its allowance is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_export_run(exporter: *mut Export, budget: u64) -> Outcome {
    answer(|| {
        let export = unsafe { object(exporter) }?;
        let running = export.running.as_mut().ok_or(Outcome::OutOfOrder)?;
        let Poll::Ready(result) = running.run(export.writer, &mut budget_of(budget)) else {
            return Ok(Outcome::More);
        };
        *export.running = None;
        result?;
        Ok(Outcome::Ok)
    })
}

/// Writes the end of the capture, for which room was kept, and ends the export. Its buffer is the
/// caller's again, even if the writing fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptrail_export_deinit(exporter: *mut Export) -> Outcome {
    answer(|| unsafe {
        let export = object(exporter)?;
        export.give_up();
        let finished = export.writer.finish();
        close(exporter);
        finished?;
        Ok(Outcome::Ok)
    })
}
