//! The samples that `perf script` makes of a trace, and its lines for them.
//!
//! | Module | Job |
//! |---|---|
//! | `itrace`, `fields` | what was asked for |
//! | `sampler`, `pace` | one stream's flow to samples |
//! | `merge` | the samples of all streams in order |
//! | `history` | each thread's call chain and last branches |
//! | `printer`, `places`, `stubs`, `synthetic` | samples to text |

mod fields;
mod history;
mod itrace;
mod merge;
mod pace;
mod places;
mod printer;
mod sample;
mod sampler;
mod stubs;
mod synthetic;

use std::ops::ControlFlow;

use fields::Columns;
pub use fields::FieldChoice;
pub use itrace::{Itrace, Period};
use places::{Places, Setting};
use printer::Printer;
use ptrail::buffer::Format;
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::event::Event;
use ptrail::flow::{Block, Config, Detail, Gap, Recovery, Sink};
use rustc_hash::FxHashMap;
use sampler::Sampler;

use crate::Result;
use crate::decode::{Decoding, Follower, Order};
use crate::output::Output;
use crate::perf_data::Session;
use crate::recording::{Origin, Recording, Viewpoint};

/// How many samples a stream gathers before any is printed.
const BATCH: usize = 256;

/// How many samples of other streams an instruction can be moved ahead of, to be in order of time.
const WINDOW: usize = 1 << 16;

/// What to print.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The samples.
    pub itrace: Itrace,
    /// The columns, each choice applied to the ones before.
    pub fields: &'a [FieldChoice],
    /// Whether times have nine decimals, and not six.
    pub nanoseconds: bool,
}

/// Prints the samples of `recording`.
pub fn print(recording: &Recording, request: &Request<'_>, out: &mut Output) -> Result {
    let (session, itrace) = (Session::of(recording), request.itrace);
    let columns = Columns::new(request.fields, &itrace, &session)?;
    let sections = recording.image.sections();
    let places = Places::new(Viewpoint::new(recording, &sections), !session.user_only);
    let is_merged = session.timed && recording.streams.len() > 1;
    let mut script = Script {
        out,
        itrace,
        printer: Printer::new(recording, &session, places, (itrace, columns, request.nanoseconds)),
        samplers: recording
            .streams
            .iter()
            .map(|it| Sampler::new(Some(it), &itrace, &session))
            .collect(),
        sampler: Sampler::new(None, &itrace, &session),
        current: 0,
        running: 0,
        is_merged,
        until_drain: BATCH,
        numbers: FxHashMap::default(),
        is_settled: false,
        is_plain: false,
        takes_guesses: false,
        untold_gaps: 0,
    };
    script.swap();
    let mut decoding = Decoding::new(recording);
    decoding.follow(if is_merged { Order::ByTime } else { Order::ByStream }, &mut script);
    let _ = script.drain(0);
    if let count @ 1.. = script.untold_gaps {
        out.note(format_args!("gaps that are not shown: {count}; `ptrail stats` has their causes"));
    }
    decoding.verdict()
}

struct Script<'a, 'o, 'w> {
    out: &'o mut Output<'w>,
    itrace: Itrace,
    printer: Printer<'a>,
    samplers: Vec<Sampler<'a>>,
    /// That of the `current` stream, which has changed places with a stand-in to be at hand.
    sampler: Sampler<'a>,
    /// The stream that is being decoded, and the one that was printed last.
    current: usize,
    running: usize,
    is_merged: bool,
    until_drain: usize,
    numbers: FxHashMap<Setting, u32>,
    /// Whether the mode and the address space are known to be those of the last block.
    is_settled: bool,
    /// Whether that is so, and no instructions are sampled.
    is_plain: bool,
    /// Whether an inferred block is shown: on request, and for BTS, where it still has its record.
    takes_guesses: bool,
    untold_gaps: u64,
}

