//! The Branch Trace Store: one record for each taken branch, interrupt and exception.

use crate::{Context, Fate, Instruction, Levels, Output, Stray, StyleError, Tracer};

/// How BTS is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BtsStyle {
    /// The privilege filter. A branch is recorded if either of its ends passes.
    pub levels: Levels,
    /// Whether a record has three 8-byte words, as always in long mode, or three 4-byte words.
    pub wide: bool,
    /// The size of the ring in bytes, which is rounded down to whole records. Without one, the
    /// output grows and keeps everything.
    pub ring: Option<usize>,
}

impl Default for BtsStyle {
    fn default() -> Self {
        Self { levels: Levels::All, wide: true, ring: None }
    }
}

/// Writes BTS records. Their "predicted" flag is always clear.
pub struct BtsTracer {
    levels: Levels,
    word_size: usize,
    started: bool,
    context: Context,
    output: Output,
}

impl BtsTracer {
    /// A tracer that has yet to be started.
    pub fn new(style: BtsStyle) -> Result<Self, StyleError> {
        let word_size = if style.wide { 8 } else { 4 };
        let output = Output::new(style.ring.map(|size| size - size % (3 * word_size)))?;
        let context = Context::KERNEL;
        Ok(Self { levels: style.levels, word_size, started: false, context, output })
    }
}

impl Tracer for BtsTracer {
    fn start(&mut self, _address: u64, context: Context) {
        (self.started, self.context) = (true, context);
    }

    fn stop(&mut self, _address: u64) {
        self.started = false;
    }

    #[inline]
    fn execute(&mut self, instruction: &Instruction, next: u64) -> Result<(), Stray> {
        self.execute_into(instruction, next, self.context)
    }

    #[inline]
    fn execute_into(
        &mut self,
        instruction: &Instruction,
        next: u64,
        context: Context,
    ) -> Result<(), Stray> {
        instruction.check(next)?;
        if instruction.is_taken(next) {
            self.transfer(instruction.address, next, context);
        }
        self.context = context;
        Ok(())
    }

    fn transfer(&mut self, from: u64, to: u64, context: Context) {
        if self.started && (self.levels.include(&self.context) || self.levels.include(&context)) {
            for word in [from, to, 0] {
                self.output.write(&word.to_le_bytes()[..self.word_size]);
            }
        }
        self.context = context;
    }

    fn fate(&self) -> Fate {
        let on = self.started && self.levels.include(&self.context);
        if on { Fate::Traced } else { Fate::Untraced }
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }
}
