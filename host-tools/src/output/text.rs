//! The `text` format, for people.

use std::sync::Arc;

use ptrail::cpu::Mode;
use ptrail::event::{Event, Kind};
use ptrail::flow::{Block, Detail, Gap};
use ptrail::view::{Branch, Thread};

use super::describe::{self, Field, Value};
use super::listing::{Rendered, RenderedBlocks};
use super::writer::hex_digits;
use super::{Append, Listing, Memory, Output, PacketPrinter, Printer};
use crate::recording::{Names, Source};

/// The least widths of the columns.
const ADDRESS_WIDTH: usize = 12;
const SYMBOL_WIDTH: usize = 24;
const TIME_WIDTH: usize = 16;
const OFFSET_WIDTH: usize = 8;

/// Prints a line for each instruction, branch, packet or gap, and for events worth seeing.
pub struct Text<'a> {
    listing: Listing<'a>,
    timestamps: bool,
    /// The mode that the reader takes the code to be in.
    mode: Mode,
    /// The thread that is named before the next line. One that has no lines is not.
    thread: Option<Arc<str>>,
    instructions: RenderedBlocks,
    branches: Rendered<(u64, Option<u64>, u8, u32)>,
    events: Rendered<(u64, u32)>,
}

impl<'a> Text<'a> {
    /// With `timestamps`, each line begins with the TSC.
    pub fn new(listing: Listing<'a>, timestamps: bool) -> Self {
        let (instructions, branches, events) = Default::default();
        Self {
            listing,
            timestamps,
            mode: Mode::Bits64,
            thread: None,
            instructions,
            branches,
            events,
        }
    }

    #[inline]
    fn name_thread(&mut self, out: &mut Output) {
        if let Some(title) = self.thread.take() {
            out.buffer.text("-- ").text(&title).text(" --\n");
        }
    }

    /// Whether the event tells a reader of the flow anything. JSON has them all.
    fn is_worth_seeing(&mut self, event: &Event) -> bool {
        match event.kind {
            Kind::Sync { .. } | Kind::Tick => false,
            Kind::CoreRatio(_) | Kind::ClockStep { .. } | Kind::ClockUnknown => self.timestamps,
            Kind::Mode(mode) => std::mem::replace(&mut self.mode, mode) != mode,
            Kind::Transaction(_) => !event.status,
            _ => true,
        }
    }

    fn fields(&mut self, line: &mut Vec<u8>, fields: &[Field<'_>]) {
        for &(key, value) in fields {
            if matches!(value, Value::Absent | Value::Flag(false)) {
                continue;
            }
            line.text(" ").text(key);
            match value {
                Value::Absent | Value::Flag(_) => {}
                Value::Count(count) => _ = line.text("=").decimal(count),
                Value::Hex(bits) => _ = line.text("=0x").hex(bits),
                Value::Text(text) => _ = line.text("=").text(text),
                Value::Address(address) => {
                    line.text("=").extend_from_slice(self.events.get(
                        (address, self.listing.setting),
                        |text| {
                            reference(text.text("0x").hex(address), self.listing.symbols, address);
                        },
                    ));
                }
            }
        }
    }
}

/// The time column, if there are `timestamps`.
#[inline]
fn begin(line: &mut Vec<u8>, timestamps: bool, time: Option<u64>) -> &mut Vec<u8> {
    #[inline(never)]
    fn column(line: &mut Vec<u8>, time: Option<u64>) -> &mut Vec<u8> {
        let mut digits = itoa::Buffer::new();
        let time = time.map_or("-", |time| digits.format(time));
        line.spaces(TIME_WIDTH.saturating_sub(time.len())).text(time).text("  ")
    }
    if timestamps { column(line, time) } else { line }
}

/// The address column, and the symbol column if there are any symbols.
fn place(line: &mut Vec<u8>, symbols: Names<'_>, address: u64) {
    line.spaces(ADDRESS_WIDTH.saturating_sub(hex_digits(address))).hex(address).text("  ");
    if !symbols.is_empty() {
        let name = symbols.locate(address).map(|at| at.to_string()).unwrap_or_default();
        line.display(format_args!("{name:SYMBOL_WIDTH$}  "));
    }
}

/// The name of an address that was just written, if it has one.
fn reference(line: &mut Vec<u8>, symbols: Names<'_>, address: u64) {
    if let Some(location) = symbols.locate(address) {
        line.text(" <").display(location).text(">");
    }
}

#[inline]
fn end(line: &mut Vec<u8>, speculative: bool, inferred: bool) {
    match (speculative, inferred) {
        (false, false) => {}
        (true, false) => _ = line.text("  ; speculative"),
        (false, true) => _ = line.text("  ; inferred"),
        (true, true) => _ = line.text("  ; speculative, inferred"),
    }
    line.push(b'\n');
}

impl Printer for Text<'_> {
    fn stream(&mut self, out: &mut Output, source: Option<Source>, one_of_several: bool) {
        (self.mode, self.thread) = (Mode::Bits64, None);
        if let (Some(source), true) = (source, one_of_several) {
            out.buffer.text("== ").display(source).text(" ==\n");
        }
    }

