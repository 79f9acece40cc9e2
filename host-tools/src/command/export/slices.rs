//! The call stack as named slices that open and close, from which the pictures are drawn.

use std::borrow::Cow;

use ptrail::cpu::AddressSpace;
use ptrail::view::{Annotate, Change, Frame, Step};
use rustc_hash::FxHashMap;

use crate::command::crash::FaultFlags;
use crate::decode::Decoding;
use crate::output::Annotation;
use crate::recording::Stream;

/// The name of what is neither a symbol nor an address.
const UNTRACED: &str = "[untraced]";

/// The names of slices, numbered from zero in the order in which they were met.
#[derive(Default)]
pub(super) struct Names<'a> {
    pub all: Vec<Cow<'a, str>>,
    numbers: FxHashMap<Cow<'a, str>, usize>,
}

impl<'a> Names<'a> {
    fn number(&mut self, name: Cow<'a, str>) -> usize {
        *self.numbers.entry(name).or_insert_with_key(|name| {
            self.all.push(name.clone());
            self.all.len() - 1
        })
    }
}

/// What is drawn from the slices of one stream.
pub(super) trait Picture {
    /// What follows happens at the TSC `time`, after so many `instructions` of the stream.
    fn advance(&mut self, time: Option<u64>, instructions: u64);

    /// A slice opens within those that are open. It has the name with this `number`.
    fn open(&mut self, number: usize, name: &str);

    /// The innermost slice closes.
    fn close(&mut self);

    /// Something went wrong.
    fn mark(&mut self, _text: &str) {}

    /// Whether there is any use in going on.
    fn is_wanted(&self) -> bool {
        true
    }
}

/// Draws `stream` up to its fault, and closes every slice.
pub(super) fn draw<'a>(
    picture: &mut dyn Picture,
    names: &mut Names<'a>,
    annotation: &Annotation<'a>,
    decoding: &Decoding<'_>,
    fault: &FaultFlags,
    stream: &Stream,
) {
    annotation.enter(stream);
    let mut slicer = Slicer { picture, names, annotation, depth: 0, caller: None };
    let (time, instructions) = fault.follow_calls(
        decoding,
        stream,
        |step| slicer.step(step),
        |calls, time| (time, calls.instructions()),
    );
    slicer.picture.advance(time, instructions);
    slicer.close_to(0);
    slicer.set_caller(None);
}

struct Slicer<'s, 'a> {
    picture: &'s mut dyn Picture,
    names: &'s mut Names<'a>,
    annotation: &'s Annotation<'a>,
    /// How many frames have an open slice.
    depth: usize,
    /// The slice below those: the function whose own call came before the trace.
    caller: Option<usize>,
}

impl Slicer<'_, '_> {
    fn step(&mut self, step: &Step<'_>) -> bool {
        self.annotation.turn_to(None, step.time);
        self.picture.advance(step.time, step.instructions);
        let (depth, space) = (step.stack.depth(), step.space);
        let kept = match step.change {
            Change::Enter if depth == self.depth + 1 => self.depth,
            // Either the oldest frames were forgotten, or these are another task's.
            Change::Enter | Change::Switch => 0,
            Change::TailCall { .. } => depth.saturating_sub(1),
            Change::Return { .. } => depth,
            Change::Diverted { from, to } => {
                self.picture.mark(&format!("return diverted from {from:#x} to {to:#x}"));
                depth
            }
            Change::Gap(gap) => {
                self.picture.mark(&format!("gap: {gap}"));
                depth
            }
        };
        self.close_to(kept);
        let fresh: Vec<Frame> = step.stack.frames().take(depth - self.depth).collect();
        if self.depth == 0 {
            let within = match (fresh.last(), step.change) {
                (Some(outermost), _) => outermost.from,
                (None, Change::Return { to, .. }) => to,
                (None, Change::TailCall { to, .. } | Change::Diverted { to, .. }) => Some(to),
                (None, _) => None,
            };
            let symbol = within.and_then(|address| self.annotation.locate(space, address));
            let caller = symbol.map(|symbol| self.names.number(symbol.name.into()));
            self.set_caller(caller);
        }
        for frame in fresh.iter().rev() {
            let name = self.name(space, frame);
            self.picture.open(name, &self.names.all[name]);
        }
        self.depth = depth;
        self.picture.is_wanted()
    }

    fn name(&mut self, space: &AddressSpace, frame: &Frame) -> usize {
        let name = frame.function.map_or(UNTRACED.into(), |address| {
            let symbol = self.annotation.locate(space, address);
            symbol.map_or_else(|| format!("{address:#x}").into(), |symbol| symbol.name.into())
        });
        self.names.number(name)
    }

    fn close_to(&mut self, depth: usize) {
        (depth..self.depth).for_each(|_| self.picture.close());
        self.depth = self.depth.min(depth);
    }

    fn set_caller(&mut self, caller: Option<usize>) {
        if caller == self.caller {
            return;
        }
        if std::mem::replace(&mut self.caller, caller).is_some() {
            self.picture.close();
        }
        if let Some(name) = caller {
            self.picture.open(name, &self.names.all[name]);
        }
    }
}
