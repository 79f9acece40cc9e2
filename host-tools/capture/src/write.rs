//! A capture in memory to records.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};
use std::path::Path;

use embedded_io_adapters::std::FromStd;
use ptrail::Budget;
use ptrail::buffer::Fault;
use ptrail::capture::{
    CELL, Cell, Code, Error, Exporter, Fields, Kept, Options, Patch, Records, Registers, Scope,
    Subject, Switch, SwitchAddress, Writer,
};
use ptrail::cpu::AddressSpace;
use ptrail::image::{self, Travel};

use crate::index::{Index, last_of};
use crate::timeline::{overlap, rank};
use crate::{Capture, Moment, Timeline, Traced, write_whole};

/// The exporter's arena. A quarter of it remembers some 70,000 pages of code.
const ARENA: usize = 16 << 20;

/// No switch record takes more bytes than this, even as a console line.
const LONGEST_SWITCH: u64 = 96;

/// How far a symbol of unknown size is taken to reach, and how far any is.
const LABEL_REACH: u64 = 4096;
const SYMBOL_REACH: u64 = 1 << 20;

impl Capture<'_> {
    /// Writes the capture file. It appears whole or not at all, and only its owner can read it.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        write_whole(path, |out| self.write(out, Options::default())).map(drop)
    }

    /// Writes the capture in any form, and says how much of each stream was kept. Streams share a
    /// limit evenly, and what one leaves goes to those after it.
    pub fn write(&self, out: impl Write, options: Options) -> io::Result<Vec<Kept>> {
        let mut out = Remembering { out, error: None };
        let result = self.write_to(&mut Writer::new(FromStd::new(&mut out), options));
        result.map_err(|error| out.error.unwrap_or_else(|| io::Error::other(error)))
    }

    fn write_to(&self, writer: &mut Writer<FromStd<impl Write>>) -> Result<Vec<Kept>, Error> {
        writer.begin(self.producer)?;
        self.reason.iter().try_for_each(|reason| unless_full(writer.write(reason)))?;
        self.wall_clock.iter().try_for_each(|clock| unless_full(writer.write(clock)))?;
        if let Some(address) = self.switch_address {
            unless_full(writer.write(&SwitchAddress { address }))?;
        }

        let timeline = Timeline::new(&self.code, &self.patches);
        let mut source = Source::new(self, &timeline);
        let mut arena = Box::<[u8]>::new_uninit_slice(ARENA);
        let mut kept = Vec::new();
        let mut exporter = Exporter::init(&mut arena, &mut source).expect("the arena is large");
        for (done, traced) in self.streams.iter().enumerate() {
            let left = (self.streams.len() - done) as u64;
            let (before, share) = (writer.written(), writer.room() / left);
            write_switches(traced, share / 2, writer)?;
            let share = share.saturating_sub(writer.written() - before);
            let mut trace = traced.trace.borrowed();
            if trace.iter().any(|(_, bytes)| bytes == Err(Fault::NotCaptured)) {
                writer.mark_limited();
            }
            let mut export = exporter.export(&traced.stream, &mut trace, share);
            kept.push(Budget::finish(|budget| export.run(writer, budget))?);
            if let Some(state) = &traced.state {
                unless_full(writer.write(&Registers::new(traced.stream.id, state)))?;
            }
        }
        for name in &self.threads {
            unless_full(writer.write(name))?;
        }
        let undecoded = self.streams.iter().any(|traced| traced.stream.format.known().is_none());
        unless_full(source.write_rest(undecoded, &mut writer.records(u64::MAX)))?;
        writer.finish()?;
        Ok(kept)
    }
}

/// Writes the newest switches that `allowance` is sure to hold. Before them no thread is known.
fn write_switches(
    traced: &Traced<'_>,
    allowance: u64,
    writer: &mut Writer<FromStd<impl Write>>,
) -> Result<(), Error> {
    let left_out = (traced.switches.len() as u64).saturating_sub(allowance / LONGEST_SWITCH);
    if left_out > 0 {
        writer.mark_limited();
    }
    traced.switches[left_out as usize..].iter().try_for_each(|switch| {
        writer.write(&Switch { stream: traced.stream.id, time: switch.time, thread: switch.thread })
    })
}

fn unless_full(result: Result<(), Error>) -> Result<(), Error> {
    result.or_else(|error| if error == Error::Full { Ok(()) } else { Err(error) })
}

/// Keeps the operating system's error, of which `embedded-io` passes on only a rough kind.
struct Remembering<W> {
    out: W,
    error: Option<io::Error>,
}

impl<W> Remembering<W> {
    fn keep(&mut self, error: io::Error) -> io::Error {
        self.error.insert(error).kind().into()
    }
}

impl<W: Write> Write for Remembering<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write_all(bytes).map(|()| bytes.len()).map_err(|error| self.keep(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|error| self.keep(error))
    }
}

/// The kind of a record, the number of the item that it came from, and its address.
type Written = HashSet<(u32, usize, u64)>;

