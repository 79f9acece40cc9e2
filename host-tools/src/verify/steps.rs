//! Each step of the flow against iced-x86, which shares no code with the decoder.

use std::ops::ControlFlow;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use ptrail::Budget;
use ptrail::buffer::Format;
use ptrail::buffer::bts::Records;
use ptrail::capture::{Clipped, Digest};
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::event::{self, Kind};
use ptrail::flow::{Block, Config, Detail, Gap};
use ptrail::packet::SyncTo;
use ptrail_capture::{Moment, Observer, Pieces, Traced};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::instruction_bytes;

/// How many calls a return is compared with. The processor keeps 64, and those that this check
/// cannot tell to be over take up the rest.
const CALLS_SEARCHED: usize = 1 << 16;

/// What iced-x86 says of an instruction.
#[derive(Clone, Copy, Debug)]
struct Meaning {
    length: u8,
    flow: Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flow {
    Next,
    Jump(u64),
    Conditional(u64),
    /// A near call, with its target if it is direct.
    Call(Option<u64>),
    Return,
    Anywhere,
}

fn meaning(bytes: &[u8], mode: Mode, ip: u64) -> Option<Meaning> {
    let instruction = Decoder::with_ip(mode.bits(), bytes, ip, DecoderOptions::NONE).decode();
    let (code, target) = (instruction.code(), instruction.near_branch_target());
    let flow = match instruction.flow_control() {
        _ if instruction.is_invalid() => return None,
        _ if code.is_jmp_short_or_near() => Flow::Jump(target),
        _ if code.is_call_near() => Flow::Call(Some(target)),
        _ if code.is_call_near_indirect() => Flow::Call(None),
        _ if instruction.mnemonic() == Mnemonic::Ret => Flow::Return,
        FlowControl::ConditionalBranch => Flow::Conditional(target),
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        _ => Flow::Anywhere,
    };
    Some(Meaning { length: instruction.len() as u8, flow })
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub instructions: u64,
    pub matched_returns: u64,
    pub other_returns: u64,
    pub unknown: u64,
    pub inferred: u64,
    pub gaps: u64,
}

/// Checks the steps and the digests of one stream.
pub(super) struct Steps<'a> {
    pub tally: Tally,
    /// The failure in the oldest stretch that has one, and that in the present stretch.
    pub oldest_failure: Option<String>,
    failure: Option<String>,
    trace: Pieces<'a>,
    format: Format,
    config: Config,
    /// The meanings hold for this address space, mode and epoch of the code.
    meanings: FxHashMap<(AddressSpace, Mode, usize), FxHashMap<u64, Option<Meaning>>>,
    stretch: Stretch,
}

#[derive(Default)]
struct Stretch {
    /// Where the last block went, if nothing has come since.
    expected: Option<u64>,
    /// The addresses after the calls.
    calls: Vec<u64>,
    /// The addresses that packets state.
    stated: FxHashSet<u64>,
    first_gap: Option<Gap>,
}

impl<'a> Steps<'a> {
    pub fn new(traced: &'a Traced<'_>) -> Self {
        let (tally, meanings, stretch) = Default::default();
        let (trace, config) = (traced.trace.borrowed(), traced.stream.settings.config());
        let format = traced.stream.format.known().unwrap_or_default();
        Self {
            tally,
            oldest_failure: None,
            failure: None,
            trace,
            format,
            config,
            meanings,
            stretch,
        }
    }

    /// The addresses that packets or records state in a stretch.
    fn stated(&mut self, stretch: &Digest) -> FxHashSet<u64> {
        let trace = Clipped::new(&mut self.trace, stretch.end).in_format(self.format);
        if self.format != Format::Pt {
            let records = Records::starting_at(trace, stretch.start);
            return records.filter_map(|at| Some(at.record.ok()?.to)).collect();
        }
        let mut events = event::Decoder::new(trace, &self.config.events);
        Budget::finish(|budget| events.sync(SyncTo::Offset(stretch.start), budget));
        let targets = events.filter(|event| matches!(event.kind, Kind::Tip | Kind::Disabled));
        targets.filter_map(|event| event.ip).collect()
    }
}

impl Stretch {
    /// Checks that an instruction can go from `ip` to `to`. `mask` has the bits of an address that
    /// can be told without the code segment.
    fn step(
        &mut self,
        ip: u64,
        meaning: Meaning,
        to: u64,
        mask: u64,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let (end, is) =
            (ip.wrapping_add(meaning.length.into()), |other: u64| (other ^ to) & mask == 0);
        let possible = match meaning.flow {
            Flow::Next => is(end),
            Flow::Jump(target) | Flow::Call(Some(target)) => is(target),
            Flow::Conditional(target) => is(target) || is(end),
            Flow::Call(None) | Flow::Anywhere => true,
            // One that no packet states was compressed, and must go back to a call.
            Flow::Return => {
                let reach = if self.stated.contains(&to) { 1 } else { CALLS_SEARCHED };
                match self.calls.iter().rev().take(reach).position(|call| is(*call)) {
                    Some(depth) => {
                        self.calls.remove(self.calls.len() - 1 - depth);
                        tally.matched_returns += 1;
                    }
                    None if reach == 1 => tally.other_returns += 1,
                    None => {
                        return Err(format!(
                            "the return at {ip:#x} goes to {to:#x}, after no call"
                        ));
                    }
                }
                true
            }
        };
        if possible { Ok(()) } else { Err(format!("by iced-x86, {ip:#x} cannot go to {to:#x}")) }
    }
}

