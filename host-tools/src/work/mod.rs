//! How long work is done: on how many threads, and with what sign of progress.

mod progress;

use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};

pub use progress::Progress;

/// The flags for decoding on several threads.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Speed")]
pub struct Jobs {
    /// Decode on up to N threads, which never changes the output [default: all cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroU16>,
    /// Cut even a short trace, and at the first PSB after this many bytes
    #[arg(long, value_name = "BYTES", hide = true)]
    pub piece_size: Option<NonZeroU64>,
}

impl Jobs {
    /// The most threads that may decode.
    pub fn threads(self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.jobs.map_or_else(cores, |jobs| jobs.get().into())
    }
}
