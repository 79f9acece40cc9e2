//! The search for a perf.data's binaries on this machine.
//!
//! Its paths are anybody's text. Only regular files are opened, and they are mapped and not read.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use ptrail::capture::Scope;

use super::PerfFlags;
use super::format::{Features, Map};
use crate::files;
use crate::input::elf;
use crate::input::modules::ModuleFile;
use crate::recording::{Bytes, MappedFile, Module, Recording};
use crate::{Error, Result};

/// A file of this machine.
#[derive(Debug)]
pub struct Found {
    pub path: PathBuf,
    pub bytes: Bytes,
    pub identity: Option<files::Identity>,
}

/// No file will do. This is one that is there, but is another build.
#[derive(Debug)]
pub struct NotFound(pub Option<PathBuf>);

/// A file that was found, and its segments and symbols unless it is raw code.
type Loaded = (Bytes, Option<Rc<ModuleFile>>);

/// Finds binaries, and reads each once.
#[derive(Debug)]
pub struct Binaries<'a> {
    pub flags: &'a PerfFlags,
    features: &'a Features,
    caches: Vec<PathBuf>,
    loaded: HashMap<(PathBuf, Vec<u8>), Option<Loaded>>,
    /// By the file itself, to which many paths may lead.
    files: HashMap<Option<files::Identity>, Loaded>,
}

impl<'a> Binaries<'a> {
    pub fn new(flags: &'a PerfFlags, features: &'a Features) -> Result<Self> {
        if let Some(path) = flags.buildid_dir.iter().chain(&flags.symfs).find(|it| !it.is_dir()) {
            return Err(Error::file(path, "no such directory"));
        }
        let homes = flags.symfs.clone().into_iter().chain(std::env::home_dir());
        let caches = match &flags.buildid_dir {
            Some(given) => vec![given.clone()],
            None => homes.map(|home| home.join(".debug")).collect(),
        };
        Ok(Self { flags, features, caches, loaded: HashMap::new(), files: HashMap::new() })
    }

    /// A mapping as a module of all processes and times, with the build id that the file states.
    pub fn module(&self, map: &Map) -> Module {
        // perf calls the vDSO of a 32-bit process by another name.
        let name = if map.is_32_bit_vdso() { Path::new("[vdso32]") } else { &map.path };
        let listed = self.features.build_ids.get(name).filter(|_| map.build_id.is_empty());
        Module {
            scope: Scope::ALL,
            from: 0,
            until: None,
            address: map.address,
            size: map.size,
            file_offset: Some(map.offset),
            path: map.path.to_string_lossy().into_owned(),
            build_id: listed.unwrap_or(&map.build_id).clone(),
        }
    }

    /// The roots of the build-id caches.
    pub fn caches(&self) -> &[PathBuf] {
        &self.caches
    }

    /// What the caches may have for the build `id`: its directory, or in old ones its file.
    pub fn cache_entries(&self, id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let name = id.split_first().map(|(first, rest)| (hex::encode([*first]), hex::encode(rest)));
        self.caches.iter().filter_map(move |cache| {
            let (first, rest) = name.as_ref()?;
            Some(cache.join(".build-id").join(first).join(rest))
        })
    }

    /// The first file with the build `id` in the caches or at one of `paths`. If `id` is empty,
    /// any file at those paths counts.
    pub fn find(&self, paths: &[&Path], id: &[u8]) -> Result<Found, NotFound> {
        let cached = self.cache_entries(id).flat_map(|at| [at.join("elf"), at.join("vdso"), at]);
        let mut refused = None;
        for path in cached.chain(paths.iter().filter_map(|path| self.on_this_machine(path))) {
            let Some((bytes, identity)) = files::map_identified(&path) else { continue };
            if id.is_empty() || elf::is_build(elf::build_id(&bytes).unwrap_or_default(), id) {
                return Ok(Found { path, bytes, identity: Some(identity) });
            }
            refused = Some(path);
        }
        Err(NotFound(refused))
    }

    /// Where the file is that had `path`, unless that is no file's name or leaves `--symfs`.
    fn on_this_machine(&self, path: &Path) -> Option<PathBuf> {
        if path.as_os_str().as_encoded_bytes().starts_with(b"[") {
            return None;
        }
        let Some(root) = &self.flags.symfs else { return Some(path.into()) };
        let stays = path.components().all(|part| part != Component::ParentDir);
        stays.then(|| root.join(path.strip_prefix("/").unwrap_or(path)))
    }

    /// Adds `module` with the code of the file that had `path`, or else as missing.
    pub fn place(&mut self, path: &Path, module: Module, recording: &mut Recording) {
        let key = (path.to_owned(), module.build_id.clone());
        if !self.loaded.contains_key(&key) {
            let loaded = match self.find(&[path], &module.build_id) {
                Ok(Found { path, bytes, identity }) => {
                    let load = || (bytes.clone(), ModuleFile::new(&path, bytes).ok().map(Rc::new));
                    Some(self.files.entry(identity).or_insert_with(load).clone())
                }
                Err(cause) => {
                    let flags = match module.build_id.is_empty() {
                        _ if !module.path.starts_with('[') => "--symfs DIR or --elf FILE",
                        false => "--buildid-dir DIR or --elf FILE",
                        true => "--elf FILE@BASE",
                    };
                    recording.remedies.insert(module.path.clone(), cause.remedy(path, flags));
                    None
                }
            };
            self.loaded.insert(key.clone(), loaded);
        }
        match &self.loaded[&key] {
            None => recording.missing.push(module.clone()),
            Some((_, Some(elf))) if elf.map(recording, &module) => {}
            Some((bytes, _)) => {
                let Module { scope, from, until, address, size, file_offset, .. } = module;
                let bytes = part(bytes, file_offset.unwrap_or(0), size);
                recording.image.mapped.map(MappedFile { scope, from, until, address, bytes });
            }
        }
        recording.image.modules.push(module);
    }
}

impl NotFound {
    /// What to tell the user of the file that had `path`.
    pub fn remedy(&self, path: &Path, flags: &str) -> String {
        let refusal = match &self.0 {
            None => String::new(),
            Some(other) if other == path => "the file here has another build id; ".into(),
            Some(other) => format!("{} has another build id; ", other.display()),
        };
        format!("{refusal}supply it with {flags}")
    }
}

/// As much as there is of `size` bytes at `offset`.
pub fn part(bytes: &Bytes, offset: u64, size: u64) -> Bytes {
    let within = |offset: u64| offset.min(bytes.len() as u64) as usize;
    bytes.slice(within(offset)..within(offset.saturating_add(size)))
}