impl Steps<'_> {
    fn check(
        &mut self,
        block: &Block,
        detail: Detail<'_>,
        mut code: Moment<'_>,
    ) -> Result<(), String> {
        let (tally, stretch, space) = (&mut self.tally, &mut self.stretch, detail.space);
        if let Some(expected) = std::mem::replace(&mut stretch.expected, block.next)
            && expected != block.ip
        {
            return Err(format!("the flow went to {expected:#x}, and goes on at {:#x}", block.ip));
        }
        let segmented = block.mode != Mode::Bits64 && self.config.segment.base != 0;
        let mask = u64::MAX >> (64 - block.mode.bits());
        let meanings = self
            .meanings
            .entry((space.in_process(code.running()), block.mode, code.epoch()))
            .or_default();
        let mut instructions = detail.instructions.peekable();
        while let Some(at) = instructions.next() {
            let known = meanings.entry(at.ip).or_insert_with(|| {
                meaning(&instruction_bytes(&mut code, space, at.ip), block.mode, at.ip)
            });
            let Some(meaning) = known.filter(|_| !segmented) else {
                tally.unknown += 1;
                continue;
            };
            if meaning.length != at.length {
                let (ip, ours, theirs) = (at.ip, at.length, meaning.length);
                return Err(format!(
                    "the instruction at {ip:#x} has {ours} bytes, and {theirs} by iced-x86"
                ));
            }
            if let Some(to) = instructions.peek().map(|next| next.ip).or(block.next) {
                stretch.step(at.ip, meaning, to, mask, tally)?;
            }
            if matches!(meaning.flow, Flow::Call(target) if target != Some(at.end())) {
                stretch.calls.push(at.end());
            }
            *if block.inferred { &mut tally.inferred } else { &mut tally.instructions } += 1;
        }
        Ok(())
    }
}

impl Observer for Steps<'_> {
    fn begin(&mut self, expected: &Digest) {
        self.stretch = Stretch { stated: self.stated(expected), ..Stretch::default() };
        // Code that changes often would fill memory with meanings that no longer hold.
        if self.meanings.len() > 256 {
            self.meanings.clear();
        }
    }

    fn block(&mut self, block: &Block, detail: Detail<'_>, code: Moment<'_>) {
        if self.failure.is_none() {
            self.failure = self.check(block, detail, code).err();
        }
    }

    fn interruption(&mut self, gap: Option<&Gap>) {
        self.stretch.expected = None;
        self.stretch.first_gap = self.stretch.first_gap.or(gap.copied());
    }

    fn end(&mut self, expected: &Digest, found: &Digest) -> ControlFlow<()> {
        self.tally.gaps += found.gaps;
        if let Some(step) = &mut self.failure {
            *step = format!("in the stretch at offset {:#x}, {step}", expected.start);
        } else if let Some(mut difference) = super::difference(expected, found) {
            let gap = self.stretch.first_gap.map(|gap| gap.to_string());
            difference.extend(gap.map(|gap| format!("; its first gap: {gap}")));
            self.failure = Some(difference);
        }
        self.oldest_failure = self.failure.take().or(self.oldest_failure.take());
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(stretch: &mut Stretch, bytes: &[u8], to: u64) -> Result<(), String> {
        let meaning = meaning(bytes, Mode::Bits64, 0x1000).unwrap();
        stretch.step(0x1000, meaning, to, u64::MAX, &mut Tally::default())
    }

    #[test]
    fn a_step_that_the_code_rules_out_fails() {
        let stretch = &mut Stretch::default();
        for (bytes, right, wrong) in [
            (&[0x90][..], 0x1001, 0x1002),
            (&[0xeb, 0x10], 0x1012, 0x1002),
            (&[0x74, 0x10], 0x1002, 0x1013),
            (&[0xe8, 0x10, 0, 0, 0], 0x1015, 0x1005),
        ] {
            assert_eq!(step(stretch, bytes, right), Ok(()));
            assert!(step(stretch, bytes, wrong).unwrap_err().contains("cannot go to"));
        }
    }

    #[test]
    fn a_return_needs_a_call_or_a_packet() {
        let stated = [0x3000].into_iter().collect();
        let stretch = &mut Stretch { calls: vec![0x2005], stated, ..Stretch::default() };
        assert_eq!(step(stretch, &[0xc3], 0x3000), Ok(()));
        assert_eq!(step(stretch, &[0xc3], 0x2005), Ok(()));
        assert!(step(stretch, &[0xc3], 0x2005).unwrap_err().contains("after no call"));
    }
}
