//! The progress bar.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::files::as_file;

/// Work that is done sooner shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);

/// How much of the trace is decoded. The default shows nothing, and clones share one bar.
#[derive(Clone, Debug, Default)]
pub struct Progress(Option<Arc<Shown>>);

#[derive(Debug)]
struct Shown {
    bar: ProgressBar,
    /// Whether results may reach the terminal, directly or through a pager or a filter.
    shares_screen: bool,
    /// Whether the bar has given way to them for good.
    retired: AtomicBool,
}

impl Progress {
    /// A bar on standard error, if that is a terminal.
    pub fn on_terminal() -> Self {
        Self(io::stderr().is_terminal().then(|| {
            let style =
                ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
            let bar = ProgressBar::hidden().with_style(style.expect("the template is valid"));
            Arc::new(Shown { bar, shares_screen: !stdout_is_stored(), retired: false.into() })
        }))
    }

    /// Starts on this many bytes.
    pub fn begin(&self, bytes: u64) {
        if let Some(shown) = &self.0 {
            shown.bar.reset();
            shown.bar.set_length(bytes);
        }
    }

    /// So many more are done.
    pub fn advance(&self, bytes: u64) {
        let Some(Shown { bar, retired, .. }) = self.0.as_deref() else { return };
        if bar.is_hidden() && bar.elapsed() > PATIENCE && !retired.load(Relaxed) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.inc(bytes);
    }

    /// Takes the bar off the screen.
    pub fn end(&self) {
        if let Some(shown) = self.0.as_ref().filter(|shown| !shown.bar.is_hidden()) {
            shown.bar.finish_and_clear();
            shown.bar.set_draw_target(ProgressDrawTarget::hidden());
        }
    }

    /// Results are about to be written.
    pub fn give_way(&self) {
        if let Some(shown) = self.0.as_ref().filter(|shown| shown.shares_screen) {
            shown.retired.store(true, Relaxed);
            self.end();
        }
    }

    /// Hides the bar while `write` writes whole lines to standard error.
    pub fn around<T>(&self, write: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(shown) => shown.bar.suspend(write),
            None => write(),
        }
    }
}

/// Whether standard output is a file or `/dev/null`. Terminals and pipes have no position.
fn stdout_is_stored() -> bool {
    let file = as_file(&io::stdout());
    !io::stdout().is_terminal()
        && file.is_some_and(|mut it| io::Seek::stream_position(&mut it).is_ok())
}