impl Script<'_, '_, '_> {
    /// Takes the current sampler out of the list, or puts it back.
    fn swap(&mut self) {
        if let Some(listed) = self.samplers.get_mut(self.current) {
            std::mem::swap(listed, &mut self.sampler);
        }
    }

    const fn unsettle(&mut self) {
        (self.is_settled, self.is_plain) = (false, false);
    }

    #[inline(never)]
    fn any_block(&mut self, block: &Block, detail: Detail<'_>) -> usize {
        if !self.is_settled {
            self.settle_in(detail.space, block.mode);
        }
        self.sampler.block::<false>(block, detail)
    }

    #[cold]
    fn settle(&mut self, setting: Setting) {
        let settings = &mut self.printer.settings;
        self.sampler.setting = *self.numbers.entry(setting).or_insert_with(|| {
            settings.push(setting);
            settings.len() as u32 - 1
        });
    }

    #[cold]
    fn settle_in(&mut self, space: &AddressSpace, mode: Mode) {
        (self.is_settled, self.is_plain) = (true, self.itrace.instructions.is_none());
        if let Some(setting) = self.setting() {
            self.settle(Setting { space: *space, mode, ..setting });
        }
    }

    fn setting(&self) -> Option<Setting> {
        let setting = self.printer.settings.get(self.sampler.setting as usize);
        setting.copied().filter(|setting| setting.stream == self.current)
    }

    /// Lets the current stream's sampler take an item.
    #[inline]
    fn sample(&mut self, take: impl FnOnce(&mut Sampler<'_>)) -> ControlFlow<()> {
        let sampler = &mut self.sampler;
        let before = sampler.samples.len();
        take(sampler);
        let added = sampler.samples.len() - before;
        self.count(added)
    }

    /// Prints what has piled up, now that samples have been `added`.
    #[inline(always)]
    fn count(&mut self, added: usize) -> ControlFlow<()> {
        self.until_drain = self.until_drain.saturating_sub(added);
        if self.until_drain > 0 {
            return ControlFlow::Continue(());
        }
        self.until_drain = BATCH.max(self.samplers.len());
        // The newest are kept in any case, since the next event may have more to say of them.
        self.drain(if self.is_merged { WINDOW } else { 2 })
    }

    #[inline(never)]
    fn drain(&mut self, keep: usize) -> ControlFlow<()> {
        let print = |sample: &_| self.printer.print(sample, &mut self.out.buffer);
        if self.is_merged {
            std::mem::swap(&mut self.samplers[self.current], &mut self.sampler);
            merge::drain(&mut self.samplers, &mut self.running, keep, print);
            self.swap();
        } else {
            merge::drain(std::slice::from_mut(&mut self.sampler), &mut 0, keep, print);
        }
        self.out.spill()
    }
}

impl<'a> Follower<'a> for Script<'a, '_, '_> {
    fn enter(&mut self, origin: Origin<'a>) {
        if !self.is_merged && origin.index != self.current {
            // A failure to write is kept, and stops the next drain.
            let _ = self.drain(0);
        }
        self.swap();
        self.current = origin.index;
        self.swap();
        self.unsettle();
        self.takes_guesses =
            origin.stream.config.recovery == Recovery::NextIp || origin.stream.format != Format::Pt;
        let cpu = origin.stream.cpu();
        let (space, mode) =
            self.setting().map_or((AddressSpace::default(), Mode::Bits64), |s| (s.space, s.mode));
        let (stream, thread, pid) = (origin.index, origin.thread, origin.pid());
        self.settle(Setting { stream, cpu, thread, pid, space, mode });
    }

    fn configure(&self, config: &mut Config) {
        let itrace = &self.itrace;
        let has_jumps = itrace.needs_every_branch() || itrace.instructions.is_some();
        config.end_on_call |= has_jumps || itrace.branches || itrace.needs_history();
        config.end_on_jump |= has_jumps;
    }
}

impl Sink for Script<'_, '_, '_> {
    #[inline(always)]
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        if block.inferred && !self.takes_guesses {
            return ControlFlow::Continue(());
        }
        let added = match self.is_plain {
            true => self.sampler.block::<true>(block, detail),
            false => self.any_block(&{ *block }, detail),
        };
        match added {
            0 => ControlFlow::Continue(()),
            added => self.count(added),
        }
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.unsettle();
        self.sample(|sampler| sampler.event(event))
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        self.unsettle();
        self.untold_gaps += u64::from(self.sampler.gap(gap));
        self.until_drain = self.until_drain.saturating_sub(1);
        self.sample(|_| ())
    }
}
