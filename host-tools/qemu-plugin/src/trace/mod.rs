//! Turns what the vCPUs did into PT, and collects the code that it takes to decode that.

mod clock;
mod code;
mod window;

use std::ptr;
use std::sync::Mutex;

use clock::Clock;
use code::CodeLog;
pub use code::Piece;
use ptrail::buffer::Ending;
use ptrail_tracer::{Fate, Levels, PtTracer, Style, Tracer};
pub use window::Window;

use crate::observe::{Place, Run, Witness};
use crate::output::Observed;

/// A vCPU that did nothing for this many ticks was asleep, and so wrote no MTC packets.
const SLEEP: u64 = 1 << 16;
const NOTED_BLOCKS: usize = 4096;

/// What the recorders of all vCPUs share.
pub struct Shared {
    pub style: Style,
    window: Window,
    clock: Clock,
    pub code: Mutex<CodeLog>,
}

impl Shared {
    pub fn new(style: Style, window: Window) -> Result<Self, String> {
        PtTracer::new(style).map_err(|error| error.to_string())?;
        Ok(Self { style, window, clock: Clock::default(), code: Mutex::default() })
    }
}

/// Says that the code log had a block's bytes, after so many changes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Noted {
    block: usize,
    address: u64,
    cr3: Option<u64>,
    changes: u64,
}

/// The tracing hardware of one vCPU.
pub struct Recorder {
    shared: &'static Shared,
    pub tracer: PtTracer,
    pub observed: Option<Observed>,
    tracing: bool,
    time: u64,
    /// How many changes of the code the trace is past.
    changes: u64,
    noted: Vec<Noted>,
}

impl Recorder {
    pub fn new(shared: &'static Shared, observed: Option<Observed>) -> Self {
        let tracer = PtTracer::new(shared.style).expect("the style has been tried");
        let noted = vec![Noted::default(); NOTED_BLOCKS];
        Self { shared, tracer, observed, tracing: false, time: 0, changes: 0, noted }
    }

    #[inline]
    fn advance_to(&mut self, time: u64) {
        if time.saturating_sub(self.time) >= SLEEP {
            self.tracer.sleep_until(time);
        } else {
            self.tracer.advance_to(time);
        }
        self.time = self.time.max(time);
    }

    /// Puts the code of `run` into the log, and moves on to a time at which the log has it.
    #[inline]
    fn note_code(&mut self, run: &Run, before: u64) {
        let Shared { style, clock, code, .. } = self.shared;
        let Place { address, cr3, user, .. } = run.start;
        // A kernel is the same in every address space, and a user-only trace names none.
        let everywhere = style.levels == Levels::User || !user && address >> 63 != 0;
        let cr3 = (!everywhere).then_some(cr3);
        let block = ptr::from_ref(run.block).addr();
        let mut noted = Noted { block, address, cr3, changes: clock.changes() };
        let mut time = before + noted.changes;

        let slot = &mut self.noted[(address ^ address >> 12) as usize % NOTED_BLOCKS];
        if *slot != noted {
            let mut code = code.lock().unwrap();
            code.note(cr3, address, &run.block.bytes, clock);
            (noted.changes, time) = (clock.changes(), clock.now());
            *slot = noted;
        }
        if noted.changes == self.changes {
            return self.advance_to(time);
        }
        // A decoder dates code by the packets around it. One PSB+ ends the old code before the
        // change, and another begins the new code after it.
        self.changes = noted.changes;
        self.tracer.psb();
        self.advance_to(time);
        self.tracer.psb();
    }
}

impl Witness for Recorder {
    #[inline(always)]
    fn ran(&mut self, run: &Run, next: Place) {
        let before = self.shared.clock.count(run.count);
        let admitted = self.shared.window.admit(run, before);
        if !self.tracing {
            if admitted.is_empty() || self.tracer.ending() != Ending::Complete {
                return;
            }
            self.advance_to(before + self.changes);
            self.tracer.start(run.address(admitted.start), run.start.context());
            self.tracing = true;
        }

        if self.tracer.fate() == Fate::Untraced {
            self.advance_to(before + self.changes);
        } else {
            self.note_code(run, before);
        }
        if let Some(observed) = &mut self.observed
            && self.tracer.fate() == Fate::Traced
        {
            admitted.clone().for_each(|index| observed.push(run.address(index)));
        }

        if admitted.end < run.count {
            self.suspended(run.address(admitted.end));
        } else if let Some(last) = admitted.last().and_then(|index| run.instruction(index)) {
            let told = if next.context() == run.start.context() {
                self.tracer.execute(&last, next.address)
            } else {
                self.tracer.execute_into(&last, next.address, next.context())
            };
            told.expect("the observer checks where an instruction can lead");
        }
    }

    fn transferred(&mut self, from: u64, to: Place) {
        if self.tracing {
            self.tracer.transfer(from, to.address, to.context());
        }
    }

    fn lost(&mut self, place: Place) {
        self.tracer.lose_track(place.address, place.context());
    }

    fn suspended(&mut self, address: u64) {
        self.tracer.stop(address);
        self.tracing = false;
    }
}
