//! One stream's flow to samples, with the times that perf would give them.
//!
//! perf dates a branch that needs a packet by that packet, and all that runs before it by the
//! packet before. So the last instruction of a block can be later than the others.

use std::collections::VecDeque;
use std::hint::select_unpredictable;

use ptrail::buffer::bts::Records;
use ptrail::buffer::{Fault, Format};
use ptrail::event::{self, Event, Kind, Transaction};
use ptrail::flow::{Block, Detail, Gap, Instructions, Reason};
use ptrail::packet;
use ptrail::x86::Class;

use super::Itrace;
use super::pace::Pace;
use super::sample::{Cause, Flags, Sample, Trouble, What};
use crate::perf_data::Session;
use crate::recording::{Stream, StreamTrace, is_kernel};

/// The last instruction that ran, which the next event may have more to say about.
#[derive(Clone, Copy, Debug)]
struct Last {
    ip: u64,
    class: Class,
    /// Whether the newest sample is its own.
    is_sampled: bool,
}

impl Last {
    const NONE: Self = Self { ip: 0, class: Class::Other, is_sampled: false };
}

#[derive(Debug)]
pub(super) struct Sampler<'a> {
    /// What it has made, oldest first.
    pub samples: VecDeque<Sample>,
    /// What the next samples get as their [`Sample::setting`].
    pub setting: u32,
    /// The trace, if it is BTS. Its records show branches that the flow has no instruction for.
    bts: Option<StreamTrace<'a>>,
    itrace: Itrace,
    /// A bit for each class whose taken branches are of interest.
    wanted: u16,
    pace: Option<Pace>,
    stretch: u32,
    /// The time of the next sample.
    time: u64,
    /// The time by the last timing packet.
    clock: u64,
    /// How many instructions have run, and how many had at that packet.
    count: u64,
    count_at_clock: u64,
    nominal_ratio: u8,
    core_ratio: u8,
    /// Where the last packet left the flow.
    anchor: u64,
    /// The address that the last PSB+ stated.
    stated: u64,
    last: Last,
    in_transaction: bool,
    aborting: bool,
}

impl<'a> Sampler<'a> {
    /// One for a `stream`, or with none to stand in for another.
    pub fn new(stream: Option<&'a Stream>, itrace: &Itrace, session: &Session) -> Self {
        let is_wanted = |bit: &u8| {
            let flags = Flags::of(Cause::Instruction(Class::from_nibble(*bit)));
            itrace.needs_history() || flags.is_chosen(itrace)
        };
        Self {
            wanted: (0..16).filter(is_wanted).map(|bit| 1 << bit).sum(),
            samples: VecDeque::new(),
            setting: 0,
            bts: stream.filter(|it| it.format != Format::Pt).map(Stream::trace),
            itrace: *itrace,
            pace: itrace.instructions.map(|period| Pace::new(period, &session.clock)),
            stretch: 0,
            time: 0,
            clock: 0,
            count: 0,
            count_at_clock: 0,
            nominal_ratio: session.nominal_ratio,
            core_ratio: 0,
            anchor: 0,
            stated: 0,
            last: Last::NONE,
            in_transaction: false,
            aborting: false,
        }
    }

    /// Takes a block, which must have no branch of interest before its end, and says how many
    /// samples that gave. It is `PLAIN` if it follows another block, and instructions are not sampled.
    #[inline(always)]
    pub fn block<const PLAIN: bool>(&mut self, block: &Block, detail: Detail<'_>) -> usize {
        self.read_clock(detail.time);
        if !PLAIN {
            self.in_transaction = block.speculative;
        }
        let (period, earlier) = if !PLAIN && self.pace.is_some() {
            let before = self.samples.len();
            let period = self.count_off(block.count.into(), detail.instructions.clone());
            (period, self.samples.len() - before)
        } else {
            self.count += u64::from(block.count);
            (0, 0)
        };
        let to = select_unpredictable(block.taken, block.next.unwrap_or(0), 0);
        if block.class.needs_trace() {
            self.anchor = block.next.unwrap_or(block.last_ip);
            self.arrive(block.last_ip, to);
        }
        // No processor can predict whether a branch was taken, so nothing here depends on that alone.
        let is_wanted = self.wanted >> block.class as u8 & u16::from(block.taken) != 0;
        let is_sampled = is_wanted | (period > 0);
        self.last = Last { ip: block.last_ip, class: block.class, is_sampled };
        if is_sampled {
            self.sample_last(What::Step { period, taken: block.taken }, to, detail.instructions);
        }
        earlier + usize::from(is_sampled)
    }

