//! How often each instruction of each binary ran.

use std::collections::BTreeMap;
use std::ops::{AddAssign, ControlFlow, Range};
use std::path::Path;

use ptrail::cpu::AddressSpace;
use ptrail::flow::{Block, Config, Detail, Gap, Sink};
use rustc_hash::FxHashMap;

use crate::decode::parallel::{Consumer, Feed, Work};
use crate::decode::{Decoding, Follower, Order};
use crate::output::Output;
use crate::recording::{Binary, Origin, Recording};

/// How often an instruction ran, and how often it is known to have branched and not to have.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hits {
    pub ran: u64,
    pub taken: u64,
    pub passed: u64,
}

impl AddAssign for Hits {
    fn add_assign(&mut self, other: Self) {
        self.ran += other.ran;
        self.taken += other.taken;
        self.passed += other.passed;
    }
}

/// By the address that it was linked for.
pub(super) type FileHits = BTreeMap<u64, Hits>;

/// The hits in each of the recording's binaries, and the number of gaps.
pub(super) fn count<'a>(
    recording: &'a Recording,
    out: &mut Output,
) -> (BTreeMap<&'a Path, FileHits>, u64) {
    let modules = recording.binaries.iter().filter_map(|binary| binary.module.as_ref());
    let mut changes: Vec<_> =
        modules.flat_map(|it| it.until.into_iter().chain([it.from])).collect();
    changes.sort_unstable();
    let counter =
        || Counter { binaries: &recording.binaries, changes: &changes, ..Counter::default() };

    let (mut files, mut gaps) = (BTreeMap::<_, FileHits>::new(), 0);
    Decoding::new(recording).share(Order::for_sums(recording), counter, out, |(runs, more)| {
        gaps += more;
        for Run { binary, addresses, hits } in runs {
            let Binary { path, shift, .. } = &recording.binaries[binary];
            let file = files.entry(&**path).or_default();
            // Only the last instruction can be a branch.
            let within = Hits { ran: hits.ran, ..Hits::default() };
            let all = [hits].into_iter().chain(std::iter::repeat(within));
            for (address, hits) in addresses.iter().rev().zip(all) {
                *file.entry(address.wrapping_sub(*shift)).or_default() += hits;
            }
        }
    });
    (files, gaps)
}

/// A block in the binary with this index, and the hits of its last instruction.
struct Run {
    binary: usize,
    addresses: Vec<u64>,
    hits: Hits,
}

#[derive(Default)]
struct Counter<'a> {
    binaries: &'a [Binary],
    /// When binaries come and go, in order.
    changes: &'a [u64],
    /// While these three stay the same, an address means one instruction. `setting` names them.
    pid: Option<u32>,
    space: AddressSpace,
    times: Range<u64>,
    setting: usize,
    settings: FxHashMap<(Option<u32>, AddressSpace, u64), usize>,
    /// By setting, first and last address, and count.
    runs: FxHashMap<(usize, u64, u64, u32), Option<Run>>,
    gaps: u64,
}

impl Counter<'_> {
    #[cold]
    fn turn_to(&mut self, space: AddressSpace, time: u64) {
        let (past, ahead) = self.changes.split_at(self.changes.partition_point(|at| *at <= time));
        let start = past.last().copied().unwrap_or(0);
        (self.space, self.times) = (space, start..ahead.first().copied().unwrap_or(u64::MAX));
        let next = self.settings.len();
        self.setting = *self.settings.entry((self.pid, space, start)).or_insert(next);
    }
}

impl Sink for Counter<'_> {
    #[inline]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if block.inferred {
            return ControlFlow::Continue(());
        }
        let time = detail.time.unwrap_or(u64::MAX).min(u64::MAX - 1);
        if !self.times.contains(&time) || self.space != *detail.space {
            self.turn_to(*detail.space, time);
        }
        let key = (self.setting, block.ip, block.last_ip, block.count);
        let run = self.runs.entry(key).or_insert_with(|| {
            let holds = |binary: &Binary| binary.holds(self.pid, &self.space, time, block.ip);
            let binary = self.binaries.iter().rposition(holds)?;
            let addresses = detail.instructions.map(|instruction| instruction.ip).collect();
            Some(Run { binary, addresses, hits: Hits::default() })
        });
        if let Some(run) = run {
            let passed = !block.taken && block.next.is_some();
            run.hits += Hits { ran: 1, taken: block.taken.into(), passed: passed.into() };
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, _: &Gap) -> ControlFlow<()> {
        self.gaps += 1;
        ControlFlow::Continue(())
    }
}

impl Follower<'_> for Counter<'_> {
    fn enter(&mut self, origin: Origin<'_>) {
        (self.pid, self.times) = (origin.pid(), 0..0);
    }

    /// A block then lies in one binary.
    fn configure(&self, config: &mut Config) {
        (config.end_on_call, config.end_on_jump) = (true, true);
    }
}

impl<'a> Consumer<'a> for Counter<'_> {
    type Memory = ();
    type Sum = (Vec<Run>, u64);
    const WORK: Work = Work::Counting;

    fn configure(&self, config: &mut Config) {
        Follower::configure(self, config);
    }

    fn consume(&mut self, feed: Feed<'_, '_, 'a>, _: &mut Output) {
        feed.to(self);
    }

    fn sum(&mut self) -> Self::Sum {
        (self.runs.drain().filter_map(|(_, run)| run).collect(), std::mem::take(&mut self.gaps))
    }
}
