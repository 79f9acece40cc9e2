//! Lines, functions and branches, as a tracefile of lcov.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use addr2line::{Loader, Location};
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::hits::{self, FileHits, Hits};
use crate::files::{self, Files};
use crate::message::printable;
use crate::output::{Append, Output};
use crate::recording::Recording;
use crate::{Error, Result};

/// What ran of one source file.
#[derive(Default)]
struct Source {
    /// For each line, its count in each function that it was compiled into, by binary and address.
    lines: BTreeMap<u32, BTreeMap<(usize, u64), u64>>,
    /// The line and the count of each function.
    functions: BTreeMap<String, (u32, u64)>,
    /// The conditional branches of each line.
    branches: BTreeMap<u32, Vec<Hits>>,
}

#[derive(Default)]
struct Sources(BTreeMap<String, Source>);

/// Prints a record for each source file of the binaries, and gives the number of gaps.
pub(super) fn print(recording: &Recording, out: &mut Output) -> Result<u64> {
    let (files, gaps) = hits::count(recording, out);
    let paths: BTreeSet<_> = recording.binaries.iter().map(|binary| &*binary.path).collect();
    let (mut sources, none) = (Sources::default(), FileHits::new());
    for (number, path) in paths.into_iter().enumerate() {
        let hits = files.get(path);
        if sources.add(number, path, hits.unwrap_or(&none)).is_none() && hits.is_some() {
            let path = printable(&path.to_string_lossy());
            out.note(format_args!("{path} is left out, since no source lines can be read from it"));
        }
    }
    if sources.0.is_empty() {
        let advice = "lcov needs source lines: give a binary that was built with -g, with --elf";
        return Err(Error::Usage(advice.into()));
    }
    let _ = sources.0.iter().try_for_each(|(path, source)| {
        out.buffer.display(format_args!("TN:\nSF:{}\n{source}", printable(path)));
        out.spill()
    });
    Ok(gaps)
}

impl Sources {
    /// The file and the line of `location`, if the compiler gave it one.
    fn at(&mut self, location: &Location<'_>) -> Option<(&mut Source, u32)> {
        let (file, line) = (location.file?, location.line.filter(|line| *line > 0)?);
        if !self.0.contains_key(file) {
            self.0.insert(file.into(), Source::default());
        }
        Some((self.0.get_mut(file)?, line))
    }

    /// Adds all the code of a binary, whether it ran or not. It gives `None` if that has no lines.
    fn add(&mut self, number: usize, path: &Path, hits: &FileHits) -> Option<()> {
        let bytes = files::is_plain(path).then(|| Files::default().read(path).ok())??;
        let (file, loader) = (object::File::parse(&*bytes).ok()?, Loader::new(path).ok()?);
        let most = |start: u64, size: u64| {
            hits.range(start..start.saturating_add(size))
                .map(|(_, hits)| hits.ran)
                .max()
                .unwrap_or(0)
        };

        let symbols =
            file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
        let functions: BTreeMap<_, _> = symbols.map(|symbol| (symbol.address(), symbol)).collect();
        for (&address, symbol) in &functions {
            let location = loader.find_location(address).ok().flatten();
            let Some((source, line)) = location.and_then(|it| self.at(&it)) else { continue };
            let name = printable(&String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default()));
            // One whose entry is not in the trace was still entered, if any of it ran.
            let entries = most(address, 1).max(most(address, symbol.size()).min(1));
            source.functions.entry(name).or_insert((line, 0)).1 += entries;
        }

        let (mut any, bits) = (None, if file.is_64() { 64 } else { 32 });
        for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
            let (start, end) =
                (section.address(), section.address().saturating_add(section.size()));
            for (address, size, location) in
                loader.find_location_range(start, end).into_iter().flatten()
            {
                let Some((source, line)) = self.at(&location) else { continue };
                let function =
                    functions.range(..=address).next_back().map_or(0, |(start, _)| *start);
                let count =
                    source.lines.entry(line).or_default().entry((number, function)).or_default();
                (*count, any) = (most(address, size).max(*count), Some(()));

                let code = section.data_range(address, size).ok().flatten().unwrap_or_default();
                let instructions = Decoder::with_ip(bits, code, address, DecoderOptions::NONE);
                for branch in instructions
                    .into_iter()
                    .filter(|it| it.flow_control() == FlowControl::ConditionalBranch)
                {
                    let hits = hits.get(&branch.ip()).copied().unwrap_or_default();
                    source.branches.entry(line).or_default().push(hits);
                }
            }
        }
        any
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, (line, _)) in &self.functions {
            writeln!(f, "FN:{line},{name}")?;
        }
        for (name, (_, count)) in &self.functions {
            writeln!(f, "FNDA:{count},{name}")?;
        }
        totals(f, "FN", self.functions.values().map(|(_, count)| *count))?;

        for (line, branches) in &self.branches {
            for (block, hits) in branches.iter().enumerate() {
                for (way, count) in [hits.passed, hits.taken].into_iter().enumerate() {
                    match hits.ran {
                        0 => writeln!(f, "BRDA:{line},{block},{way},-")?,
                        _ => writeln!(f, "BRDA:{line},{block},{way},{count}")?,
                    }
                }
            }
        }
        totals(f, "BR", self.branches.values().flatten().flat_map(|it| [it.passed, it.taken]))?;

        let lines = self.lines.iter().map(|(line, counts)| (line, counts.values().sum::<u64>()));
        lines.clone().try_for_each(|(line, count)| writeln!(f, "DA:{line},{count}"))?;
        totals(f, "L", lines.map(|(_, count)| count))?;
        writeln!(f, "end_of_record")
    }
}

/// How many things of a kind were found, and how many were hit.
fn totals(
    f: &mut fmt::Formatter<'_>,
    kind: &str,
    counts: impl Iterator<Item = u64>,
) -> fmt::Result {
    let (found, hit) = counts.fold((0, 0), |(found, hit), count| (found + 1, hit + count.min(1)));
    writeln!(f, "{kind}F:{found}\n{kind}H:{hit}")
}
