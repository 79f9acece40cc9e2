//! A flame graph of the instructions that ran, in SVG.

use std::io;

use inferno::flamegraph;
use rustc_hash::FxHashMap;

use super::Export;
use super::slices::{self, Names, Picture};
use crate::Result;
use crate::command::stacks;
use crate::decode;
use crate::output::{Annotation, Output};
use crate::recording::Recording;

/// Deeper frames count as part of the one at this depth.
const DEEPEST: usize = 128;

/// A frame with less than one in so many of all instructions would be far under a pixel wide. It
/// counts as part of its caller.
const NARROWEST: u64 = 20_000;

/// A look-alike, since folded stacks take a semicolon as the end of a frame.
const SEMICOLON: &str = "\u{37e}";

pub(super) fn export(command: &Export, recording: &Recording, out: &mut Output) -> Result {
    decode::require_flow(recording)?;
    let sections = recording.image.sections();
    let annotation = Annotation::new(recording, &sections, false);
    let trees = slices::draw(recording, &annotation, &command.fault, |_, origin| Tree {
        root: stacks::title(recording, origin).replace(';', SEMICOLON),
        nodes: vec![Node::default()],
        ..Tree::default()
    });
    let total: u64 = trees.iter().map(|(tree, _)| tree.instructions).sum();
    let gaps: u64 = trees.iter().map(|(tree, _)| tree.marks).sum();
    let lines = trees.into_iter().flat_map(|(tree, names)| tree.fold(&names, total));
    let lines: Vec<_> = lines.collect();

    let mut options = flamegraph::Options::default();
    options.title = "Instructions by call stack".into();
    options.subtitle = (gaps > 0).then(|| format!("gaps and diverted returns: {gaps}"));
    options.count_name = "instructions".into();
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    options.deterministic = true;
    command.write(out, |file| {
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), file)
            .map_err(io::Error::other)
    })
}

/// A call stack. It comes after its caller in the tree.
#[derive(Clone, Copy, Default)]
struct Node {
    caller: usize,
    name: usize,
    /// The instructions of its innermost frame.
    own: u64,
}

#[derive(Default)]
struct Tree {
    root: String,
    nodes: Vec<Node>,
    /// By caller and name.
    callees: FxHashMap<(usize, usize), usize>,
    current: usize,
    depth: usize,
    instructions: u64,
    marks: u64,
}

impl Picture for Tree {
    fn advance(&mut self, _: Option<u64>, instructions: u64) {
        self.nodes[self.current].own += instructions - self.instructions;
        self.instructions = instructions;
    }

    fn open(&mut self, name: usize, _: &str) {
        self.depth += 1;
        if self.depth <= DEEPEST {
            let caller = self.current;
            self.current = *self.callees.entry((caller, name)).or_insert_with(|| {
                self.nodes.push(Node { caller, name, own: 0 });
                self.nodes.len() - 1
            });
        }
    }

    fn close(&mut self) {
        if self.depth <= DEEPEST {
            self.current = self.nodes[self.current].caller;
        }
        self.depth -= 1;
    }

    fn mark(&mut self, _: &str) {
        self.marks += 1;
    }
}

impl Tree {
    /// A line of `outer;inner count` for each stack that is wide enough among `total` instructions.
    fn fold(mut self, names: &Names<'_>, total: u64) -> Vec<String> {
        let mut widths: Vec<_> = self.nodes.iter().map(|node| node.own).collect();
        let is_narrow = |width: u64| width <= total / NARROWEST;
        for index in (1..widths.len()).rev() {
            let (caller, width) = (self.nodes[index].caller, widths[index]);
            widths[caller] += width;
            self.nodes[caller].own += if is_narrow(width) { width } else { 0 };
        }
        let mut paths = FxHashMap::from_iter([(0, self.root)]);
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            if !is_narrow(widths[index]) {
                let name = frame_name(&names.all[node.name]);
                paths.insert(index, format!("{};{name}", paths[&node.caller]));
            }
        }
        let stacks = paths.into_iter().map(|(index, path)| (path, self.nodes[index].own));
        stacks.filter(|(_, own)| *own > 0).map(|(path, own)| format!("{path} {own}")).collect()
    }
}

/// `name` with look-alikes for what folded stacks would take as the end of a frame, or as the space
/// before a count.
fn frame_name(name: &str) -> String {
    let name = name.replace(';', SEMICOLON);
    match name.rsplit_once(' ') {
        Some((head, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{head}\u{a0}{last}")
        }
        _ => name,
    }
}
