//! The state machine: its state, and which part of it takes each packet.

use super::control::Details;
use super::doubt::Doubt;
use super::queue::Queue;
use super::status::{Omissions, Situation};
use super::{Clock, Config, Error, Event, Kind, Place, Reading};
use crate::cpu::Errata;
use crate::packet::{self, Ip, Packet};

/// Whether flow packets are being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tracing {
    On,
    Off,
    /// As at the start and after an overflow. It counts as off until a packet says otherwise.
    Unknown,
}

/// The group of packets that is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Nothing,
    PsbEnd,
    /// Held events need the next FUP.
    Fup,
    /// The same, and that FUP is also the source of an asynchronous transfer.
    Source,
    /// An asynchronous transfer needs its TIP or TIP.PGD.
    Target,
    /// An MWAIT or PWRE needs its EXSTOP.
    ExecutionStop,
}

/// Why the machine does not take a packet: an [`Error`] that fits in a register.
#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    BadPayload,
    TracingOff,
    Misplaced,
    DamagedPsb,
    Contradiction,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::BadPayload => Self::Packet(packet::Error::BadPayload),
            Refusal::TracingOff => Self::TracingOff,
            Refusal::Misplaced => Self::Misplaced,
            Refusal::DamagedPsb => Self::DamagedPsb,
            Refusal::Contradiction => Self::Contradiction,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Machine {
    pub queue: Queue,
    pub clock: Clock,
    pub last_ip: u64,
    /// Whether a PSB+ overrules all that came before it, so that damage ends there.
    pub trusts_psb: bool,
    pub omissions: Omissions,
    pub(super) config: Config,
    pub(super) tracing: Tracing,
    pub(super) wait: Wait,
    pub(super) doubt: Doubt,
    /// What events have reported.
    pub(super) known: Situation,
    /// What packets have stated, for events that are still to be made.
    pub(super) stated: Situation,
    pub(super) details: Details,
    pub(super) pebs_block: u8,
    /// The offset of the packet in hand, or within a PSB+ that of the PSB.
    pub(super) offset: u64,
}

impl Machine {
    pub const fn new(config: &Config) -> Self {
        Self {
            queue: Queue::EMPTY,
            clock: Clock::new(config),
            last_ip: 0,
            trusts_psb: false,
            omissions: Omissions::NONE,
            config: *config,
            tracing: Tracing::Unknown,
            wait: Wait::Nothing,
            doubt: Doubt::None,
            known: Situation::UNKNOWN,
            stated: Situation::UNKNOWN,
            details: Details::NONE,
            pebs_block: 0,
            offset: 0,
        }
    }

    /// Starts afresh, in place.
    #[inline(never)]
    pub fn reset(&mut self, config: &Config) {
        self.queue.clear();
        (self.config, self.clock) = (*config, Clock::new(config));
        self.forget();
    }

    /// Notes that packets were skipped. Only the time is kept.
    pub fn skip(&mut self) {
        self.queue.clear();
        self.clock.skip();
        self.forget();
    }

