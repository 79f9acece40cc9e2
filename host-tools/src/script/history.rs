//! What a thread did before a sample: its call chain and its last branches, by perf's rules.

use std::collections::VecDeque;

use super::Itrace;
use super::sample::{Cause, Flags, Sample};
use crate::recording::is_kernel;

/// How many frames a return searches, and how many are kept of a stack that never unwinds.
const DEEPEST: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
struct Frame {
    returns_to: u64,
    /// Whether the call ended tracing, so that its return will not be seen.
    untraced: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LastBranch {
    pub from: u64,
    pub to: u64,
    pub flags: Flags,
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// The stream, and the unbroken stretch of it, that this was seen in.
    source: (usize, u32),
    frames: VecDeque<Frame>,
    /// Newest first.
    pub branches: VecDeque<LastBranch>,
}

impl History {
    /// Takes a branch of the stream with the number `stream`.
    pub fn branch(&mut self, sample: &Sample, stream: usize, itrace: &Itrace) {
        let Sample { ip: from, to, flags, .. } = *sample;
        let source = (stream, sample.stretch);
        if std::mem::replace(&mut self.source, source) != source {
            self.frames.clear();
            self.branches.clear();
        }
        self.branches.push_front(LastBranch { from, to, flags });
        self.branches.truncate(itrace.last_branches);
        if itrace.chain == 0 {
            return;
        }
        let returns_to = from.wrapping_add(sample.length.into());
        if flags.is_call() && to != 0 && to != returns_to {
            self.frames.drain(..self.frames.len().saturating_sub(DEEPEST - 1));
            self.frames.push_back(Frame { returns_to, untraced: flags.ends_trace });
        } else if flags.is_return() {
            self.unwind(to);
        } else if matches!(flags.cause, Cause::Start | Cause::Unseen) {
            self.unwind(to);
            while self.frames.pop_back_if(|frame| frame.untraced).is_some() {}
        }
    }

    fn unwind(&mut self, to: u64) {
        if let Some(depth) = self.frames.iter().rposition(|frame| frame.returns_to == to) {
            self.frames.truncate(depth);
        }
    }

    /// `ip` and the return addresses. A step between user code and the kernel takes one of the
    /// `room` places.
    pub fn chain(&self, ip: u64, mut room: usize) -> impl Iterator<Item = u64> {
        let mut in_kernel = is_kernel(ip);
        let callers = self.frames.iter().rev().map(|frame| frame.returns_to);
        [ip].into_iter().chain(callers).map_while(move |address| {
            let crosses = std::mem::replace(&mut in_kernel, is_kernel(address)) != in_kernel;
            room = room.checked_sub(1 + usize::from(crosses))?;
            Some(address)
        })
    }
}
