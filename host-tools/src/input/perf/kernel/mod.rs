//! The kernel's code and symbols: from a copy of `/proc/kcore` if there is one, and otherwise from
//! vmlinux and the files of its modules.

mod relocatable;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol};
use ptrail::capture::Scope;

use super::binaries::{Binaries, Found, NotFound, part};
use super::format::{Map, PerfFile, What};
use super::space::{Placement, Space};
use crate::files::{self, Files};
use crate::input::elf;
use crate::input::modules::ModuleFile;
use crate::input::symbol_map::{Entries, module_addresses};
use crate::recording::{Bytes, MappedFile, Mapping, Module, Poke, Recording, Symbol};
use crate::{Error, Result};

/// The kernel's own mapping has this name, and then that of the symbol whose address is its offset.
const NAME: &str = "[kernel.kallsyms]";

/// A symbol, and its address in the boot that was traced.
type Anchor<'a> = (&'a str, u64);

pub fn add(
    file: &PerfFile,
    kcore_dir: Option<PathBuf>,
    binaries: &mut Binaries<'_>,
    files: &mut Files,
    recording: &mut Recording,
) -> Result {
    let maps = file.records.iter().filter_map(|record| match &record.what {
        What::Map(map) if map.pid.is_none() && map.executable => Some(&**map),
        _ => None,
    });
    let (own, others): (Vec<_>, Vec<_>) = maps.partition(|map| anchor_name(map).is_some());
    let own = own.first();
    // Addresses are zero for a user who may not see them.
    let anchor = own.and_then(|map| Some((anchor_name(map)?, map.offset))).filter(|it| it.1 != 0);
    let stated = own.map(|map| &map.build_id).filter(|id| !id.is_empty());
    let build_id = stated.unwrap_or(&file.features.kernel_build_id);

    let kcore_dir = kcore_dir.filter(|it| it.is_dir());
    let kcore_dir = kcore_dir.or_else(|| cached_kcore(binaries, build_id, anchor?, &others));
    let live = kcore_dir.as_ref().map(|it| kcore(&it.join("kcore"))).transpose()?;
    add_symbols(kcore_dir, build_id, anchor, binaries, files, recording)?;
    if let Some(map) = own {
        let (path, build_id) = (NAME.into(), build_id.clone());
        let module = Module { path, build_id, file_offset: None, ..binaries.module(map) };
        if live.is_none() {
            add_vmlinux(file, &module, anchor, binaries, files, recording)?;
        }
        recording.image.modules.push(module);
    }
    add_modules(&others, live.as_deref().unwrap_or_default(), binaries, recording);
    add_changes(file, live.unwrap_or_default(), recording);

    let is_exact = file.is_timed() && file.unit.sees_every_switch && recording.has_switches();
    let mut symbols = recording.symbols.records();
    recording.switch_address =
        is_exact.then(|| Some(symbols.find(|it| it.name == "__switch_to")?.address)).flatten();
    Ok(())
}

fn anchor_name(map: &Map) -> Option<&str> {
    map.path.to_str()?.strip_prefix(NAME)
}

fn kcore(path: &Path) -> Result<Vec<Mapping>> {
    let bytes = files::map_plain(path).ok_or_else(|| Error::file(path, "no such regular file"))?;
    Ok(elf::read(&bytes, None).map_err(|cause| Error::file(path, cause))?.mappings)
}

fn is_module(map: &Map) -> bool {
    let name = map.path.file_name().unwrap_or_default().to_string_lossy();
    name.contains(".ko") || name.starts_with('[')
}

/// The newest copy that `perf buildid-cache --kcore` made with the kernel and the modules among
/// `maps` at the same places.
fn cached_kcore(
    binaries: &Binaries<'_>,
    id: &[u8],
    anchor: Anchor<'_>,
    maps: &[&Map],
) -> Option<PathBuf> {
    let of_build = |cache: &PathBuf| cache.join("[kernel.kcore]").join(hex::encode(id));
    let listings = binaries.caches().iter().filter_map(|cache| of_build(cache).read_dir().ok());
    let copies: BTreeSet<_> = listings.flatten().flatten().map(|entry| entry.path()).collect();
    copies.into_iter().rev().find(|copy| {
        let [symbols, modules] = ["kallsyms", "modules"]
            .map(|name| files::map_plain(&copy.join(name)).unwrap_or_default());
        let modules = module_addresses(&modules);
        maps.iter().all(|map| !is_module(map) || modules.contains(&map.address))
            && Entries::parse(&symbols).address_of(anchor.0) == Some(anchor.1)
    })
}

