//! The samples of several streams, in order of time.
//!
//! Blocks come merged, but by the time of their last instruction. Holding samples back for a while
//! lets the others find their places too.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::sample::Sample;
use super::sampler::Sampler;

/// Gives `take` all but the newest `keep` of the samples. As in perf, a stream goes on until another
/// has an earlier sample. `running` is the one that went last.
pub(super) fn drain(
    samplers: &mut [Sampler<'_>],
    running: &mut usize,
    keep: usize,
    mut take: impl FnMut(&Sample),
) {
    let held: usize = samplers.iter().map(|sampler| sampler.samples.len()).sum();
    let mut left = held.saturating_sub(keep);
    let heads = samplers.iter().enumerate().filter(|(index, _)| index != running);
    let mut waiting: BinaryHeap<_> = heads
        .filter_map(|(index, sampler)| Some(Reverse((sampler.samples.front()?.time, index))))
        .collect();
    while left > 0 {
        let samples = &mut samplers[*running].samples;
        let limit = waiting.peek().map_or(u64::MAX, |Reverse((time, _))| *time);
        let mut count = 0;
        for sample in samples.iter().take(left).take_while(|sample| sample.time <= limit) {
            take(sample);
            count += 1;
        }
        samples.drain(..count);
        if samples.is_empty() {
            // Its stream may have ended, and there can be very many.
            samples.shrink_to_fit();
        }
        left -= count;
        if left > 0 {
            waiting.extend(samples.front().map(|next| Reverse((next.time, *running))));
            let Some(Reverse((_, next))) = waiting.pop() else { return };
            *running = next;
        }
    }
}
