//! Samples to lines, column for column as `perf script` prints them.

use std::ops::Range;

use ptrail::view::Thread;
use rustc_hash::FxHashMap;

use super::Itrace;
use super::fields::{Columns, Fields};
use super::history::{History, LastBranch};
use super::places::{Places, Setting, padded_hex};
use super::sample::{Cause, Sample, What};
use super::synthetic;
use crate::message::printable;
use crate::output::Append;
use crate::perf_data::Session;
use crate::recording::Recording;

const SECOND: u64 = 1_000_000_000;

/// The columns before `period`, which many lines in a row have in common.
#[derive(Debug, Default)]
struct Heading {
    /// The setting and the TSC values for which the rest of this and the viewpoint hold.
    setting: Option<u32>,
    times: Range<u64>,
    /// The thread's name, padded, and the same with no padding.
    name: Vec<u8>,
    padding: usize,
    /// The ids and the CPU, and after `ids` bytes the time.
    rest: Vec<u8>,
    ids: usize,
    /// The TSC that was last turned into text, and the time that it showed.
    tsc: Option<u64>,
    shown: Option<u64>,
}

pub(super) struct Printer<'a> {
    pub settings: Vec<Setting>,
    recording: &'a Recording,
    session: &'a Session,
    itrace: Itrace,
    columns: Columns,
    nanoseconds: bool,
    places: Places<'a>,
    heading: Heading,
    /// The field `event` of instructions and of branches, and how wide it is for all.
    events: [String; 2],
    event_width: usize,
    histories: Vec<History>,
    /// Which of them is whose. The idle thread has one for each CPU.
    owners: FxHashMap<(Option<Thread>, Option<usize>), usize>,
    history: usize,
    to_skip: u64,
}

impl<'a> Printer<'a> {
    pub fn new(
        recording: &'a Recording,
        session: &'a Session,
        places: Places<'a>,
        (itrace, columns, nanoseconds): (Itrace, Columns, bool),
    ) -> Self {
        let (modifiers, recorded) = (&session.modifiers, session.longest_name);
        let events = ["instructions", "branches"].map(|name| format!("{name}{modifiers}"));
        let widths = [
            (itrace.instructions.is_some(), events[0].len()),
            (itrace.branches, events[1].len()),
            (itrace.transactions && !session.bts, "transactions".len()),
        ];
        let widths = widths.into_iter().filter_map(|(shown, width)| shown.then_some(width));
        let event_width = widths.fold(recorded, usize::max);
        Self {
            settings: Vec::new(),
            recording,
            session,
            itrace,
            columns,
            nanoseconds,
            places,
            heading: Heading::default(),
            events: events.map(|name| format!("{name:>event_width$}: ")),
            event_width,
            histories: Vec::new(),
            owners: FxHashMap::default(),
            history: 0,
            // perf leaves out one more of BTS than it is asked to.
            to_skip: itrace.skip.saturating_add((session.bts && itrace.skip > 0).into()),
        }
    }

    #[inline]
    pub fn print(&mut self, sample: &Sample, out: &mut Vec<u8>) {
        let heading = &self.heading;
        if heading.setting != Some(sample.setting) || !heading.times.contains(&sample.time) {
            self.enter(sample);
        }
        match sample.what {
            What::Step { period, taken } => {
                if period > 0 && self.is_shown() {
                    self.line(sample, period, None, out);
                }
                if taken {
                    self.branch(sample, sample.ip, out);
                }
            }
            What::Start { after } => self.branch(sample, after, out),
            What::Error(trouble) => {
                let setting = &self.settings[sample.setting as usize];
                let time = self.session.timed.then(|| self.session.clock.nanoseconds(sample.time));
                synthetic::error(trouble, setting, time.unwrap_or(0), sample.ip, out);
            }
            // A frequency stays news until it is shown, so it is not counted.
            What::CoreRatio(_) if self.to_skip > 4 => {}
            What::CoreRatio(_) => self.line(sample, 1, Some("cbr"), out),
            what if self.is_shown() => self.line(sample, 1, synthetic::name(what), out),
            _ => {}
        }
    }

