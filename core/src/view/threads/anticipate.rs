//! Switches for a trace whose clock stands still between TSC packets.

use super::Switch;
use crate::event::{Event, Kind};

/// Moves switches earlier, to the stale time at which the flow of their thread begins.
///
/// Without MTC packets, user code that starts after a switch still has a time from before it. But
/// no thread changes while user code is traced. So that flow belongs to the thread that has the
/// processor at the next time stated within it. If none is, and the processor was idle, it belongs
/// to the only thread that ran before the next time at all. A time at which other flow has already
/// run is left alone.
pub fn anticipate(switches: &mut [Switch], events: impl Iterator<Item = Event>) {
    let (mut is_on, mut last_flow, mut began) = (false, None, None);
    for event in events {
        let Some(time) = event.time else { continue };
        if let Some((stale, unbroken)) = began.take_if(|(stale, _)| time > *stale) {
            advance(switches, stale, time, unbroken);
        }
        match (event.kind, event.ip) {
            (Kind::Enabled { .. }, Some(ip)) => {
                if last_flow != Some(time) && (ip as i64) >= 0 {
                    began = Some((time, true));
                }
                is_on = true;
            }
            (Kind::Sync { .. }, ip) => is_on = ip.is_some(),
            (Kind::Disabled | Kind::AsyncDisabled { .. } | Kind::Overflow | Kind::Error(_), _) => {
                began = began.map(|(stale, _)| (stale, false));
                (is_on, last_flow) = (false, Some(time));
            }
            _ => {}
        }
        last_flow = if is_on { Some(time) } else { last_flow };
    }
}

/// Flow began at the time `stale`, and the next is `fresh`. It may have been `unbroken` until then.
fn advance(switches: &mut [Switch], stale: u64, fresh: u64, unbroken: bool) {
    let was_idle = Switch::at(switches, stale).0.is_some_and(|thread| thread.tid == 0);
    let [first, end] = [stale, fresh].map(|time| switches.partition_point(|it| it.time <= time));
    let between = switches.get_mut(first..end).unwrap_or_default();
    let mut ran =
        between.iter().enumerate().filter(|(_, it)| it.thread.is_some_and(|it| it.tid != 0));
    let count = match ran.next() {
        _ if unbroken => between.len(),
        Some((place, only)) if was_idle && ran.all(|(_, it)| it.thread == only.thread) => place + 1,
        _ => 0,
    };
    between.iter_mut().take(count).for_each(|switch| switch.time = stale);
}
