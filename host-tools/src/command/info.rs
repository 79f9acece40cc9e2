//! `ptrail info`.

use std::collections::BTreeMap;
use std::fmt::Display;

use ptrail::buffer::{Ending, Format};
use ptrail::capture::VERSION;
use ptrail::cpu::{Model, RangeUse};
use ptrail::view::Thread;
use ptrail_capture::{Loaded, Traced};

use crate::input::Input;
use crate::input::capture;
use crate::message::printable;
use crate::output::{Append, Output};
use crate::recording::{Found, Recording, Source};
use crate::{Result, decode};

const EXAMPLES: &str = "\
Examples:
  ptrail info crash.ptrail
  ptrail info serial.log --dump 1";

/// Describe a capture: its streams, its code, and why it was made
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Info {
    #[command(flatten)]
    input: Input,
}

struct Table<'a>(&'a mut Vec<u8>);

impl Table<'_> {
    fn row(&mut self, name: &str, value: impl Display) {
        self.0.display(format_args!("{name:15} {}\n", printable(&value.to_string())));
    }
}

impl Info {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let recording = self.input.open_quietly()?;
        recording.selection.refuse_counts("info")?;
        let table = &mut Table(&mut out.buffer);
        if !recording.facts.is_empty() {
            recording.facts.iter().for_each(|(name, value)| table.row(name, value));
            recording.notes.iter().for_each(|note| table.row("note", note));
            threads(table, &recording);
            return Ok(());
        }
        let Some(found) = &recording.capture else {
            decode::require_psb(&recording)?;
            let format = recording.streams.first().map(|stream| stream.format).unwrap_or_default();
            table.row(
                "format",
                match format {
                    Format::Pt => "Intel PT".into(),
                    bts => capture::format_name(bts.into()),
                },
            );
            recording.streams.iter().for_each(|stream| table.row("trace", bytes(stream.held())));
            return Ok(());
        };
        let loaded = found.load();
        summary(table, found, &loaded, &recording);
        let is_included = self.input.included(&recording);
        for traced in &loaded.capture.streams {
            if is_included(traced.stream.id) {
                stream(table, traced, &loaded);
            }
        }
        threads(table, &recording);
        if !recording.image.modules.is_empty() {
            table.0.text("\nmodules\n");
        }
        for module in &recording.image.modules {
            let mut text = format!("{:#x}+{:#x} {}", module.address, module.size, module.path);
            let id = hex::encode(&module.build_id);
            text.extend((!id.is_empty()).then(|| format!(", build id {id}")));
            text.extend(module.scope.pid.map(|pid| format!(", process {pid}")));
            text.extend((module.from > 0).then(|| format!(", from TSC {}", module.from)));
            table.0.text("  ").text(&printable(&text)).text("\n");
        }
        Ok(())
    }
}

/// The threads of a recording whose CPUs switch, and where each ran.
fn threads(table: &mut Table<'_>, recording: &Recording) {
    if !recording.has_switches() {
        return;
    }
    let mut spells: BTreeMap<_, BTreeMap<_, usize>> = BTreeMap::new();
    for stream in &recording.streams {
        let Some(Source::Cpu(cpu)) = stream.source else { continue };
        let runs = stream.switches.chunk_by(|a, b| a.thread == b.thread);
        for thread in runs.filter_map(|run| run[0].thread) {
            *spells.entry(thread).or_default().entry(cpu).or_default() += 1;
        }
    }
    table.0.text("\nthreads, and how often each ran\n");
    let wanted = |thread: &Thread| recording.selection.has_thread(Some(*thread));
    for thread in recording.all_threads().into_iter().filter(wanted) {
        let on = spells.get(&thread).into_iter().flatten();
        let on: Vec<_> = on.map(|(cpu, count)| format!("{count} on core {cpu}")).collect();
        let on = if on.is_empty() { "never".into() } else { on.join(", ") };
        table.0.display(format_args!("  {}: {on}\n", recording.thread_title(Some(thread))));
    }
}

fn bytes(count: usize) -> String {
    format!("{count} bytes")
}

fn summary(table: &mut Table<'_>, found: &Found, loaded: &Loaded<'_>, recording: &Recording) {
    let capture = &loaded.capture;
    let form = if found.dumps.is_empty() { "file" } else { "in a console log" };
    table.row("format", format_args!("capture {form}, version {VERSION}"));
    for (number, line) in (1..).zip(&found.dumps) {
        let mark = if number == found.chosen { ", shown here" } else { "" };
        table.row(&format!("dump {number}"), format_args!("at line {line}{mark}"));
    }
    table.row("written by", if capture.producer.is_empty() { "unknown" } else { capture.producer });
    recording.reason.iter().for_each(|reason| table.row("reason", &reason.text));
    let whole = if loaded.limited { "whole, under a size limit" } else { "whole" };
    table.row("state", found.damage(&loaded.losses).as_deref().unwrap_or(whole));
    table.row("code", bytes(capture.code.iter().map(|code| code.bytes.len()).sum()));
    table.row("patches", capture.patches.len());
    table.row("symbols", capture.symbols.len());
    if loaded.unknown_records > 0 {
        table.row("skipped", format_args!("{} records of later kinds", loaded.unknown_records));
    }
}

fn stream(
    table: &mut Table<'_>,
    Traced { stream, state, trace, .. }: &Traced<'_>,
    loaded: &Loaded<'_>,
) {
    let mut title = capture::name(stream);
    title.extend(stream.pid.map(|pid| format!(" of process {pid}")));
    title.extend((!stream.name.is_empty()).then(|| format!(" ({})", printable(stream.name))));
    table.0.text("\n").text(&title).text("\n");

    let facts = [
        (stream.emulated, ", emulated"),
        (stream.unflushed, ", unflushed, write position unknown"),
        (stream.wrapped, ", wrapped"),
        (stream.ending() == Ending::Stopped, ", stopped by the hardware"),
        (stream.ending() == Ending::Failed, ", stopped by an error"),
    ];
    let facts: String = facts.iter().filter(|fact| fact.0).map(|fact| fact.1).collect();
    table.row("  trace", format_args!("{}{facts}", capture::format_name(stream.format)));
    table.row("  held", format_args!("{} of {} bytes", trace.held(), stream.size));
    if stream.model != (0, 0, 0) {
        let (family, model, stepping) = stream.model;
        table.row("  processor", Model { family, model, stepping });
    }
    if let Some(state) = state {
        let (control, status) = (state.control.bits(), state.status.bits());
        table.row(
            "  registers",
            format_args!("CTL {control:#x}, STATUS {status:#x}, TSC {}", state.tsc),
        );
    }
    if stream.format.known().is_none() {
        return;
    }
    let digests = loaded.digests_of(stream.id);
    let instructions =
        digests.iter().map(|digest| digest.instructions).fold(0, u64::saturating_add);
    table.row("  stretches", format_args!("{}, with {instructions} instructions", digests.len()));
    let config = stream.settings.config();
    let clock = config.events.clock;
    if clock.tsc_denominator != 0 {
        let ratio = format!("{}/{}", clock.tsc_numerator, clock.tsc_denominator);
        let (mtc, nominal) = (clock.mtc_frequency, clock.nominal_ratio);
        table.row(
            "  clock",
            format_args!("TSC ratio {ratio}, MTC frequency {mtc}, nominal ratio {nominal}"),
        );
    }
    for range in config.filters.0.iter().filter(|range| range.purpose != RangeUse::Unused) {
        let name = if range.purpose == RangeUse::Stop { "  stop range" } else { "  filter" };
        table.row(name, format_args!("{:#x}-{:#x}", range.first, range.last));
    }
}
