//! ptrail's side of each measurement.

use std::time::Duration;

use ptrail::buffer::bts::{Bts, Layout};
use ptrail::cpu::{AddressSpace, ClockParameters};
use ptrail::flow::{Config, Decoder, Progress};
use ptrail::image::{Callback, Code, Sections};
use ptrail::view::{Bitmap, Coverage};
use ptrail::{Budget, packet};
use ptrail_tests::memory::Shape;

use crate::consumers::{self, pushed_blocks};
use crate::input::{ARENA, Input, Memory};
use crate::timing::{Tally, best, best_with};

pub type Plain<'a> = Decoder<'a, &'a [u8], Sections<'a>>;

fn blocks(decoder: &mut Plain<'_>) -> Tally {
    pushed_blocks::<false>(decoder)
}

/// Times a new decoder in an arena of `size` bytes.
pub fn cold(
    input: &Input,
    memory: &mut Memory,
    size: usize,
    consume: fn(&mut Plain<'_>) -> Tally,
) -> Duration {
    cold_with(&input.config, input, memory, size, consume)
}

fn cold_with(
    config: &Config,
    input: &Input,
    memory: &mut Memory,
    size: usize,
    consume: fn(&mut Plain<'_>) -> Tally,
) -> Duration {
    let (sections, trace) = (input.capture.code_sections(), &input.capture.trace[..]);
    best(input.capture.instructions, || {
        let (arena, code) = (&mut memory.arena[..size], Sections::new(&sections));
        consume(&mut Decoder::init(arena, config, trace, code).unwrap())
    })
}

/// With no clock parameters, and a consumer that does not read the time.
pub fn timeless(input: &Input, memory: &mut Memory) -> Option<Duration> {
    let mut config = input.config;
    config.events.clock = ClockParameters::default();
    Some(cold_with(&config, input, memory, ARENA, blocks))
}

/// Told nothing about the trace.
pub fn unconfigured(input: &Input, memory: &mut Memory) -> Duration {
    cold_with(&Config::DEFAULT, input, memory, ARENA, blocks)
}

pub fn warm(input: &Input, memory: &mut Memory) -> Duration {
    let (sections, trace) = (input.capture.code_sections(), &input.capture.trace[..]);
    let code = Sections::new(&sections);
    let mut decoder = Decoder::init(&mut memory.arena, &input.config, trace, code).unwrap();
    best(input.capture.instructions, || {
        decoder.rewind();
        pushed_blocks::<false>(&mut decoder)
    })
}

pub fn from_topa(input: &Input, memory: &mut Memory) -> Duration {
    let (sections, mut config) = (input.capture.code_sections(), input.config);
    config.events.clock = ClockParameters::default();
    let tables = input.capture.trace.len().div_ceil(511 * 4096).max(2);
    let recording = Shape::Ring(vec![vec![4096; 511]; tables]).record(&input.capture.trace);
    best(input.capture.instructions, || {
        let (trace, code) = (recording.in_place(), Sections::new(&sections));
        pushed_blocks::<false>(&mut Decoder::init(&mut memory.arena, &config, trace, code).unwrap())
    })
}

pub fn from_callback(input: &Input, memory: &mut Memory) -> Duration {
    let (sections, trace) = (input.capture.code_sections(), &input.capture.trace[..]);
    best(input.capture.instructions, || {
        let mut sections = Sections::new(&sections);
        let mut read =
            |space: &AddressSpace, at, buffer: &mut [u8]| sections.read(space, at, buffer);
        let code =
            Callback::new(&mut read as &mut dyn FnMut(&AddressSpace, u64, &mut [u8]) -> usize);
        pushed_blocks::<false>(
            &mut Decoder::init(&mut memory.arena, &input.config, trace, code).unwrap(),
        )
    })
}

pub fn from_bts(input: &Input, memory: &mut Memory) -> Duration {
    let (sections, records) = (input.capture.code_sections(), input.as_bts(&mut memory.arena));
    let run = |(): &mut ()| {
        let (trace, code) = (Bts::new(&records[..], Layout::Bits64), Sections::new(&sections));
        let mut decoder = Decoder::init(&mut memory.arena, &input.config, trace, code).unwrap();
        // Where tracing goes off, the records do not tell all that the packets did.
        let missing =
            pushed_blocks::<false>(&mut decoder).count.abs_diff(input.capture.instructions);
        assert!(missing < input.capture.instructions / 100, "{missing} instructions are missing");
    };
    best_with(|| (), run)
}

pub fn branches(input: &Input, memory: &mut Memory) -> Duration {
    let (sections, trace) = (input.capture.code_sections(), &input.capture.trace[..]);
    let run = |(): &mut ()| {
        let code = Sections::new(&sections);
        let mut decoder = Decoder::init(&mut memory.arena, &input.config, trace, code).unwrap();
        let tally = consumers::branches(&mut decoder);
        assert!(tally.count > input.capture.instructions / 100);
        tally
    };
    best_with(|| (), run)
}

pub fn coverage<const WARM: bool>(input: &Input, memory: &mut Memory) -> Duration {
    let (sections, trace) = (input.capture.code_sections(), &input.capture.trace[..]);
    let finish = |coverage: &mut Coverage<'_, &[u8], Sections<'_>, Bitmap<'_>>| {
        assert_eq!(coverage.run(&mut Budget::unlimited()), Progress::End);
    };
    fn new<'a>(
        input: &'a Input,
        memory: &'a mut Memory,
        code: Sections<'a>,
    ) -> Coverage<'a, &'a [u8], Sections<'a>, Bitmap<'a>> {
        let decoder =
            Decoder::init(&mut memory.arena, &input.config, &input.capture.trace[..], code);
        Coverage::new(decoder.unwrap(), Bitmap::new(&mut memory.bitmap), &mut memory.memo)
    }
    if !WARM {
        return best_with(|| (), |()| finish(&mut new(input, memory, Sections::new(&sections))));
    }
    let mut kept = Some(new(input, memory, Sections::new(&sections)));
    let run = |(): &mut ()| {
        let restarted = kept.take().unwrap().restart(trace);
        finish(kept.insert(restarted));
    };
    best_with(|| (), run)
}

fn packets_of(input: &Input) -> packet::Decoder<&[u8]> {
    packet::Decoder::new(&input.capture.trace[..], input.config.events.errata)
}

pub fn packet_count(input: &Input) -> u64 {
    packets_of(input).count() as u64
}

pub fn packets<const PULLED: bool>(input: &Input, _: &mut Memory) -> Duration {
    best(packet_count(input), || {
        let mut tally = Tally::default();
        if PULLED {
            for at in packets_of(input) {
                tally.add(at.size as u64, 1);
            }
        } else {
            packets_of(input).for_each(|at| tally.add(at.size as u64, 1));
        }
        tally
    })
}

pub fn counted_packets(input: &Input, _: &mut Memory) -> Duration {
    best_with(|| (), |()| packet_count(std::hint::black_box(input)))
}
