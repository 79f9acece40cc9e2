//! A trace bundle for LLDB's `trace load`.

mod survey;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use ptrail::buffer::Format;
use ptrail::cpu::{Model, WallClock};
use ptrail::packet::{self, Packet};
use ptrail::view::Thread;
use ptrail_capture::Pieces;
use survey::Survey;

use super::Export;
use crate::code_files::{ModuleFile, Modules, safe_name, stand_in};
use crate::decode::{self, Decoding, Order};
use crate::input::elf;
use crate::input::lldb::description::{
    self, Big, Conversion, Cpu, CpuInfo, Description, Extra, Kernel, Module, Process, Type, Uuid,
};
use crate::input::lldb::switches;
use crate::output::{Listing, Output};
use crate::recording::{Bytes, Origin, Recording, Source, Stream};
use crate::{Error, Result};

/// Two bytes that are no packet. In place of a hole, they send any decoder on to the next PSB.
const BREAK: [u8; 2] = [0x02, 0xff];

/// Models of family 6 that every libipt knows. LLDB takes the errata from one, and decodes nothing
/// for a model that is newer than its libipt.
const KNOWN_MODELS: [u8; 3] = [0x55, 0x4f, 0x5c];

/// The number of a process that has none.
const SOME_PROCESS: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    PerThread,
    PerCpu,
    Kernel,
}

impl Layout {
    fn of(recording: &Recording) -> Self {
        let mut cpus = HashSet::new();
        let is_timed_cpu = |stream: &Stream| {
            matches!(stream.source, Some(Source::Cpu(cpu)) if cpus.insert(cpu))
                && (decode::lowest_tsc(stream).is_some()
                    || decode::packets(stream).all(|it| it.packet.is_err()))
        };
        let has_processes = recording.image.modules.iter().any(|it| it.scope.pid.is_some())
            || recording.image.captured.code().any(|it| it.scope.pid.is_some());
        match recording.streams.iter().all(is_timed_cpu) {
            false => Self::PerThread,
            true if has_processes && recording.has_switches() => Self::PerCpu,
            true if has_processes => Self::PerThread,
            true => Self::Kernel,
        }
    }
}

/// The thread under which a stream goes in a bundle of threads. A CPU gets its number plus one.
fn thread_of(stream: &Stream) -> Thread {
    let tid = stream.cpu().map_or(1, |cpu| cpu.wrapping_add(1));
    stream.threads().next().unwrap_or(Thread { pid: stream.pid.unwrap_or(SOME_PROCESS), tid })
}

pub(super) fn export(command: &Export, recording: &Recording, out: &mut Output) -> Result {
    let folder = &command.output;
    if folder.as_os_str() == "-" {
        return Err(Error::Usage(
            "a bundle is a folder, so it cannot go to standard output".into(),
        ));
    }
    if folder.exists() && !fs::read_dir(folder).is_ok_and(|mut files| files.next().is_none()) {
        return Err(Error::file(folder, "a bundle needs a new or empty folder"));
    }
    if recording.streams.iter().any(|stream| stream.format != Format::Pt) {
        return Err(Error::Usage("LLDB reads only Intel PT, and this is BTS".into()));
    }
    let layout = Layout::of(recording);
    let has_several = |stream: &Stream| stream.threads().any(|it| it != thread_of(stream));
    if layout == Layout::PerThread && recording.streams.iter().any(has_several) {
        let cause = "LLDB can split a CPU's trace into threads only if it is one trace, with time";
        return Err(Error::Usage(cause.into()));
    }
    let owner = |origin: Origin<'_>| match layout {
        Layout::PerThread => Some(thread_of(origin.stream).pid),
        Layout::PerCpu => origin.pid(),
        Layout::Kernel => Some(SOME_PROCESS),
    };
    let sections = recording.image.sections();
    let mut survey =
        Survey::new(Listing::new(recording, &sections), recording.streams.len(), &owner);
    let mut decoding = Decoding::new(recording);
    decoding.follow(Order::ByStream, &mut survey);
    decoding.verdict()?;
    if let Some(address) = survey.code.values().find_map(|code| code.conflict) {
        return Err(Error::Usage(format!(
            "two versions of the code at {address:#x} ran in one process, and a bundle can hold \
             only one; --to ptrail keeps both"
        )));
    }
    if layout == Layout::PerCpu && survey.unsynced > 0 {
        out.note(format_args!(
            "LLDB changes threads only at a PSB, and {} times one ran with none; LLDB will give \
             that flow to the wrong thread, or to none",
            survey.unsynced
        ));
    }
    if layout == Layout::PerThread
        && recording.streams.iter().any(|it| it.threads().next().is_none() && it.source.is_some())
    {
        out.note(format_args!("each CPU is written as a thread, with its number plus one"));
    }

    let mut bundle = Bundle::default();
    let description = describe(&mut bundle, recording, layout, &survey)?;
    let json = serde_json::to_vec_pretty(&description).expect("all keys and paths are text");
    bundle.add(description::FILE_NAME, json.into());
    command.write_directory(&bundle.0)
}

