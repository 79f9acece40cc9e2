//! Puts packets in order and into bytes: TNT buffering, deferred TIPs, IP compression, CYC and PAD.

use ptrail::packet::{Ip, IpForm, Packet, Tnt};

use super::clock::Clock;
use crate::dice::Dice;
use crate::{Habit, IpForms, Output, Style, StyleError};

/// The manual sets no limit. This one keeps the queue from growing.
const MOST_DEFERRED_TIPS: usize = 256;
/// The TNT payload with no outcomes: only the stop bit.
const NO_OUTCOMES: u64 = 1;

/// What an overflow has dropped so far.
#[derive(Default)]
pub(super) struct Loss {
    mtcs: u64,
    state: bool,
}

impl Loss {
    /// Whether a decoder would be left with a wrong mode, address space or time.
    pub fn misleads(&self) -> bool {
        self.state || self.mtcs >= 255
    }

    fn note(&mut self, packet: Packet) {
        use Packet::*;
        match packet {
            Mtc(_) => self.mtcs += 1,
            ModeExec { .. } | ModeTsx { .. } | Pip { .. } | Vmcs(_) | Tsc(_) | Cbr(_) => {
                self.state = true;
            }
            _ => {}
        }
    }
}

pub(super) struct Writer {
    pub output: Output,
    pub clock: Clock,
    pub dice: Dice,
    /// Set during an overflow, when nothing is written.
    pub loss: Option<Loss>,
    style: Style,
    last_ip: u64,
    /// The payload of the TNT in progress.
    outcomes: u64,
    /// How many outcomes that TNT takes.
    capacity: u32,
    /// The time of its first branch.
    begun_at: u64,
    /// The target and the time of each TIP that waits for it.
    deferred: Vec<(u64, u64)>,
}

impl Writer {
    pub fn new(style: Style) -> Result<Self, StyleError> {
        Ok(Self {
            output: Output::new(style.ring)?,
            clock: Clock::new(style.timing),
            dice: Dice(style.seed),
            loss: None,
            style,
            last_ip: 0,
            outcomes: NO_OUTCOMES,
            capacity: Tnt::SHORT_CAPACITY,
            begun_at: 0,
            deferred: Vec::with_capacity(MOST_DEFERRED_TIPS),
        })
    }

    /// Adds a TNT bit.
    #[inline]
    pub fn outcome(&mut self, taken: bool) {
        if self.outcomes == NO_OUTCOMES {
            let long = self.dice.indulges(self.style.long_tnts);
            self.capacity = if long { Tnt::LONG_CAPACITY } else { Tnt::SHORT_CAPACITY };
            self.begun_at = self.clock.now;
        }
        self.outcomes = self.outcomes << 1 | u64::from(taken);
        if self.outcomes >> self.capacity != 0 {
            self.flush();
        }
    }

    /// Writes a TIP, or lets it wait for the TNT in progress.
    pub fn deferrable_tip(&mut self, target: u64) {
        let can_wait = self.outcomes != NO_OUTCOMES && self.deferred.len() < MOST_DEFERRED_TIPS;
        if can_wait && self.dice.indulges(self.style.deferred_tips) {
            self.deferred.push((target, self.clock.now));
        } else {
            self.address(Packet::Tip, target);
        }
    }

    /// Writes a packet that carries an address, after all that is held back.
    #[inline]
    pub fn address(&mut self, kind: fn(Ip) -> Packet, address: u64) {
        self.flush();
        let ip = self.compress(address);
        self.emit(kind(ip), self.clock.now);
    }

    /// Writes a packet, after all that is held back.
    pub fn packet(&mut self, packet: Packet) {
        self.flush();
        self.emit(packet, self.clock.now);
        if packet == Packet::Psb {
            self.last_ip = 0;
        }
    }

    /// Writes the TNT in progress, and then the TIPs that waited for it.
    pub fn flush(&mut self) {
        if self.outcomes == NO_OUTCOMES {
            return;
        }
        let tnt = Tnt::from_payload(std::mem::replace(&mut self.outcomes, NO_OUTCOMES));
        let long = tnt.len() > Tnt::SHORT_CAPACITY
            || self.capacity == Tnt::LONG_CAPACITY && self.dice.indulges(Habit::Sometimes);
        self.emit(if long { Packet::LongTnt(tnt) } else { Packet::Tnt(tnt) }, self.begun_at);
        for index in 0..self.deferred.len() {
            let (target, time) = self.deferred[index];
            let ip = self.compress(target);
            self.emit(Packet::Tip(ip), time);
        }
        self.deferred.clear();
    }

    fn compress(&mut self, address: u64) -> Ip {
        let forms: &[IpForm] = match self.style.ip_forms {
            IpForms::Shortest => &IpForm::WITH_ADDRESS,
            IpForms::ShortOrFull => &[IpForm::Low16, IpForm::Low32],
            IpForms::Full => &[],
            IpForms::Any => &IpForm::WITH_ADDRESS[self.dice.roll(IpForm::WITH_ADDRESS.len())..],
        };
        let ip = forms.iter().find_map(|&form| Ip::compress(form, address, self.last_ip));
        // After an overflow, compression refers to the last address that got out.
        if self.loss.is_none() {
            self.last_ip = address;
        }
        ip.unwrap_or(Ip::new(IpForm::Full, address))
    }

    fn emit(&mut self, packet: Packet, time: u64) {
        if let Some(loss) = &mut self.loss {
            return loss.note(packet);
        }
        if takes_cyc(packet)
            && let Some(cycles) = self.clock.take_cycles(time)
        {
            self.encode(Packet::Cyc(cycles));
        }
        self.encode(packet);
    }

    fn encode(&mut self, packet: Packet) {
        if self.dice.indulges(self.style.padding) {
            // Mostly a byte or two, and now and then more than one load's worth.
            let most = if self.dice.roll(8) == 0 { 20 } else { 2 };
            self.output.write(&[0; 20][..=self.dice.roll(most)]);
        }
        let mut bytes = [0; 16];
        let size = packet.encode(&mut bytes).expect("the tracer masks values to their fields");
        self.output.write(&bytes[..size]);
    }
}

fn takes_cyc(packet: Packet) -> bool {
    use Packet::*;
    !matches!(packet, Fup(_) | Psb | PsbEnd | Tma { .. } | Cbr(_) | TraceStop)
}
