//! The packet reader and the state machine, joined.

use core::task::Poll;

use super::Config;
use super::machine::{Machine, Tracing, Wait};
use crate::buffer::Trace;
use crate::packet::{Halt, Miss, Packet, Reader, SyncTo};

/// How many packets one step reads while waiting for an event.
const PACKETS_PER_STEP: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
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
            packets += 1;
            if packets > PACKETS_PER_STEP {
                return Err(Halt::Busy);
            }
            // A doubt is given up as late as can be, and a look ahead well before that.
            if self.machine.queue.is_crowded() {
                if count > 0 {
                    return Err(Halt::Busy);
                } else if self.machine.wait == Wait::PsbEnd || self.machine.queue.is_full() {
                    self.machine.relieve();
                    continue;
                }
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

    /// Moves past `bytes` of flow packets while all is idle, to the state that they leave.
    #[inline]
    pub const fn leap(&mut self, bytes: usize, last_ip: u64, on: bool) {
        self.reader.consume(bytes);
        (self.machine.last_ip, self.machine.tracing) =
            (last_ip, if on { Tracing::On } else { Tracing::Off });
    }

    /// Forgets what has no bearing on the events to come.
    pub fn normalize(&mut self) {
        self.reader.normalize();
        self.machine.queue.normalize();
        self.machine.clock.normalize();
        if !self.reader.parser.in_block() {
            self.machine.pebs_block = 0;
        }
    }

    /// Takes from an `earlier` state what a PSB+ need not state again.
    pub const fn assume(&mut self, earlier: &Self) {
        self.machine.known = earlier.machine.known;
        self.machine.clock.assume(&earlier.machine.clock);
    }

    /// One step towards a PSB, at which all starts afresh.
    pub fn sync(&mut self, trace: &mut dyn Trace, to: SyncTo) -> Poll<Option<u64>> {
        let config = self.machine.config;
        self.machine.reset(&config);
        self.reader.sync(trace, to)
    }
}
