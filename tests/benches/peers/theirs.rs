//! The peers' side of each measurement. One that cannot decode a capture has no time for it.

use std::fmt;
use std::time::Duration;

use iptr_decoder::packet_handler::packet_counter::PacketCounter;
use iptr_edge_analyzer::control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler;
use iptr_edge_analyzer::{EdgeAnalyzer, ReadMemory};
use ptcov::{PtCoverageDecoderBuilder, PtCpu, PtCpuVendor, PtImage};
use ptrail_tests::libipt::{self, Image};

use crate::input::{Input, Memory, bitmap};
use crate::ours::packet_count;
use crate::timing::{Tally, best, best_with};

fn blocks(input: &Input, image: &mut Image) -> Tally {
    let mut tally = Tally::default();
    let each = |block: &libipt::pt_block| tally.add(block.ip, block.ninsn.into());
    libipt::blocks(&input.capture.trace, &input.setup, image, each);
    tally
}

pub fn cold_blocks(input: &Input, _: &mut Memory) -> Option<Duration> {
    let run =
        |image: &mut Image| assert_eq!(blocks(input, image).count, input.capture.instructions);
    Some(best_with(|| Image::of(&input.capture), run))
}

pub fn warm_blocks(input: &Input, _: &mut Memory) -> Option<Duration> {
    let mut image = Image::of(&input.capture);
    Some(best(input.capture.instructions, || blocks(input, &mut image)))
}

pub fn instructions(input: &Input, _: &mut Memory) -> Option<Duration> {
    let mut image = Image::of(&input.capture);
    Some(best(input.capture.instructions, || {
        let mut tally = Tally::default();
        let each = |instruction: &libipt::pt_insn| tally.add(instruction.ip, 1);
        libipt::instructions(&input.capture.trace, &input.setup, &mut image, each);
        tally
    }))
}

pub fn packets(input: &Input, _: &mut Memory) -> Option<Duration> {
    Some(best(packet_count(input), || {
        let mut tally = Tally::default();
        libipt::packets(&input.capture.trace, &input.setup, |packet| {
            tally.add(packet.size.into(), 1)
        });
        tally
    }))
}

pub fn counted_packets(input: &Input, _: &mut Memory) -> Option<Duration> {
    Some(best(packet_count(input), || {
        let (mut counter, mut tally) = (PacketCounter::new(), Tally::default());
        iptr_decoder::decode(&input.capture.trace, Default::default(), &mut counter).unwrap();
        tally.count = counter.packet_count() as u64;
        tally
    }))
}

/// Sections in order of address.
struct Code<'a>(&'a [(u64, &'a [u8])]);

impl ReadMemory for Code<'_> {
    type Error = fmt::Error;

    fn at_decode_begin(&mut self) -> fmt::Result {
        Ok(())
    }

    fn read_memory<T>(
        &mut self,
        address: u64,
        size: usize,
        with: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, fmt::Error> {
        let before = &self.0[..self.0.partition_point(|(start, _)| *start <= address)];
        let (start, bytes) = before.last().ok_or(fmt::Error)?;
        let bytes = bytes.get((address - start) as usize..).filter(|bytes| !bytes.is_empty());
        bytes.map(|bytes| with(&bytes[..size.min(bytes.len())])).ok_or(fmt::Error)
    }
}

/// Times a `new` decoder each time, or one that is kept. Its map is made outside the time, and it is
/// dropped outside it.
fn cover<D>(
    warm: bool,
    new: impl Fn(Vec<u8>) -> D,
    mut decode: impl FnMut(&mut D) -> bool,
) -> Option<Duration> {
    let mut kept = new(bitmap());
    let mut run = |map: &mut Vec<u8>| {
        let mut fresh = (!warm).then(|| new(std::mem::take(map)));
        (decode(fresh.as_mut().unwrap_or(&mut kept)), fresh)
    };

    run(&mut bitmap())
        .0
        .then(|| best_with(bitmap, |map| Some(run(map)).filter(|(done, _)| *done).unwrap()))
}

/// The faster of iptr and ptcov.
pub fn coverage<const WARM: bool>(input: &Input, memory: &mut Memory) -> Option<Duration> {
    let (trace, mut sections) = (&input.capture.trace, Vec::from_iter(input.capture.mapped()));
    sections.sort();

    let iptr = cover(
        WARM,
        |map| EdgeAnalyzer::new(FuzzBitmapControlFlowHandler::new(map, None), Code(&sections)),
        |analyzer| iptr_decoder::decode(trace, Default::default(), analyzer).is_ok(),
    );

    let images: Vec<_> =
        sections.iter().map(|(address, bytes)| PtImage::new(bytes, *address)).collect();
    let cpu = Some(PtCpu::new(PtCpuVendor::Intel, 6, 158, 0));
    let ptcov = cover(
        WARM,
        |_| PtCoverageDecoderBuilder::new().cpu(cpu).images(&images).build(),
        |decoder| decoder.coverage(trace, &mut memory.bitmap).is_ok(),
    );
    iptr.into_iter().chain(ptcov).min()
}
