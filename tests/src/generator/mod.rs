//! Seeded programs, executions of them, and their traces, for tests that must know the true flow.
//!
//! A trace says nothing of data, so any walk through a program's branches is an execution. The
//! generator knows each instruction's length and class from having assembled it, and never asks the
//! decoder.

mod assembler;
mod bts;
mod captures;
mod functions;
mod program;
mod recording;
mod styles;
mod walk;

use fastrand::Rng;
use ptrail_tracer::{Levels, Style};

pub use bts::{BtsCase, Shown};
pub use captures::Reloaded;
pub use program::{Module, Program, Shape};
pub use recording::{Executed, Recording};
pub use walk::{Execution, Step};

/// What a [`Case`] is made from. A test changes the parts that it cares about.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// Decides the program and its execution.
    pub seed: u64,
    /// How the trace is written.
    pub style: Style,
    /// How many instructions and interrupts there are.
    pub steps: usize,
    /// What the program may do. Under a privilege filter there is always just one address space,
    /// because the trace does not always say which is current.
    pub shape: Shape,
    /// Whether to filter by address and by CR3.
    pub filtered: bool,
    /// Whether to set a stop range.
    pub stopped: bool,
}

impl Recipe {
    /// A recipe in any legal style, with no overflow and no ring.
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let (filtered, stopped) = (rng.u8(..3) == 0, rng.u8(..16) == 0);
        let shape = Shape { several_spaces: true, several_modes: true, stack_tricks: true };
        Self { seed, style: styles::any(rng), steps: 4000, shape, filtered, stopped }
    }

    /// Generates the program, runs it and traces it.
    pub fn build(mut self) -> Case {
        let rng = &mut Rng::with_seed(self.seed);
        self.shape.several_spaces &= self.style.levels == Levels::All;
        let program = Program::new(rng, self.shape);
        if self.filtered {
            styles::add_filters(rng, &program, &mut self.style);
        }
        if self.stopped {
            styles::add_stop_range(rng, &program, &mut self.style);
        }
        let execution = Execution::new(rng, &program, self.steps);
        let recording = Recording::new(rng, &execution, self.style);
        Case { recipe: self, program, execution, recording }
    }
}

/// A program, one execution of it, and the trace.
pub struct Case {
    /// What it was made from, with the filters filled in.
    pub recipe: Recipe,
    /// The code.
    pub program: Program,
    /// All that happened.
    pub execution: Execution,
    /// The trace, and the flow that it shows.
    pub recording: Recording,
}

/// The seeds below `count`. If the test panics, the seed that it had reached is printed.
///
/// `PTRAIL_SEEDS=first..end` puts other seeds in their place, to repeat a failure or to search
/// further.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    struct Current(u64);
    impl Current {
        fn note(&mut self, seed: u64) {
            self.0 = seed;
        }
    }
    impl Drop for Current {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("repeat this with PTRAIL_SEEDS={}..{}", self.0, self.0 + 1);
            }
        }
    }
    let range = std::env::var("PTRAIL_SEEDS").map_or(0..count, |text| {
        let ends = text.split_once("..").and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
        let (first, end) = ends.expect("PTRAIL_SEEDS must be like 10..20");
        first..end
    });
    let mut current = Current(0);
    range.inspect(move |&seed| current.note(seed))
}