    fn thread(&mut self, _: Option<Thread>, title: Arc<str>) {
        self.thread = Some(title);
    }

    fn enter(&mut self, pid: Option<u32>, detail: &Detail<'_>) {
        self.listing.enter(pid, detail);
    }

    fn enter_event(&mut self, pid: Option<u32>, time: Option<u64>) {
        self.listing.turn_in_place(pid, time);
    }

    fn memory(&self) -> Memory {
        let (mode, space) = (Some(self.mode), self.listing.space);
        Memory { unnamed: self.thread.clone(), mode, space, ..Memory::default() }
    }

    fn recall(&mut self, memory: &Memory) {
        (self.thread, self.mode) = (memory.unnamed.clone(), memory.mode.unwrap_or(Mode::Bits64));
        self.listing.space = memory.space;
    }

    fn instructions(&mut self, out: &mut Output, block: &Block, detail: Detail<'_>) {
        self.name_thread(out);
        let (space, time) = (detail.space, detail.time);
        let lines =
            self.instructions.lines(&mut self.listing, block, detail, |line, listing, at| {
                place(line, listing.symbols, at.ip);
                line.text(&listing.disassemble(at, space, block.mode));
                if let Some(target) = at.target {
                    reference(line, listing.symbols, target);
                }
            });
        for line in lines {
            begin(&mut out.buffer, self.timestamps, time).extend_from_slice(line);
            end(&mut out.buffer, block.speculative, block.inferred);
        }
    }

    fn branch(&mut self, out: &mut Output, branch: &Branch, time: Option<u64>) {
        self.name_thread(out);
        let line = begin(&mut out.buffer, self.timestamps, time);
        let key = (branch.from, branch.to, branch.class as u8, self.listing.setting);
        line.extend_from_slice(self.branches.get(key, |line| {
            place(line, self.listing.symbols, branch.from);
            line.display(format_args!("{:13} -> ", describe::class(branch.class)));
            match branch.to {
                Some(to) => reference(line.hex(to), self.listing.symbols, to),
                None => line.push(b'?'),
            }
        }));
        end(line, branch.speculative, branch.inferred);
    }

    fn event(&mut self, out: &mut Output, event: &Event) {
        if self.is_worth_seeing(event) {
            self.name_thread(out);
            let line = begin(&mut out.buffer, self.timestamps, event.time);
            describe::event(&event.kind, |name, fields| {
                self.fields(line.text("[").text(name), &[("ip", describe::address(event.ip))]);
                self.fields(line, fields);
            });
            line.text("]\n");
        }
    }

    fn gap(&mut self, out: &mut Output, gap: &Gap) {
        self.name_thread(out);
        begin(&mut out.buffer, self.timestamps, gap.time).text("[gap: ").display(gap).text("]\n");
    }
}

impl PacketPrinter for Text<'_> {
    fn packet(&mut self, out: &mut Output, offset: u64, name: &str, fields: &[Field<'_>]) {
        let line = out.buffer.spaces(OFFSET_WIDTH.saturating_sub(hex_digits(offset)));
        self.fields(line.hex(offset).text("  ").text(name), fields);
        line.push(b'\n');
    }
}