    #[inline]
    fn is_shown(&mut self) -> bool {
        let shown = self.to_skip == 0;
        self.to_skip = self.to_skip.saturating_sub(1);
        shown
    }

    #[inline(never)]
    fn enter(&mut self, sample: &Sample) {
        let Setting { stream, cpu, thread, pid, space, mode } =
            self.settings[sample.setting as usize];
        let time = Some(sample.time).filter(|_| self.session.timed);
        self.places.number = self.places.viewpoint.turn_to(pid, &space, time);
        self.places.mode = mode;
        let mut times = if time.is_some() { self.places.viewpoint.times() } else { 0..u64::MAX };
        let names = thread.filter(|_| time.is_some()).map(|it| self.recording.threads.of(it));
        let names = names.unwrap_or_default();
        let (past, future) = names.split_at(names.partition_point(|it| it.from <= sample.time));
        times.start = past.last().map_or(times.start, |name| name.from.max(times.start));
        times.end = future.first().map_or(times.end, |name| name.from.min(times.end));
        let is_shared = thread.is_none_or(|thread| thread.tid == 0);
        self.history =
            *self.owners.entry((thread, is_shared.then_some(stream))).or_insert_with(|| {
                self.histories.push(History::default());
                self.histories.len() - 1
            });

        let (pid, tid) = thread.map_or((-1, -1), |thread| (thread.pid as i32, thread.tid as i32));
        let name = thread.and_then(|it| self.recording.thread_name(it, time.unwrap_or(u64::MAX)));
        let unnamed = || if tid == 0 { "swapper".into() } else { format!(":{tid}") };
        let name = name.map_or_else(unnamed, printable);
        let (fields, mut heading) = (self.columns.counted, Heading::default());
        if fields.contains(Fields::COMM) {
            heading.padding = 16usize.saturating_sub(name.len());
            heading.name.spaces(heading.padding).text(&name).text(" ");
        }
        let rest = &mut heading.rest;
        match (fields.contains(Fields::PID), fields.contains(Fields::TID)) {
            (true, true) => rest.display(format_args!("{pid:5}/{tid:<5} ")),
            (true, false) => rest.display(format_args!("{pid:5} ")),
            (false, true) => rest.display(format_args!("{tid:5} ")),
            (false, false) => rest,
        };
        if fields.contains(Fields::CPU) {
            rest.display(format_args!("[{:03}] ", cpu.map_or(-1, i64::from)));
        }
        let (setting, ids) = (Some(sample.setting), rest.len());
        self.heading = Heading { setting, times, ids, ..heading };
    }

    /// The columns up to `period`.
    #[inline]
    fn begin(&mut self, tsc: u64, period: u64, fields: Fields, padded: bool, out: &mut Vec<u8>) {
        let heading = &mut self.heading;
        if fields.contains(Fields::TIME) && heading.tsc.replace(tsc) != Some(tsc) {
            let time = self.session.clock.nanoseconds(tsc);
            let (shown, unit) =
                if self.nanoseconds { (time, SECOND) } else { (time / 1000, SECOND / 1000) };
            if heading.shown.replace(shown) != Some(shown) {
                heading.rest.truncate(heading.ids);
                padded_decimal(&mut heading.rest, time / SECOND, 5);
                // The leading one keeps the zeros, and then gives way to the point.
                let point = heading.rest.len();
                heading.rest.decimal(unit + shown % unit).text(": ")[point] = b'.';
            }
        }
        out.extend_from_slice(&heading.name[if padded { 0 } else { heading.padding }..]);
        out.extend_from_slice(&heading.rest);
        match period {
            _ if !fields.contains(Fields::PERIOD) => {}
            1 => _ = out.text("         1 "),
            _ => _ = padded_decimal(out, period, 10).text(" "),
        }
    }

