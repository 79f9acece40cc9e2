//! Edges as text, as JSON and as a bitmap.

use ptrail::cpu::AddressSpace;
use ptrail::view::{Bitmap, Counters, Edge};
use serde::Serialize;

use crate::decode::parallel::Edges;
use crate::output::{Append, Output};
use crate::recording::{Location, Module, Recording};

/// An edge of a process, with the names of its ends.
struct Named<'a> {
    pid: Option<u32>,
    edge: Edge,
    ends: [Option<Location<'a>>; 2],
}

/// All edges, in order of process and address.
fn named<'a>(recording: &'a Recording, all: &'a Edges) -> impl Iterator<Item = Named<'a>> {
    all.by_process.iter().flat_map(move |(&pid, counts)| {
        let mut edges: Vec<_> = counts.edges().collect();
        edges.sort_unstable();
        let is_visible = |module: &&Module| module.scope.pid.is_none_or(|own| Some(own) == pid);
        let modules: Vec<_> = recording.image.modules.iter().filter(is_visible).collect();
        edges.into_iter().map(move |edge| {
            let ends =
                [edge.from, edge.to].map(|address| locate(recording, &modules, pid, address));
            Named { pid, edge, ends }
        })
    })
}

/// The name of an address, unless the process has had different files there.
fn locate<'a>(
    recording: &'a Recording,
    modules: &[&Module],
    pid: Option<u32>,
    address: u64,
) -> Option<Location<'a>> {
    let names = recording.symbols.anywhere();
    let holding =
        modules.iter().filter(|module| address.wrapping_sub(module.address) < module.size);
    let mut found = holding.map(|Module { scope, from, .. }| {
        let non_root = scope.non_root.unwrap_or(false);
        let space = AddressSpace { cr3: scope.cr3, vmcs: scope.vmcs, non_root };
        names.at(pid, &space, *from).locate(address)
    });
    let outside = || names.at(pid, &AddressSpace::default(), u64::MAX).locate(address);
    let first = found.next().unwrap_or_else(outside);
    first.filter(|_| found.all(|other| other == first))
}

pub(super) fn print_text(recording: &Recording, all: &Edges, out: &mut Output) {
    let mut last = None;
    let _ = named(recording, all).try_for_each(|Named { pid, edge, ends }| {
        let line = &mut out.buffer;
        if last.replace(pid) != Some(pid) && all.by_process.len() > 1 {
            match pid {
                Some(pid) => line.display(format_args!("== process {pid} ==\n")),
                None => line.text("== unknown process ==\n"),
            };
        }
        line.display(format_args!("{:12}", edge.hits));
        for ((before, address), name) in [("  ", edge.from), (" -> ", edge.to)].iter().zip(ends) {
            line.text(before).hex(*address);
            name.inspect(|name| _ = line.text(" <").display(name).text(">"));
        }
        line.push(b'\n');
        out.spill()
    });
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Line<'a> {
    Edge {
        from: String,
        to: String,
        hits: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        from_symbol: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        from_offset: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        to_symbol: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        to_offset: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pid: Option<u32>,
    },
    Summary {
        edges: u64,
        hits: u64,
        gaps: u64,
    },
}

pub(super) fn print_json(recording: &Recording, all: &Edges, out: &mut Output) {
    let mut print = |line: Line<'_>| {
        serde_json::to_writer(&mut out.buffer, &line).expect("memory takes any text");
        out.buffer.push(b'\n');
        out.spill()
    };
    let (mut edges, mut hits) = (0, 0);
    let _ = named(recording, all).try_for_each(|Named { pid, edge, ends: [from, to] }| {
        (edges, hits) = (edges + 1, hits + edge.hits);
        print(Line::Edge {
            from: format!("{:#x}", edge.from),
            to: format!("{:#x}", edge.to),
            hits: edge.hits,
            from_symbol: from.map(|at| at.name),
            from_offset: from.map(|at| at.offset),
            to_symbol: to.map(|at| at.name),
            to_offset: to.map(|at| at.offset),
            pid,
        })
    });
    let _ = print(Line::Summary { edges, hits, gaps: all.gaps });
}

pub(super) fn print_bitmap(all: &Edges, size: usize, out: &mut Output) {
    let mut bytes = vec![0; size];
    let mut bitmap = Bitmap::new(&mut bytes);
    for Edge { from, to, hits } in all.by_process.values().flat_map(|counts| counts.edges()) {
        let slot = bitmap.slot(from, to);
        bitmap.add(slot, hits.try_into().unwrap_or(u32::MAX));
    }
    out.pass_on(&mut bytes);
}
