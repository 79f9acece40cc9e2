//! Lets only so many threads run user code at once, as that many CPUs would.

use std::collections::{HashMap, VecDeque};

use super::task::Task;

/// How many steps a thread may take while others wait.
const TURN: u32 = 300;

pub struct Turns {
    pub seats: usize,
    /// The threads that have a turn, and how many steps each has taken in it.
    running: HashMap<Task, u32>,
    /// Those that stand still until they get one.
    waiting: VecDeque<Task>,
}

impl Turns {
    pub fn unlimited() -> Self {
        Self { seats: usize::MAX, running: HashMap::new(), waiting: VecDeque::new() }
    }

    /// Whether the thread may take another step now. If not, it has joined the queue.
    pub fn goes_on(&mut self, task: Task) -> bool {
        let has_seat = self.running.contains_key(&task) || self.running.len() < self.seats;
        let steps = self.running.entry(task).or_default();
        *steps = steps.saturating_add(1);
        let goes_on = has_seat && (*steps <= TURN || self.waiting.is_empty());
        if !goes_on {
            self.running.remove(&task);
            self.waiting.push_back(task);
        }
        goes_on
    }

    /// The thread is in the kernel, where it may stay for any time, or has ended.
    pub fn leave(&mut self, task: Task) {
        self.running.remove(&task);
        self.waiting.retain(|waiting| *waiting != task);
    }

    /// Gives a free seat to the thread that has waited longest.
    pub fn admit(&mut self) -> Option<Task> {
        let task = self.waiting.pop_front_if(|_| self.running.len() < self.seats)?;
        self.running.insert(task, 0);
        Some(task)
    }
}
