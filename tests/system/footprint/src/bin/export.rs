//! From saved registers, a ToPA chain and live code to a capture, as a file or on a console.
//!
//! The writer, the exporter and the trace are the caller's, as a kernel keeps them in its arena.

#![no_std]
#![no_main]

use core::convert::Infallible;
use core::mem::MaybeUninit;

use ptrail::Budget;
use ptrail::buffer::{OutputTrace, Windowed};
use ptrail::capture::{Export, Exporter, Live, Reason, Registers, Stream, Symbol, Symbols, Writer};
use ptrail::cpu::{AddressSpace, SavedState};
use ptrail_footprint::Kernel;

struct Console(fn(&[u8]) -> usize);

impl embedded_io::ErrorType for Console {
    type Error = Infallible;
}

impl embedded_io::Write for Console {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        Ok(self.0(bytes))
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Names(fn(u64) -> Option<Symbol<'static>>);

impl Symbols for Names {
    fn find(&mut self, _: &AddressSpace, address: u64) -> Option<Symbol<'_>> {
        self.0(address)
    }
}

type Memory = Windowed<fn(u64, &mut [u8]) -> bool, &'static mut [u8]>;

struct Dump<'a> {
    kernel: &'a Kernel,
    names: Names,
    state: SavedState,
    reason: Reason<'a>,
    writer: Writer<Console>,
    budget: Budget,
}

struct Places<'a> {
    arena: &'a mut [MaybeUninit<u8>],
    trace: OutputTrace<Memory>,
    stream: MaybeUninit<Stream<'a>>,
    exporter: MaybeUninit<Exporter<'a, Live<&'a Kernel, Names>>>,
    export: MaybeUninit<Export<'a>>,
}

#[inline(never)]
fn begin<'a>(dump: &mut Dump<'a>, places: &'a mut Places<'a>) -> Option<&'a mut Export<'a>> {
    dump.writer.begin("footprint").ok()?;
    dump.writer.write(&dump.reason).ok()?;
    dump.writer.write(&Registers::new(0, &dump.state)).ok()?;
    let stream = places.stream.write(Stream::of_cpu(0, &dump.state));
    let exporter = Exporter::init(places.arena, Live::new(dump.kernel, dump.names)).ok()?;
    let exporter = places.exporter.write(exporter);
    Some(places.export.write(exporter.export(stream, &mut places.trace, dump.writer.room())))
}

#[unsafe(no_mangle)]
extern "C" fn _start<'a>(dump: &mut Dump<'a>, places: &'a mut Places<'a>) -> bool {
    begin(dump, places)
        .is_some_and(|export| export.run(&mut dump.writer, &mut dump.budget).is_ready())
        && dump.writer.finish().is_ok()
}
