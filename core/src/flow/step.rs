//! One bounded step of the engine, and what each event does to the flow.

use super::Reason;
use super::engine::{Engine, State};
use crate::buffer::Ending;
use crate::event::{Error, Kind, Transaction};
use crate::image::Code;
use crate::packet::Halt;

/// What a step has to deliver. The item itself stays in the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Nothing,

    Block,
    Event,
    Gap,

    End,
}

impl Engine {
    /// Reads the events that the next step needs. This is apart from the step, so that their uses of
    /// the stack do not add up.
    #[inline(always)]
    pub(super) fn read_events(&mut self, segment: &[u8]) -> Result<(), Halt> {
        let ready = self.stream.machine.queue.ready();
        let wanted = core::mem::take(&mut self.walk.wants_event);
        if wanted || ready == 0 && self.walk.outcomes.is_empty() {
            return self.stream.read_past(ready, segment);
        }
        Ok(())
    }

    /// `ended` says that the events which it needs will never come, and why.
    #[inline(never)]
    pub(super) fn step(&mut self, ended: Option<Ending>, code: &mut dyn Code) -> Step {
        if self.walk.due > 0 {
            self.walk.due -= 1;
            return self.deliver();
        }
        if let Some(ending) = ended
            && self.walk.outcomes.is_empty()
            && self.stream.machine.queue.ready() == 0
        {
            return self.drain(ending, code);
        }
        match self.walk.state {
            State::On => self.advance(ended.is_some(), code),
            State::Lost => self.recover(),
            State::Off | State::Unknown | State::Finished => self.deliver(),
        }
    }

    /// Takes the first event, whose place the flow has reached.
    #[inline(never)]
    pub(super) fn deliver(&mut self) -> Step {
        let walk = &mut self.walk;
        let event = self.stream.machine.queue.at_mut(0);
        match &mut event.kind {
            Kind::Error(error) => {
                let reason = Reason::Trace(*error);
                self.lose(reason);
                self.stream.machine.queue.pop();
                return Step::Nothing;
            }
            Kind::Overflow => return self.overflow(),
            Kind::Tnt(_) | Kind::Tip => return self.lose(Reason::Trace(Error::TracingOff)),
            // A TIP.PGE or a TIP.PGD has gone missing.
            Kind::Enabled { .. } if walk.state == State::On => return self.contradict(),
            Kind::Sync { cut_short } => match (walk.state, event.ip) {
                (State::On, None) if *cut_short => {}
                (State::On, None) | (State::Off, Some(_)) => return self.contradict(),
                (_, ip) => {
                    self.heed_omissions();
                    self.pick_up(ip);
                }
            },
            Kind::Enabled { resumed } => {
                *resumed = walk.come_back(event.ip.unwrap_or(0), &self.cache, &mut self.returns);
            }
            Kind::AsyncBranch { to: Some(to) } => {
                let to = *to;
                self.walk.start(to);
            }
            Kind::AsyncBranch { to: None } => walk.state = State::Unknown,
            Kind::AsyncDisabled { .. } => {
                (walk.state, walk.resume_ip) = (State::Off, event.ip);
                walk.interrupted = true;
                walk.interrupted_at_return |= self.returns.peek(self.cache.nodes()) == event.ip;
            }
            Kind::Disabled => walk.state = State::Off,
            kind => {
                if event.ip.is_some() || matches!(kind, Kind::Trigger(_)) {
                    walk.anchor();
                }
                walk.silent_blocks = 0;
                self.note_situation();
            }
        }
        self.take_event();
        Step::Event
    }

    /// Removes the first event from the queue, and counts its time as reported.
    #[inline]
    pub(super) fn take_event(&mut self) {
        let queue = &mut self.stream.machine.queue;
        self.walk.report(queue.at(0).time);
        queue.pop();
    }

    /// Applies what the first event says of the mode, the address space or the transaction.
    #[inline(never)]
    pub(super) fn note_situation(&mut self) {
        let walk = &mut self.walk;
        match self.stream.machine.queue.at(0).kind {
            Kind::Mode(mode) => walk.mode = mode,
            Kind::Paging { cr3, non_root } => {
                (walk.space.cr3, walk.space.non_root) = (Some(cr3), non_root);
            }
            Kind::Vmcs(vmcs) => walk.vmcs = Some(vmcs),
            Kind::Transaction(state) => return walk.speculative = state == Transaction::Inside,
            Kind::ClockStep { .. } => return walk.code_valid = 0..0,
            _ => return,
        }
        walk.space.vmcs = walk.vmcs.filter(|_| walk.space.non_root);
        self.leave_context();
    }

    /// Takes back what a PSB+ has ruled out.
    #[inline(always)]
    fn heed_omissions(&mut self) {
        let omissions = self.stream.machine.omissions;
        self.walk.speculative &= !omissions.transaction;
        if omissions.paging && self.walk.space.cr3 != self.config.space.cr3 {
            self.walk.space = self.config.space;
            self.leave_context();
        }
    }

    /// Goes on at `ip`, or with tracing off, from a point that no compressed return reaches across.
    #[inline(never)]
    pub(super) fn pick_up(&mut self, ip: Option<u64>) {
        self.returns.clear();
        match ip {
            Some(ip) => self.walk.start(ip),
            None if matches!(
                self.stream.machine.queue.at(0).kind,
                Kind::Sync { cut_short: false }
            ) =>
            {
                self.walk.state = State::Off
            }
            None => self.walk.state = State::Unknown,
        }
    }

    fn contradict(&mut self) -> Step {
        self.lose(Reason::Trace(Error::Contradiction))
    }

    /// Delivers what is left when the packets have run out.
    #[cold]
    fn drain(&mut self, ending: Ending, code: &mut dyn Code) -> Step {
        let end = self.stream.reader.end();
        match self.walk.state {
            State::On => return self.infer(code),
            State::Lost => {
                self.walk.state = State::Unknown;
                return self.close_gap(end);
            }
            State::Finished => return Step::End,
            State::Off | State::Unknown => {}
        }
        let reason = match ending {
            Ending::Complete => None,
            Ending::Stopped => Some(Reason::OutputStopped),
            Ending::Failed => Some(Reason::OutputFailed),
        };
        let step = reason.map_or(Step::End, |reason| {
            self.lose(reason);
            self.close_gap(end)
        });
        self.walk.state = State::Finished;
        step
    }
}