fn write_once<F: Fields>(
    written: &mut Written,
    (number, address): (usize, u64),
    record: &F,
    records: &mut Records<'_>,
) -> Result<(), Error> {
    if !written.contains(&(F::KIND, number, address)) {
        match records.write(record) {
            // An absurd name is not worth the rest of the capture.
            Ok(()) | Err(Error::TooLong) => written.insert((F::KIND, number, address)),
            error => return error,
        };
    }
    Ok(())
}

/// Describes a cell by all that was ever there, so that the time plays no part in the export.
struct Source<'a> {
    capture: &'a Capture<'a>,
    timeline: &'a Timeline<'a>,
    code: Moment<'a>,
    /// The streams that are still to be exported.
    streams: std::slice::Iter<'a, Traced<'a>>,
    symbols: Index,
    modules: Index,
    written: Written,
}

fn reach(size: u64) -> u64 {
    if size == 0 { LABEL_REACH } else { size.min(SYMBOL_REACH) }
}

impl<'a> Source<'a> {
    fn new(capture: &'a Capture<'a>, timeline: &'a Timeline<'a>) -> Self {
        let symbols = capture.symbols.iter().map(|s| (s.scope.pid, s.address, reach(s.size)));
        let modules = capture.modules.iter().map(|m| (m.scope.pid, m.address, m.size));
        Self {
            capture,
            timeline,
            code: timeline.at_end(None),
            streams: capture.streams.iter(),
            symbols: Index::new(symbols),
            modules: Index::new(modules),
            written: Written::new(),
        }
    }

    fn write_cell(
        &mut self,
        pid: Option<u32>,
        cell: u64,
        visible: impl Fn(Scope) -> bool,
        records: &mut Records<'_>,
    ) -> Result<(), Error> {
        let written = &mut self.written;
        // What overrides comes first, so that a limit can leave code missing and never false.
        for (number, patch) in self.timeline.patches_near(pid, cell) {
            let [old, new] =
                [patch.old, patch.new].map(|bytes| overlap(cell, CELL, patch.address, bytes).1);
            if visible(patch.scope) && old.len() + new.len() > 0 {
                let part = Patch { address: patch.address.max(cell), old, new, ..patch };
                write_once(written, (number, cell), &part, records)?;
            }
        }
        let mut versions: Vec<_> = self.timeline.code_near(pid, cell).collect();
        versions.sort_by_key(|(_, code)| Reverse(rank(code)));
        for (number, code) in versions {
            let (_, bytes) = overlap(cell, CELL, code.address, code.bytes);
            if visible(code.scope) && !bytes.is_empty() {
                let part = Code { address: code.address.max(cell), bytes, ..code };
                write_once(written, (number, cell), &part, records)?;
            }
        }
        let meets = |scope, address, size| {
            visible(scope)
                && address <= last_of(cell, CELL as u64)
                && cell <= last_of(address, size)
        };
        for number in self.symbols.near(pid, cell) {
            let symbol = &self.capture.symbols[number];
            if meets(symbol.scope, symbol.address, reach(symbol.size)) {
                write_once(written, (number, 0), symbol, records)?;
            }
        }
        for number in self.modules.near(pid, cell) {
            let module = &self.capture.modules[number];
            if meets(module.scope, module.address, module.size) {
                write_once(written, (number, 0), module, records)?;
            }
        }
        Ok(())
    }

    /// Writes the modules that never ran, and `all_code` if a stream's needs are not known.
    fn write_rest(&mut self, all_code: bool, records: &mut Records<'_>) -> Result<(), Error> {
        for (number, module) in self.capture.modules.iter().enumerate() {
            write_once(&mut self.written, (number, 0), module, records)?;
        }
        let cells = self.capture.code.iter().filter(|_| all_code).flat_map(|code| {
            let last = last_of(code.address, code.bytes.len() as u64);
            (code.address / CELL as u64..=last / CELL as u64).map(|cell| (code.scope.pid, cell))
        });
        (cells.collect::<BTreeSet<_>>().into_iter())
            .try_for_each(|(pid, cell)| self.write_cell(pid, cell * CELL as u64, |_| true, records))
    }
}

impl image::Code for Source<'_> {
    fn read(&mut self, space: &AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        self.code.read(space, address, buffer)
    }

    fn canonical(&self, space: &AddressSpace) -> AddressSpace {
        self.code.canonical(space)
    }

    fn travel(&mut self, time: u64) -> Travel {
        self.code.travel(time)
    }
}

impl Subject for &mut Source<'_> {
    fn describe(&mut self, cell: &Cell<'_>, records: &mut Records<'_>) -> Result<(), Error> {
        let (pid, space) = (cell.scope().pid, cell.space());
        self.write_cell(pid, cell.address(), |scope| scope.contains(pid, &space), records)
    }

    fn enter_process(&mut self, pid: Option<u32>) {
        let switches = self.streams.next().map_or(&[][..], |traced| &traced.switches);
        self.code = self.timeline.at_end(pid).following(switches);
    }

    fn running(&self) -> Option<u32> {
        self.code.running()
    }
}
