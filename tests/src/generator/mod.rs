//! Seeded programs, executions of them, and their traces, for tests that must know the true flow.
//!
//! A trace says nothing of data, so any walk through a program's branches is an execution. The
//! generator knows each instruction's length and class from having assembled it, and never asks the
//! decoder.

mod assembler;
mod functions;
mod program;
mod recording;
mod styles;
mod walk;

use fastrand::Rng;
use ptrail_tracer::{Levels, Style};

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
    /// Whether some returns go elsewhere than their calls said, as those of retpolines do.
    pub stack_tricks: bool,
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
        Self { seed, style: styles::any(rng), steps: 4000, stack_tricks: true, filtered, stopped }
    }

    /// Generates the program, runs it and traces it.
    pub fn build(mut self) -> Case {
        let rng = &mut Rng::with_seed(self.seed);
        // Under a privilege filter the trace does not always say which space is current.
        let several_spaces = self.style.levels == Levels::All;
        let program = Program::new(rng, Shape { several_spaces, stack_tricks: self.stack_tricks });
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
