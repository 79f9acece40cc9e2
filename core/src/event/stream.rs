//! The packet reader and the state machine, joined.

use core::task::Poll;

use super::Config;
use super::machine::Machine;
use crate::buffer::Trace;
use crate::packet::{Halt, Reader, SyncTo};

/// How many packets one step reads while waiting for an event.
const PACKETS_PER_STEP: usize = 16;

#[derive(Debug)]
pub(crate) struct Stream {
    pub reader: Reader,
    pub machine: Machine,
}

impl Stream {
    pub const fn new(config: &Config) -> Self {
        Self { reader: Reader::new(config.errata), machine: Machine::new(config) }
    }

    /// Starts afresh at the beginning of a trace, in place.
    pub fn reset(&mut self, config: &Config) {
        self.reader = Reader::new(config.errata);
        self.machine.reset(config);
    }

    /// One step towards having more than `count` events ready. If any are, the queue must not be
    /// crowded.
    #[inline(never)]
    pub fn read_past(
        &mut self,
        count: usize,
        trace: &mut (impl Trace + ?Sized),
    ) -> Result<(), Halt> {
        for _ in 0..PACKETS_PER_STEP {
            if self.machine.queue.is_crowded() {
                if count > 0 {
                    break;
                }
                self.machine.relieve();
                return Ok(());
            }
            self.reader.skip_padding(trace);
            match self.reader.next(trace) {
                Ok(at) => {
                    if self.machine.feed(at.offset, &at.packet) {
                        self.reader.lose_step();
                    }
                }
                Err(halt @ Halt::End(_)) if !self.reader.open_ended => {
                    self.machine.finish();
                    return if self.machine.queue.ready() > count { Ok(()) } else { Err(halt) };
                }
                Err(halt) => return Err(halt),
            }
            if self.machine.queue.ready() > count {
                return Ok(());
            }
        }
        Err(Halt::Busy)
    }

    /// One step towards a PSB, at which all starts afresh.
    pub fn sync(&mut self, trace: &mut (impl Trace + ?Sized), to: SyncTo) -> Poll<Option<u64>> {
        let config = self.machine.config;
        self.machine.reset(&config);
        self.reader.sync(trace, to)
    }
}