    /// Samples the last of these instructions, which went `to` an address or zero.
    #[inline(never)]
    fn sample_last(&mut self, what: What, to: u64, instructions: Instructions<'_>) {
        let flags = self.flags(Cause::Instruction(self.last.class));
        let mut sample = Sample { to, flags, ..self.sample(what, self.last.ip) };
        if self.itrace.chain > 0 && flags.is_call() {
            sample.length = instructions.last().map_or(0, |last| last.length);
        }
        self.samples.push_back(sample);
    }

    /// Samples the instructions of a block but the last, and gives the period of that or zero.
    #[inline(never)]
    fn count_off(&mut self, mut left: u64, mut instructions: Instructions<'_>) -> u64 {
        while let Some(pace) = &mut self.pace {
            let now = self.clock.wrapping_add(self.count - self.count_at_clock);
            let distance = pace.distance(self.count, now);
            if distance > left {
                break;
            }
            (self.count, left) = (self.count + distance, left - distance);
            let period = pace.take(self.count, now.wrapping_add(distance));
            if left == 0 {
                return period;
            }
            let ip = instructions.nth(distance as usize - 1).map_or(0, |sampled| sampled.ip);
            let flags = self.flags(Flags::NONE.cause);
            let sample = Sample { flags, ..self.sample(What::Step { period, taken: false }, ip) };
            self.samples.push_back(sample);
        }
        self.count += left;
        0
    }

    pub fn event(&mut self, event: &Event) {
        self.read_clock(event.time);
        let (ip, has_ip) = (event.ip.unwrap_or(0), event.ip.is_some());
        match event.kind {
            Kind::Enabled { .. } if self.bts.is_some() => self.records(event.offset, 1),
            Kind::Sync { .. } if self.bts.is_some() => {}
            Kind::Enabled { .. } => self.start(ip),
            Kind::Disabled => self.end(ip),
            Kind::AsyncBranch { to } => self.interrupt(ip, to, false),
            Kind::AsyncDisabled { to } => self.interrupt(ip, to, true),
            Kind::Transaction(state) => self.transaction(state, event),
            Kind::Sync { .. } => {
                (self.count_at_clock, self.stated) = (self.count, ip);
                self.anchor = event.ip.unwrap_or(self.anchor);
                self.note(self.itrace.power, What::Psb { offset: event.offset }, ip, Flags::NONE);
            }
            Kind::CoreRatio(ratio) if ratio != self.core_ratio => {
                self.core_ratio = ratio;
                if event.status {
                    self.note(self.itrace.power, What::CoreRatio(ratio), self.stated, Flags::NONE);
                } else {
                    self.power(What::CoreRatio(ratio), None);
                }
            }
            Kind::Mwait(request) => self.power(What::Mwait(request), event.ip),
            Kind::PowerEntry(entry) => self.power(What::PowerEntry(entry), event.ip),
            Kind::ExecutionStop => self.power(What::ExecutionStop { has_ip }, event.ip),
            Kind::PowerExit(exit) => self.power(What::PowerExit(exit), event.ip),
            Kind::Ptwrite { payload, .. } => self.ptwrite(payload, event.ip),
            Kind::ClockStep { .. } => self.time = self.clock,
            _ => {}
        }
    }

