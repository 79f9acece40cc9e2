//! The call stacks of a recording: one for each stream or, where CPUs switch, for each thread.

use std::ops::ControlFlow;

use ptrail::event::{Event, Kind};
use ptrail::flow::{Block, Detail, Gap, Item, Sink};
use ptrail::view::{Calls, Frame, Step, Thread};
use rustc_hash::FxHashMap;

use super::crash::{FRAMES, FaultFlags};
use crate::decode::{Decoder, Decoding, Follower, Order};
use crate::recording::{Origin, Recording};

/// How many frames all threads keep together, and the least that each does.
const ALL_FRAMES: usize = 64 * FRAMES;
const LEAST_FRAMES: usize = 64;

/// Is told of the changes to call stacks.
pub trait Watcher<'a> {
    /// What follows is about the stack with this `number`. They count from zero as they are met.
    fn enter(&mut self, number: usize, origin: Origin<'a>);

    /// The stack has changed. `false` gives up.
    fn step(&mut self, step: &Step<'_>) -> bool;

    /// The stack has no more changes, as of `time`.
    fn end(&mut self, calls: &Calls<'_>, time: Option<u64>);
}

/// What to call the stack of `origin`.
pub fn title(recording: &Recording, origin: Origin<'_>) -> String {
    let source = origin.stream.source.map_or("trace".into(), |source| source.to_string());
    match origin.thread {
        _ if origin.stream.switches.is_empty() => source,
        None => format!("unknown threads of {source}"),
        thread => recording.thread_title(thread),
    }
}

/// Follows the selected stacks up to the fault. Streams come in turn, in this `order`, unless
/// threads move between them: then all come in order of time.
pub fn follow<'a>(
    recording: &'a Recording,
    fault: &FaultFlags,
    order: Vec<Origin<'a>>,
    watcher: &mut dyn Watcher<'a>,
) {
    let mut decoding = Decoding::new(recording);
    if !recording.has_switches() && recording.selection.time.is_none() {
        for (number, origin) in order.into_iter().enumerate() {
            watcher.enter(number, origin);
            fault.follow_calls(&decoding, origin.stream, watcher);
        }
        return;
    }
    let faults = recording.streams.iter().map(|stream| fault.offset(&decoding, stream));
    let stacks = recording.all_threads().len() + recording.streams.len();
    let frames = (ALL_FRAMES / stacks.max(1)).clamp(LEAST_FRAMES, FRAMES);
    let mut storage = vec![Vec::new(); stacks];
    let mut threads = Stacks {
        watcher,
        storage: storage.iter_mut(),
        frames,
        stacks: Vec::new(),
        numbers: FxHashMap::default(),
        faults: faults.map(|offset| (offset, false)).collect(),
        origin: None,
        current: None,
        item: None,
    };
    decoding.follow(
        if recording.has_switches() { Order::ByTime } else { Order::ByStream },
        &mut threads,
    );
    for (number, (origin, calls, time)) in threads.stacks.iter().enumerate() {
        threads.watcher.enter(number, *origin);
        threads.watcher.end(calls, *time);
    }
}

struct Stacks<'s, 'a> {
    watcher: &'s mut dyn Watcher<'a>,
    /// Each is filled with so many `frames` only when a thread needs it.
    storage: std::slice::IterMut<'s, Vec<Frame>>,
    frames: usize,
    /// Each with where and when it was last seen.
    stacks: Vec<(Origin<'a>, Calls<'s>, Option<u64>)>,
    /// By thread, or by stream where there is none to be picked out.
    numbers: FxHashMap<Result<Thread, usize>, usize>,
    /// For each stream, the offset of its fault and whether that has been reached.
    faults: Vec<(Option<u64>, bool)>,
    origin: Option<Origin<'a>>,
    /// The stack of `origin`, once that has had an item worth one.
    current: Option<usize>,
    item: Option<(Item, Option<u64>)>,
}

impl<'a> Stacks<'_, 'a> {
    fn open(&mut self, origin: Origin<'a>) -> usize {
        let thread = origin.thread.filter(|_| !origin.stream.switches.is_empty());
        let number = *self.numbers.entry(thread.ok_or(origin.index)).or_insert_with(|| {
            let frames = self.storage.next().map_or(&mut [][..], |frames| {
                frames.resize(self.frames, Frame::BLANK);
                frames
            });
            self.stacks.push((origin, Calls::new(frames, None), None));
            self.stacks.len() - 1
        });
        self.stacks[number].0 = origin;
        self.watcher.enter(number, origin);
        *self.current.insert(number)
    }

    /// Pauses the decoder, since a stack needs it to look at the code.
    fn pause(&mut self, item: Item, time: Option<u64>) -> ControlFlow<()> {
        self.item = Some((item, time));
        ControlFlow::Break(())
    }
}

impl Sink for Stacks<'_, '_> {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.pause(Item::Block(*block), detail.time)
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        // The status that a PSB restates between two threads is no reason for a stack.
        if event.ip.is_none() && self.current.is_none() {
            return ControlFlow::Continue(());
        }
        self.pause(Item::Event(*event), event.time)
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.pause(Item::Gap(*gap), gap.time)
    }
}

impl<'a> Follower<'a> for Stacks<'_, 'a> {
    fn enter(&mut self, origin: Origin<'a>) {
        (self.origin, self.current) = (Some(origin), None);
    }

    fn paused(&mut self, decoder: &mut Decoder<'_>) -> ControlFlow<()> {
        let (Some(origin), Some((item, time))) = (self.origin, self.item.take()) else {
            return ControlFlow::Break(());
        };
        let (fault, reached) = &mut self.faults[origin.index];
        if *reached {
            return ControlFlow::Continue(());
        }
        if let Item::Event(Event { kind, offset, .. }) = item {
            let is_transfer = matches!(kind, Kind::AsyncBranch { .. } | Kind::AsyncDisabled { .. });
            *reached = is_transfer && Some(offset) == *fault;
        }
        let item = (!*reached).then_some(&item);
        let number = self.current.unwrap_or_else(|| self.open(origin));
        let (_, calls, last) = &mut self.stacks[number];
        let mut wanted = true;
        calls.take(decoder, item, &mut |step| wanted &= self.watcher.step(step));
        *last = time;
        if wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