    /// Whether a TNT or TIP would be the next event and change nothing else here, so that the flow
    /// engine may take those packets itself.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.wait == Wait::Nothing && self.stated.mode.is_none()
    }

    /// Takes a TIP.PGD or TIP.PGE that the flow engine has read while all was idle. Its event counts
    /// as popped.
    #[inline(always)]
    pub fn switch(&mut self, kind: Kind, ip: Option<u64>, offset: u64) -> &Event {
        let (tracing, place) = match kind {
            Kind::Disabled => (Tracing::Off, Place::After),
            _ => (Tracing::On, Place::Here),
        };
        (self.tracing, self.last_ip) = (tracing, ip.unwrap_or(self.last_ip));
        let event = self.queue.popped_mut();
        *event = Event { kind, ip, place, status: false, offset, time: self.clock.time() };
        event
    }

    #[inline]
    pub const fn has(&self, erratum: Errata) -> bool {
        self.config.errata.contains(erratum)
    }

    #[inline]
    pub fn is_off(&self) -> bool {
        self.tracing == Tracing::Off
    }

    pub fn is_on(&self) -> bool {
        self.tracing == Tracing::On
    }

    /// Takes one packet. After an error that spoils all packets before the next PSB, it says so.
    #[inline(always)]
    pub fn feed(&mut self, offset: u64, packet: &Packet) -> bool {
        use Packet::{CorruptTma, Cyc, Mtc, Pad, Tma, Tsc};
        let in_psb = self.wait == Wait::PsbEnd;
        // Which PADs the reader leaves out depends on the seams, so none may show in an event.
        if !in_psb && !matches!(packet, Pad) {
            self.offset = offset;
        }
        let result = if let Pad | Tsc(_) | Tma { .. } | CorruptTma | Mtc(_) | Cyc(_) = packet {
            self.keep_time(packet)
        } else if in_psb {
            self.take_in_psb(packet)
        } else if self.doubt != Doubt::None && self.weigh(packet) {
            Ok(())
        } else {
            self.take_in_flow(packet)
        };
        if let Err(refusal) = result {
            return self.refuse(offset, refusal, matches!(packet, Packet::Psb));
        }
        self.release_if_settled();
        false
    }

    #[inline(always)]
    pub(super) fn release_if_settled(&mut self) {
        if self.wait == Wait::Nothing && self.doubt == Doubt::None {
            self.queue.release();
        }
    }

    #[inline(never)]
    fn keep_time(&mut self, packet: &Packet) -> Result<(), Refusal> {
        match self.clock.read(packet) {
            Reading::Normal => {}
            Reading::SteppedBack(from) => self.hold(Kind::ClockStep { from }, None, Place::Here),
            Reading::NoParameters => self.hold(Kind::ClockUnknown, None, Place::Here),
            // Its TSC may have been dropped.
            Reading::StrayTma if self.doubt == Doubt::Overflow => {}
            Reading::StrayTma => return Err(Refusal::Misplaced),
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn expand(&mut self, ip: Ip) -> Option<u64> {
        let address = ip.expand(self.last_ip)?;
        self.last_ip = address;
        Some(address)
    }

    /// Adds an event, which is ready as soon as no group is open and nothing is in doubt.
    #[inline(always)]
    pub(super) fn hold(&mut self, kind: Kind, ip: Option<u64>, place: Place) {
        self.add_event(ip, place).kind = kind;
    }

    #[inline(never)]
    pub(super) fn add_event(&mut self, ip: Option<u64>, place: Place) -> &mut Event {
        let event = self.queue.hold();
        (event.ip, event.place, event.status) = (ip, place, false);
        (event.offset, event.time) = (self.offset, self.clock.time());
        event
    }

    /// Reports a packet that makes no sense, and says whether all before the next PSB are spoiled.
    #[cold]
    fn refuse(&mut self, offset: u64, refusal: Refusal, is_psb: bool) -> bool {
        let in_psb = self.wait == Wait::PsbEnd;
        self.fail(offset, &refusal.into(), in_psb);
        if is_psb {
            self.begin_psb();
        }
        in_psb && !is_psb
    }

    #[cold]
    pub fn lose_packets(&mut self, (error, offset): &(packet::Error, u64)) {
        self.fail(*offset, &Error::Packet(*error), true);
    }

    #[inline(never)]
    fn fail(&mut self, offset: u64, error: &Error, spoiled: bool) {
        self.finish();
        self.offset = offset;
        self.hold(Kind::Error(*error), None, Place::Here);
        self.queue.release();
        if spoiled {
            self.clock.skip();
            self.forget();
        }
    }

    #[inline(never)]
    fn forget(&mut self) {
        (self.tracing, self.wait, self.doubt) = (Tracing::Unknown, Wait::Nothing, Doubt::None);
        (self.known, self.stated) = (Situation::UNKNOWN, Situation::UNKNOWN);
        self.details = Details::NONE;
    }

    /// Makes the best of what is held, because the packets that it waits for will not come.
    #[cold]
    #[inline(never)]
    pub fn finish(&mut self) {
        if self.wait == Wait::PsbEnd {
            self.stated = Situation::UNKNOWN;
        }
        self.abandon_group();
        self.give_up_doubt();
        self.queue.release();
    }

    /// Makes room when held events fill the queue.
    #[cold]
    pub fn relieve(&mut self) {
        if core::mem::replace(&mut self.doubt, Doubt::None) != Doubt::None {
            // Only the open group has to wait any longer.
            self.queue.release_until(|event| event.place == Place::Before && event.ip.is_none());
        } else if matches!(self.wait, Wait::Fup | Wait::Source | Wait::Target) {
            // No real trace has that many events in one group.
            self.fail(self.offset, &Error::Misplaced, false);
        } else {
            self.stay_awake();
            self.queue.release();
        }
    }
}