    /// Takes a branch. The instruction that the line may show is at `instruction`.
    #[inline]
    fn branch(&mut self, sample: &Sample, instruction: u64, out: &mut Vec<u8>) {
        if self.itrace.needs_history() {
            let stream = self.settings[sample.setting as usize].stream;
            self.histories[self.history].branch(sample, stream, &self.itrace);
        }
        if !(sample.flags.is_chosen(&self.itrace) && self.is_shown()) {
            return;
        }
        let fields = self.columns.counted;
        self.begin(sample.time, 1, fields, true, out);
        if fields.contains(Fields::EVENT) {
            out.text(&self.events[1]);
        }
        if fields.contains(Fields::FLAGS) {
            out.extend_from_slice(self.places.flags(sample.ip, sample.flags));
        }
        match (fields.contains(Fields::IP), self.columns.targets) {
            (true, true) => out.extend_from_slice(self.places.branch(sample.ip, sample.to, fields)),
            (true, false) => out.text(" ").extend_from_slice(self.places.place(sample.ip, fields)),
            (false, true) => {
                out.text(" => ").extend_from_slice(self.places.place(sample.to, fields))
            }
            (false, false) => {}
        }
        self.end(instruction, fields, out);
    }

    /// The line of an instruction, or of the `event` with this name.
    #[inline]
    fn line(&mut self, sample: &Sample, period: u64, event: Option<&str>, out: &mut Vec<u8>) {
        let is_counted = matches!(sample.what, What::Step { .. } | What::Transaction);
        let fields = if is_counted { self.columns.counted } else { self.columns.synthetic };
        let has_chain = self.itrace.chain > 0 && fields.contains(Fields::IP);
        self.begin(sample.time, period, fields, !has_chain, out);
        match event {
            _ if !fields.contains(Fields::EVENT) => {}
            Some(name) => {
                out.spaces(self.event_width.saturating_sub(name.len())).text(name).text(": ");
            }
            None => _ = out.text(&self.events[0]),
        }
        if fields.contains(Fields::FLAGS) {
            out.extend_from_slice(self.places.flags(sample.ip, sample.flags));
        }
        if !is_counted && fields.contains(Fields::SYNTH) {
            synthetic::payload(sample.what, self.session, out);
        }
        if fields.contains(Fields::ADDR) {
            padded_hex(out, sample.to);
        }
        if has_chain {
            out.push(b'\n');
            for address in self.histories[self.history].chain(sample.ip, self.itrace.chain) {
                out.text("\t").extend_from_slice(self.places.frame(address, fields));
                out.push(b'\n');
            }
        } else if fields.contains(Fields::IP) {
            out.text(" ").extend_from_slice(self.places.place(sample.ip, fields));
        }
        if fields.contains(Fields::BRSTACK) {
            self.last_branches(fields.contains(Fields::DSO), out);
        }
        self.end(sample.ip, fields, out);
    }

    fn last_branches(&mut self, with_files: bool, out: &mut Vec<u8>) {
        for &LastBranch { from, to, flags } in &self.histories[self.history].branches {
            for (lead, address) in [(" 0x", from), ("/0x", to)] {
                out.text(lead).hex(address);
                if with_files {
                    out.extend_from_slice(self.places.file(address));
                }
            }
            out.text(if flags.in_transaction { "/-/X" } else { "/-/-" });
            out.text(if flags.cause == Cause::Abort { "/A/0/ " } else { "/-/0/ " });
        }
    }

    #[inline]
    fn end(&mut self, instruction: u64, fields: Fields, out: &mut Vec<u8>) {
        if fields.intersects(Fields::INSN | Fields::INSNLEN) {
            out.extend_from_slice(self.places.instruction(instruction, fields));
        }
        out.push(b'\n');
    }
}

fn padded_decimal(out: &mut Vec<u8>, value: u64, width: usize) -> &mut Vec<u8> {
    let digits = value.checked_ilog10().unwrap_or(0) as usize + 1;
    out.spaces(width.saturating_sub(digits)).decimal(value)
}
