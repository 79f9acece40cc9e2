//! The call stack as named slices that open and close, from which the pictures are drawn.

use std::borrow::Cow;

use ptrail::cpu::AddressSpace;
use ptrail::view::{Annotate, Calls, Change, Frame, Step};
use rustc_hash::FxHashMap;

use crate::command::crash::FaultFlags;
use crate::command::stacks::{self, Watcher};
use crate::output::Annotation;
use crate::recording::{Origin, Recording};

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

/// What is drawn from the slices of one stack.
pub(super) trait Picture {
    /// What follows happens at the TSC `time`, after so many `instructions` of its own.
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

/// Draws each stack up to its fault on a picture of its own, and closes every slice. `blank` is
/// given the stack's number and where it was first met.
pub(super) fn draw<'a, P: Picture>(
    recording: &'a Recording,
    annotation: &'a Annotation<'a>,
    fault: &FaultFlags,
    blank: impl FnMut(usize, Origin<'a>) -> P,
) -> Vec<(P, Names<'a>)> {
    let mut easel = Easel { annotation, blank, slicers: Vec::new(), current: 0 };
    stacks::follow(recording, fault, Origin::of_streams(recording), &mut easel);
    easel.slicers.into_iter().map(|slicer| (slicer.picture, slicer.names)).collect()
}

struct Easel<'a, P, F> {
    annotation: &'a Annotation<'a>,
    blank: F,
    slicers: Vec<Slicer<'a, P>>,
    current: usize,
}

impl<'a, P: Picture, F: FnMut(usize, Origin<'a>) -> P> Watcher<'a> for Easel<'a, P, F> {
    fn enter(&mut self, number: usize, origin: Origin<'a>) {
        let annotation = self.annotation;
        annotation.enter(origin);
        self.current = number;
        if number == self.slicers.len() {
            let (picture, names) = ((self.blank)(number, origin), Names::default());
            self.slicers.push(Slicer { picture, names, annotation, depth: 0, caller: None });
        }
    }

    fn step(&mut self, step: &Step<'_>) -> bool {
        self.slicers[self.current].step(step)
    }

    fn end(&mut self, calls: &Calls<'_>, time: Option<u64>) {
        let slicer = &mut self.slicers[self.current];
        slicer.picture.advance(time, calls.instructions());
        slicer.close_to(0);
        slicer.set_caller(None);
    }
}

struct Slicer<'a, P> {
    picture: P,
    names: Names<'a>,
    annotation: &'a Annotation<'a>,
    /// How many frames have an open slice.
    depth: usize,
    /// The slice below those: the function whose own call came before the trace.
    caller: Option<usize>,
}

impl<P: Picture> Slicer<'_, P> {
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
