//! Repeatable chance.

use crate::Habit;

/// A linear congruential generator with Knuth's MMIX constants.
pub(crate) struct Dice(pub u64);

impl Dice {
    /// A number below `sides`.
    pub fn roll(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (((self.0 >> 32) * sides as u64) >> 32) as usize
    }

    /// Whether to take a liberty this time.
    #[inline]
    pub fn indulges(&mut self, habit: Habit) -> bool {
        match habit {
            Habit::Never => false,
            Habit::Sometimes => self.roll(2) == 0,
            Habit::Always => true,
        }
    }
}
