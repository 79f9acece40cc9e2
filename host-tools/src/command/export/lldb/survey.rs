//! What has to be learnt from the flow before a bundle can be written.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use ptrail::event::{Event, Kind};
use ptrail::flow::{Block, Detail, Gap, Sink};
use ptrail::view::{Passage, Switch};

use crate::code_files::Executed;
use crate::decode::Follower;
use crate::output::Listing;
use crate::recording::Origin;

/// The times in one stream.
#[derive(Clone, Default)]
pub(super) struct Times {
    /// Those of its PSBs.
    pub syncs: Vec<u64>,
    pub last: u64,
}

impl Times {
    /// The records that give each of `switches`. LLDB wants a thread to come in before its PSB, and
    /// to go out after its last packet.
    pub fn passages(&self, switches: &[Switch]) -> Vec<Passage> {
        let runs = switches.chunk_by(|a, b| a.thread == b.thread).map(|run| run[0]);
        let end = self.last.max(switches.last().map_or(0, |last| last.time)).saturating_add(2);
        let (mut passages, mut running) = (Vec::new(), None);
        for Switch { time, thread } in runs.chain([Switch { time: end, thread: None }]) {
            let time = time.saturating_sub(self.syncs.binary_search(&time).is_ok().into());
            let out = std::mem::replace(&mut running, thread);
            passages.extend(out.map(|thread| Passage {
                time: time.saturating_sub(1),
                thread,
                out: true,
            }));
            passages.extend(thread.map(|thread| Passage { time, thread, out: false }));
        }
        passages
    }
}

pub(super) struct Survey<'a> {
    listing: Listing<'a>,
    /// Under which process the code of an origin is filed.
    owner: &'a dyn Fn(Origin<'_>) -> Option<u32>,
    origin: Option<Origin<'a>>,
    /// Whether the thread that has just come in still owes a PSB.
    is_fresh: bool,
    pub code: BTreeMap<u32, Executed>,
    pub times: Vec<Times>,
    /// How many times a thread ran with no PSB of its own.
    pub unsynced: usize,
}

impl<'a> Survey<'a> {
    pub fn new(
        listing: Listing<'a>,
        streams: usize,
        owner: &'a dyn Fn(Origin<'_>) -> Option<u32>,
    ) -> Self {
        let (code, times) = (BTreeMap::new(), vec![Times::default(); streams]);
        Self { listing, owner, origin: None, is_fresh: false, code, times, unsynced: 0 }
    }

    fn reach(&mut self, time: Option<u64>) -> Option<&mut Times> {
        let times = &mut self.times[self.origin?.index];
        times.last = times.last.max(time.unwrap_or(0));
        Some(times)
    }
}

impl<'a> Follower<'a> for Survey<'a> {
    fn enter(&mut self, origin: Origin<'a>) {
        (self.origin, self.is_fresh) = (Some(origin), !origin.stream.switches.is_empty());
    }
}

impl Sink for Survey<'_> {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.reach(detail.time);
        self.unsynced += usize::from(std::mem::take(&mut self.is_fresh));
        if let Some((origin, owner)) = self.origin.and_then(|it| Some((it, (self.owner)(it)?))) {
            self.listing.enter(origin.pid(), &detail);
            self.code.entry(owner).or_default().add(&mut self.listing, block, detail);
        }
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        if let (Some(times), Kind::Sync { .. }) = (self.reach(event.time), event.kind) {
            times.syncs.extend(event.time);
            self.is_fresh = false;
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.reach(gap.time);
        ControlFlow::Continue(())
    }
}
