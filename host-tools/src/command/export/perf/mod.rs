//! perf.data, as the directory that `perf record --kcore` makes, with the code beside it.

mod sideband;
mod trace;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ptrail::cpu::{Model, RangeUse};
use ptrail::flow::Config;

use super::Export;
use super::binaries::{Binaries, File, Kernel, VDSO};
use crate::message::printable;
use crate::output::Output;
use crate::perf_data::{Attribute, Origin, PerfData, Record, Session, TraceInfo, config};
use crate::recording::{Bytes, Recording, Source, Stream, is_kernel};
use crate::{Error, Result, decode};

/// The folder that stands for the root of the traced machine.
const SYMFS: &str = "symfs";

pub(super) fn export(command: &Export, recording: &Recording, out: &mut Output) -> Result {
    decode::require_psb(recording)?;
    let binaries = Binaries::of(recording)?;
    let data = perf_data(recording, &binaries, command.snapshots)?;
    if binaries.has_guest {
        out.note(format_args!("a guest ran, whose code perf does not look for; ptrail does"));
    }
    if command.output.as_os_str() == "-" {
        out.note(format_args!("a pipe takes the trace alone, and none of the code"));
        return data.write_pipe(out).map_err(Error::Output);
    }

    let mut file = Vec::new();
    data.write_file(&mut file).map_err(Error::Output)?;
    let mut files = vec![(PathBuf::from("data"), Bytes::from(file))];
    files.extend(binaries.files.iter().map(|file| (place(file), file.content.clone())));
    files.extend(binaries.kernel.into_iter().flat_map(kcore_dir));
    command.write_directory(&files)?;
    if !binaries.files.is_empty() {
        let symfs = printable(&command.output.join(SYMFS).to_string_lossy());
        out.note(format_args!("perf and ptrail find its code with --symfs {symfs}"));
    }
    Ok(())
}

fn perf_data(
    recording: &Recording,
    binaries: &Binaries,
    snapshots: Option<NonZeroUsize>,
) -> Result<PerfData> {
    let (session, setup) = (Session::of(recording), common_setup(&recording.streams)?);
    let clock = setup.events.clock;
    let bit = |bit, set: bool| if set && !session.bts { bit } else { 0 };
    let mut data = PerfData::new(Attribute {
        config: bit(config::TSC, session.timed)
            | bit(config::NO_RETURN_COMPRESSION, !setup.return_compression)
            | bit(config::MTC | u64::from(clock.mtc_frequency) << 14, clock.tsc_denominator > 0)
            | bit(config::POWER_EVENTS, true),
        exclude_kernel: session.user_only,
        timed: session.timed,
        per_cpu: session.per_cpu,
        switches: recording.has_switches(),
        ..Attribute::default()
    });
    data.event_name = Some(session.event_name());
    // Of a processor, a recording keeps only the errata, so any that has the same will do.
    let mut models = (0..=u8::MAX).map(|model| Model { family: 6, model, stepping: 0 });
    let model = models.find(|model| model.model > 0 && model.errata() == setup.events.errata);
    let model = model.filter(|_| !setup.events.errata.is_empty());
    data.cpuid = model.map(|model| format!("GenuineIntel,6,{},0", model.model));

    let queues = trace::queues(recording, &session);
    let wall = &session.clock;
    let info = TraceInfo {
        bts: session.bts,
        time: (session.timed || recording.wall_clock.is_some()).then_some([
            wall.shift.into(),
            wall.mult.into(),
            wall.zero,
        ]),
        switches: sideband::kind_of_switches(recording),
        snapshots: snapshots.is_some() || queues.iter().any(trace::Queue::has_breaks),
        per_cpu: session.per_cpu,
        tsc_ratio: (clock.tsc_numerator, clock.tsc_denominator),
        nominal_ratio: clock.nominal_ratio,
        filter: &filter(&setup, binaries),
    };
    data.push(Origin::NOBODY, &Record::TraceInfo(info));
    sideband::write(recording, &session, binaries, &mut data);
    for (number, queue) in (0..).zip(&queues) {
        queue.write(number, snapshots, &session, &mut data);
    }
    Ok(data)
}

/// How the streams were traced, of which a perf.data has one account for all.
fn common_setup(streams: &[Stream]) -> Result<Config> {
    let account = |stream: &Stream| {
        let mut clock = stream.config.events.clock;
        clock.reference_tsc = 0;
        let is_cpu = matches!(stream.source, Some(Source::Cpu(_)));
        (is_cpu, stream.format, stream.config.return_compression, clock)
    };
    match streams {
        [first, rest @ ..] if rest.iter().all(|other| account(other) == account(first)) => {
            Ok(first.config)
        }
        _ => Err(Error::Usage(
            "the streams were traced in different ways, and a perf.data has one; choose with \
             --core or --tid"
                .into(),
        )),
    }
}

/// The address ranges in the kernel's syntax, which has user code as places in files.
fn filter(setup: &Config, binaries: &Binaries) -> String {
    let ranges = setup.filters.0.iter().filter(|range| range.purpose != RangeUse::Unused);
    let filters = ranges.map(|range| {
        let action = if range.purpose == RangeUse::Stop { "stop" } else { "filter" };
        let size = range.last.wrapping_sub(range.first).wrapping_add(1);
        let in_file = binaries.modules.iter().find_map(|module| {
            let meets = module.address <= range.last
                && range.first < module.address.saturating_add(module.size);
            let is_named = !is_kernel(range.first) && !module.path.contains([' ', ',']);
            let start =
                range.first.checked_add(module.file_offset?)?.checked_sub(module.address)?;
            (meets && is_named).then(|| format!("{start:#x}/{size:#x}@{}", module.path))
        });
        format!("{action} {}", in_file.unwrap_or_else(|| format!("{:#x}/{size:#x}", range.first)))
    });
    filters.collect::<Vec<_>>().join(",")
}

/// Where perf looks for a file. For the vDSO, that is its cache of builds.
fn place(file: &File) -> PathBuf {
    if file.path != VDSO {
        return Path::new(SYMFS).join(file.path.trim_start_matches('/'));
    }
    let id = hex::encode(&file.build_id[..file.build_id.len().min(20)]);
    [SYMFS, ".debug", ".build-id", &id[..2], &id[2..], "vdso"].iter().collect()
}

fn kcore_dir(kernel: Kernel) -> [(PathBuf, Bytes); 3] {
    const BOUNDS: [&str; 3] = ["_text", "_stext", "_etext"];
    let (first, last) = kernel.addresses;
    let functions = kernel.functions.iter().map(|function| (function.start, &function.name[..]));
    let functions = functions.filter(|(_, name)| !BOUNDS.contains(name));
    // Of several names for an address, ptrail takes the first and perf the last.
    let again = functions.clone().take_while(|(address, _)| *address == first);
    let symbols = again.chain([first, first].into_iter().zip(BOUNDS)).chain(functions);
    let symbols = symbols.chain([(last, BOUNDS[2])]);
    let mut kallsyms = Vec::new();
    for (address, name) in symbols {
        let name = name.replace(char::is_whitespace, "_");
        writeln!(kallsyms, "{address:016x} T {name}").expect("memory takes any text");
    }
    [("kcore", kernel.core), ("kallsyms", kallsyms), ("modules", Vec::new())]
        .map(|(name, content)| (Path::new("kcore_dir").join(name), content.into()))
}
