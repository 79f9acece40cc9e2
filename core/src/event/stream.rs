//! The packet reader and the state machine, joined.

use core::ops::Range;
use core::task::Poll;

use super::machine::{Machine, Tracing, Wait};
use super::{Config, Event, Kind, Place};
use crate::buffer::Trace;
use crate::packet::{Halt, Miss, Packet, Reader, SyncTo, ip_of, leading_pads};

/// How many packets one step reads while waiting for an event.
const PACKETS_PER_STEP: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub reader: Reader,
    pub machine: Machine,
}

impl Stream {
    pub const fn new(config: &Config) -> Self {
        Self { reader: Reader::new(config.errata), machine: Machine::new(config) }
    }

    /// Starts afresh at the beginning of a trace, in place.
    #[inline(never)]
    pub fn reset(&mut self, config: &Config) {
        self.reader = Reader::new(config.errata);
        self.machine.reset(config);
    }

    /// One step towards having more than `count` events ready. If any are, the queue must not be
    /// crowded.
    #[inline(never)]
    pub fn read_past(&mut self, count: usize, segment: &[u8]) -> Result<(), Halt> {
        let (mut packets, mut packet) = (0, Packet::Pad);
        while self.machine.queue.ready() <= count {
            let (queue, in_psb) = (&self.machine.queue, self.machine.wait == Wait::PsbEnd);
            // A doubt is given up as late as can be, and a look ahead well before that.
            let crowded = if count > 0 || in_psb { queue.is_crowded() } else { queue.is_full() };
            packets += 1;
            if packets > PACKETS_PER_STEP || crowded && count > 0 {
                return Err(Halt::Busy);
            }
            if crowded {
                self.machine.relieve();
                continue;
            }
            match self.reader.next(segment, true, &mut packet) {
                Ok(size) => {
                    if self.machine.feed(self.reader.offset() - size as u64, &packet) {
                        self.reader.distrust();
                    }
                }
                Err(Miss::Error) => self.machine.lose_packets(&self.reader.error),
                Err(Miss::Halt(halt @ Halt::End(_))) if !self.reader.open_ended => {
                    self.machine.finish();
                    return if self.machine.queue.ready() > count { Ok(()) } else { Err(halt) };
                }
                Err(Miss::Halt(halt)) => return Err(halt),
            }
        }
        Ok(())
    }

    /// The address in the first packet at hand after any padding, if that is of this `kind`, and
    /// how many bytes on it begins and ends.
    #[inline(never)]
    pub fn peek(&self, kind: u8, segment: &[u8]) -> Option<(Option<u64>, Range<usize>)> {
        let bytes = self.reader.packets_at_hand(segment).first_chunk::<32>()?;
        let pads = leading_pads(bytes);
        let (ip, size) = ip_of(kind, bytes.get(pads..)?.first_chunk()?)?;
        Some((ip.expand(self.machine.last_ip), pads..pads + size))
    }

    /// Takes a TIP.PGD or TIP.PGE that was peeked at while all was idle. Its event counts as popped.
    #[inline(always)]
    pub fn switch(&mut self, kind: Kind, ip: Option<u64>, packet: Range<usize>) -> &Event {
        let (tracing, place) = match kind {
            Kind::Disabled => (Tracing::Off, Place::After),
            _ => (Tracing::On, Place::Here),
        };
        let (machine, offset) = (&mut self.machine, self.reader.offset() + packet.start as u64);
        self.reader.consume(packet.end);
        (machine.tracing, machine.last_ip) = (tracing, ip.unwrap_or(machine.last_ip));
        let event = machine.queue.popped_mut();
        *event = Event { kind, ip, place, status: false, offset, time: machine.clock.time() };
        event
    }

    /// Moves past `bytes` of flow packets while all is idle, to the state that they leave.
    #[inline]
    pub const fn leap(&mut self, bytes: usize, last_ip: u64, on: bool) {
        self.reader.consume(bytes);
        (self.machine.last_ip, self.machine.tracing) =
            (last_ip, if on { Tracing::On } else { Tracing::Off });
    }

    /// One step towards a PSB, at which all starts afresh.
    pub fn sync(&mut self, trace: &mut dyn Trace, to: SyncTo) -> Poll<Option<u64>> {
        let config = self.machine.config;
        self.machine.reset(&config);
        self.reader.sync(trace, to)
    }
}
