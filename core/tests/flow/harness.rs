//! Packets in, and a history out that reads at a glance.

pub use ptrail::event::{self, Event, Kind};
pub use ptrail::flow::{Config, Decoder, Gap, MIN_ARENA, Reason};
pub use ptrail::image::{Section, Sections};
pub use ptrail::packet::{self, Ip, IpForm, Packet, Packet::*};

use ptrail::buffer::Trace;
use ptrail::image::Code;
use ptrail::view::{Entry, Executed, Instructions};

pub const NOP: u8 = 0x90;
pub const RET: u8 = 0xc3;
pub const MODE_64: Packet = ModeExec { long: true, default_32: false, interrupts: false };
pub const OFF: Packet = TipPgd(Ip::SUPPRESSED);

pub fn at(address: u64) -> Ip {
    Ip::new(IpForm::Full, address)
}

/// A TNT from a string of `T` and `N`.
pub fn tnt(outcomes: &str) -> Packet {
    let mut tnt = packet::Tnt::EMPTY;
    outcomes.chars().for_each(|outcome| tnt.push(outcome == 'T'));
    Tnt(tnt)
}

pub fn encode(packets: &[Packet]) -> Vec<u8> {
    let bytes = |packet: &Packet| {
        let mut bytes = [0; 16];
        let size = packet.encode(&mut bytes).unwrap();
        bytes.into_iter().take(size)
    };
    packets.iter().flat_map(bytes).collect()
}

/// Where the packets given to [`from`] begin.
pub const BODY: u64 = 29;

/// A trace that starts with tracing on at `ip`, padded so that the inner loop reads all of it.
pub fn from(ip: u64, body: &[Packet]) -> Vec<u8> {
    [encode(&[Psb, MODE_64, Fup(at(ip)), PsbEnd]), encode(body), vec![0; 32]].concat()
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub proven: Vec<u64>,
    pub inferred: Vec<u64>,
    pub events: Vec<Event>,
    pub gaps: Vec<Gap>,
}

impl History {
    pub fn of(decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Self {
        Self::pulling(usize::MAX, decoder)
    }

    /// Pulls some entries one by one, and folds the rest.
    fn pulling(pulls: usize, decoder: &mut Decoder<'_, impl Trace, impl Code>) -> Self {
        let mut history = Self::default();
        let mut note = |entry: Entry<Executed>| match entry {
            Entry::Flow(ran) if ran.block.inferred => history.inferred.push(ran.instruction.ip),
            Entry::Flow(ran) => history.proven.push(ran.instruction.ip),
            Entry::Event(event) => history.events.push(event),
            Entry::Gap(gap) => history.gaps.push(gap),
        };
        let mut instructions = Instructions::new(decoder);
        instructions.by_ref().take(pulls).for_each(&mut note);
        instructions.for_each(note);
        history
    }

    pub fn reasons(&self) -> Vec<Reason> {
        self.gaps.iter().map(|gap| gap.reason).collect()
    }

    /// The proven instructions of a history that has no gap.
    #[track_caller]
    pub fn whole(&self) -> &[u64] {
        assert_eq!(self.gaps, []);
        &self.proven
    }

    /// The events, less those that only state the situation.
    pub fn changes(&self) -> Vec<(Kind, Option<u64>)> {
        self.events.iter().filter(|event| !event.status).map(|it| (it.kind, it.ip)).collect()
    }
}

/// Decodes with no cache to speak of, and cold and warm with one, which must all agree.
pub fn decode_with(config: &Config, trace: impl Trace + Clone, sections: &[Section]) -> History {
    let [small, large] = [MIN_ARENA, 1 << 16].map(|size| {
        let mut arena = Box::new_uninit_slice(size);
        let code = Sections::new(sections);
        let mut decoder = Decoder::init(&mut arena, config, trace.clone(), code).unwrap();
        let cold = History::of(&mut decoder);
        for pulls in [0, 2, 3, usize::MAX] {
            decoder.rewind();
            assert_eq!(History::pulling(pulls, &mut decoder), cold);
        }
        cold
    });
    assert_eq!(small, large);
    large
}

/// Decodes with `code` at 0x1000.
pub fn decode(trace: &[u8], code: &[u8]) -> History {
    decode_with(&Config::DEFAULT, trace, &[Section::new(0x1000, code)])
}

pub fn for_cpu(model: &str) -> Config {
    let mut config = Config::DEFAULT;
    config.events.errata = model.parse::<ptrail::cpu::Model>().unwrap().errata();
    config
}

pub const fn unreadable(error: packet::Error) -> Reason {
    Reason::Trace(event::Error::Packet(error))
}
