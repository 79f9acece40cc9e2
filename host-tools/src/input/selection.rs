//! The flags that choose among the streams of a recording.

use super::values::number;
use crate::recording::{Source, Stream};
use crate::{Error, Result};

/// The flags that choose among the streams of a recording.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionFlags {
    /// Only the trace of this CPU
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>, conflicts_with = "tid")]
    pub core: Option<u32>,
    /// Only the trace of this thread
    #[arg(long, value_name = "ID", value_parser = number::<u32>)]
    pub tid: Option<u32>,
}

impl SelectionFlags {
    fn wanted(&self) -> Option<Source> {
        self.core.map(Source::Cpu).or(self.tid.map(Source::Thread))
    }

    /// Whether a stream of `source` was asked for.
    pub fn includes(&self, source: Option<Source>) -> bool {
        self.wanted().is_none_or(|wanted| source == Some(wanted))
    }

    /// Drops the streams that were not asked for.
    pub fn apply(&self, streams: &mut Vec<Stream>) -> Result {
        let Some(wanted) = self.wanted() else {
            return Ok(());
        };
        let present: Vec<_> =
            streams.iter().filter_map(|stream| Some(stream.source?.to_string())).collect();
        streams.retain(|stream| stream.source == Some(wanted));
        if !streams.is_empty() {
            return Ok(());
        }
        let present = if present.is_empty() { "none".into() } else { present.join(", ") };
        Err(Error::Usage(format!("the input has no trace of {wanted}; it names {present}")))
    }
}
