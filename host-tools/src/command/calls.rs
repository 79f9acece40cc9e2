//! `ptrail calls`.

use ptrail::view::{self, Change, Report, Role, Step};

use super::crash::{self, FaultFlags};
use crate::Result;
use crate::decode::{self, Decoding};
use crate::input::Input;
use crate::output::{Annotation, Append, ColorFlag, Output};

const EXAMPLES: &str = "\
Examples:
  ptrail calls crash.ptrail --depth 4
  ptrail calls serial.log --symbols kallsyms --core 1 --stack";

/// Show the calls and returns, indented, with times
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Calls {
    /// Show only the call stack at the end
    #[arg(long)]
    stack: bool,
    /// Leave out what is more than this many calls deep
    #[arg(long, value_name = "CALLS", conflicts_with = "stack")]
    depth: Option<usize>,
    #[command(flatten)]
    color: ColorFlag,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fault: FaultFlags,
}

impl Calls {
    /// Runs the command.
    pub fn run(&self, out: &mut Output) -> Result {
        let recording = self.input.open_with_binaries(out)?;
        decode::require_flow(&recording)?;
        let (decoding, sections) = (Decoding::new(&recording), recording.image.sections());
        let annotation = Annotation::new(&recording, &sections, self.color.is_on());
        for stream in crash::crashed_first(&recording) {
            crash::begin(out, &annotation, &recording, stream);
            let mut origin = None;
            let show = |step: &Step<'_>| {
                if !self.shows(step) {
                    return true;
                }
                if let (None, Some(time)) = (origin, step.time) {
                    let heading = format_args!("calls: ticks from TSC {time:#x}");
                    out.buffer.text(&annotation.painted(Role::Heading, heading)).text("\n");
                    origin = step.time;
                }
                out.report(&Report::step(step, &annotation, origin));
                out.spill().is_continue()
            };
            let stack = self.fault.follow_calls(&decoding, stream, show, |calls, time| {
                view::Annotate::turn_to(&annotation, None, time);
                self.stack.then(|| Report::stack(calls.stack(), &annotation).to_string())
            });
            out.buffer.text(&stack.unwrap_or_default());
        }
        Ok(())
    }

    fn shows(&self, step: &Step<'_>) -> bool {
        let depth = match step.change {
            Change::Gap(_) | Change::Diverted { .. } => 0,
            Change::Return { .. } => step.stack.depth() + 1,
            _ => step.stack.depth(),
        };
        !self.stack && self.depth.is_none_or(|deepest| depth <= deepest)
    }
}