/// Adds the traces and the modules to `bundle`, and says what they are.
fn describe(
    bundle: &mut Bundle,
    recording: &Recording,
    layout: Layout,
    survey: &Survey<'_>,
) -> Result<Description> {
    let clock = recording.wall_clock.filter(|clock| clock.mult > 0);
    let clock = clock.or((layout != Layout::PerThread).then_some(WallClock::TICKS));
    let clock = clock.map(|it| WallClock::new(it.shift % 64, it.mult, it.zero));
    let errata = recording.streams.first().map(|stream| stream.config.events.errata);
    let has_errata = |&model: &u8| Some(Model { family: 6, model, stepping: 0 }.errata()) == errata;
    let model = KNOWN_MODELS.into_iter().find(has_errata).unwrap_or(KNOWN_MODELS[0]);
    let mut description = Description {
        r#type: Type::IntelPt,
        cpu_info: CpuInfo { vendor: "GenuineIntel".into(), family: 6, model, stepping: 0 },
        processes: None,
        cpus: None,
        tsc_perf_zero_conversion: clock.map(|clock| Conversion {
            time_mult: NonZeroU32::new(clock.mult).unwrap_or(NonZeroU32::MIN),
            time_shift: clock.shift,
            time_zero: Big(clock.zero),
        }),
        kernel: None,
    };

    let mut threads: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (stream, times) in recording.streams.iter().zip(&survey.times) {
        let (Some(Source::Cpu(id)), Some(clock), true) =
            (stream.source, clock, layout != Layout::PerThread)
        else {
            threads.entry(thread_of(stream)).or_default().push(stream);
            continue;
        };
        stream.threads().for_each(|thread| _ = threads.entry(thread).or_default());
        let records = switches::write(&times.passages(&stream.switches), &clock);
        description.cpus.get_or_insert_default().push(Cpu {
            id,
            ipt_trace: bundle.add(&format!("cpus/{id}.intelpt_trace"), joined(&[stream])),
            context_switch_trace: bundle
                .add(&format!("cpus/{id}.perf_context_switch_trace"), records.into()),
            ptrail: Some(extra(stream)),
        });
    }

    let mut modules = Modules::new(recording, stand_in::Form::default());
    if layout == Layout::Kernel {
        let runs: Vec<_> = survey.code.values().flat_map(|code| code.runs(|_| true)).collect();
        if runs.len() > stand_in::MOST_RUNS {
            return Err(Error::Usage(
                "the code that ran is in too many pieces for one file".into(),
            ));
        }
        let file = bundle.add_module("kernel".as_ref(), modules.stand_in(None, &runs));
        description.kernel =
            Some(Kernel { file, load_address: runs.first().map(|run| Big(run.0)) });
        return Ok(description);
    }
    let mut copies = BTreeMap::new();
    let processes = description.processes.insert(Vec::new());
    for (thread @ Thread { pid, tid }, streams) in threads {
        if processes.last().is_none_or(|process| process.pid != pid) {
            let files = survey.code.get(&pid).map(|code| modules.of_process(pid, code));
            let modules = files.into_iter().flatten().map(|file| module(bundle, &mut copies, file));
            let (triple, modules) = (Some("x86_64-*-linux".into()), modules.collect());
            processes.push(Process { pid, triple, threads: Vec::new(), modules });
        }
        let name = recording.thread_name(thread, u64::MAX).filter(|name| !name.is_empty());
        let path = format!("threads/{pid}-{tid}.intelpt_trace");
        processes.last_mut().expect("there is one now").threads.push(description::Thread {
            tid,
            ipt_trace: (!streams.is_empty()).then(|| bundle.add(&path, joined(&streams))),
            name: name.map(Into::into),
            ptrail: streams.first().map(|stream| extra(stream)),
        });
    }
    Ok(description)
}

/// Adds `file` to `bundle`. `copies` says where the originals are that it has already.
fn module<'a>(
    bundle: &mut Bundle,
    copies: &mut BTreeMap<&'a Path, PathBuf>,
    file: ModuleFile<'a>,
) -> Module {
    let ModuleFile { path, address, bytes, original } = file;
    let uuid = elf::build_id(&bytes).map(|id| Uuid(id.into()));
    let file = match original.map(|binary| &*binary.path) {
        Some(path) => copies.entry(path).or_insert_with(|| bundle.add_module(path, bytes)).clone(),
        None => bundle.add_module(path.as_ref(), bytes),
    };
    Module { system_path: path, file: Some(file), load_address: Big(address), uuid }
}

fn extra(stream: &Stream) -> Extra {
    Extra { emulated: stream.emulated, settings: (&stream.config).into() }
}

/// The traces of `streams` as one. Pieces that a hole parts end and begin with whole packets, since
/// bytes that met across it would decode to a false flow.
fn joined(streams: &[&Stream]) -> Bytes {
    let traces: Vec<_> = streams.iter().map(|stream| Pieces::copy_of(stream.trace())).collect();
    let pieces: Vec<_> =
        traces.iter().flat_map(|it| it.iter().filter_map(|(_, bytes)| bytes.ok())).collect();
    let mut file = Vec::new();
    for (number, piece) in pieces.iter().enumerate() {
        let packets = || packet::Decoder::new(*piece, streams[0].config.events.errata);
        let Some(start) = packets().find(|at| at.packet == Ok(Packet::Psb)) else { continue };
        let last =
            (number + 1 < pieces.len()).then(|| packets().filter(|at| at.packet.is_ok()).last());
        let end = last.flatten().map_or(piece.len(), |last| last.offset as usize + last.size);
        if !file.is_empty() {
            file.extend(BREAK);
        }
        file.extend(&piece[if pieces.len() == 1 { 0 } else { start.offset as usize }..end]);
    }
    file.into()
}

/// The files of a bundle, by their paths in it.
#[derive(Default)]
struct Bundle(Vec<(PathBuf, Bytes)>);

impl Bundle {
    fn add(&mut self, path: &str, bytes: Bytes) -> PathBuf {
        self.0.push((path.into(), bytes));
        path.into()
    }

    /// Adds a module under the name of `original`, which LLDB shows, in a folder of its own.
    fn add_module(&mut self, original: &Path, bytes: Bytes) -> PathBuf {
        self.add(&format!("modules/{}/{}", self.0.len(), safe_name(original)), bytes)
    }
}