    /// Takes a gap, and says whether the user goes without a word of a loss.
    pub fn gap(&mut self, gap: &Gap) -> bool {
        use packet::Error::{Buffer, NoSync, Overwritten};
        self.read_clock(gap.time);
        if self.bts.is_some() && gap.skipped > 0 && matches!(gap.reason, Reason::MissingCode { .. })
        {
            self.records(gap.offset, gap.skipped);
            return !self.itrace.errors;
        }
        let trouble = match gap.reason {
            Reason::Overflow { .. } => Some(Trouble::Overflow),
            Reason::Trace(event::Error::Packet(NoSync | Overwritten)) => return false,
            Reason::Trace(event::Error::Packet(Buffer(fault))) => {
                self.stretch += 1;
                (!matches!(fault, Fault::BetweenSnapshots | Fault::RecordsLost))
                    .then_some(Trouble::Lost)
            }
            Reason::OutputStopped | Reason::OutputFailed => Some(Trouble::Lost),
            Reason::Trace(event::Error::Packet(_)) => Some(Trouble::BadPacket),
            Reason::MissingCode { .. } | Reason::InvalidInstruction => Some(Trouble::NoInstruction),
            Reason::EndlessLoop => Some(Trouble::Loop),
            _ => Some(Trouble::Mismatch),
        };
        let is_hidden = |trouble: &Trouble| match trouble {
            Trouble::Overflow => self.itrace.hide_overflows,
            Trouble::Lost => self.itrace.hide_losses,
            _ => false,
        };
        let untold = !self.itrace.errors || trouble.is_none();
        if let Some(trouble) = trouble.filter(|trouble| !untold && !is_hidden(trouble)) {
            let ip = gap.ip.filter(|_| trouble != Trouble::Lost).unwrap_or(0);
            let error = Sample { time: self.estimate(), ..self.sample(What::Error(trouble), ip) };
            self.samples.push_back(error);
        }
        (self.last, self.aborting, self.in_transaction) = (Last::NONE, false, false);
        if let Reason::Overflow { resume } = gap.reason {
            self.count_at_clock = self.count;
            resume.into_iter().for_each(|ip| self.start(ip));
        }
        untold
    }

    /// Takes the BTS records in `size` bytes at `offset` as they stand.
    fn records(&mut self, offset: u64, size: u64) {
        let Some(mut trace) = self.bts.take() else { return };
        let within = Records::starting_at(&mut trace, offset);
        for record in within.take_while(|at| at.offset < offset + size).flat_map(|at| at.record) {
            if record.from == 0 {
                self.last = Last::NONE;
                self.start(record.to);
                continue;
            }
            let flags = Flags { ends_trace: record.to == 0, ..Flags::of(Cause::Unseen) };
            if self.itrace.errors && !flags.ends_trace {
                self.samples
                    .push_back(self.sample(What::Error(Trouble::NoInstruction), record.from));
            }
            self.transfer(What::Step { period: 0, taken: true }, record.from, record.to, flags);
        }
        (self.last, self.bts) = (Last::NONE, Some(trace));
    }

    fn start(&mut self, ip: u64) {
        self.anchor = ip;
        self.arrive(0, ip);
        let after = std::mem::replace(&mut self.last, Last::NONE).ip;
        self.transfer(What::Start { after }, 0, ip, Flags::of(Cause::Start));
    }

    /// The last instruction switched tracing off, on its way `to` an address or zero.
    fn end(&mut self, to: u64) {
        let Last { ip, class, is_sampled } = self.last;
        self.pace.iter_mut().for_each(Pace::pause);
        self.arrive(ip, to);
        let flags = self.ending(self.flags(Cause::Instruction(class)), to);
        match self.samples.back_mut().filter(|_| is_sampled) {
            Some(sample @ &mut Sample { what: What::Step { period, .. }, .. }) => {
                let what = What::Step { period, taken: true };
                *sample = Sample { time: self.time, to, what, flags, ..*sample };
            }
            _ => self.transfer(What::Step { period: 0, taken: true }, ip, to, flags),
        }
        self.last.is_sampled = false;
    }

    /// The `flags` of a branch after which nothing is traced. BTS has only a target of zero to show
    /// that, and perf then looks no further.
    const fn ending(&self, flags: Flags, to: u64) -> Flags {
        match (&self.bts, to) {
            (None, _) => Flags { ends_trace: true, ..flags },
            (Some(_), 0) => Flags { ends_trace: true, ..Flags::NONE },
            (Some(_), _) => flags,
        }
    }

    fn interrupt(&mut self, ip: u64, to: Option<u64>, ends_trace: bool) {
        let cause = match (std::mem::take(&mut self.aborting), to) {
            (true, _) => Cause::Abort,
            (false, Some(_)) => Cause::Interrupt,
            (false, None) => Cause::Asynchronous,
        };
        let mut flags = Flags::of(cause);
        if ends_trace || to.is_none() {
            flags = self.ending(flags, to.unwrap_or(0));
        }
        self.pace.iter_mut().filter(|_| ends_trace).for_each(Pace::pause);
        (self.anchor, self.last) = (to.unwrap_or(ip), Last::NONE);
        let to = to.unwrap_or(0);
        self.arrive(ip, to);
        if cause == Cause::Abort && self.itrace.transactions {
            self.samples.push_back(Sample { to, flags, ..self.sample(What::Transaction, ip) });
        }
        self.transfer(What::Step { period: 0, taken: true }, ip, to, flags);
    }