/// Adds the names of `--kallsyms`, of the copy of kcore, or of the cache.
fn add_symbols(
    kcore_dir: Option<PathBuf>,
    id: &[u8],
    anchor: Option<Anchor<'_>>,
    binaries: &Binaries<'_>,
    files: &mut Files,
    recording: &mut Recording,
) -> Result {
    let given = binaries.flags.kallsyms.as_ref();
    let is_cached = given.is_none() && kcore_dir.is_none();
    let found = match given {
        Some(path) => Some((path.clone(), files.read(path)?)),
        None => (kcore_dir.into_iter().chain(binaries.cache_entries(id)))
            .map(|directory| directory.join("kallsyms"))
            .find_map(|path| Some((path.clone(), files::map_plain(&path)?))),
    };
    let Some((path, bytes)) = found else { return Ok(()) };
    let mut entries = Entries::parse(&bytes);
    let shift = |(name, address): Anchor<'_>| Some(address.wrapping_sub(entries.address_of(name)?));
    let shift = anchor.and_then(shift).unwrap_or(0);
    // A list from another boot has the modules in other places.
    if is_cached || shift != 0 {
        entries.drop_modules();
    }
    match entries.add(&path, shift, recording) {
        Err(error) if given.is_none() => recording.notes.push(error.to_string()),
        other => other?,
    }
    Ok(())
}

fn add_vmlinux(
    file: &PerfFile,
    module: &Module,
    anchor: Option<Anchor<'_>>,
    binaries: &Binaries<'_>,
    files: &mut Files,
    recording: &mut Recording,
) -> Result {
    let found = match (&binaries.flags.vmlinux, &file.features.release) {
        (Some(path), _) => {
            Ok(Found { path: path.clone(), bytes: files.read(path)?, identity: None })
        }
        // Without a build id, a kernel that lies about here is too likely to be another.
        _ if module.build_id.is_empty() => Err(NotFound(None)),
        (None, release) => {
            let release = release.as_deref().unwrap_or_default();
            let places = [
                format!("/boot/vmlinux-{release}"),
                format!("/usr/lib/debug/boot/vmlinux-{release}"),
                format!("/lib/modules/{release}/build/vmlinux"),
                format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            ];
            binaries.find(&places.each_ref().map(Path::new), &module.build_id)
        }
    };
    let Found { path, bytes, .. } = match found {
        Ok(found) => found,
        Err(cause) => {
            let remedy = cause.remedy(Path::new(NAME), "--vmlinux FILE, or record with --kcore");
            recording.remedies.insert(NAME.into(), remedy);
            recording.missing.push(module.clone());
            return Ok(());
        }
    };
    let vmlinux = ModuleFile::new(&path, bytes.clone()).map_err(|it| Error::file(&path, it))?;
    if !module.build_id.is_empty() && !elf::is_build(vmlinux.build_id(), &module.build_id) {
        return Err(Error::file(&path, "its build id is not that of the kernel that ran"));
    }
    let address = text_address(&bytes, anchor).ok_or_else(|| Error::file(&path, "no .text"))?;
    vmlinux.map(recording, &Module { address, ..module.clone() });
    recording.notes.push(format!(
        "the kernel patches its code at boot, so {} is not quite what ran; record with --kcore",
        path.display()
    ));
    if anchor.is_none() {
        recording.notes.push("the kernel's address was hidden: KASLR is not allowed for".into());
    }
    Ok(())
}

