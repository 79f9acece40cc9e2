//! The code of each process that was traced.

use std::collections::{BTreeMap, BTreeSet};

use ptrail::buffer::Format;
use ptrail::buffer::bts::Layout;
use ptrail::capture::Scope;

use super::binaries::Binaries;
use super::format::{Map, PerfFile, What};
use super::space::{Placement, Space};
use crate::recording::{Module, Recording, Stream};

/// The most mappings that children inherit, in all. Each `FORK` could copy any number.
const MOST_INHERITED: usize = 1 << 22;

pub fn add(
    file: &PerfFile,
    binaries: &mut Binaries<'_>,
    recording: &mut Recording,
) -> Result<(), String> {
    let threads = recording.streams.iter().flat_map(Stream::threads).map(|thread| thread.pid);
    let traced: BTreeSet<_> = threads.chain(recording.streams.iter().flat_map(|s| s.pid)).collect();
    let mut narrow = BTreeSet::new();
    for (pid, space) in spaces(file)?.into_iter().filter(|(pid, _)| traced.contains(pid)) {
        space.replaced().for_each(|(time, range)| recording.image.mapped.replace(time, range));
        if !file.is_timed() && space.replaced().next().is_some() {
            recording.notes.push(format!(
                "process {pid} put code in place of other code, and without time only the last is \
                 known: flow through the earlier may be wrong"
            ));
        }
        for Placement { from, until, address, size, offset, content: map } in space.history() {
            narrow.extend(map.is_32_bit_vdso().then_some(pid));
            let (scope, file_offset) = (Scope::process(pid), Some(offset));
            let module =
                Module { scope, from, until, address, size, file_offset, ..binaries.module(map) };
            binaries.place(&map.path, module, recording);
        }
    }
    // BTS does not say in which mode the code ran.
    for stream in recording.streams.iter_mut().filter(|stream| stream.format != Format::Pt) {
        if stream.pid.is_some_and(|pid| narrow.contains(&pid)) {
            stream.format = Format::Bts(Layout::Compat);
        }
    }
    Ok(())
}

fn spaces(file: &PerfFile) -> Result<BTreeMap<u32, Space<&Map>>, String> {
    let (mut spaces, is_incomplete) = (BTreeMap::new(), file.lost_records() > 0);
    let new = || Space::new(is_incomplete);
    let mut inherited = 0;
    for record in &file.records {
        let time = file.tsc(record);
        match &record.what {
            What::Map(map) => {
                let Some(pid) = map.pid else { continue };
                // The vDSO's record has its address for an offset.
                let offset = if map.is_vdso() { 0 } else { map.offset };
                let content = (map.executable && map.has_file()).then_some(&**map);
                let space = spaces.entry(pid).or_insert_with(new);
                space.map(time, map.address, map.size, offset, content);
            }
            // Without time, the code from before is as likely to be needed as that from after.
            What::Name { thread, exec: true, .. } if time > 0 => {
                spaces.entry(thread.pid).or_insert_with(new).clear(time);
            }
            What::Fork { child, parent, inherits: true } if child.pid != parent.pid => {
                let parent = spaces.entry(parent.pid).or_insert_with(new);
                inherited += parent.size();
                if inherited > MOST_INHERITED {
                    return Err(format!("its processes inherit over {MOST_INHERITED} mappings"));
                }
                let present: Vec<_> = parent.present().collect();
                // An earlier process may have had the same id.
                let space = spaces.entry(child.pid).or_insert_with(new);
                space.clear(time);
                for Placement { address, size, offset, content, .. } in present {
                    space.map(time, address, size, offset, Some(content));
                }
            }
            _ => {}
        }
    }
    Ok(spaces)
}
