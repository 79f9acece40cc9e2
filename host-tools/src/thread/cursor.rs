//! A place in a [`History`].

use super::{History, Step};

/// Stands on one step of a history, or before the first, or after the last.
///
/// As an iterator it moves forwards. It holds the steps of one chunk.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    history: &'a History,
    /// The chunk in `steps`, counted from one. Before and after them all, `steps` is empty.
    chunk: usize,
    steps: Vec<Step>,
    place: usize,
}

impl<'a> Cursor<'a> {
    pub(super) const fn new(history: &'a History) -> Self {
        Self { history, chunk: 0, steps: Vec::new(), place: 0 }
    }

    /// The step that it stands on.
    pub fn current(&self) -> Option<Step> {
        self.steps.get(self.place).copied()
    }

    /// Moves back by a step, and gives that.
    pub fn previous(&mut self) -> Option<Step> {
        while self.place == 0 {
            self.load(self.chunk.checked_sub(1)?);
            self.place = self.steps.len();
        }
        self.place -= 1;
        self.current()
    }

    /// Moves to the instruction with this `number`, from zero, or past the end if there is none.
    pub fn seek(&mut self, number: u64) -> Option<Step> {
        if number >= self.history.instructions {
            self.seek_end();
            return None;
        }
        self.load(self.history.chunks.partition_point(|chunk| chunk.instructions <= number));
        // Events have the number of the instruction that follows them.
        self.place = self.steps.partition_point(|step| step.number <= number) - 1;
        self.current()
    }

    /// Moves past the last step.
    pub fn seek_end(&mut self) {
        self.load(self.history.chunks.len() + 1);
    }

    fn load(&mut self, chunk: usize) {
        self.place = 0;
        if std::mem::replace(&mut self.chunk, chunk) != chunk {
            self.steps.clear();
            if (1..=self.history.chunks.len()).contains(&chunk) {
                self.history.expand(chunk - 1, &mut self.steps);
            }
        }
    }
}

impl Iterator for Cursor<'_> {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        self.place += usize::from(!self.steps.is_empty());
        while self.place == self.steps.len() && self.chunk <= self.history.chunks.len() {
            self.load(self.chunk + 1);
        }
        self.current()
    }
}
