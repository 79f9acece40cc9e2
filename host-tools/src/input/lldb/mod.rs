//! LLDB's trace bundles: a JSON description, raw traces, context switches and modules.

pub mod description;
pub mod switches;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use description::{Big, Cpu, Description, Extra, KERNEL_ADDRESS, Process};
use ptrail::capture::Scope;
use ptrail::cpu::{Model, WallClock};
use ptrail::event;
use ptrail::flow::Config;
use ptrail::view::{Executions, Switch, Thread, anticipate};
use ptrail_capture::text;

use super::modules::ModuleFile;
use crate::files::{self, Files};
use crate::message::printable;
use crate::recording::{Bytes, Module, Recording, Source, Stream, ThreadName};
use crate::{Error, Result};

/// For a file with no build id, LLDB's UUID is a checksum of this size.
const CHECKSUM_SIZE: usize = 4;

/// How often a description may name one trace or switch file. Each time costs all of its size.
const MOST_USES: usize = 64;

/// The JSON file of the bundle, if `path` is the folder of one.
pub fn description_in(path: &Path) -> Option<PathBuf> {
    Some(path.join(description::FILE_NAME)).filter(|file| file.is_file())
}

/// Whether the `bytes` at `path`, which hold no capture, are named or begin as a description does.
pub fn is_description(path: &Path, bytes: &[u8]) -> bool {
    let mut text = text::decode(bytes).bytes().map_while(io::Result::ok);
    let is_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
        || text.find(|byte| !byte.is_ascii_whitespace()) == Some(b'{');
    is_json && !super::raw::has_psb(bytes)
}

/// Reads the bundle whose description at `path` has these `bytes`.
pub fn read(path: &Path, bytes: &[u8], files: &mut Files) -> Result<Recording> {
    let folder = path.parent().unwrap_or(path);
    let reader = |description: Description| {
        let (recording, modules, uses, names, config) = Default::default();
        Reader { folder, files, recording, modules, uses, names, config, executions: 0 }
            .read(&description)
    };
    Description::parse(bytes).and_then(reader).map_err(|cause| Error::file(path, cause))
}

/// Each of its errors begins with the field at fault.
struct Reader<'a> {
    folder: &'a Path,
    files: &'a mut Files,
    recording: Recording,
    modules: HashMap<Option<files::Identity>, ModuleFile>,
    uses: HashMap<Option<files::Identity>, usize>,
    names: Vec<ThreadName>,
    config: Config,
    executions: usize,
}

