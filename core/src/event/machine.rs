//! The state machine: its state, and which part of it takes each packet.

use super::control::Details;
use super::doubt::Doubt;
use super::queue::Queue;
use super::status::Situation;
use super::{Clock, Config, Error, Event, Kind, Place, Reading};
use crate::packet::{Ip, Packet};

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
    /// Held events need the next FUP, which may also be the source of a `transfer`.
    Fup {
        transfer: bool,
    },
    /// An asynchronous transfer needs its TIP or TIP.PGD.
    Target,
    /// An MWAIT or PWRE needs its EXSTOP.
    ExecutionStop,
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub queue: Queue,
    pub clock: Clock,
    pub last_ip: u64,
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
    pub fn reset(&mut self, config: &Config) {
        self.queue.clear();
        (self.config, self.clock) = (*config, Clock::new(config));
        self.forget();
    }

    /// Whether a TNT or TIP would be the next event and change nothing else here, so that the flow
    /// engine may take those packets itself.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.wait == Wait::Nothing && self.stated.mode.is_none()
    }

    pub(super) fn is_on(&self) -> bool {
        self.tracing == Tracing::On
    }

    /// Takes one packet. After an error that spoils all packets before the next PSB, it says so.
    #[inline]
    pub fn feed(&mut self, offset: u64, packet: &Result<Packet, crate::packet::Error>) -> bool {
        let in_psb = self.wait == Wait::PsbEnd;
        if !in_psb {
            self.offset = offset;
        }
        let result = match packet {
            Ok(packet) => self.take(packet),
            Err(error) => Err(Error::Packet(*error)),
        };
        let spoiled = result.is_err() && (in_psb || packet.is_err());
        if let Err(error) = result {
            self.fail(offset, error, spoiled);
            if let Ok(Packet::Psb) = packet {
                self.offset = offset;
                self.begin_psb();
                return false;
            }
        }
        if self.wait == Wait::Nothing && self.doubt == Doubt::None {
            self.queue.release();
        }
        spoiled
    }

    #[inline]
    fn take(&mut self, packet: &Packet) -> Result<(), Error> {
        use Packet::{CorruptTma, Cyc, Mtc, Pad, Tma, Tsc};
        if let Pad | Tsc(_) | Tma { .. } | CorruptTma | Mtc(_) | Cyc(_) = packet {
            return self.keep_time(packet);
        }
        self.clock.update(packet);
        if self.wait == Wait::PsbEnd {
            return self.take_in_psb(packet);
        }
        if self.doubt != Doubt::None && self.weigh(packet) {
            return Ok(());
        }
        self.take_in_flow(packet)
    }

    fn keep_time(&mut self, packet: &Packet) -> Result<(), Error> {
        match self.clock.update(packet) {
            Reading::Normal => {}
            Reading::SteppedBack(from) => self.hold(Kind::ClockStep { from }, None, Place::Here),
            Reading::NoParameters => self.hold(Kind::ClockUnknown, None, Place::Here),
            Reading::StrayTma => return Err(Error::Misplaced),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn expand(&mut self, ip: Ip) -> Option<u64> {
        let address = ip.expand(self.last_ip)?;
        self.last_ip = address;
        Some(address)
    }

    /// Adds an event, which is ready as soon as no group is open and nothing is in doubt.
    #[inline]
    pub(super) fn hold(&mut self, kind: Kind, ip: Option<u64>, place: Place) {
        let status = self.wait == Wait::PsbEnd
            && !matches!(kind, Kind::Maintenance(_) | Kind::ClockStep { .. } | Kind::ClockUnknown);
        let (offset, time) = (self.offset, self.clock.time());
        self.queue.hold(Event { kind, ip, place, status, offset, time });
    }

    #[cold]
    fn fail(&mut self, offset: u64, error: Error, spoiled: bool) {
        self.finish();
        self.offset = offset;
        self.hold(Kind::Error(error), None, Place::Here);
        self.queue.release();
        if spoiled {
            self.clock.skip();
            self.forget();
        }
    }

    fn forget(&mut self) {
        (self.tracing, self.wait, self.doubt) = (Tracing::Unknown, Wait::Nothing, Doubt::None);
        (self.known, self.stated) = (Situation::UNKNOWN, Situation::UNKNOWN);
        self.details = Details::NONE;
    }

    /// Makes the best of what is held, because the packets that it waits for will not come.
    pub fn finish(&mut self) {
        if self.wait == Wait::PsbEnd {
            self.stated = Situation::UNKNOWN;
        }
        self.abandon_group();
        self.give_up_doubt();
        self.queue.release();
    }

    /// Makes room when held events fill the queue. No real trace has that many in one group.
    #[cold]
    pub fn relieve(&mut self) {
        if !matches!(self.wait, Wait::Nothing | Wait::PsbEnd | Wait::ExecutionStop) {
            return self.fail(self.offset, Error::Misplaced, false);
        }
        if self.wait == Wait::ExecutionStop {
            self.abandon_group();
        }
        self.doubt = Doubt::None;
        self.queue.release();
    }
}
