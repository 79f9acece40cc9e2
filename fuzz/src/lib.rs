//! What the fuzz targets share: the forms of their inputs, and a log of what a decoder says.
//!
//! Each target is a file in `targets/`, and `seed/` writes their first inputs.

mod choices;
#[cfg(feature = "host")]
pub mod host;
mod log;
mod machine;
mod scene;
mod segments;

use std::task::Poll;

use ptrail::Budget;

pub use choices::Choices;
pub use log::{Log, Seen, assert_same};
pub use machine::{Machine, Memory, Stretch};
pub use scene::{Code, Decoder, Scene, arena};
pub use segments::Segments;

/// Far more work than any input needs.
const PLENTY: u64 = 1 << 28;

/// Runs `work` to its answer, with `slice` of budget for each call. Work without end is a failure.
pub fn finish<T>(slice: u64, mut work: impl FnMut(&mut Budget) -> Poll<T>) -> T {
    let slice = slice.clamp(1, PLENTY);
    // A step costs 16, however little budget there was.
    for _ in 0..PLENTY / slice.max(16) {
        if let Poll::Ready(answer) = work(&mut Budget(slice)) {
            return answer;
        }
    }
    panic!("the work has no end");
}

/// Copies as many bytes as both sides have, and says how many that was.
pub fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let count = from.len().min(to.len());
    to[..count].copy_from_slice(&from[..count]);
    count
}
