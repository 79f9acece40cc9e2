//! What `ptrail info` says of a perf.data, and what every command notes.

use std::collections::{BTreeMap, BTreeSet};

use ptrail::buffer::Format;

use super::format::{PerfFile, What};
use crate::recording::{PerfEvents, Recording, Source};

/// Notes what the user should know before trusting the flow.
pub fn note_doubts(file: &PerfFile, recording: &mut Recording) {
    let count = |is: fn(&What) -> bool| file.records.iter().filter(|it| is(&it.what)).count();
    let full = count(|what| matches!(what, What::Written { truncated: true, .. }));
    let partial = count(|what| matches!(what, What::Written { partial: true, .. }));
    let lost = file.lost_records();
    let is_mixed = recording
        .streams
        .iter()
        .any(|stream| matches!(stream.source, Some(Source::Cpu(_))) && stream.switches.is_empty());
    let doubts = [
        (full > 0, format!("times that a buffer was full and trace was lost: {full}")),
        (partial > 0, format!("pieces of trace with holes at unknown places: {partial}")),
        (lost > 0, format!("records of mappings and threads that were lost: {lost}")),
        (is_mixed, "without time and switch records, a CPU's threads cannot be told apart".into()),
        (!file.unit.traces_branches, "branches were not traced, so there is no flow".into()),
    ];
    recording.notes.extend(file.damage.iter().cloned());
    recording.notes.extend(doubts.into_iter().filter_map(|(holds, note)| holds.then_some(note)));
}

/// Fills in the facts.
pub fn describe(file: &PerfFile, recording: &mut Recording) {
    let (unit, features) = (&file.unit, &file.features);
    let mut facts = Vec::new();
    let mut fact = |name: &str, value: Option<String>| facts.extend(Some(name.into()).zip(value));
    let list = |items: &[(bool, &str)]| {
        Some(items.iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>().join(", "))
    };
    let is_pt = unit.format == Format::Pt;
    let form = [(true, "perf.data"), (file.is_pipe, "piped"), (file.is_compressed, "compressed")];
    fact("format", list(&form));
    fact("command", features.command_line.clone());
    fact("host", features.host.clone());
    fact("kernel", features.release.clone());
    fact("processor", features.model.map(|model| model.to_string()));
    let trace = [
        (is_pt, "Intel PT"),
        (!is_pt, "Intel BTS"),
        (unit.traces_user, "user"),
        (unit.traces_kernel, "kernel"),
        (unit.snapshots, "snapshots"),
        (file.chunks.is_empty(), "in samples"),
        (is_pt && !unit.return_compression, "no return compression"),
        (!file.is_timed(), "no time"),
    ];
    fact("trace", list(&trace));
    let clock = unit.clock;
    let clock = (clock.tsc_denominator != 0).then(|| {
        format!(
            "TSC ratio {}/{}, MTC frequency {}, nominal ratio {}",
            clock.tsc_numerator, clock.tsc_denominator, clock.mtc_frequency, clock.nominal_ratio
        )
    });
    fact("clock", clock);
    fact("filter", (!unit.filter.is_empty()).then(|| unit.filter.clone()));
    fact("switches", recording.switch_address.map(|at| format!("exact at __switch_to, {at:#x}")));

    let mut sources: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for stream in &recording.streams {
        let name = stream.source.map_or_else(|| "stream".into(), |source| source.to_string());
        let (count, size) = sources.entry((name.len(), name)).or_default();
        (*count, *size) = (*count + 1, *size + stream.held());
    }
    for ((_, name), (count, size)) in sources {
        let pieces = if count > 1 { format!(" in {count} pieces") } else { String::new() };
        fact(&name, Some(format!("{size} bytes{pieces}")));
    }
    // Those that ran on a CPU are listed with their switches.
    let switches = recording.streams.iter().flat_map(|stream| &stream.switches);
    let listed: BTreeSet<_> = switches.filter_map(|switch| switch.thread).collect();
    let names = recording.threads.iter().filter(|name| !listed.contains(&name.thread));
    let names = names.map(|name| (name.thread, &name.name));
    for (thread, name) in names.collect::<BTreeMap<_, _>>() {
        fact("task", Some(format!("{}/{} {name}", thread.pid, thread.tid)));
    }
    let binaries = recording.image.modules.iter().map(|module| (&module.path, &module.build_id));
    for (path, id) in binaries.collect::<BTreeSet<_>>() {
        let id =
            if id.is_empty() { String::new() } else { format!(", build id {}", hex::encode(id)) };
        fact("binary", Some(format!("{path}{id}")));
    }
    recording.facts = facts;
    recording.perf_events = Some(PerfEvents {
        modifiers: unit.modifiers.clone(),
        longest_name: features.longest_event_name,
        timed: file.is_timed(),
        traces_kernel: unit.traces_kernel,
    });
}
