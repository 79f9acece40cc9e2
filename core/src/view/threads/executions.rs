//! The spells for which threads ran, from records of which some may be missing.

use super::{Switch, Thread};

/// A record of a thread going onto a processor or coming off it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Passage {
    /// The TSC.
    pub time: u64,
    /// The thread.
    pub thread: Thread,
    /// Whether it came off.
    pub out: bool,
}

/// A spell for which one thread ran on one processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Execution {
    /// The thread.
    pub thread: Thread,
    /// The TSC at which it began, or else the earliest that the other records allow.
    pub start: u64,
    /// The TSC at which it ended, or else the latest that the other records allow.
    pub end: u64,
    /// Whether a record states the start.
    pub has_start: bool,
    /// Whether a record states the end.
    pub has_end: bool,
}

/// One processor's executions, from its passages in order of time, by the rules of LLDB.
#[derive(Clone, Debug)]
pub struct Executions<I> {
    passages: I,
    previous: Option<Passage>,
    /// The second of two that one passage gave.
    held: Option<Execution>,
}

impl<I: Iterator<Item = Passage>> Executions<I> {
    /// The executions that `passages` show.
    pub const fn new(passages: I) -> Self {
        Self { passages, previous: None, held: None }
    }

    /// The same as switches. Where two executions both claim a time, neither is given it.
    pub fn switches(self) -> impl Iterator<Item = Switch> {
        let (mut all, mut claimed) = (self.peekable(), 0);
        let spans = core::iter::from_fn(move || {
            let Execution { thread, start, end, .. } = all.next()?;
            let end = end.saturating_add(1);
            let start = start.max(core::mem::replace(&mut claimed, end));
            let end = all.peek().map_or(end, |next| end.min(next.start)).max(start);
            let begins = Switch { time: start, thread: Some(thread) };
            Some([Some(begins), (end < u64::MAX).then_some(Switch { time: end, thread: None })])
        });
        spans.flatten().flatten()
    }
}

impl<I: Iterator<Item = Passage>> Iterator for Executions<I> {
    type Item = Execution;

    fn next(&mut self) -> Option<Execution> {
        if let Some(held) = self.held.take() {
            return Some(held);
        }
        loop {
            let current = self.passages.next();
            let previous = core::mem::replace(&mut self.previous, current);
            let begun = previous.filter(|previous| !previous.out).map(|previous| Execution {
                thread: previous.thread,
                start: previous.time,
                end: current.map_or(u64::MAX, |current| current.time.saturating_sub(1)),
                has_start: true,
                has_end: false,
            });
            let ended = current.filter(|current| current.out).map(|current| Execution {
                thread: current.thread,
                start: previous.map_or(0, |previous| previous.time.saturating_add(1)),
                end: current.time,
                has_start: false,
                has_end: true,
            });
            match (begun, ended) {
                (Some(begun), Some(ended)) if begun.thread == ended.thread => {
                    return Some(Execution { end: ended.end, has_end: true, ..begun });
                }
                (Some(_), _) => {
                    self.held = ended;
                    return begun;
                }
                (None, None) if current.is_some() => {}
                (None, _) => return ended,
            }
        }
    }
}