/// Where the `.text` of `vmlinux` was. If it has no symbols, the anchor is taken for its start.
fn text_address(vmlinux: &[u8], anchor: Option<Anchor<'_>>) -> Option<u64> {
    let elf = elf::parse(vmlinux).ok()?;
    let text = elf.section_by_name(".text")?.address();
    let Some((name, address)) = anchor else { return Some(text) };
    let linked = elf.symbol_by_name(name).map_or(text, |symbol| symbol.address());
    Some(text.wrapping_add(address).wrapping_sub(linked))
}

/// Adds the modules, with the code of their files where `live` code has none.
fn add_modules(
    maps: &[&Map],
    live: &[Mapping],
    binaries: &mut Binaries<'_>,
    recording: &mut Recording,
) {
    let (mut missing, mut addresses) = (BTreeSet::new(), None);
    // A module is loaded once. Each further record of it would cost a copy of its code.
    let (mut seen, mut loaded) = (BTreeSet::new(), BTreeSet::new());
    for map in maps.iter().filter(|map| !is_module(map) || seen.insert(map.path.file_name())) {
        let module = binaries.module(map);
        let has_it =
            |code: &Mapping| map.address.wrapping_sub(code.address) < code.bytes.len() as u64;
        let name = map.path.file_name().unwrap_or_default().to_string_lossy();
        if live.iter().any(has_it) || map.address == 0 {
            recording.image.modules.push(module);
        } else if is_module(map) {
            let is_loaded = binaries.find(&[&map.path], &module.build_id).is_ok_and(|found| {
                let addresses = addresses.get_or_insert_with(|| symbol_addresses(recording));
                loaded.insert(found.identity)
                    && relocatable::add(&found.bytes, &module, addresses, recording).is_some()
            });
            missing.extend((!is_loaded).then_some(name));
            recording.image.modules.push(Module { file_offset: None, ..module });
        } else {
            binaries.place(&map.path, module, recording);
        }
    }
    if !missing.is_empty() {
        let names = Vec::from_iter(missing).join(", ");
        recording.notes.push(format!(
            "no code for the kernel modules {names}; supply the same builds, uncompressed, with \
             --symfs DIR, or record with --kcore"
        ));
    }
}

/// The address of each name, or `None` for one that several symbols have.
fn symbol_addresses(recording: &Recording) -> HashMap<String, Option<u64>> {
    let mut addresses = HashMap::new();
    for symbol in recording.symbols.records() {
        let known = addresses.entry(symbol.name.to_owned()).or_insert(Some(symbol.address));
        *known = known.filter(|&address| address == symbol.address);
    }
    addresses
}

/// Adds the `live` code, and what the kernel made, changed and removed while it was traced.
fn add_changes(file: &PerfFile, live: Vec<Mapping>, recording: &mut Recording) {
    let mut space = Space::<Bytes>::new(file.lost_records() > 0);
    for Mapping { address, bytes, .. } in live {
        space.map(0, address, bytes.len() as u64, 0, Some(bytes));
    }
    let mut symbols = Vec::new();
    for record in &file.records {
        let time = file.tsc(record);
        match &record.what {
            &What::KernelSymbol { address, size, ref name } => {
                symbols.extend(name.iter().map(|name| {
                    let mut symbol = Symbol::new(address, size, name.clone());
                    symbol.from = time;
                    symbol
                }));
                // kcore was copied at the start, and has other bytes for code that came later.
                if time > 0 {
                    space.map(time, address, size, 0, None);
                }
            }
            What::Poke(poke) if poke.old.is_empty() || poke.new.is_empty() => {
                let size = poke.old.len().max(poke.new.len()) as u64;
                let code = (!poke.new.is_empty()).then(|| poke.new.clone());
                space.map(time, poke.address, size, 0, code);
            }
            What::Poke(poke) => {
                let (address, old, new) = (poke.address, poke.old.clone(), poke.new.clone());
                recording.image.mapped.patch(Poke { scope: Scope::ALL, time, address, old, new });
            }
            _ => {}
        }
    }
    recording.symbols.extend(symbols);
    space.replaced().for_each(|(time, range)| recording.image.mapped.replace(time, range));
    for Placement { from, until, address, size, offset, content } in space.history() {
        let (scope, bytes) = (Scope::ALL, part(&content, offset, size));
        recording.image.mapped.map(MappedFile { scope, from, until, address, bytes });
    }
}
