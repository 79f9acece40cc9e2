//! The `json` format: one object a line.
//!
//! Addresses and bit patterns are `"0x…"` strings, because many readers round numbers to 53 bits.

use std::sync::Arc;

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap};
use ptrail::view::{Branch, Thread};

use super::describe::Value::{Absent, Address, Count, Flag, Hex, Text};
use super::describe::{self, Field};
use super::listing::{Rendered, RenderedBlocks};
use super::{Append, Listing, Memory, Output, PacketPrinter, Printer};
use crate::recording::{Names, Source};

/// Prints an object for each instruction, branch, packet, event and gap.
pub struct Json<'a> {
    listing: Listing<'a>,
    /// The stream, and the thread in it if that is a CPU's.
    source: (Option<Source>, Option<Thread>),
    instructions: RenderedBlocks,
    branches: Rendered<(u64, Option<u64>, u8, u32)>,
    /// The end of each line of the present block.
    end: Vec<u8>,
}

impl<'a> Json<'a> {
    /// A printer of the code in `listing`.
    pub fn new(listing: Listing<'a>) -> Self {
        let (instructions, branches, end) = Default::default();
        Self { listing, source: (None, None), instructions, branches, end }
    }
}

fn begin<'l>(line: &'l mut Vec<u8>, kind: &str) -> &'l mut Vec<u8> {
    line.text("{\"type\":\"").text(kind).text("\"")
}

#[inline]
fn members(line: &mut Vec<u8>, fields: &[Field<'_>]) {
    for &(key, value) in fields.iter().filter(|(_, value)| *value != Absent) {
        line.text(",\"").text(key).text("\":");
        match value {
            Absent => {}
            Flag(flag) => _ = line.text(if flag { "true" } else { "false" }),
            Count(count) => _ = line.decimal(count),
            Hex(bits) | Address(bits) => _ = line.text("\"0x").hex(bits).text("\""),
            Text(text) => serde_json::to_writer(&mut *line, text).expect("any text is valid"),
        }
    }
}

/// The symbol of `address` and the offset into it, under these two keys.
fn location(line: &mut Vec<u8>, keys: [&'static str; 2], symbols: Names<'_>, address: Option<u64>) {
    if let Some(at) = address.and_then(|address| symbols.locate(address)) {
        members(line, &[(keys[0], Text(at.name)), (keys[1], Count(at.offset))]);
    }
}

#[inline]
fn marks(line: &mut Vec<u8>, speculative: bool, inferred: bool) {
    for (key, _) in [("speculative", speculative), ("inferred", inferred)].iter().filter(|m| m.1) {
        members(line, &[(key, Flag(true))]);
    }
}

#[inline]
fn end(line: &mut Vec<u8>, (source, thread): (Option<Source>, Option<Thread>), time: Option<u64>) {
    if let Some(time) = time {
        line.text(",\"time\":").decimal(time);
    }
    if let Some(Thread { pid, tid }) = thread {
        line.text(",\"pid\":").decimal(pid.into()).text(",\"tid\":").decimal(tid.into());
    }
    match source {
        Some(Source::Cpu(number)) => line.text(",\"core\":").decimal(number.into()),
        Some(Source::Thread(id)) => line.text(",\"tid\":").decimal(id.into()),
        None => line,
    }
    .text("}\n");
}

impl Printer for Json<'_> {
    fn stream(&mut self, _: &mut Output, source: Option<Source>, _: bool) {
        self.source = (source, None);
    }

    fn thread(&mut self, thread: Option<Thread>, _: Arc<str>) {
        self.source.1 = thread;
    }

    fn enter(&mut self, pid: Option<u32>, detail: &Detail<'_>) {
        self.listing.enter(pid, detail);
    }

    fn memory(&self) -> Memory {
        Memory { source: self.source.0, thread: self.source.1, ..Memory::default() }
    }

    fn recall(&mut self, memory: &Memory) {
        self.source = (memory.source, memory.thread);
    }

    fn instructions(&mut self, out: &mut Output, block: &Block, detail: Detail<'_>) {
        self.end.clear();
        marks(&mut self.end, block.speculative, block.inferred);
        end(&mut self.end, self.source, detail.time);
        let space = detail.space;
        let lines =
            self.instructions.lines(&mut self.listing, block, detail, |line, listing, at| {
                let text = listing.disassemble(at, space, block.mode);
                let fields = [
                    ("ip", Address(at.ip)),
                    ("length", Count(at.length.into())),
                    ("class", Text(describe::class(at.class))),
                    ("text", Text(&text)),
                ];
                members(begin(line, "instruction"), &fields);
                location(line, ["symbol", "symbol_offset"], listing.symbols, Some(at.ip));
            });
        for line in lines {
            out.buffer.extend_from_slice(line);
            out.buffer.extend_from_slice(&self.end);
        }
    }

    fn branch(&mut self, out: &mut Output, branch: &Branch, time: Option<u64>) {
        let Branch { from, to, class, speculative, inferred } = *branch;
        out.buffer.extend_from_slice(self.branches.get(
            (from, to, class as u8, self.listing.setting),
            |line| {
                let fields = [
                    ("from", Address(from)),
                    ("to", describe::address(to)),
                    ("class", Text(describe::class(class))),
                ];
                members(begin(line, "branch"), &fields);
                location(line, ["from_symbol", "from_offset"], self.listing.symbols, Some(from));
                location(line, ["to_symbol", "to_offset"], self.listing.symbols, to);
            },
        ));
        marks(&mut out.buffer, speculative, inferred);
        end(&mut out.buffer, self.source, time);
    }

    fn event(&mut self, out: &mut Output, event: &Event) {
        let line = begin(&mut out.buffer, "event");
        describe::event(&event.kind, |name, fields| {
            members(line, &[("kind", Text(name)), ("ip", describe::address(event.ip))]);
            members(line, fields);
        });
        let status = if event.status { Flag(true) } else { Absent };
        members(line, &[("status", status), ("offset", Count(event.offset))]);
        end(line, self.source, event.time);
    }

    fn gap(&mut self, out: &mut Output, gap: &Gap) {
        let line = begin(&mut out.buffer, "gap");
        describe::reason(&gap.reason, |name, fields| {
            members(line, &[("reason", Text(name)), ("message", Text(&gap.reason.to_string()))]);
            members(line, fields);
        });
        let ip = describe::address(gap.ip);
        members(
            line,
            &[("ip", ip), ("offset", Count(gap.offset)), ("skipped", Count(gap.skipped))],
        );
        end(line, self.source, gap.time);
    }
}

impl PacketPrinter for Json<'_> {
    fn packet(&mut self, out: &mut Output, offset: u64, name: &str, fields: &[Field<'_>]) {
        let line = begin(&mut out.buffer, "packet");
        line.text(",\"offset\":").decimal(offset).text(",\"kind\":\"").text(name).text("\"");
        members(line, fields);
        end(line, self.source, None);
    }
}
