//! A few stretches of a real or a generated trace, with what ran in each.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use fastrand::Rng;
use ptrail::buffer::Trace;
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::event::{Event, Kind};
use ptrail::flow::{Block, Config, Decoder, Detail, Gap, Progress, Reason, Sink};
use ptrail::image::{Callback, Code, Sections};
use ptrail::packet::Packet;
use ptrail::x86::Class;
use ptrail_tests::corpus::Capture;
use ptrail_tests::generator::Case;
use ptrail_tests::memory::PAGE;

use crate::harness::{PLENTY, code, offsets_of};

/// How many bytes are kept after a PSB+. Only the packets that follow it tell what its FUP means.
pub const LOOK_AHEAD: usize = 64;

/// An instruction that a packet proves to have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proven {
    pub ip: u64,
    pub length: u8,
    pub class: Class,
    mode: Mode,
    speculative: bool,
}

/// What the decoder says from one PSB to the next.
#[derive(Clone, Debug, Default)]
pub struct Stretch {
    /// Whether tracing was on at the first.
    pub begins_on: bool,
    pub flow: Vec<Proven>,
    /// The address spaces, each with the number of instructions before it.
    pub spaces: Vec<(usize, AddressSpace)>,
    /// The gaps, likewise.
    pub gaps: Vec<(usize, Gap)>,
}

/// A decode, cut at each PSB. The keys are the offsets of the PSBs.
#[derive(Default)]
pub struct Stretches {
    pub each: BTreeMap<usize, Stretch>,
    open: (usize, Stretch),
}

impl Stretches {
    pub fn decode(arena: usize, config: &Config, trace: impl Trace, code: impl Code) -> Self {
        let (mut arena, mut stretches) = (Box::new_uninit_slice(arena), Self::default());
        let mut decoder = Decoder::init(&mut arena, config, trace, code).unwrap();
        assert_eq!(decoder.run(&mut stretches, &mut { PLENTY }), Progress::End);
        stretches.begin(usize::MAX);
        stretches
    }

    fn begin(&mut self, offset: usize) {
        let (offset, stretch) = std::mem::replace(&mut self.open, (offset, Stretch::default()));
        self.each.insert(offset, stretch);
    }
}

impl Sink for Stretches {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        let (Stretch { flow, spaces, .. }, Block { mode, speculative, .. }) =
            (&mut self.open.1, *block);
        if !block.inferred {
            if spaces.last().is_none_or(|(_, last)| last != detail.space) {
                spaces.push((flow.len(), *detail.space));
            }
            detail.instructions.for_each(|it| {
                flow.push(Proven {
                    ip: it.ip,
                    length: it.length,
                    class: it.class,
                    mode,
                    speculative,
                })
            });
        }
        ControlFlow::Continue(())
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        if let Kind::Sync { .. } = event.kind {
            self.begin(event.offset as usize);
            self.open.1.begins_on = event.ip.is_some();
        }
        ControlFlow::Continue(())
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        let stretch = &mut self.open.1;
        stretch.gaps.push((stretch.flow.len(), *gap));
        ControlFlow::Continue(())
    }
}

/// Where a trace comes from.
pub enum Origin {
    Real(Box<Capture>),
    Generated(Box<Case>),
}

impl Origin {
    fn trace(&self) -> &[u8] {
        match self {
            Self::Real(capture) => &capture.trace,
            Self::Generated(case) => &case.recording.trace,
        }
    }
}

/// A whole trace and its code.
pub struct Subject {
    origin: Origin,
    /// Where each PSB+ is.
    headers: Vec<Range<usize>>,
}

impl Subject {
    pub fn new(origin: Origin) -> Self {
        let ends = offsets_of(Packet::PsbEnd, origin.trace());
        let end = |psb| ends.get(ends.partition_point(|end| *end < psb)).map(|end| end + 2);
        let psbs = offsets_of(Packet::Psb, origin.trace()).into_iter();
        let headers = psbs.map_while(|psb| Some(psb as usize..end(psb)? as usize)).collect();
        Self { origin, headers }
    }

    pub fn config(&self) -> Config {
        match &self.origin {
            Origin::Real(_) => Config::DEFAULT,
            Origin::Generated(case) => case.config(),
        }
    }

    pub fn code(&self) -> Box<dyn Code + '_> {
        match &self.origin {
            Origin::Generated(case) => Box::new(code(&case.program)),
            Origin::Real(capture) => {
                let sections = capture.code_sections();
                Box::new(Callback::new(move |space: &AddressSpace, address, into: &mut [u8]| {
                    Sections::new(&sections).read(space, address, into)
                }))
            }
        }
    }

    /// Checks the decode of the intact bytes at `offsets` as far as their flow is known. That of a
    /// real trace is known only as a whole, and `tests/captures.rs` checks that.
    fn assert_true(&self, offsets: Range<usize>, stretch: &Stretch) {
        for (_, gap) in &stretch.gaps {
            assert!(matches!(gap.reason, Reason::Overflow { .. }), "{gap} in {offsets:x?}");
        }
        if let Origin::Generated(case) = &self.origin {
            let count = |offset| case.recording.count_before(offset as u64);
            let ran = &case.recording.flow[count(offsets.start)..count(offsets.end)];
            let ran = ran.iter().map(|ran| ran.instruction.address);
            assert!(stretch.flow.iter().map(|it| it.ip).eq(ran));
        }
    }
}

/// The surroundings of a place in a trace. Offsets count from its first byte, which begins a PSB.
pub struct Excerpt {
    pub subject: Rc<Subject>,
    pub trace: Vec<u8>,
    /// Where each PSB+ is. The last only closes the stretch before it.
    pub headers: Vec<Range<usize>>,
    pub intact: Stretches,
    /// The stretch in which damage is to begin.
    pub target: Range<usize>,
}

impl Excerpt {
    /// The stretch of a random byte, with one before it, and after it a page and then a whole one.
    /// There is none if the trace ends too soon, or if nothing ran in that stretch.
    pub fn any(subject: Rc<Subject>, rng: &mut Rng) -> Option<Self> {
        let (headers, whole) = (&subject.headers, subject.origin.trace());
        let after = |offset| headers.partition_point(|header| header.start <= offset);
        let target = after(rng.usize(..=whole.len())).checked_sub(1)?;
        let target = headers[target].start..headers.get(target + 1)?.start;
        let first = after(target.start).saturating_sub(2);
        let headers = headers.get(first..=after(target.end + PAGE) + 1)?;
        let (start, end) = (headers[0].start, headers.last()?.end + LOOK_AHEAD);
        let trace = whole[start..end.min(whole.len())].to_vec();

        let intact =
            Stretches::decode(1 << 22, &subject.config(), &trace[..], &mut *subject.code());
        for ends in headers.windows(2) {
            subject
                .assert_true(ends[0].start..ends[1].start, &intact.each[&(ends[0].start - start)]);
        }
        let moved = |range: &Range<usize>| range.start - start..range.end - start;
        let (target, headers) = (moved(&target), headers.iter().map(moved).collect());
        intact.each[&target.start].flow.first()?;
        Some(Self { subject, trace, headers, intact, target })
    }
}