    fn transaction(&mut self, state: Transaction, event: &Event) {
        self.in_transaction = state == Transaction::Inside;
        let Some(ip) = event.ip.filter(|_| !event.status) else { return };
        (self.anchor, self.last, self.aborting) = (ip, Last::NONE, state == Transaction::Aborted);
        if !self.aborting {
            let flags = self.flags(Flags::NONE.cause);
            self.note(self.itrace.transactions, What::Transaction, ip, flags);
        }
    }

    /// The instruction has run, but perf reports its operand first.
    fn ptwrite(&mut self, payload: u64, ip: Option<u64>) {
        let is_last = self.last.is_sampled && self.last.class == Class::Ptwrite;
        let instruction = self.samples.pop_back_if(|_| is_last);
        self.anchor = ip.unwrap_or(self.anchor);
        let what = What::Ptwrite { payload, has_ip: ip.is_some() };
        self.note(self.itrace.ptwrites, what, self.anchor, Flags::NONE);
        self.samples.extend(instruction.map(|sample| Sample { time: self.time, ..sample }));
    }

    fn power(&mut self, what: What, ip: Option<u64>) {
        // Without an address of its own, it gets the flags of the branch that led here.
        let class = if ip.is_none() && self.anchor != 0 { self.last.class } else { Class::Other };
        let flags = Flags::of(Cause::Instruction(class));
        if let Some(ip) = ip {
            (self.anchor, self.last) = (ip, Last::NONE);
        }
        self.note(self.itrace.power, what, self.anchor, flags);
        // A sleep that an instruction asked for is one event to perf, with the entry before the stop.
        if let (What::PowerEntry(_), Some(at)) = (what, self.samples.len().checked_sub(3))
            && matches!(self.samples[at].what, What::Mwait(_))
            && matches!(self.samples[at + 1].what, What::ExecutionStop { .. })
        {
            self.samples.swap(at + 1, at + 2);
        }
    }

    /// A packet tells of something that is no branch.
    fn note(&mut self, wanted: bool, what: What, ip: u64, flags: Flags) {
        self.arrive(ip, 0);
        if wanted {
            self.samples.push_back(Sample { flags, ..self.sample(what, ip) });
            self.last.is_sampled = false;
        }
    }

    fn transfer(&mut self, what: What, ip: u64, to: u64, flags: Flags) {
        if self.itrace.needs_history() || flags.is_chosen(&self.itrace) {
            self.samples.push_back(Sample { to, flags, ..self.sample(what, ip) });
        }
    }

    #[inline]
    const fn flags(&self, cause: Cause) -> Flags {
        Flags { in_transaction: self.in_transaction, ..Flags::of(cause) }
    }

    #[inline]
    const fn sample(&self, what: What, ip: u64) -> Sample {
        let Self { time, setting, stretch, .. } = *self;
        Sample { time, ip, to: 0, what, flags: Flags::NONE, length: 0, setting, stretch }
    }

    #[inline(always)]
    fn read_clock(&mut self, time: Option<u64>) {
        let time = time.unwrap_or(self.clock);
        self.count_at_clock =
            select_unpredictable(time == self.clock, self.count_at_clock, self.count);
        self.clock = time;
    }

    /// The flow has used up a packet, so the clock counts.
    #[inline(always)]
    fn arrive(&mut self, from: u64, to: u64) {
        self.time = self.time.max(self.clock);
        if from == 0 || is_kernel(from) {
            self.leave_kernel(to);
        }
    }

    /// Apart, so that user code takes no branch on whether `to` is zero.
    #[inline(never)]
    fn leave_kernel(&mut self, to: u64) {
        if to != 0 && !is_kernel(to) {
            self.time = self.estimate();
        }
    }

    /// The clock, and two cycles for each instruction since it was read. With that, perf sees to it
    /// that user code comes after the mappings which the kernel made for it.
    #[cold]
    fn estimate(&self) -> u64 {
        let cycles = (self.count - self.count_at_clock) * 2;
        let ticks = (cycles * u64::from(self.nominal_ratio)).checked_div(self.core_ratio.into());
        self.clock.wrapping_add(ticks.filter(|_| self.nominal_ratio > 0).unwrap_or(cycles))
    }
}