impl Reader<'_> {
    fn read(mut self, description: &Description) -> Result<Recording, String> {
        let description::CpuInfo { ref vendor, family, model, stepping } = description.cpu_info;
        let model = (vendor == "GenuineIntel").then_some(Model { family, model, stepping });
        self.config.events.errata = model.map_or(self.config.events.errata, Model::errata);
        let clock = description.tsc_perf_zero_conversion.as_ref();
        self.recording.wall_clock =
            clock.map(|it| WallClock::new(it.time_shift, it.time_mult.get(), it.time_zero.0));

        for (number, process) in description.processes.iter().flatten().enumerate() {
            self.process(process).map_err(|cause| format!("processes[{number}].{cause}"))?;
        }
        if let Some(kernel) = &description.kernel {
            let module = description::Module {
                system_path: kernel.file.to_string_lossy().into(),
                file: Some(kernel.file.clone()),
                load_address: kernel.load_address.unwrap_or(Big(KERNEL_ADDRESS)),
                uuid: None,
            };
            self.module(Scope::ALL, &module).map_err(|cause| format!("kernel.{cause}"))?;
            let switch = self.recording.symbols.records().find(|it| it.name == "__switch_to");
            self.recording.switch_address = switch.map(|symbol| symbol.address);
        }
        for (number, cpu) in description.cpus.iter().flatten().enumerate() {
            self.cpu(cpu).map_err(|cause| format!("cpus[{number}].{cause}"))?;
        }
        if self.recording.streams.is_empty() {
            return Err("processes: no thread has an `iptTrace`, and there are no `cpus`".into());
        }
        self.describe(description, model);
        Ok(Recording { threads: self.names.into_iter().collect(), ..self.recording })
    }

    fn process(&mut self, process: &Process) -> Result<(), String> {
        let pid = process.pid;
        for (number, thread) in process.threads.iter().enumerate() {
            let name = thread.name.clone().unwrap_or_default();
            let tid = thread.tid;
            self.names.push(ThreadName { thread: Thread { pid, tid }, from: 0, name });
            if let Some(path) = &thread.ipt_trace {
                let stream = self.stream(Source::Thread(tid), path, thread.ptrail);
                let stream = stream.map_err(|cause| format!("threads[{number}].{cause}"))?;
                self.recording.streams.push(Stream { pid: Some(pid), ..stream });
            }
        }
        process.modules.iter().enumerate().try_for_each(|(number, module)| {
            self.module(Scope::process(pid), module)
                .map_err(|cause| format!("modules[{number}].{cause}"))
        })
    }

    fn cpu(&mut self, cpu: &Cpu) -> Result<(), String> {
        let mut stream = self.stream(Source::Cpu(cpu.id), &cpu.ipt_trace, cpu.ptrail)?;
        let clock = self.recording.wall_clock.unwrap_or(WallClock::TICKS);
        let passages =
            self.file(&cpu.context_switch_trace).and_then(|file| switches::read(&file, &clock));
        let passages = passages.map_err(|cause| format!("contextSwitchTrace: {cause}"))?;
        if let (Some(first), None) = (passages.first(), cpu.ptrail) {
            stream.config.events.clock.reference_tsc = first.time;
        }
        let executions = Executions::new(passages.into_iter());
        self.executions += executions.clone().count();
        let mut switches: Vec<_> = executions.switches().collect();
        if self.recording.switch_address.is_some() {
            hand_over(&mut switches);
        } else if stream.config.events.clock.tsc_denominator == 0 {
            anticipate(&mut switches, event::Decoder::new(stream.trace(), &stream.config.events));
        }
        self.recording.streams.push(Stream { switches, ..stream });
        Ok(())
    }

    fn stream(
        &mut self,
        source: Source,
        path: &Path,
        extra: Option<Extra>,
    ) -> Result<Stream, String> {
        let bytes = self.file(path).map_err(|cause| format!("iptTrace: {cause}"))?;
        Ok(Stream {
            source: Some(source),
            emulated: extra.is_some_and(|extra| extra.emulated),
            config: extra.map_or(self.config, |extra| extra.settings.config()),
            ..Stream::new(bytes)
        })
    }

    /// A file that the description names. It may be empty, as that of an idle CPU is.
    fn file(&mut self, path: &Path) -> Result<Bytes, String> {
        let path = self.folder.join(path);
        let uses = self.uses.entry(files::identity(&path)).or_default();
        *uses += 1;
        match path.metadata() {
            Ok(file) if !file.is_file() => Err(Error::file(&path, "this is no plain file")),
            Ok(file) if file.len() == 0 => Ok(Bytes::new()),
            _ if *uses > MOST_USES => {
                Err(Error::file(&path, format!("it is named more than {MOST_USES} times")))
            }
            // Only on the command line is `-` standard input.
            _ if path == Path::new("-") => self.files.read(Path::new("./-")),
            _ => self.files.read(&path),
        }
        .map_err(|error| error.to_string())
    }

    fn module(&mut self, scope: Scope, described: &description::Module) -> Result<(), String> {
        let uuid = described.uuid.as_ref().map(|uuid| &uuid.0[..]);
        let module = Module {
            scope,
            from: 0,
            until: None,
            address: described.load_address.0,
            size: 0,
            file_offset: Some(0),
            path: described.system_path.clone(),
            build_id: uuid.filter(|uuid| uuid.len() != CHECKSUM_SIZE).unwrap_or_default().into(),
        };
        self.recording.image.modules.push(module.clone());
        let field = if described.file.is_some() { "file" } else { "systemPath" };
        let path = self.folder.join(described.file.as_deref().unwrap_or(module.path.as_ref()));
        if !files::is_plain(&path) {
            self.recording.missing.push(module);
            return Ok(());
        }
        let file = match self.modules.entry(files::identity(&path)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let bytes = self.files.read(&path).map_err(|error| format!("{field}: {error}"))?;
                let file = ModuleFile::new(&path, bytes);
                place.insert(file.map_err(|cause| format!("{field}: {}: {cause}", path.display()))?)
            }
        };
        if module.build_id.is_empty() || file.build_id() == module.build_id {
            file.map(&mut self.recording, &module);
        } else if described.file.is_some() {
            return Err(format!("uuid: {} is another build than the one that ran", path.display()));
        } else {
            // This machine's own file of that name is no part of the bundle.
            let note = format!("{} is another build than the one that ran", module.path);
            self.recording.notes.push(printable(&note));
            self.recording.missing.push(module);
        }
        Ok(())
    }

    fn describe(&mut self, description: &Description, model: Option<Model>) {
        let Recording { streams, facts, notes, image, .. } = &mut self.recording;
        if streams.iter().any(|stream| stream.emulated) {
            notes.push(super::capture::EMULATED.into());
        }
        let layout = match description {
            Description { kernel: Some(_), .. } => "of a kernel",
            Description { cpus: Some(_), .. } => "per CPU",
            _ => "per thread",
        };
        facts.push(("format".into(), format!("LLDB trace bundle, {layout}")));
        facts.extend(model.map(|model| ("processor".into(), model.to_string())));
        let size = |it: &Stream| Some((it.source?.to_string(), format!("{} bytes", it.held())));
        facts.extend(streams.iter().filter_map(size));
        facts.extend(
            description.cpus.as_ref().map(|_| ("executions".into(), self.executions.to_string())),
        );
        facts.extend(image.modules.iter().map(|module| {
            let owner = module.scope.pid.map_or_else(String::new, |pid| format!(", process {pid}"));
            ("module".into(), format!("{:#x} {}{owner}", module.address, module.path))
        }));
    }
}

/// Where the kernel is traced, nothing runs between one thread's going and the next one's coming.
fn hand_over(switches: &mut [Switch]) {
    for next in 1..switches.len() {
        switches[next - 1].thread = switches[next - 1].thread.or(switches[next].thread);
    }
}
